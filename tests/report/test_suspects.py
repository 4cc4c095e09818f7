"""Likely label mistakes: what is suspected, of which label, in what order, and in suspects.csv."""

import csv
import dataclasses
import json

import cv2
import numpy as np
import pytest
from made_up import AWKWARD_NAMES, NAMES, classifier_result, record, scored
from support import DEMO_WEIGHTS, copy_demo

import yolo_eval
from yolo_eval import find_suspects
from yolo_eval.core.records import Instances
from yolo_eval.core.settings import Settings
from yolo_eval.ops.rotated import enclosing_boxes
from yolo_eval.report.suspects import objects
from yolo_eval.report.suspects.csv_file import save_suspects

CAT, DOG, BIRD = 0, 1, 2
LEFT, RIGHT, SHIFTED = (10, 10, 90, 90), (200, 100, 280, 180), (40, 10, 120, 90)
SOUND = [record(f"sound{at}", [(*LEFT, at % 2)], [(*LEFT, at % 2, 0.9), (*RIGHT, DOG, 0.02)]) for at in range(40)]


def result_with(*records, names=NAMES):
    return scored("detect", [*SOUND, *records], names, Settings())


def suspects_of(labels, detections):
    return find_suspects(result_with(record("doubtful", labels, detections)))


def truth_of(objects):
    """A COCO file with one image of cats and dogs."""
    return {
        "images": [{"id": 1, "file_name": "1.jpg", "width": 256, "height": 256}],
        "annotations": [each | {"id": number, "image_id": 1} for number, each in enumerate(objects, 1)],
        "categories": [{"id": 1, "name": "cat"}, {"id": 2, "name": "dog"}],
    }


def written(path, content):
    path.write_text(json.dumps(content))
    return path


def rows_of(result, path):
    save_suspects(result, path)
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


@pytest.mark.parametrize(
    ("labels", "detections", "expected"),
    [
        ([], [(*LEFT, DOG, 0.8), (*LEFT, CAT, 0.6), (12, 12, 90, 90, DOG, 0.5)], (1, -1, "missing", DOG, LEFT)),
        ([(*LEFT, CAT)], [(*LEFT, DOG, 0.8)], (1, 1, "wrong_class", DOG, LEFT)),
        ([(*SHIFTED, CAT)], [(*LEFT, CAT, 0.8)], (1, 1, "badly_placed", CAT, LEFT)),
        ([(*LEFT, CAT)], [], (-1, 1, "on_nothing", None, None)),
    ],
)
def test_a_mistake_is_listed_once_with_its_rows_and_its_cure(labels, detections, expected):
    (found,) = suspects_of([(*RIGHT, CAT), *labels], [(*RIGHT, CAT, 0.95), *detections])
    assert (found.detection, found.label, found.kind, found.suggested_class, found.suggested_box) == expected
    assert found.record == len(SOUND)
    assert 0.3 < found.suspicion <= 1


@pytest.mark.parametrize(
    ("labels", "detections"),
    [
        ([(*LEFT, CAT)], [(*LEFT, DOG, 0.6), (*LEFT, CAT, 0.4)]),  # the model wavers
        ([(*LEFT, CAT), (*LEFT, DOG)], [(*LEFT, DOG, 0.9), (*LEFT, CAT, 0.05)]),  # the dog has its own label
        ([(*LEFT, CAT), (*SHIFTED, CAT)], [(*LEFT, CAT, 0.9), (*SHIFTED, CAT, 0.05)]),  # so has the neighbour
        ([(*LEFT, CAT)], [(*LEFT, CAT, 0.9), (14, 14, 90, 90, CAT, 0.8)]),  # found twice
        ([], []),
    ],
)
def test_the_models_own_mistakes_accuse_no_label(labels, detections):
    assert suspects_of(labels, detections) == []


def test_a_weak_detection_of_a_labels_own_class_does_not_clear_it():
    (found,) = suspects_of([(*LEFT, CAT)], [(*LEFT, DOG, 0.8), (*LEFT, CAT, 0.2)])
    assert (found.kind, found.suggested_class) == ("wrong_class", DOG)


def test_a_mere_trace_clears_a_label_of_lying_on_nothing():
    assert suspects_of([(*LEFT, CAT)], [(*LEFT, CAT, 0.005)]) == []


@pytest.mark.parametrize("confidence", [0.9, 0.3, 0.02])
def test_of_two_labels_on_one_object_only_the_spare_one_is_listed(confidence):
    suspects = suspects_of([(11, 11, 91, 91, CAT), (*LEFT, CAT)], [(*LEFT, CAT, confidence)])
    assert [(each.kind, each.label) for each in suspects] == [("on_nothing", 0)]


