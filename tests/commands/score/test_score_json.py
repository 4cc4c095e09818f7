"""COCO results as people save them, and their ids."""

import json
import math

import pytest
from saved_support import counts, make_truth, save, score
from support import DEMO_DATA, run_command

from yolo_eval import InputError

PERFECT = (3, 0, 0)


@pytest.mark.parametrize(
    ("images", "categories"),
    [
        ((0, 1, 2), (0, 1)),
        ((3, 2, 1), (90, 7)),
        (("007", "7", "07"), ("cat", "01")),
        ((2**53 + 1, 2**53, 2**53 + 2), (2**53, 2**53 + 1)),
        ((2**70 + 1, 2**70, -1), (1, 2)),
    ],
)
def test_ids_are_opaque(tmp_path, images, categories):
    truth, found = make_truth(tmp_path, images, categories)
    result = score(tmp_path, save(tmp_path / "p.json", found), *truth, "--save-json")
    assert counts(result) == PERFECT
    assert result["coco"]["bbox"]["ap"] == pytest.approx(1)
    names = [("a.jpg", "cat"), ("a.jpg", "sea lion"), ("b.jpg", "sea lion")]
    assert json.loads((tmp_path / "runs" / "exp" / "p_predictions.json").read_text()) == [
        entry | {"file_name": file, "category_name": name} for entry, (file, name) in zip(found, names, strict=True)
    ]


@pytest.mark.parametrize(
    "spell",
    [
        lambda found: "\ufeff" + json.dumps(found, indent=2).replace("\n", "\r\n"),
        lambda found: [
            entry | {"image_id": float(entry["image_id"]), "category_id": str(entry["category_id"])} for entry in found
        ],
        lambda found: [entry | {"score": "0.9", "bbox": list(map(str, entry["bbox"]))} for entry in found],
        lambda found: [entry | {"segmentation": [], "keypoints": None, "area": math.nan, "id": 1} for entry in found],
        lambda found: [entry | {"category_id": ["Cat", "sea_lion"][entry["category_id"] - 1]} for entry in found],
        # Longer than a chunk, and full of what looks like the gap between two entries.
        lambda found: [entry | {"note": "},{" * 30_000} for entry in found],
        lambda found: [entry | {"parts": [{}] * 30_000} for entry in found],
    ],
    ids=["windows", "id-types", "quoted-numbers", "extra-keys", "class-names", "tricky-string", "nested"],
)
def test_spellings(tmp_path, spell):
    truth, found = make_truth(tmp_path)
    result = score(tmp_path, save(tmp_path / "p.json", spell(found)), *truth)
    assert (counts(result), list(result["coco"])) == (PERFECT, ["bbox"])


def test_a_json_given_as_data_is_the_annotations(tmp_path):
    truth, found = make_truth(tmp_path)
    assert counts(score(tmp_path, save(tmp_path / "p.json", found), "--data", truth[1])) == PERFECT


def test_boxes_in_pixels_need_no_image_sizes(tmp_path):
    truth, found = make_truth(tmp_path)
    predictions = save(tmp_path / "p.json", [found[0] | {"bbox": [12.3, 10, 20, 20]}, *found[1:]])
    with_sizes = score(tmp_path, predictions, *truth)
    document = json.loads(truth[1].read_text())
    save(truth[1], document | {"images": [{"id": image["id"]} for image in document["images"]]})
    result = score(tmp_path, predictions, *truth)
    assert (result["metrics"], result["coco"]) == (with_sizes["metrics"], with_sizes["coco"])
    assert result["coco"]["bbox"]["ap"] == pytest.approx(0.8)  # an IoU of 0.79 in one of two classes
    for flags in (["--save-txt"], ["--imgsz", 64]):
        with pytest.raises(InputError, match="no `width`"):
            score(tmp_path, predictions, *truth, *flags)


def test_predictions_of_a_placeholder_category_are_left_out(tmp_path):
    truth, found = make_truth(tmp_path)
    document = json.loads(truth[1].read_text())
    save(truth[1], document | {"categories": [{"id": 0, "name": "background"}, *document["categories"]]})
    stray = found[0] | {"category_id": 0}
    assert counts(score(tmp_path, save(tmp_path / "p.json", [stray, *found]), *truth)) == PERFECT
    doubtful = save(tmp_path / "p.json", [stray, found[0]])  # 0 and 1 may be the indices of the two classes
    with pytest.raises(InputError, match="--match-classes index"):
        score(tmp_path, doubtful, *truth)
    assert counts(score(tmp_path, doubtful, *truth, "--match-classes", "name")) == (1, 0, 2)


