"""Folders of txt files, masks in every form, and keypoints."""

import cv2
import numpy as np
import pytest
from PIL import Image
from pycocotools import mask as rle
from saved_support import HEIGHT, OBJECTS, WIDTH, counts, make_truth, pixels, polygon, save, score

from yolo_eval import InputError

A, B = "0 0.2 0.4 0.2 0.4 0.9\n1 0.7 0.4 0.4 0.6 0.8\n", "1 0.25 0.65 0.5 0.5 0.7\n"


def score_files(tmp_path, contents, *flags, **truth_options):
    for name, content in contents.items():
        save(tmp_path / "p" / name, content)
    return score(tmp_path, tmp_path / "p", *make_truth(tmp_path, **truth_options)[0], *flags)


@pytest.mark.parametrize(
    "files",
    [
        {"a.txt": A, "b.txt": B},
        {"labels/a.txt": A, "labels/b.txt": B, "labels/c.txt": "", "PR_curve.png": "", "results.json": ""},
        {"val/A.TXT": A, "val/b.jpg.txt": B, "classes.txt": "cat\nsea lion\n", "._a.txt": "\0"},
        {"a.txt": "\ufeff" + A.replace("\n", " \r\n\r\n").replace(" ", "\t"), "b.txt": B.replace(" ", ", ").strip()},
        {"a.txt": A.replace(".", ","), "b.txt": "1.0 2.5e-1 .65 .5 .5 .7", "c.txt": "\n"},
    ],
    ids=["plain", "run-folder", "names", "windows", "numbers"],
)
def test_txt_files_as_people_save_them(tmp_path, files):
    result = score_files(tmp_path, files, "--at-conf", 0.75)
    assert counts(result) == (2, 0, 1)
    assert result["coco"]["bbox"]["ap"] == pytest.approx(1)


def test_a_missing_confidence_is_one(tmp_path, capsys):
    result = score_files(tmp_path, {"a.txt": "0 0.2 0.4 0.2 0.4\n0 0.9 0.9 0.1 0.1\n"})
    assert counts(result) == (1, 1, 2)
    assert (result["metrics"]["precision"], result["metrics"]["recall"]) == (0.25, 0.5)
    assert "no confidences" in capsys.readouterr().err


def test_an_empty_folder_scores_zero(tmp_path):
    (tmp_path / "p").mkdir()
    assert counts(score_files(tmp_path, {})) == (0, 0, 3)


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"zebra.txt": B}, "unknown image .*'zebra'"),
        ({"x/b.txt": B}, "both b and x/b"),
        ({"c.txt": "2 .5 .5 .1 .1 .9"}, r"unknown class .*: 2\. Its classes are 0 to 1"),
        ({"c.txt": B + "0 .5 .5 .1 .1"}, "c.txt:2: has no confidence"),
        ({"c.txt": B + "\n0 50 25 10 10 .9"}, "c.txt:3: .*pixels"),
        ({"c.txt": B + "0 .5 .5 -.1 .1 .9"}, "c.txt:2: .*negative"),
        ({"c.txt": B + "0 .5 nan .1 .1 .9"}, "c.txt:2: .*NaN"),
        ({"c.txt": B + "0 .5 .5 .1 .1 nan"}, "c.txt:2: .*NaN"),
        ({"c.txt": "0.9 0 .5 .5 .1 .1"}, "c.txt:1: the class"),
        ({"c.txt": "cat .5 .5 .1 .1 .9"}, "c.txt:1: 'cat' is not a number"),
        ({"c.txt": "0 .5 .5"}, "c.txt:1: too few fields"),
    ],
)
def test_a_bad_row_is_named(tmp_path, files, message):
    with pytest.raises(InputError, match=message):
        score_files(tmp_path, {"a.txt": A, "b.txt": B} | files)


def test_namesakes_stay_apart(tmp_path):
    images = ("x/1.jpg", "y/1.jpg", "z/1.jpg")
    assert counts(score_files(tmp_path, {"x/1.txt": A, "y/1.txt": B}, files=images)) == (3, 0, 0)
    with pytest.raises(InputError, match="unknown image"):
        score_files(tmp_path, {"1.txt": A}, files=images)


def test_the_predictions_are_never_overwritten(tmp_path):
    file = save(tmp_path / "runs" / "exp" / "labels" / "a.txt", A)
    with pytest.raises(InputError, match="would replace"):
        score(tmp_path, file.parent, *make_truth(tmp_path)[0], "--save-txt", "--exist-ok")
    assert file.read_text() == A


# The last mask covers 0.62 of its object, which makes it a hit at three of the ten thresholds.
SHAPES = [OBJECTS[0][2], OBJECTS[1][2], [0, 20, 31, 25]]
SCORES = [0.9, 0.8, 0.7]


def assert_masks_scored(result):
    assert counts(result, "mask_") == (3, 0, 0)
    assert result["coco"]["segm"]["ap"] == pytest.approx((1 + 0.3 + 0.7 * 51 / 101) / 2)
    assert result["metrics"]["mask_map50"] == pytest.approx(0.995)
    assert result["metrics"]["mask_map75"] < 0.9


def uncompressed(mask):
    edges = np.flatnonzero(np.diff(mask.ravel("F"), prepend=0))
    return {"size": [HEIGHT, WIDTH], "counts": np.diff([0, *edges, mask.size]).tolist()}


def compressed(mask):
    return {"size": [HEIGHT, WIDTH], "counts": rle.encode(np.asfortranarray(mask))["counts"].decode()}