def test_a_timid_models_confidence_counts_for_more():
    def missing_after(score):
        found = [record(str(at), [(*LEFT, CAT)], [(*LEFT, CAT, score)]) for at in range(60)]
        result = scored("detect", [*found, record("bare", [], [(*LEFT, CAT, 0.1)])], NAMES, Settings())
        return [(each.record, each.kind) for each in find_suspects(result)]

    assert (missing_after(0.1), missing_after(0.99)) == ([(60, "missing")], [])


def test_where_images_have_one_object_a_first_is_likelier_missing_than_a_second():
    seconds = [record(f"two{at}", [(*LEFT, CAT)], [(*LEFT, CAT, 0.8), (*RIGHT, CAT, 0.6)]) for at in range(20)]
    result = result_with(*seconds, record("bare", [], [(*RIGHT, CAT, 0.5)]))
    assert result.records[find_suspects(result)[0].record].sample.key == "bare"


def test_labels_that_the_model_never_finds_are_not_said_to_lie_on_nothing():
    birds = [record(f"bird{at}", [(*LEFT, BIRD)]) for at in range(40)]
    specks = [record(f"speck{at}", [(5, 5, 8, 8, CAT)]) for at in range(40)]
    assert find_suspects(result_with(*birds)) == find_suspects(result_with(*specks)) == []
    assert find_suspects(scored("detect", birds, NAMES, Settings())) == []


def test_suspects_cover_the_whole_run_in_order(monkeypatch):
    scores = np.random.default_rng(0).uniform(0.4, 0.95, 1500)
    result = result_with(*(record(str(at), [], [(*LEFT, CAT, score)]) for at, score in enumerate(scores)))
    at_once = find_suspects(result)
    assert [each.record - len(SOUND) for each in at_once] == np.argsort(-scores.astype(np.float32)).tolist()
    mixed = result_with(*[record("a", [(*SHIFTED, CAT), (*RIGHT, DOG)], [(*LEFT, CAT, 0.8)])] * 9)
    at_once = find_suspects(mixed)
    monkeypatch.setattr(objects, "_DETECTIONS_AT_ONCE", 4)
    assert find_suspects(mixed) == at_once
    assert len(at_once) == 18


def test_a_difficult_object_is_not_a_missing_label():
    plain = record("hard", [(*LEFT, CAT)], [(*LEFT, DOG, 0.9), (20, 20, 50, 50, CAT, 0.9)])
    sample = dataclasses.replace(plain.sample, labels=plain.sample.labels.replace(difficult=np.array([True])))
    assert find_suspects(result_with(dataclasses.replace(plain, sample=sample))) == []


def test_a_rotated_label_is_judged_by_its_angle(tmp_path):
    def rotated(each, label_angle):
        def turned(side, angle):
            rows = np.float32([[100, 100, 120, 40, angle]])
            return side[:1].replace(rotated=rows, boxes=enclosing_boxes(rows).astype(np.float32))

        return dataclasses.replace(
            each, detections=turned(each.detections, 0.3), labels=turned(each.labels, label_angle)
        )

    records = [rotated(each, 0.3) for each in SOUND[1:]] + [rotated(SOUND[0], -0.3)]  # in the same upright box
    (row,) = rows_of(scored("obb", records, NAMES, Settings()), tmp_path / "suspects.csv")
    assert [row[name] for name in ("kind", "label_angle", "suggested_angle")] == ["badly_placed", "-0.3", "0.3"]


def test_a_classifiers_suspects_are_ranked_by_its_margin(tmp_path):
    result = classifier_result(AWKWARD_NAMES)
    margins = {}
    for index, each in enumerate(result.records):
        probabilities = each.detections.ranking_scores[0]
        margins[index] = probabilities[0] - probabilities[each.detections.ranking[0] == each.labels.classes[0]][0]
    expected = sorted((index for index in margins if margins[index] >= 0.1), key=lambda index: -margins[index])
    assert [each.record for each in find_suspects(result)] == expected != []
    rows = rows_of(result, tmp_path / "suspects.csv")
    assert list(rows[0]) == ["image", "kind", "suspicion", "label_class", "suggested_class", "confidence"]
    assert "'=SUM(A1)" in {row[name] for row in rows for name in ("label_class", "suggested_class")}


def test_a_label_outside_the_five_best_classes_is_suspected():
    result = classifier_result([str(index) for index in range(9)], images=1)
    (only,), answer = result.records, {"ranking_scores": np.float32([[0.8, 0.1, 0.04, 0.03, 0.02]])}
    detections = only.detections.replace(ranking=np.arange(5)[None], **answer)
    changed = dataclasses.replace(only, detections=detections, labels=Instances(classes=np.array([8])))
    (found,) = find_suspects(dataclasses.replace(result, records=[changed]))
    assert (found.suspicion, found.suggested_class) == (pytest.approx(0.79), 0)


