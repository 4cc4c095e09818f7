"""`yolo-eval export`: the file's layout and numbers, INT8, and what is refused."""

import json
import shutil
import subprocess

import numpy as np
import onnx
import pytest
from conversions import DEMO, compared, demo_export, saved
from support import ROOT, model_options, run_command

from yolo_eval.backends.metadata import parse_metadata
from yolo_eval.backends.runtimes.registry import open_runtime
from yolo_eval.commands.export.quantise import Calibration, quantise
from yolo_eval.commands.export.run import export
from yolo_eval.core.errors import InputError
from yolo_eval.core.settings import Settings
from yolo_eval.engine.validation import validate


def outputs(path, shape, engine="onnxruntime"):
    images = np.random.default_rng(0).random(shape, np.float32)
    return open_runtime(engine, path, model_options(), 1).run(images)


def axes(value):
    return [axis.dim_param or axis.dim_value for axis in value.type.tensor_type.shape.dim]


def test_the_command_writes_a_valid_self_describing_file_beside_the_model(tmp_path):
    shutil.copy(DEMO, tmp_path / "best.pt")
    done = run_command("export", "best.pt", "--img", 190, 256, "--batch", 3, cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    assert "192 256 is used" in done.stderr
    model = onnx.load(tmp_path / "best.onnx")
    onnx.checker.check_model(model, full_check=True)
    declared = {value.name: axes(value) for value in (*model.graph.input, *model.graph.output)}
    assert declared == {"images": [3, 3, 192, 256], "output0": [3, 3 * (24 * 32 + 12 * 16 + 6 * 8), 10]}
    metadata = parse_metadata({entry.key: entry.value for entry in model.metadata_props})
    assert metadata.names == ["circle", "square", "triangle", "star", "cross"]
    assert (metadata.task, metadata.stride, metadata.output_layout) == ("detect", 32, "rows")
    assert (metadata.pixel_format, metadata.resize, metadata.scale) == ("rgb", "letterbox", (1 / 255,) * 3)


@pytest.mark.parametrize("shape", [{}, {"height": 160, "batch": 5}, {"dynamic": True}])
def test_an_export_scores_as_its_checkpoint_does(tmp_path, shape):
    (difference,) = compared(DEMO, saved(demo_export(**shape), tmp_path / "demo.onnx"), imgsz=256).differences
    assert difference.entry.result.metrics["map50"] > 0.8
    assert max(abs(change.value) for change in difference.metrics.values()) < 1e-4


def test_a_dynamic_export_and_opencv_give_a_fixed_exports_rows(tmp_path):
    fixed = saved(demo_export(96, 160, batch=2), tmp_path / "fixed.onnx")
    dynamic = saved(demo_export(dynamic=True), tmp_path / "dynamic.onnx")
    onnx.checker.check_model(dynamic, full_check=True)
    (expected,) = outputs(fixed, (2, 3, 96, 160))
    for path, engine in ((dynamic, "onnxruntime"), (fixed, "opencv")):
        np.testing.assert_allclose(outputs(path, (2, 3, 96, 160), engine)[0], expected, rtol=1e-4, atol=1e-4)


def test_the_rows_are_those_of_the_references_export(tmp_path, shared):
    ours = export(Settings(weights=shared / "weights" / "yolov5n.pt"), tmp_path / "n.onnx")
    rows, expected = (outputs(path, (1, 3, 640, 640))[0] for path in (ours, shared / "weights" / "yolov5n.onnx"))
    np.testing.assert_allclose(rows, expected, rtol=1e-4, atol=1e-4)


@pytest.mark.heavy
@pytest.mark.parametrize(
    ("script", "weights", "data", "side", "names"),
    [
        ("val", "corn-pest.pt", "corn-pest", 96, {2: "map50", 3: "map50_95"}),
        ("segment.val", "yolov5n-seg-small.pt", "coco-seg", 160, {3: "map50_95", 7: "mask_map50_95"}),
        ("classify.val", "corn-cls.pt", "corn-cls", 224, {0: "top1", 1: "top5"}),
    ],
)
def test_the_reference_validates_our_export(tmp_path, shared, reference_python, script, weights, data, side, names):
    path = export(Settings(weights=shared / "weights" / weights), tmp_path / "model.onnx", size=(side, side))
    if script == "classify.val":
        staged = shutil.copytree(shared / "datasets" / data, tmp_path / data, copy_function=shutil.copyfile)
    else:
        stage = [reference_python, shared / "peers" / "stage.py", data, tmp_path]
        staged = subprocess.run(stage, check=True, capture_output=True, text=True).stdout.strip()
    flags = ["--data", staged, "--weights", path, "--imgsz", str(side), "--batch-size", "1", "--project", tmp_path]
    command = [reference_python, shared / "peers" / "reference.py", script, *flags, "--result", "out.json"]
    subprocess.run(command, cwd=tmp_path, check=True, capture_output=True)
    theirs = json.loads((tmp_path / "out.json").read_text())
    theirs = theirs if script == "classify.val" else theirs[0]
    checkpoint = validate(Settings(weights=shared / "weights" / weights, data=staged, imgsz=side, rect="square"))
    assert {name: theirs[at] for at, name in names.items()} == pytest.approx(
        {name: checkpoint.metrics[name] for name in names.values()}, abs=0.0005
    )
    assert min(theirs[at] for at in names) > 0.01


@pytest.mark.parametrize("shape", [[], ["--batch-size", 2], ["--dynamic"]])
def test_int8_keeps_the_score_and_leaves_the_head_in_float(tmp_path, shape):
    flags = ["--int8", "--data", "demo.yaml", "--imgsz", 256, "-o", "q.onnx", *shape]
    done = run_command("export", "--weights", DEMO, *flags, cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    assert "Calibrated on 16 images" in done.stderr and "WARNING" not in done.stderr
    onnx.checker.check_model(tmp_path / "q.onnx", full_check=True)
    quantised = {
        node.input[0] for node in onnx.load(tmp_path / "q.onnx").graph.node if node.op_type == "QuantizeLinear"
    }
    assert "model.1.conv" in quantised
    assert not [name for name in quantised if name.startswith(("model.18.", "decoding", "output"))]
    (difference,) = compared(DEMO, tmp_path / "q.onnx", imgsz=256).differences
    assert difference.entry.result.runtime["precision"] == "int8"
    assert difference.metrics["map50_95"].value > -0.02
    assert not difference.causes


@pytest.mark.parametrize(
    ("weights", "side", "calibration", "data", "fewest_labels"),
    [
        ("yolov5n.pt", 640, "coco128.yaml", "coco.yaml", 1),
        # Its test and validation images. The class with a single label is a toss of a coin, and a quarter of the mean.
        pytest.param("corn-pest.pt", 416, "corn-cls", "corn-pest.yaml", 2, marks=pytest.mark.heavy),
    ],
)
def test_int8_loses_little_on_images_that_it_was_not_calibrated_on(
    tmp_path, shared, weights, side, calibration, data, fewest_labels
):
    source, datasets = shared / "weights" / weights, shared / "datasets"
    settings = Settings(weights=source, data=datasets / calibration, count=64)
    path = export(settings, tmp_path / "q.onnx", size=(side, side), int8=True)
    before, after = (
        validate(Settings(weights=model, data=datasets / data, imgsz=side, rect="square")) for model in (source, path)
    )
    counted = before.boxes.labels >= fewest_labels
    assert before.boxes.ap[counted].mean() - after.boxes.ap[counted].mean() < 0.02


@pytest.mark.parametrize("engine", ["onnxruntime", pytest.param("openvino", marks=pytest.mark.heavy)])
def test_the_largest_int8_products_are_summed_without_overflow(tmp_path, engine):
    """Two of them do not fit in the 16 bits in which an x86 CPU without VNNI adds them."""
    model = onnx.parser.parse_model("""
        <ir_version: 8, opset_import: ["" : 13]>
        sums (float[1, 16, 8, 8] images) => (float[1, 16, 8, 8] output) { output = Conv(images, weights) }
    """)
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.ones((16, 16, 1, 1), np.float32), "weights"))
    white = np.ones((1, 16, 8, 8), np.float32)
    onnx.save(quantise(model, iter([white]), []), tmp_path / "sums.onnx")
    [sums] = open_runtime(engine, tmp_path / "sums.onnx", model_options(), 1).run(white)
    np.testing.assert_allclose(sums, 16, rtol=1e-3)


