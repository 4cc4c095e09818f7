"""Large counts of classes, images and pixels neither overflow an integer nor ask for the square of their number."""

import json
import sys
import types

import numpy as np
import pytest
from pycocotools import mask as coco_mask
from support import DEMO_FLAGS, copy_demo, run_command

from yolo_eval.metrics import CocoAP, DetectionConfusion, DetectionCounts, VocAP, YoloAP
from yolo_eval.ops.masks.patches import Patches
from yolo_eval.ops.masks.rle import encode
from yolo_eval.ops.masks.runs import pixel_keys, split_keys

MANY_CLASSES = 100_000


def narrowed(function):
    """`function`, giving int32 wherever NumPy chooses the integer type."""

    def call(*arguments, **options):
        result = function(*arguments, **options)
        stated = "dtype" in options or any(isinstance(each, type | np.dtype | np.ndarray) for each in arguments)
        return result.astype(np.int32) if result.dtype == np.int64 and not stated else result

    return call


@pytest.fixture
def windows_integers(monkeypatch):
    """The project sees a NumPy whose default integer has 32 bits, as NumPy 1 on Windows does."""
    numpy = types.ModuleType("numpy")
    numpy.__getattr__ = lambda name: getattr(np, name)
    for name in ("arange", "array", "asarray", "full"):
        setattr(numpy, name, narrowed(getattr(np, name)))
    for name, module in list(sys.modules.items()):
        if name.startswith("yolo_eval.") and getattr(module, "np", None) is np:
            monkeypatch.setattr(module, "np", numpy)


def test_coco_ap_of_dense_images_256_apart(windows_integers):
    corners = np.arange(200, dtype=np.int32)[:, None] * 20 + np.array([0, 0, 10, 10], np.int32)
    dense = {"boxes": corners, "classes": np.zeros(200, np.int32), "scores": np.linspace(0.9, 0.1, 200)}
    images = [dense, *[{"boxes": [], "classes": [], "scores": []}] * 255, dense]
    assert CocoAP(max_det=200)(images, images)["ap"] == pytest.approx(1)


def test_a_box_never_meets_a_label_of_another_image(windows_integers):
    nothing = {"boxes": [], "classes": [], "scores": []}
    box = {"boxes": [[0, 0, 10, 10]], "classes": np.array([2**24 - 1], np.int32), "scores": [0.9]}
    found, truth = [box, *[nothing] * 256], [*[nothing] * 256, box]
    assert (YoloAP()(found, truth)["map50"], VocAP()(found, truth)["map"]) == (0, 0)


def pixels_in_corners(count, size):
    patches = Patches(np.tile(np.array([0, 0, 1, 1], np.int64), (count, 1)), size, np.uint8)
    for patch in patches:
        patch[:] = 1
    return patches.positive()


def test_the_keys_of_thousands_of_masks(windows_integers):
    masks = pixels_in_corners(5000, (8, 8))
    assert split_keys(pixel_keys(masks.owners, masks.columns, masks.tops))[0].tolist() == list(range(5000))


def test_the_encoding_of_300_masks_of_12_megapixels(windows_integers):
    height, width = 3000, 4000
    expected = coco_mask.frPyObjects({"size": [height, width], "counts": [0, 1, height * width - 1]}, height, width)
    assert encode(pixels_in_corners(300, (height, width))) == [expected] * 300


@pytest.mark.parametrize("class_count", [MANY_CLASSES, np.int32(MANY_CLASSES)])
def test_the_confusion_of_many_classes(windows_integers, class_count):
    last = MANY_CLASSES - 1
    found = [{"boxes": [[0, 0, 10, 10], [50, 0, 60, 10]], "classes": [last, 7], "scores": [0.9, 0.8]}]
    truth = [{"boxes": [[0, 0, 10, 10], [90, 0, 99, 10]], "classes": [last - 1, last]}]
    metric = DetectionConfusion(class_count)
    for _ in range(4):
        metric.add(found, truth)
    assert metric.confusion().cells.tolist() == [[7, MANY_CLASSES, 4], [last, last - 1, 4], [MANY_CLASSES, last, 4]]
    assert DetectionCounts(class_count)(found, truth) == {"tp": 0, "fp": 2, "fn": 2}


def test_a_whole_run_on_many_classes(tmp_path):
    data = copy_demo(tmp_path)
    data.write_text(f"path: demo\nval: images/val\nnc: {MANY_CLASSES}\n")
    done = run_command(*DEMO_FLAGS, "--data", data, "--match-classes", "index", "--report", "--json", cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    result, folder = json.loads(done.stdout), tmp_path / "runs" / "val" / "exp"
    assert result["metrics"]["map50_95"] == pytest.approx(0.7059, abs=0.0005)
    assert len(result["confusion_matrix"]["names"]) == MANY_CLASSES + 1
    assert (folder / "confusion_matrix.png").is_file()
    assert (folder / "report.html").is_file()
