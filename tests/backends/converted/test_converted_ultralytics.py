"""Ultralytics' exports score as they do in Ultralytics."""

import json
import shutil
import subprocess
import sysconfig
import venv
from pathlib import Path

import pytest
from converted_support import Edit, open_model
from support import REFERENCE_PYTHON

import yolo_eval
from yolo_eval.core.errors import InputError

pytestmark = pytest.mark.heavy

SMALL, UNCUT = {"imgsz": 320}, {"nms": True, "conf": 0.001}
DETECT, SEGMENT = ("yolov8n", "coco.yaml"), ("yolo11n-seg", "coco-seg.yaml")
POSE, OBB, CLASSIFY = ("yolo11n-pose", "coco-pose.yaml"), ("yolo11n-obb", "dota.yaml"), ("weather-cls", "weather")
# The weights and the data, the settings of the export, and those of the validation.
CASES = {
    "oblong": (*DETECT, {"imgsz": [256, 320]}, {}),
    "batch-of-3": (*DETECT, SMALL | {"batch": 3}, {}),
    "dynamic": (*POSE, SMALL | {"dynamic": True}, {}),
    "dynamic-script": (*POSE, SMALL | {"dynamic": True, "format": "torchscript"}, SMALL),
    "one-to-one": ("yolo26n", "coco.yaml", SMALL | {"nms": False}, {}),
    "segment": (*SEGMENT, SMALL, {}),
    "pose": (*POSE, SMALL, {}),
    "classify": (*CLASSIFY, {}, {}),
    "detect-nms": (*DETECT, SMALL | {"nms": True}, {}),
    "segment-nms": (*SEGMENT, SMALL | UNCUT, {}),
    "pose-nms": (*POSE, SMALL | UNCUT, {}),
    "obb-nms": (*OBB, UNCUT, {}),
    "obb-script": (*OBB, {"format": "torchscript"}, {}),
    "pose-openvino": (*POSE, SMALL | {"format": "openvino"}, {}),
}
TFLITE_CASES = {
    "pose": (*POSE, SMALL | {"format": "tflite"}, {}),
    "obb": (*OBB, {"format": "tflite"}, {}),
    "int8": (*DETECT, SMALL | {"format": "tflite", "quantize": 8}, {}),
}


def exported(python, shared, cases, folder):
    command = [python, Path(__file__).with_name("ultralytics_exports.py"), shared, json.dumps(cases)]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return json.loads((folder / "results.json").read_text())


@pytest.fixture(scope="module")
def theirs(shared, reference_python, tmp_path_factory):
    return exported(reference_python, shared, CASES, tmp_path_factory.mktemp("ultralytics"))


@pytest.fixture(scope="module")
def their_tflite(shared, reference_python, tmp_path_factory):
    """Their TFLite exporter needs other releases of some libraries, so it gets an environment on top of ours."""
    environment = tmp_path_factory.mktemp("environment")
    venv.create(environment, symlinks=True, with_pip=True)
    own, *borrowed = (
        Path(sysconfig.get_path("purelib", vars={"base": base}))
        for base in (environment, REFERENCE_PYTHON.parents[1], sysconfig.get_config_var("base"))
    )
    (own / "borrowed.pth").write_text("\n".join(map(str, borrowed)))
    install = [environment / "bin" / "pip", "install", "--no-compile", "litert-torch", "ai-edge-quantizer"]
    subprocess.run(install, check=True, capture_output=True)
    results = exported(environment / "bin" / "python", shared, TFLITE_CASES, tmp_path_factory.mktemp("tflite"))
    shutil.rmtree(environment)
    return results


def assert_same_scores(shared, case, expected):
    trust = {"trust_code": True} if expected["file"].endswith("torchscript") else {}
    options = {"device": "cpu", "quiet": True, "save": False, **trust, **case[3]}
    result = yolo_eval.evaluate(shared / "datasets" / case[1], expected["file"], **options)
    assert (result.kind, result.settings.protocol) == (expected["task"], "ultralytics")
    for name, value in result.metrics.items():
        assert expected[name] > 0.1
        assert value == pytest.approx(expected[name], abs=0.002 if name.endswith(("precision", "recall")) else 0.0005)


@pytest.mark.parametrize("name", CASES)
def test_an_export(shared, theirs, name):
    assert_same_scores(shared, CASES[name], theirs[name])


@pytest.mark.parametrize("name", TFLITE_CASES)
def test_a_tflite_export(shared, reference_python, their_tflite, name, tmp_path):
    """They validate it again, on our release of LiteRT, since INT8 outputs differ between releases."""
    case, file = TFLITE_CASES[name], their_tflite[name]["file"]
    settings = [f"model={file}", f"data={shared / 'datasets' / case[1]}", "plots=False", "workers=0"]
    command = [reference_python, shared / "peers" / "ultralytics_val.py", "val", *settings, "--result", "out.json"]
    subprocess.run(command, cwd=tmp_path, check=True, capture_output=True)
    assert_same_scores(shared, case, json.loads((tmp_path / "out.json").read_text()) | {"file": file})


@pytest.mark.parametrize("name", ["oblong", "one-to-one", "segment", "detect-nms"])
def test_without_its_metadata_it_needs_only_the_protocol(shared, theirs, tmp_path, name):
    bare = Edit(theirs[name]["file"]).save(tmp_path / "bare.onnx", keep_metadata=False)
    assert_same_scores(shared, (*CASES[name][:3], {"protocol": "ultralytics"}), theirs[name] | {"file": str(bare)})


def test_keypoints_without_metadata_are_refused(theirs, tmp_path):
    with pytest.raises(InputError, match="kpt_shape"):
        open_model(Edit(theirs["pose"]["file"]).save(tmp_path / "bare.onnx", keep_metadata=False))