def test_calibration_takes_unlabelled_images_from_all_over_a_folder(tmp_path, capsys):
    images = shutil.copytree(ROOT / "data" / "demo" / "images" / "train", tmp_path / "photos")
    chosen = Calibration(Settings(data=images, count=4)).paths
    assert chosen == [str(images / f"train_{number:02}.jpg") for number in (0, 4, 8, 12)]
    (tmp_path / "data.yaml").write_text("val: photos\nnames: [thing]\n")
    (images / "train_00.jpg").write_bytes(b"not a picture")
    export(Settings(weights=DEMO, data=tmp_path / "data.yaml"), tmp_path / "q.onnx", size=(64, 64), int8=True)
    notices = capsys.readouterr().err
    assert "`val` is calibrated on" in notices and "Calibrated on 15 images" in notices


@pytest.mark.parametrize("content", [None, b"not a picture"])
def test_nothing_to_calibrate_on_is_an_error_that_leaves_no_file(tmp_path, content):
    (tmp_path / "photos").mkdir()
    if content:
        (tmp_path / "photos" / "a.jpg").write_bytes(content)
    with pytest.raises(InputError, match="no readable image"):
        export(Settings(weights=DEMO, data=tmp_path / "photos"), tmp_path / "q.onnx", size=(64, 64), int8=True)
    assert [path.name for path in tmp_path.iterdir()] == ["photos"]