def test_yolov5s_own_ids_against_a_json_with_others(tmp_path):
    truth, found = make_truth(tmp_path, files=("x/0042.jpg", "x/b.png", "x/c.jpg"))
    theirs = [e | {"image_id": [42, "b"][e["image_id"] - 1], "category_id": e["category_id"] - 1} for e in found]
    assert counts(score(tmp_path, save(tmp_path / "p.json", theirs), *truth)) == PERFECT
    assert counts(score(tmp_path, tmp_path / "p.json", *truth, "--match-classes", "index")) == PERFECT
    with pytest.raises(InputError, match="in doubt"):  # without class 0, the JSON's ids fit too
        score(tmp_path, save(tmp_path / "p.json", theirs[1:]), *truth)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"image_id": 77}, r"1 unknown image .*: 77\."),
        ({"image_id": "02"}, r"unknown image .*: '02'\."),
        ({"category_id": 3}, r"unknown category .*: 3\."),
        ({"score": math.nan}, r"entry 2001 \(image 1\): `score` is NaN"),
        ({"score": "\ud800"}, "entry 2001: "),
        ({"score": None}, "entry 2001: .*score"),
        ({"score": 1e300}, "entry 2001 .*too large"),
        ({"score": ...}, "entry 2001: .*missing .*`score`"),
        ({"image_id": ...}, "entry 2001: .*missing .*`image_id`"),
        ({"bbox": ...}, "entry 2001 .*has no `bbox`"),
        ({"bbox": [1, 2, 3]}, "entry 2001 .*has 3 numbers"),
        ({"bbox": [math.nan] * 4}, "entry 2001 .*NaN"),
        ({"bbox": [1, 2, math.inf, 4]}, "entry 2001 .*infinity"),
        ({"bbox": [1, 2, -3, 4]}, "entry 2001 .*negative"),
        ({"bbox": [1, 2, 1e30, 4]}, "entry 2001 .*larger than any image"),
        ({"keypoints": [1, 2, 2]}, "entry 1 .*`keypoints` has 0 numbers"),
        ({"segmentation": {"size": [50, 100], "counts": "0"}}, "entry 2001 .*do not add up"),
        ({"segmentation": {"size": [5, 10], "counts": [50]}}, "entry 2001 .*10 x 5"),
        ({"segmentation": 7}, "entry 2001 .*`segmentation` must be"),
    ],
)
def test_a_bad_entry_is_named(tmp_path, change, message):
    truth, found = make_truth(tmp_path)
    bad = {key: value for key, value in (found[0] | change).items() if value is not ...}
    with pytest.raises(InputError, match=message):
        score(tmp_path, save(tmp_path / "p.json", [found[1]] * 2000 + [bad, found[2]]), *truth)


@pytest.mark.parametrize(
    ("content", "message"),
    [("", "p.json:1:1: not valid JSON"), ('[{"image_id": 1,\n', "p.json:2:1"), ({"annotations": []}, "--annotations")],
)
def test_a_file_that_is_no_list_of_results(tmp_path, content, message):
    with pytest.raises(InputError, match=message):
        score(tmp_path, save(tmp_path / "p.json", content), *make_truth(tmp_path)[0])


@pytest.mark.parametrize("flags", [[], ["--iou-type", "segm", "--report"], ["--iou-type", "keypoints"]])
def test_no_predictions_score_zero(tmp_path, flags):
    result = score(tmp_path, save(tmp_path / "p.json", []), *make_truth(tmp_path, keypoints=[9, 9, 2] * 17)[0], *flags)
    assert counts(result) == (0, 0, 3)
    assert set(result["metrics"].values()) == {0}
    assert [figures["ap"] for figures in result["coco"].values()] == [0] * (2 if flags else 1)


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ([], (3, 2, 0)),
        (["--count", 1], (2, 1, 0)),
        (["--classes", "sea lion"], (2, 1, 0)),
        (["--single-cls"], (3, 2, 0)),
        (["--single-cls", "--classes", "cat"], (1, 1, 0)),
        (["--conf-thres", 0.9, "--at-conf", 0.9], (0, 1, 3)),
        (["--max-det", 1], (1, 2, 2)),
    ],
)
def test_what_is_scored(tmp_path, flags, expected):
    truth, found = make_truth(tmp_path)
    wrong = [found[2] | {"image_id": 3, "score": 0.3}, found[0] | {"bbox": [70, 40, 5, 5], "score": 0.95}]
    assert counts(score(tmp_path, save(tmp_path / "p.json", found + wrong), *truth, "--at-conf", 0, *flags)) == expected


def test_count_does_not_hide_an_unknown_image(tmp_path):
    entry = {"category_id": 0, "bbox": [0, 0, 5, 5], "score": 1}
    known = score(
        tmp_path, save(tmp_path / "p.json", [entry | {"image_id": "val_40"}]), "--data", DEMO_DATA, "--count", 2
    )
    assert counts(known)[:2] == (0, 0)
    with pytest.raises(InputError, match="'val_99'"):
        score(tmp_path, save(tmp_path / "p.json", [entry | {"image_id": "val_99"}]), "--data", DEMO_DATA, "--count", 2)


def test_exit_statuses(tmp_path):
    truth, found = make_truth(tmp_path)
    flags = ["score", "--predictions", save(tmp_path / "p.json", found[:2]), "--no-plots"]
    assert score(tmp_path, tmp_path / "p.json", *truth, "--fail-under", "cat:recall=1")["status"] == 0
    assert run_command(*flags, *truth, "--fail-under", "bbox_ap=0.9", cwd=tmp_path).returncode == 1
    without_truth = run_command(*flags, cwd=tmp_path)
    assert (without_truth.returncode, without_truth.stderr.count("\n")) == (2, 1)
    assert "--annotations" in without_truth.stderr
