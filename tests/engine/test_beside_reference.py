"""`DetectMultiBackend` and ensembles against the live reference."""

import json
import subprocess
from pathlib import Path

import pytest
from support import DEMO_WEIGHTS, demo_settings, needs_the_references_libraries, run_python

import yolo_eval
from yolo_eval.core.errors import InputError
from yolo_eval.engine.validation import validate


@needs_the_references_libraries
def test_rows_attributes_and_an_ensembles_scores(reference_python, shared, tmp_path):
    data = run_python(shared / "peers/stage.py", "coco", tmp_path, cwd=tmp_path).stdout.strip()
    command = [reference_python, Path(__file__).with_name("reference_rows.py"), shared, data]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-4000:]
    members = [shared / "weights/yolov5n.pt", tmp_path / "second.pt"]
    for engine in ("onnxruntime", "torch"):
        scores = yolo_eval.run(data, members, 8, 224, device="cpu", plots=False, project=tmp_path, engine=engine)[0]
        assert scores == pytest.approx(json.loads(done.stdout.splitlines()[-1]), abs=5e-4)


@pytest.mark.parametrize(("other", "cause"), [("yolov5n.pt", "same classes"), ("corn-cls.pt", "only detectors")])
def test_models_that_form_no_ensemble(shared, other, cause):
    with pytest.raises(InputError, match=cause):
        validate(demo_settings(weights=[DEMO_WEIGHTS, shared / "weights" / other]))


def test_only_the_official_annotations_replace_runs_map(shared, tmp_path):
    options = {"imgsz": 160, "count": 10, "device": "cpu", "plots": False, "project": tmp_path}
    for name, save_json, replaced in [("coco", True, True), ("coco", False, False), ("coco128", True, False)]:
        arguments = shared / f"datasets/{name}.yaml", shared / "weights/yolov5n.pt"
        result = yolo_eval.evaluate(*arguments, **options)
        scores, maps, _ = yolo_eval.run(*arguments, save_json=save_json, **options)
        coco, table = result.coco["bbox"].figures, result.metrics
        assert scores[2:4] == ((coco["ap50"], coco["ap"]) if replaced else (table["map50"], table["map50_95"]))
        assert maps[min(set(range(80)) - set(result.boxes.classes))] == scores[3]