def test_an_existing_file_is_replaced_only_on_request(tmp_path):
    (tmp_path / "mine.onnx").write_bytes(b"precious")
    refused = run_command("export", DEMO, "-o", "mine.onnx", cwd=tmp_path)
    assert refused.returncode == 2 and "--exist-ok" in refused.stderr
    assert (tmp_path / "mine.onnx").read_bytes() == b"precious"
    assert run_command("export", DEMO, "-o", "mine.onnx", "--exist-ok", cwd=tmp_path).returncode == 0
    assert axes(onnx.load(tmp_path / "mine.onnx").graph.input[0]) == [1, 3, 640, 640]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ([], "name one .pt file"),
        (["absent.pt"], "absent.pt"),
        (["notes.txt"], "not a .pt file"),
        (["model.pt", "--int8"], "--int8 needs --data"),
        (["model.pt", "--data", "demo.yaml"], "needs --int8"),
        (["model.pt", "--int8", "--data", "absent.yaml"], "absent.yaml"),
        (["model.pt", "--int8", "--data", "demo.yaml", "--task", "test"], "test"),
        (["model.pt", "--imgsz", 0], "--imgsz must be"),
        (["model.pt", "--imgsz", 64, 64, 3], "a height and a width"),
        (["model.pt", "--batch-size", 0], "at least 1"),
        (["model.pt", "--dynamic", "--batch-size", 2], "drop --batch-size"),
        (["model.pt", "-o", "model.pt", "--exist-ok"], "must name an .onnx file"),
        (["model.pt", "-o", "notes.txt/model.onnx"], "cannot write"),
    ],
)
def test_bad_input_gets_one_message_and_writes_nothing(tmp_path, arguments, cause):
    shutil.copy(DEMO, tmp_path / "model.pt")
    (tmp_path / "notes.txt").write_text("text")
    done = run_command("export", *arguments, cwd=tmp_path)
    assert done.returncode == 2 and cause in done.stderr and len(done.stderr.splitlines()) == 1
    assert sorted(path.name for path in tmp_path.iterdir()) == ["model.pt", "notes.txt"]
    assert (tmp_path / "model.pt").read_bytes() == DEMO.read_bytes()
