"""`yolo-eval bench`: what it reports, apart from how fast anything is."""

import json
import os

import pytest
from support import ROOT, run_command

from yolo_eval.backends.runtimes.open_vino import import_openvino
from yolo_eval.backends.runtimes.registry import is_installed
from yolo_eval.commands.bench.size import onnx_size
from yolo_eval.commands.export.run import export
from yolo_eval.core.settings import Settings
from yolo_eval.network.load import load_network
from yolo_eval.network.shapes import count_flops, count_parameters
from yolo_eval.network.to_onnx import to_onnx

DEMO = ROOT / "data/demo.pt"


def bench(*arguments, cwd):
    flags = ["--runs", 3, "--warmup", 1, "--threads", 1, "--device", "cpu", "--json"]
    return run_command("bench", *flags, *arguments, cwd=cwd, env={**os.environ, "PYTHONPATH": str(ROOT)})


def test_a_checkpoint_on_every_installed_engine(tmp_path):
    done = bench(DEMO, "--imgsz", 128, "--batch-size", 2, "--precision", "fp32", cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    result = json.loads(done.stdout)
    assert result == json.loads((tmp_path / "runs/bench/exp/bench.json").read_text())
    graph = load_network(DEMO).graph
    parameters = count_parameters(graph)
    assert result["size"] == {
        "parameters": parameters,
        "weight_bytes": 4 * parameters,
        "flops": count_flops(graph, 128, 128),
    }
    assert result["reference"] == "demo.pt on torch, fp32"
    figures = {trial["engine"]: trial["figures"] for trial in result["trials"] if trial["target"] == "cpu"}
    assert list(figures) == list(filter(is_installed, ["torch", "onnxruntime", "opencv", "openvino"]))
    for engine, each in figures.items():
        assert each["shape"] == [2, 3, 128, 128]
        assert 0 < each["median_ms"] <= each["p95_ms"]
        assert each["mean_error"] <= each["max_error"] < 1e-4
        assert (each["max_error"] > 0) == (engine != "torch")
        assert f"\n  {engine} " in done.stderr
    # In one process, every later engine would inherit torch's.
    assert figures["onnxruntime"]["peak_memory_mb"] < figures["torch"]["peak_memory_mb"]


def test_a_quantised_file_shows_its_error(shared, tmp_path):
    model, checkpoint = shared / "weights/corn-pest-int8.onnx", shared / "weights/corn-pest.pt"
    result = json.loads(bench(model, "--reference", checkpoint, "--engine", "onnxruntime", cwd=tmp_path).stdout)
    (trial,) = result["trials"]
    assert (trial["precision"], result["reference"]) == ("int8", "corn-pest.pt on torch, fp32")
    assert trial["figures"]["max_error"] > 0.1
    assert result["size"]["flops"] == count_flops(load_network(checkpoint).graph, 416, 416)
    assert result["size"]["weight_bytes"] < 1.1 * result["size"]["parameters"]


def test_the_reference_sees_the_pixels_that_the_model_sees(tmp_path):
    model = export(Settings(weights=DEMO), tmp_path / "m.onnx", size=(64, 128))
    done = bench(model, "--reference", DEMO, "--resize", "stretch", "--engine", "onnxruntime", cwd=tmp_path)
    assert json.loads(done.stdout)["trials"][0]["figures"]["max_error"] < 1e-4


@pytest.mark.heavy
def test_an_openvino_models_weights_and_precision(tmp_path):
    openvino = import_openvino()
    model = export(Settings(weights=DEMO, data="demo.yaml", count=2), tmp_path / "m.onnx", size=(64, 64), int8=True)
    openvino.save_model(openvino.Core().read_model(model), tmp_path / "m.xml", False)
    result = json.loads(bench("m.xml", "--reference", DEMO, "--precision", "fp32", cwd=tmp_path).stdout)
    assert result["size"]["weight_bytes"] == sum((tmp_path / name).stat().st_size for name in ("m.xml", "m.bin"))
    assert [trial["precision"] for trial in result["trials"]] == ["int8"]


@pytest.mark.heavy
def test_bf16_is_there_only_when_asked_for(tmp_path):
    for flags, expected in [([], False), (["--precision", "bf16"], True)]:
        done = bench(DEMO, "--imgsz", 64, "--engine", "openvino", *flags, cwd=tmp_path)
        assert ("bf16" in [trial["precision"] for trial in json.loads(done.stdout)["trials"]]) == expected


@pytest.mark.parametrize("name", ["yolov5n-seg-small", "corn-cls"])
def test_onnx_files_are_counted_as_checkpoints_are(shared, tmp_path, name):
    graph = load_network(shared / "weights" / f"{name}.pt").graph
    (tmp_path / "m.onnx").write_bytes(to_onnx(graph, (2, 3, None, None)))
    size = onnx_size(tmp_path / "m.onnx", (192, 320))
    assert size.flops == count_flops(graph, 192, 320)
    assert size.parameters == pytest.approx(count_parameters(graph), abs=100)  # resize scales are initialisers too


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "name one model"),
        ([DEMO, "--runs", 0], "--runs must be at least 1"),
        ([DEMO, "--engine", "litert"], "--engine litert does not run a checkpoint"),
        ([DEMO, "--image", "missing.jpg"], "missing.jpg"),
        (["broken.onnx", "--engine", "onnxruntime"], "cannot load broken.onnx"),
        (["broken.onnx", "--reference", "broken.onnx"], "--reference takes the .pt file"),
    ],
)
def test_bad_input(tmp_path, arguments, message):
    (tmp_path / "broken.onnx").write_bytes(b"\x08\x07 not a model")
    done = bench(*arguments, cwd=tmp_path)
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (2, "", 1)
    assert message in done.stderr