@pytest.mark.parametrize("form", ["compressed", "uncompressed", "polygon", "image"])
def test_masks_in_a_json(tmp_path, form):
    truth, found = make_truth(tmp_path)
    (tmp_path / "masks").mkdir()
    for number, (entry, shape, confidence) in enumerate(zip(found, SHAPES, SCORES, strict=True)):
        mask = pixels(*shape)
        cv2.imwrite(str(tmp_path / "masks" / f"{number}.png"), mask)
        forms = {"compressed": compressed(mask), "uncompressed": uncompressed(mask), "polygon": [polygon(*shape)]}
        entry |= {"segmentation": forms.get(form, f"masks\\{number}.png"), "score": confidence}
    result = score(tmp_path, save(tmp_path / "p.json", found), *truth)
    assert_masks_scored(result)
    assert result["coco"]["bbox"]["ap"] == pytest.approx(1)
    assert list(score(tmp_path, tmp_path / "p.json", *truth, "--iou-type", "bbox")["coco"]) == ["bbox"]


def test_polygon_rows(tmp_path):
    corners = [np.reshape(polygon(*shape), (4, 2)) / (WIDTH, HEIGHT) for shape in SHAPES]
    corners[1] = corners[1][[0, 0, 1, 2, 3]]  # rows differ in length
    rows = [
        " ".join(map(str, [label, *points.ravel(), conf]))
        for label, points, conf in zip((0, 1, 1), corners, SCORES, strict=True)
    ]
    assert_masks_scored(score_files(tmp_path, {"a.txt": f"{rows[1]}\n{rows[0]}", "b.txt": rows[2]}))


def with_palette(mask):
    image = Image.fromarray(mask)
    image.putpalette([0, 0, 0, 128, 0, 0])
    return image


@pytest.mark.parametrize(
    "picture",
    [
        lambda mask: Image.fromarray(mask * 255),
        lambda mask: Image.fromarray(mask.astype(bool)),
        lambda mask: Image.fromarray(mask.astype(np.uint16)),
        lambda mask: Image.fromarray(mask * 255).convert("RGBA"),
        lambda mask: Image.fromarray(np.dstack([0 * mask] * 3 + [mask * 255])),
        with_palette,
    ],
    ids=["grey", "1-bit", "16-bit", "opaque", "cut-out", "palette"],
)
def test_a_folder_of_mask_images(tmp_path, picture):
    for name, shape in zip(("a/cat_0.9.png", "a/sea_lion_1_0.8.png", "b/1_12_0.70.png"), SHAPES, strict=True):
        picture(pixels(*shape)).save(save(tmp_path / "p" / name, ""))
    assert_masks_scored(score_files(tmp_path, {}))


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a/cat.png", pixels(0, 0, 9, 9) + pixels(0, 0, 5, 5), "cat.png: .*several shades"),
        ("a/cat.png", np.ones((20, 30), np.uint8), "cat.png: the mask is 30 x 20 pixels and its image 100 x 50"),
        ("a/dog.png", pixels(0, 0, 9, 9), "unknown class .*'dog'"),
        ("a.png", pixels(0, 0, 9, 9), "IMAGE/CLASS_CONFIDENCE.png"),
    ],
    ids=["shades", "size", "class", "layout"],
)
def test_a_bad_mask_image_is_named(tmp_path, name, content, message):
    cv2.imwrite(str(save(tmp_path / "p" / name, "")), content)
    with pytest.raises(InputError, match=message):
        score_files(tmp_path, {})


def test_masks_against_boxes_alone(tmp_path, capsys):
    truth, found = make_truth(tmp_path, segmentation=[])
    predictions = save(tmp_path / "p.json", [entry | {"segmentation": [polygon(*entry["bbox"])]} for entry in found])
    assert list(score(tmp_path, predictions, *truth)["coco"]) == ["bbox"]
    assert "only boxes are scored" in capsys.readouterr().err
    with pytest.raises(InputError, match="segmentation"):
        score(tmp_path, predictions, *truth, "--iou-type", "segm")


def test_keypoints_of_another_skeleton(tmp_path):
    """The cat's one labelled point is 2 pixels off: its similarity is exp(-4 / (2 * 400 * 0.01)) = 0.61."""
    rows = {"a.txt": "0 0.2 0.4 0.2 0.4 0.22 0.4 0.9 0.5 0.5 0.1 0.9"}
    points = {"keypoints": [20, 20, 2, 0, 0, 0]}
    with pytest.raises(InputError, match=r"2 keypoints.*--sigmas"):
        score_files(tmp_path, rows, "--iou-type", "keypoints", **points)
    result = score_files(
        tmp_path, rows, "--iou-type", "keypoints", "--sigmas", 0.05, 0.05, "--classes", "cat", **points
    )
    assert result["coco"]["keypoints"]["ap"] == pytest.approx(0.3)
    assert (result["settings"]["iou_type"], result["settings"]["sigmas"]) == (["keypoints"], [0.05, 0.05])


@pytest.mark.parametrize(("fields", "rows", "flags"), [(57, 1, []), (56, 1, ["--iou-type", "bbox"]), (18, 10, [])])
def test_long_rows_that_are_all_alike_are_ambiguous(tmp_path, fields, rows, flags):
    with pytest.raises(InputError, match="keypoints or polygons"):
        score_files(tmp_path, {"a.txt": ("0" + " 0.5" * (fields - 1) + "\n") * rows}, *flags)
