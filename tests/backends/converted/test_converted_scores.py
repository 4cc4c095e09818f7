"""Whole runs of converted files against the reference's results."""

import json
import os
import shutil
import subprocess
import sys

import pytest
from converted_support import Edit, assert_matches
from support import ROOT, run_command

from yolo_eval.backends.runtimes.onnx_runtime import import_onnxruntime
from yolo_eval.cli.flags import settings_from
from yolo_eval.cli.val import parse_options
from yolo_eval.core.settings import Settings
from yolo_eval.engine.validation import validate

heavy = pytest.mark.heavy


@pytest.fixture(scope="module")
def expected(shared):
    return json.loads((shared / "expected/reference.json").read_text())


def run_case(shared, flags, monkeypatch):
    monkeypatch.chdir(shared)
    return validate(settings_from(parse_options([*flags.split(), "--no-plots"], "detect")))


@pytest.mark.parametrize(
    ("name", "engine", "precision"),
    [
        ("coco-onnx", "onnxruntime", "fp32"),
        ("coco-onnx-dnn", "opencv", "fp32"),
        ("corn-pest-int8-onnx", "onnxruntime", "int8"),
        pytest.param("coco-tflite-fp16", "litert", "fp32", marks=heavy),
    ],
)
def test_the_references_results(shared, expected, monkeypatch, name, engine, precision):
    result = run_case(shared, expected[name]["flags"], monkeypatch)
    assert (result.runtime["engine"], result.runtime["precision"]) == (engine, precision)
    assert_matches(result, expected[name], int8=precision == "int8")


@heavy
def test_an_int8_tflite_file_scores_as_in_the_reference(shared, reference_python, tmp_path):
    """The reference runs beside us, since INT8 outputs differ between releases of LiteRT."""
    staged = subprocess.check_output([sys.executable, shared / "peers/stage.py", "coco", tmp_path], text=True).strip()
    data = shutil.move(staged, tmp_path / "data.yaml")  # for coco.yaml the reference goes on to a step that fails
    weights = shared / "weights/yolov5n-int8.tflite"
    command = [reference_python, shared / "peers/reference.py", "val", "--data", data, "--weights", weights]
    subprocess.run([*command, "--project", ".", "--result", "out.json"], cwd=tmp_path, check=True, capture_output=True)
    overall, *_ = json.loads((tmp_path / "out.json").read_text())
    result = validate(Settings(data=data, weights=weights, plots=False))
    assert (result.runtime["engine"], result.runtime["precision"]) == ("litert", "int8")
    ours = [result.metrics[name] for name in ("precision", "recall", "map50", "map50_95")]
    assert ours == pytest.approx(overall[:4], abs=1e-6)


@heavy
def test_openvino_scores_as_onnx_runtime_does(shared, expected, monkeypatch):
    case = expected["coco-onnx"]
    assert_matches(run_case(shared, case["flags"] + " --engine openvino", monkeypatch), case)


def test_the_float16_export_scores_as_the_float32_one(shared, expected, monkeypatch):
    result = run_case(shared, "--data datasets/coco.yaml --weights weights/yolov5n-fp16.onnx", monkeypatch)
    assert result.runtime["precision"] == "fp16"
    for name in ("map50", "map50_95"):
        assert result.metrics[name] == pytest.approx(expected["coco-onnx"][name], abs=0.003)


def test_the_padding_of_a_short_last_call_is_not_scored(shared, exports):
    single = Edit(exports / "dynamic.onnx").take_input((1, 3, 192, 320), 1, lambda pixels: pixels)
    batched, one_by_one = (
        validate(Settings(data=shared / "datasets/coco.yaml", weights=path, count=7, plots=False))
        for path in (exports / "detect.onnx", single.save(exports / "single.onnx"))
    )
    assert len(batched.records) == 7
    assert batched.metrics["map50"] > 0.2
    assert batched.metrics == pytest.approx(one_by_one.metrics, abs=1e-5)


def test_a_plug_in_adds_a_format(shared, exports, tmp_path, monkeypatch):
    source = shutil.copytree(ROOT / "examples/plugin", tmp_path / "source")
    install = ["pip", "install", "--no-index", "--no-build-isolation", "--target", tmp_path / "site", source]
    subprocess.run([sys.executable, "-m", *install], check=True, capture_output=True)
    library = import_onnxruntime()
    options = library.SessionOptions()
    options.graph_optimization_level = library.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.optimized_model_filepath = str(tmp_path / "model.ort")
    library.InferenceSession(exports / "detect.onnx", options)
    data = shared / "datasets/coco.yaml"
    flags = ["--data", data, "--weights", "model.ort", "--count", 6, "--no-plots", "--json"]

    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    refused = run_command(*flags, cwd=tmp_path)
    assert (refused.returncode, "plug-in" in refused.stderr) == (2, True)

    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "site"), prepend=os.pathsep)
    checkpoint = run_command("--data", "demo.yaml", "--weights", "demo.pt", "--engine", "ort-format", cwd=tmp_path)
    assert (checkpoint.returncode, "does not run a checkpoint" in checkpoint.stderr) == (2, True)
    done = run_command(*flags, cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    results = json.loads(done.stdout)
    built_in = validate(Settings(data=data, weights=exports / "detect.onnx", count=6, plots=False))
    assert results["settings"]["engine"] == "ort-format"
    assert results["metrics"]["map50"] > 0.2
    assert results["metrics"]["map50_95"] == pytest.approx(built_in.metrics["map50_95"], abs=1e-5)
