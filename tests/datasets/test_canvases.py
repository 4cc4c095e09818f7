"""Batch plans, letterboxing, and the loader built on them."""

import hashlib
import json
import shutil
import subprocess
import threading
from pathlib import Path

import cv2
import numpy as np
import pytest
from dataset_builders import make_dataset, make_split, noise, put
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from support import needs_the_references_libraries

from yolo_eval.backends.protocol import Fit
from yolo_eval.core.records import Instances, Sample
from yolo_eval.datasets.batches.letterbox import fit_image, place_labels, place_outline
from yolo_eval.datasets.batches.plans import plan_batches
from yolo_eval.ops.boxes import canvas_to_image, centres_to_corners
from yolo_eval.yolov5.loader import Loader


def sample(height, width, boxes=()):
    boxes = np.array(boxes, np.float32).reshape(-1, 4)
    return Sample("x.jpg", f"{height}x{width}", height, width, Instances(boxes, np.zeros(len(boxes), int)))


def described(plans):
    return [(plan.number, [member.key for member in plan.samples], plan.canvas) for plan in plans]


SIZES = [sample(480, 640), sample(640, 320), sample(240, 640), sample(479, 640), sample(640, 480)]


def test_rect_batch_sorts_by_aspect_and_pads_half_a_stride():
    assert described(plan_batches(SIZES, 640, 2, 32, "batch")) == [
        (0, ["240x640", "479x640"], (512, 672)),
        (1, ["480x640", "640x480"], (672, 672)),
        (2, ["640x320"], (672, 352)),
    ]


def test_rect_image_groups_the_canvases_of_batch_size_one():
    alone = {plan.samples[0].key: plan.canvas for plan in plan_batches(SIZES, 640, 1, 32, "batch")}
    plans = plan_batches(SIZES, 640, 8, 32, "image")
    assert {member.key: plan.canvas for plan in plans for member in plan.samples} == alone
    assert [len(plan.samples) for plan in plans] == [1, 2, 1, 1]


@pytest.mark.parametrize(
    ("rect", "canvas", "expected"), [("square", None, (640, 640)), ("batch", (384, 640), (384, 640))]
)
def test_fixed_canvases_keep_file_order(rect, canvas, expected):
    assert described(plan_batches(SIZES, 640, 8, 32, rect, canvas)) == [(0, [each.key for each in SIZES], expected)]


@settings(derandomize=True, deadline=None, max_examples=120)
@given(
    st.integers(40, 400),
    st.integers(40, 400),
    st.sampled_from([96, 160, 224]),
    st.sampled_from([("batch", None), ("square", None), ("square", (64, 160))]),
    st.sampled_from(["letterbox", "stretch"]),
    st.tuples(*[st.floats(0, 0.3)] * 2, *[st.floats(0.6, 1)] * 2),
)
def test_a_label_stays_on_its_object_and_comes_back(height, width, imgsz, rect, rule, corners):
    x1, y1, x2, y2 = box = np.round(np.multiply(corners, [width, height] * 2)).astype(int)
    image = np.zeros((height, width, 3), np.uint8)
    image[y1:y2, x1:x2] = (255, 0, 0)
    labelled = sample(height, width, np.array([(x1 + x2) / 2, (y1 + y2) / 2, x2 - x1, y2 - y1]) / ([width, height] * 2))
    (plan,) = plan_batches([labelled], imgsz, 1, 32, *rect)
    canvas = np.full((*plan.canvas, 3), 7, np.uint8)
    layout = fit_image(image, canvas, imgsz, Fit(rule))
    placed = centres_to_corners(place_labels([labelled], [layout], plan.canvas, clip=True)[0]) * (plan.canvas[::-1] * 2)

    assert set(np.unique(canvas[..., 0])) <= {0, 114}  # blue went to the last channel, and all was painted
    rows, columns = np.nonzero(canvas[..., 2] > 127)
    assert np.abs(placed[0] - [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]).max() <= 1.5
    # Each side is rounded up by under a pixel, and the height's gain stands for both.
    slack = max(height, width) / min(layout.extent_x, layout.extent_y) * 2 + 0.01
    error = np.abs(canvas_to_image(placed.astype(np.float32), [layout], [1])[0] - box)
    assert error.max() <= slack
    assert error[1::2].max() <= 0.02 + height / layout.extent_y * (layout.extent_y != height * layout.gain_y)


def test_crop_takes_the_largest_centred_square():
    image, canvas = noise(41, 90), np.empty((32, 32, 3), np.uint8)
    fit_image(image, canvas, 32, Fit("crop"))
    assert np.array_equal(canvas, cv2.resize(image[:, 24:65], (32, 32))[..., ::-1])


@pytest.mark.parametrize("size", [(100, 151), (333, 70), (20, 20)])
@pytest.mark.parametrize("filter_name", ["bilinear", "bicubic"])
def test_a_crop_fraction_gives_torchvisions_pixels(size, filter_name):
    from torchvision.transforms import InterpolationMode, functional

    image, canvas = noise(*size), np.empty((56, 56, 3), np.uint8)
    fit_image(image, canvas, 56, Fit("crop", 0.95, f"pil-{filter_name}"))
    resized = functional.resize(Image.fromarray(image[..., ::-1]), 58, InterpolationMode(filter_name))
    assert np.array_equal(canvas, functional.center_crop(resized, 56))