def test_a_run_and_its_saved_predictions_both_write_the_planted_mistakes_first(tmp_path):
    data = copy_demo(tmp_path)
    emptied, renamed = (tmp_path / "demo" / "labels" / "val" / f"val_0{number}.txt" for number in (0, 1))
    emptied.write_text("")
    renamed.write_text("\n".join(f"{int(row[0] == '0')}{row[1:]}" for row in renamed.read_text().splitlines()))
    saving = {"project": tmp_path / "runs", "report": True, "plots": False, "quiet": True}
    run = yolo_eval.evaluate(data, DEMO_WEIGHTS, imgsz=256, save_json=True, **saving)
    for result in (run, yolo_eval.score(run.save_dir / "demo_predictions.json", data, **saving)):
        rows = list(csv.DictReader((result.save_dir / "suspects.csv").read_text().splitlines()))
        firsts = {row["kind"]: row["image"][-10:] for row in reversed(rows)}
        assert (firsts["missing"], firsts["wrong_class"]) == ("val_00.jpg", "val_01.jpg")
        assert len(rows) == len(find_suspects(result))


@pytest.mark.parametrize(("crowd_class", "kinds"), [(1, []), (2, ["missing"])])
def test_a_detection_in_a_crowd_of_its_class_is_not_a_missing_label(crowd_class, kinds, tmp_path):
    labelled = {"image_id": 1, "category_id": 1, "bbox": [200, 200, 30, 30]}
    crowd = {"image_id": 1, "category_id": crowd_class, "bbox": [10, 10, 150, 150], "iscrowd": 1}
    truth = written(tmp_path / "truth.json", truth_of([labelled, crowd]))
    found = [labelled | {"score": 0.9}, labelled | {"bbox": [100, 100, 30, 30], "score": 0.9}]
    result = yolo_eval.score(written(tmp_path / "found.json", found), annotations=truth, quiet=True, save=False)
    assert [each.kind for each in find_suspects(result)] == kinds


@pytest.mark.parametrize("labels", ["txt", "json", "json alone"])
@pytest.mark.parametrize("options", [{"classes": "cat"}, {"class_map": "dog="}, {"classes": "cat", "single_cls": True}])
def test_an_object_whose_label_was_dropped_is_not_missing(labels, options, tmp_path):
    """The model takes a labelled dog for a cat, and finds a cat that has no label."""
    truth = truth_of([{"category_id": 1, "bbox": [192, 192, 32, 32]}, {"category_id": 2, "bbox": [16, 16, 64, 32]}])
    for folder in ("images", "labels"):
        (tmp_path / folder).mkdir()
    cv2.imwrite(str(tmp_path / "images/1.jpg"), np.zeros((256, 256, 3), np.uint8))
    given = {} if labels == "json alone" else {"data": {"val": str(tmp_path / "images"), "names": ["cat", "dog"]}}
    if labels == "txt":
        (tmp_path / "labels/1.txt").write_text("0 0.8125 0.8125 0.125 0.125\n1 0.1875 0.125 0.25 0.125")
    else:
        given["annotations"] = written(tmp_path / "truth.json", truth)
    boxes = [*(each["bbox"] for each in truth["annotations"]), [100, 100, 30, 30]]
    found = [{"image_id": 1, "category_id": 1, "category_name": "cat", "bbox": box, "score": 0.9} for box in boxes]
    result = yolo_eval.score(written(tmp_path / "found.json", found), **given, **options, quiet=True, save=False)
    assert [(each.kind, each.suggested_box) for each in find_suspects(result)] == [("missing", (100, 100, 130, 130))]


def test_neither_is_a_category_that_the_dataset_lacks_or_a_person_without_keypoints(tmp_path):
    cat = {"category_id": 1, "bbox": [192, 192, 32, 32], "keypoints": [200, 200, 2] * 17}
    pointless = {"category_id": 1, "bbox": [100, 100, 30, 30], "keypoints": [0, 0, 0] * 17}
    truth = truth_of([cat, pointless, cat | {"category_id": 2, "bbox": [16, 16, 64, 32]}])
    (tmp_path / "images").mkdir()
    cv2.imwrite(str(tmp_path / "images/1.jpg"), np.zeros((256, 256, 3), np.uint8))
    found = [cat | {"image_id": 1, "bbox": each["bbox"], "score": 0.9} for each in truth["annotations"]]
    data, annotations = {"val": str(tmp_path / "images"), "names": ["cat"]}, written(tmp_path / "truth.json", truth)
    result = yolo_eval.score(written(tmp_path / "found.json", found), data, annotations=annotations, save=False)
    assert (result.kind, len(result.records[0].labels), len(result.records[0].detections)) == ("pose", 1, 3)
    assert find_suspects(result) == []
