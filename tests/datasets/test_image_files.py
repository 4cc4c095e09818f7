"""Image modes, orientations and damage."""

import io

import cv2
import numpy as np
import pytest
from dataset_builders import CLEAN, encoded, load, make_dataset, noise, put, rows_of, snapshot
from PIL import Image, ImageOps

from yolo_eval.datasets.batches.batch import load_batch
from yolo_eval.datasets.batches.plans import plan_batches
from yolo_eval.datasets.files.images import UnreadableImage, inspect_image, read_image
from yolo_eval.datasets.files.reading import BadFile

PROGRESSIVE = (cv2.IMWRITE_JPEG_PROGRESSIVE, 1)


@pytest.mark.parametrize("suffix", ["jpg", "png", "tif", "webp"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_all_eight_orientations_turn_size_and_pixels(tmp_path, suffix, orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    path = tmp_path / f"x.{suffix}"
    Image.fromarray(noise()).save(path, exif=exif, lossless=True)
    Image.fromarray(noise()).save(twin := io.BytesIO(), "PNG", exif=exif)
    # Pillow 10.0 turns a TIFF twice, so the lossless formats are held to a PNG.
    with Image.open(path if suffix == "jpg" else twin) as image:
        upright = np.asarray(ImageOps.exif_transpose(image))
    assert inspect_image(str(path))[:2] == upright.shape[:2] == ((64, 32) if orientation > 4 else (32, 64))
    # Pillow's JPEG decoder may round otherwise; a wrong turn of noise is off by about 80.
    assert np.abs(read_image(path)[..., ::-1].astype(int) - upright).mean() <= (2 if suffix == "jpg" else 0)


@pytest.mark.parametrize("padding", [0, *range(4040, 4100, 7), 60000])
def test_the_orientation_is_found_wherever_it_lies(tmp_path, padding):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(noise()).save(buffer := io.BytesIO(), "JPEG", exif=exif)
    comment = b"\xff\xfe" + (padding + 2).to_bytes(2, "big") + bytes(padding)
    path = put(tmp_path / "x.jpg", buffer.getvalue()[:2] + comment + b"\xff\xff" + buffer.getvalue()[2:])
    assert inspect_image(str(path))[:2] == read_image(path).shape[:2] == (64, 32)


@pytest.mark.parametrize(
    ("mode", "suffix"),
    [
        *[(mode, "png") for mode in ("1", "L", "LA", "P", "RGBA", "I;16")],
        *[(mode, "tif") for mode in ("L", "RGBA", "CMYK", "I;16")],
        *[("L", "jpg"), ("CMYK", "jpg"), ("RGB", "mpo"), ("P", "bmp"), ("RGBA", "webp")],
    ],
)
def test_every_mode_gives_the_pixels_of_imread(tmp_path, mode, suffix):
    deep = Image.fromarray(noise()[..., 0].astype(np.uint16) * 251)
    (deep if mode == "I;16" else Image.fromarray(noise()).convert(mode)).save(path := tmp_path / f"x.{suffix}")
    assert np.array_equal(read_image(path), cv2.imread(str(path)))
    assert inspect_image(str(path))[:2] == (32, 64)
    assert (inspect_image(str(path)).bits > 8) == (mode == "I;16")


@pytest.mark.parametrize("channels", [1, 3])
def test_pfm(tmp_path, channels):
    cv2.imwrite(str(path := tmp_path / "x.pfm"), noise()[..., :channels].astype(np.float32))
    assert np.array_equal(read_image(path), np.broadcast_to(noise()[..., :channels], (32, 64, 3)))


def test_the_content_decides_the_format(tmp_path):
    assert np.array_equal(read_image(put(tmp_path / "x.jpg", encoded(".png"))), noise())


def test_reduced_depth_is_said_once(tmp_path, capsys):
    data = make_dataset(tmp_path)
    for stem in "de":
        cv2.imwrite(str(tmp_path / f"valid/images/{stem}.png"), noise().astype(np.uint16) * 257)
    assert len(load(data)) == 5
    assert capsys.readouterr().err.count("reduced to 8") == 1


@pytest.mark.parametrize("options", [(), PROGRESSIVE])
@pytest.mark.parametrize("ending", [b"", b"\xff\xd9 a phone's trailer \xff\xda"])
def test_a_jpeg_that_does_not_end_with_its_marker_is_read_and_left_alone(tmp_path, options, ending, capfd):
    data, whole = make_dataset(tmp_path), encoded(options=options)
    path = put(tmp_path / "valid/images/a.jpg", whole[:-2] + ending)
    before = snapshot(tmp_path)
    assert rows_of(load(data)) == CLEAN
    assert np.array_equal(read_image(path), cv2.imdecode(np.frombuffer(whole, np.uint8), cv2.IMREAD_COLOR))
    assert snapshot(tmp_path) == before
    assert "JPEG" not in capfd.readouterr().err


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "empty"),
        (b"<html>404</html>", "not an image"),
        (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS"),
        (encoded()[:100], "cut short"),
        (encoded()[:-300], "cut short"),
        (encoded(options=PROGRESSIVE)[:-300], "cut short"),
        (encoded(".png")[:-300], "cut short"),
        (encoded(".tif")[:20], "damaged"),
    ],
    ids=range(8),
)
def test_a_broken_image_is_left_out_before_batches_are_planned(tmp_path, content, cause):
    data = make_dataset(tmp_path)
    path = put(tmp_path / "valid/images/b.jpg", content)
    dataset = load(data)
    assert list(rows_of(dataset)) == ["a", "c"]
    (skipped,) = dataset.skipped
    assert skipped.image == str(path)
    assert skipped.cause.startswith(f"{path}: ")
    assert cause in skipped.cause
    with pytest.raises(UnreadableImage, match=cause):
        read_image(path)


def test_damage_that_only_decoding_shows_is_left_out_of_its_batch(tmp_path):
    data, png = make_dataset(tmp_path), encoded(".png")
    put(tmp_path / "valid/images/a.jpg", png[:200] + bytes(50) + png[250:])
    (plan,) = plan_batches(load(data).samples, 64, 8, 32, "square")
    batch = load_batch(plan, 64)
    assert [sample.key for sample in batch.samples] == ["b", "c"]
    assert len(batch.images) == len(batch.targets) == len(batch.placements) == 2
    assert "a.jpg: the image data is damaged" in batch.skipped[0].cause


@pytest.mark.parametrize("suffix", [".jpg", ".png", ".tif", ".bmp", ".webp"])
def test_a_mangled_header_gives_a_size_or_a_message(tmp_path, suffix):
    random, original, outcomes = np.random.default_rng(0), encoded(suffix), set()
    for _ in range(150):
        content = bytearray(original)
        content[random.integers(min(200, len(content)))] = random.integers(256)
        try:
            outcomes.add(min(inspect_image(str(put(tmp_path / "x", bytes(content))))[:2]) > 0)
        except BadFile:
            outcomes.add("refused")
    assert outcomes == {True, "refused"}