def test_both_kinds_of_polygon_land_on_the_same_canvas_points():
    layout = fit_image(noise(32, 64), np.empty((160, 160, 3), np.uint8), 128)
    normalised = np.array([[0, 0], [1, 0.5], [0.25, 1]], np.float32)
    for outline in (normalised, [[0, 0, 64, 16, 16, 32]]):
        assert np.array_equal(place_outline(outline, layout), [[[16, 48], [144, 80], [48, 112]]])


@needs_the_references_libraries
def test_the_loader_yields_the_references_batches_to_the_bit(shared, reference_python, tmp_path):
    for name in ("coco", "coco-seg"):  # the reference writes into datasets
        for part in ("images", "labels"):
            shutil.copytree(shared / "datasets" / name / part, tmp_path / name / part, copy_function=shutil.copyfile)
    odd = make_split(tmp_path, {"twice": "1 0.9 0.5 0.3 0.3\n0 0.5 0.5 1 1\n1 0.9 0.5 0.3 0.3\n"})
    exif = Image.Exif()
    exif[0x0112] = 6
    for number, (mode, suffix) in enumerate([("L", "jpg"), ("CMYK", "jpg"), ("P", "png"), ("RGBA", "png")]):
        Image.fromarray(noise(50 + number, 77)).convert(mode).save(odd / f"{mode}.{suffix}")
    Image.fromarray(noise(50, 77)).save(odd / "turned.jpg", exif=exif)
    cv2.imwrite(str(odd / "deep.png"), noise().astype(np.uint16) * 251)
    too_long = next(side for side in range(700, 2000) if side * (224 / side) > 224)  # resizes to 225
    make_split(tmp_path, {"long": "0 0.3 0.4 0.25 0.35\n"})
    cv2.imwrite(str(odd / "long.jpg"), noise(300, too_long))

    jobs = [
        {"source": str(source), "imgsz": imgsz, "batch_size": batch_size, "stride": stride, "rect": rect}
        for source, imgsz, batch_size, stride, rect in [
            (tmp_path / "coco/images", 640, 32, 32, True),
            (tmp_path / "coco/images", 896, 7, 64, True),
            (tmp_path / "coco-seg/images", 320, 32, 32, False),
            (odd, 224, 3, 32, True),
            (odd, 224, 3, 32, False),
        ]
    ]
    exchange = put(tmp_path / "jobs.json", json.dumps(jobs))
    subprocess.run([reference_python, Path(__file__).with_name("reference_batches.py"), shared, exchange], check=True)
    for job, expected in zip(jobs, json.loads(exchange.read_text()), strict=True):
        loader = Loader({"val": job.pop("source"), "nc": 80}, **job)
        assert len(loader) == len(expected)
        for (images, targets, paths, shapes), batch in zip(loader, expected, strict=True):
            assert [Path(path).name for path in paths] == batch["names"]
            assert list(images.shape) == batch["canvas"]
            assert [hashlib.sha1(image.numpy().tobytes()).hexdigest() for image in images] == batch["pixels"]
            assert json.loads(json.dumps(shapes)) == batch["shapes"]
            assert targets.tolist() == batch["targets"]


def test_the_loader_keeps_batches_under_its_cap_and_safe_from_the_caller(tmp_path):
    loader = Loader(make_dataset(tmp_path), imgsz=512, batch_size=1, rect=False, workers=0, cache_mb=1.6)  # two fit
    threads, first = threading.active_count(), []
    for images, targets, _, _ in loader:
        first.append((images.tolist(), targets.tolist()))
        images.zero_(), targets.zero_()
    shutil.rmtree(tmp_path / "valid")
    assert [(images.tolist(), targets.tolist()) for images, targets, _, _ in loader] == first[:2]
    assert [Path(skipped.image).name for skipped in loader.skipped] == ["c.jpg"]
    assert threading.active_count() == threads


def test_an_abandoned_epoch_leaves_no_threads(tmp_path):
    loader, threads = Loader(make_dataset(tmp_path), imgsz=64, batch_size=1), threading.active_count()
    for _ in loader:
        break
    assert threading.active_count() == threads


@pytest.mark.parametrize("size", [(1, 1), (1, 300), (300, 1), (2, 64), (64, 64), (63, 64), (64, 31)])
@pytest.mark.parametrize("pad_type", ["center", "normal"])
def test_a_used_canvas_is_wholly_written_again(size, pad_type):
    canvas = np.full((64, 64, 3), 7, np.uint8)
    layout = fit_image(np.full((*size, 3), (10, 20, 30), np.uint8), canvas, 64, Fit(pad_type=pad_type))
    expected = np.full_like(canvas, 114)
    top, left = int(layout.pad_y), int(layout.pad_x)
    expected[top : top + round(layout.extent_y), left : left + round(layout.extent_x)] = 30, 20, 10
    np.testing.assert_array_equal(canvas, expected)
