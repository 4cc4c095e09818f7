"""Saved runs of real segmenters, classifiers, and pose and rotated-box models."""

import json
import shutil

import pytest

import yolo_eval
from yolo_eval import InputError

SILENT = {"quiet": True, "save": False}
CASES = {
    "segment": ("coco-seg.yaml", "yolov5n-seg-small.pt", {}),
    "later segment": ("coco-seg.yaml", "yolo11n-seg.pt", {}),
    "pose": ("coco-pose.yaml", "yolo11n-pose.pt", {}),
    "obb": ("dota.yaml", "yolo11n-obb.pt", {}),
    "one class": ("coco.yaml", "yolov5n.pt", {"single_cls": True}),
    "some classes, cut": ("coco.yaml", "yolov8n.pt", {"classes": ["person", "car"], "conf_thres": 0.25}),
    "merged classes": ("coco.yaml", "yolov5n.pt", {"class_map": ["car,truck,bus=vehicle", "chair="]}),
    "tiles": ("coco.yaml", "yolov5n.pt", {"tile": 480, "count": 4}),
    "difficult": ("voc100/voc", "yolov5n.pt", {"match_classes": "name"}),
}


def saved_run(shared, folder, data, weights, **options):
    usual = {"imgsz": 192, "count": 8, "project": folder, "plots": False, "quiet": True}
    return yolo_eval.evaluate(shared / "datasets" / data, shared / "weights" / weights, **usual | options)


@pytest.mark.heavy
@pytest.mark.parametrize("case", CASES)
def test_a_model_does_not_differ_from_its_own_run_or_predictions(shared, tmp_path, case):
    data, weights, options = CASES[case]
    plain, full = (saved_run(shared, tmp_path, data, weights, save_json=each, **options) for each in (False, True))
    (file,) = full.save_dir.glob("*_predictions.json")
    assert min(full.metrics.values()) > 0
    for baseline in (plain.save_dir, full.save_dir, file):
        matching = options.get("match_classes") if baseline == file else None  # a file reads it its own way
        comparison = yolo_eval.compare([baseline, shared / "weights" / weights], match_classes=matching, **SILENT)
        (difference,) = comparison.differences
        assert [each.value for each in difference.metrics.values()] == [0] * len(full.metrics)
        assert [note.code for note in difference.notes] == ["unpaired"] * (baseline == plain.save_dir)
        assert not difference.causes
        assert len(difference.changes) == len(full.shapes) * (baseline != plain.save_dir)
        for changes in difference.changes.values():
            assert changes.total("kept") > 0 == changes.total("lost") + changes.total("gained")


@pytest.mark.heavy
def test_masks_that_were_scored_at_other_sizes_are_not_compared(shared, tmp_path):
    plain, full = (saved_run(shared, tmp_path, *CASES["segment"][:2], save_json=each) for each in (False, True))
    (file,) = full.save_dir.glob("*_predictions.json")
    with pytest.raises(InputError, match="--mask-resolution proto against --mask-resolution input"):
        yolo_eval.compare([plain.save_dir, full.save_dir], **SILENT)
    with pytest.raises(InputError, match="scores masks on its canvas"):
        yolo_eval.compare([plain.save_dir, file], **SILENT)

    boxes = tmp_path / "boxes.json"
    boxes.write_text(json.dumps([each | {"segmentation": None} for each in json.loads(file.read_text())]))
    given = [full.save_dir, boxes, shared / "weights" / CASES["segment"][1]]
    with pytest.raises(InputError, match="one task"):
        yolo_eval.compare(given, **SILENT)
    for difference in yolo_eval.compare(given, iou_type="bbox", **SILENT).differences:
        assert [each.value for each in difference.metrics.values()] == [0] * 4


def test_a_classifiers_ordinary_run_is_paired_through_images_csv(shared, tmp_path):
    large, small = (saved_run(shared, tmp_path, "weather", "weather-cls.pt", imgsz=size, count=0) for size in (64, 32))
    (live,) = yolo_eval.compare([large, small], **SILENT).differences
    (saved,) = yolo_eval.compare([large.save_dir, shared / "weights/weather-cls.pt"], imgsz=32, **SILENT).differences
    ours, theirs = saved.metrics["top1"], live.metrics["top1"]
    assert ours.value == pytest.approx(small.metrics["top1"] - large.metrics["top1"]) and ours.value != 0
    assert (ours.low, ours.high) == pytest.approx((theirs.low, theirs.high), abs=1.01 / 40)  # one image
    assert sorted(saved.changes["top1"].images, key=str) == sorted(live.changes["top1"].images, key=str)

    shutil.copy(small.save_dir / "images.csv", large.save_dir)
    assert not yolo_eval.compare([large.save_dir, small.save_dir], **SILENT).differences[0].has_intervals
