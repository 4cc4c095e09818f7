"""What a long run does to save time and memory changes none of its results."""

import dataclasses
import json
import shutil

import numpy as np
import pytest
import yaml
from support import DEMO_DATA, DEMO_WEIGHTS, demo_settings

import yolo_eval
from yolo_eval.engine.validation import validate
from yolo_eval.report.files.results_json import result_as_data
from yolo_eval.report.files.save import save_result
from yolo_eval.report.html.model_data import model_data
from yolo_eval.report.html.runs import judged_runs

SMALL_LIMITS = {
    "engine.consumers.DETECTIONS_PER_FILE": 3000,
    "tasks.scoring._IMAGES_AT_ONCE": 5,
    "tasks.scoring._DETECTIONS_SIDE_BY_SIDE": 100,
    "metrics.detection.coco_engines._IMAGES_PER_GROUP": 16,
    "metrics.detection.coco_engines._DETECTIONS_UNPACKED": 2000,
    "metrics.detection.ranking._RANKED_AT_ONCE": 1000,
    "metrics.detection.error_costs._IMAGES_AT_ONCE": 7,
    "report.html.verdicts._PARTS_PER_MERGE": 2,
    "report.html.verdicts._DETECTIONS_AT_ONCE": 1500,
}


def everything(result):
    boxes = np.concatenate([record.detections.boxes for record in result.records]).tolist()
    data = result_as_data(result) | {"speed": None, "created": None}
    return data, model_data(judged_runs({"": result}), {}, 1 << 30)[0]["models"][0] | {"notes": None}, boxes


@pytest.mark.parametrize("has_room", [True, False])
def test_working_in_parts_and_on_the_disk_changes_nothing(monkeypatch, tmp_path, has_room):
    expected = everything(validate(demo_settings()))
    for name, value in SMALL_LIMITS.items():
        monkeypatch.setattr(f"yolo_eval.{name}", value)
    if not has_room:
        monkeypatch.setattr("tempfile.tempdir", str(tmp_path / "absent"))
    result = validate(demo_settings())
    assert (type(result.records[0].detections.boxes.base).__name__ == "mmap") == has_room
    assert everything(result) == expected


def test_the_json_is_the_same_whether_it_is_encoded_early_or_at_the_end(monkeypatch, tmp_path):
    def saved_json():
        result = yolo_eval.evaluate(DEMO_DATA, DEMO_WEIGHTS, imgsz=256, save_json=True, plots=False, project=tmp_path)
        assert result.prepared.json_entries is None
        return (result.save_dir / "demo_predictions.json").read_bytes()

    def full_disk(**_):
        raise OSError("No space left on device")

    early = saved_json()
    monkeypatch.setattr("tempfile.TemporaryFile", full_disk)
    assert saved_json() == early
    assert len({entry["image_id"] for entry in json.loads(early)}) == 48


def test_a_result_prints_as_one_line_and_shows_as_a_table():
    result = validate(demo_settings(count=4))
    assert repr(result).startswith("Result(detect, 4 images, metrics={'precision': 0.")
    assert result._repr_html_().count("<tr>") == len(result.table()) == 2 + len(result.boxes.classes)


@pytest.mark.parametrize("has_bad_image", [False, True])
def test_mosaics_and_fingerprint_are_the_same_whether_they_are_made_early_or_at_the_end(tmp_path, has_bad_image):
    data = shutil.copytree(DEMO_DATA.with_suffix(""), tmp_path / "data")
    if has_bad_image:  # its header passes the scan, so it is left out only when its turn comes
        image = min((data / "images" / "val").iterdir())
        content = image.read_bytes()
        image.write_bytes(content[: content.index(b"\xff\xda") + 4] + b"\xff\xd9")
    source = yaml.safe_load(DEMO_DATA.read_text()) | {"path": str(data)}
    result = yolo_eval.evaluate(source, DEMO_WEIGHTS, imgsz=256, batch_size=8, project=tmp_path / "runs")
    assert len(result.skipped) == has_bad_image
    late = dataclasses.replace(result, save_dir=tmp_path / "late")
    save_result(late)
    names = ["results.json", *(path.name for path in late.save_dir.glob("val_batch*"))]
    assert len(names) == 7
    for name in names:
        assert (result.save_dir / name).read_bytes() == (late.save_dir / name).read_bytes(), name
