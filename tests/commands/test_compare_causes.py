"""Each usual fault is named, alone, and a model without one is accused of none."""

import shlex
import shutil

import numpy as np
import onnx
import pytest
from conversions import (
    DEMO,
    SIDE,
    after_output,
    compared,
    demo_export,
    edit_weights,
    mix_columns,
    quantise_everything,
    saved,
)

from yolo_eval.cli.flags import make_parser, settings_from
from yolo_eval.commands.export.run import export
from yolo_eval.core.settings import Settings
from yolo_eval.engine.validation import validate
from yolo_eval.network.load import load_network
from yolo_eval.network.to_onnx import to_onnx

STEM = "model.0.conv.weight"
TO_TOP_LEFT = [[1, 0, 0, 0], [0, 1, 0, 0], [-0.5, 0, 1, 0], [0, -0.5, 0, 1]]


def causes(*weights, **flags):
    return {cause.code: cause for cause in compared(*weights, **flags).differences[0].causes}


def advised_flags(cause):
    return shlex.split(cause.remedy.removeprefix("Pass ").partition(", ")[0])


@pytest.mark.parametrize(
    ("fault", "code", "words"),
    [
        (lambda model: mix_columns(model, 0, np.eye(4) * 2.5), "box-units", "x multiplied by about 0.4"),
        (lambda model: mix_columns(model, 0, np.eye(4) / 8), "box-units", "y by about 8"),
        (lambda model: mix_columns(model, 0, TO_TOP_LEFT), "box-units", "left, top, width, height"),
        (lambda model: mix_columns(model, 0, np.eye(4)[[1, 0, 3, 2]]), "box-units", "cy, cx"),
        (lambda model: mix_columns(model, 2, np.eye(2) * 1.4), "box-sizes", "factor of 1.3"),
        (lambda model: mix_columns(model, 5, np.roll(np.eye(5), 1, 0)), "class-order", "under other classes"),
        (lambda model: mix_columns(model, 7, [[0]]), "vanished-class", "triangle"),
        (
            lambda model: edit_weights(model, STEM, lambda w: w / 255),
            "input-mismatch",
            "RGB channels and pixels in 0 to 255",
        ),
    ],
)
def test_a_fault_is_named_with_its_evidence(tmp_path, fault, code, words):
    found = causes(DEMO, saved(fault(demo_export()), tmp_path / "faulty.onnx"), count=16)
    assert list(found) == [code]
    assert words in found[code].evidence


@pytest.mark.parametrize(
    ("weights", "data", "side", "change", "words"),
    [
        ("yolov5n.pt", "coco.yaml", 192, lambda w: w[:, ::-1], "BGR channels and pixels in 0 to 1"),
        ("corn-cls.pt", "corn-cls", 128, lambda w: w[:, ::-1], "BGR channels and ImageNet"),
    ],
)
def test_the_advised_flags_undo_a_channel_swap(tmp_path, shared, weights, data, side, change, words):
    original, data = shared / "weights" / weights, shared / "datasets" / data
    path = export(Settings(weights=original), tmp_path / "bgr.onnx", size=(side, side))
    comparison = compared(original, saved(edit_weights(onnx.load(path), STEM, change), path), data=data)
    cause = comparison.differences[0].causes[0]
    assert cause.code == "input-mismatch" and words in cause.evidence
    repaired = validate(settings_from(make_parser("", "").parse_args(advised_flags(cause)), weights=path, data=data))
    assert repaired.metrics == pytest.approx(comparison.baseline.result.metrics, abs=0.0005)


def test_boxes_declared_in_the_wrong_units(tmp_path):
    normalised = saved(mix_columns(demo_export(), 0, np.eye(4) / SIDE), tmp_path / "normalised.onnx")
    assert "x multiplied by about 25" in causes(DEMO, normalised, count=8)["box-units"].evidence


def test_a_second_sigmoid_is_told_from_the_range_of_scores(tmp_path):
    model = onnx.load_from_string(to_onnx(load_network(DEMO).graph, (1, 3, 64, 64)))
    for output in model.graph.output:
        model.graph.node.append(onnx.helper.make_node("Sigmoid", [output.name], [f"{output.name}/squashed"]))
        output.name += "/squashed"
    found = causes(DEMO, saved(model, tmp_path / "raw.onnx"), anchors="yolov5", output_layout="raw", count=12)
    assert "applied twice" in found["collapsed-scores"].evidence


def test_a_few_final_detections_are_no_sign_of_a_second_sigmoid(tmp_path):
    table = [[[10, 20, 50, 60, 0.7, 0], [30, 30, 60, 60, 0.6, 0]]]
    model = after_output(demo_export(64, 64), "ReduceMin")
    model.graph.node[-1].output[0] = "least"
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.float32(table), "table"))
    model.graph.node.append(onnx.helper.make_node("Floor", ["least"], ["nothing"]))
    model.graph.node.append(onnx.helper.make_node("Max", ["nothing", "table"], ["output0"]))
    model.graph.output[0].type.tensor_type.ClearField("shape")
    onnx.helper.set_model_props(model, {"names": "['item']"})
    path = saved(model, tmp_path / "final.onnx")
    assert not causes(path, path, single_cls=True, count=4)


@pytest.mark.parametrize(("side", "seen"), [(256, "every score is"), (640, "no score passes")])
def test_quantised_decoding_is_named_whether_or_not_any_score_survives(tmp_path, side, seen):
    source = saved(demo_export(side, side), tmp_path / "float.onnx")
    path = quantise_everything(source, tmp_path / "int8.onnx", side)
    graph = onnx.load(path).graph
    last = [node for node in graph.node if node.op_type == "DequantizeLinear"][-1]
    (step,) = (tensor for tensor in graph.initializer if tensor.name == last.input[1])
    evidence = causes(DEMO, path, count=8)["collapsed-scores"].evidence
    assert seen in evidence and f"step is {onnx.numpy_helper.to_array(step):.3g}," in evidence


def test_a_class_of_one_label_that_swings_the_mean_is_called_chance(tmp_path):
    (tmp_path / "images").mkdir()
    (tmp_path / "labels").mkdir()
    shutil.copy(DEMO.parent / "demo" / "images" / "val" / "val_00.jpg", tmp_path / "images")
    shutil.copy(DEMO.parent / "demo" / "labels" / "val" / "val_00.txt", tmp_path / "labels")
    (tmp_path / "one.yaml").write_text("val: images\nnames: [circle, square, triangle, star, cross]\n")
    shifted = after_output(demo_export(), "Add", [2, 2] + [0] * 8)
    found = causes(DEMO, saved(shifted, tmp_path / "shifted.onnx"), data=tmp_path / "one.yaml")
    assert "on 1 label)" in found["rare-class"].evidence


def test_noisy_weights_lower_the_score_without_a_usual_cause(tmp_path):
    random = np.random.default_rng(0)
    model = edit_weights(demo_export(), "model.2.conv.weight", lambda w: w * random.normal(1, 0.5, w.shape))
    (difference,) = compared(DEMO, saved(model, tmp_path / "noisy.onnx")).differences
    assert difference.metrics["map50_95"].high < -0.02
    assert not difference.causes


def test_a_users_int8_model_is_explained_and_the_remedy_works(tmp_path, shared):
    weights, data = shared / "weights", shared / "datasets" / "corn-pest.yaml"
    # The same weights and scales, with only the decoding's quantisation taken out.
    model = onnx.load(weights / "corn-pest-int8.onnx")
    for node in model.graph.node:
        in_decoding = node.name.startswith(("/model.24/", "output0")) and "/m." not in node.name
        if in_decoding and node.op_type in ("QuantizeLinear", "DequantizeLinear"):
            node.op_type = "Identity"
            del node.input[1:], node.attribute[:]
    del model.graph.value_info[:]
    models = weights / "corn-pest.pt", weights / "corn-pest-int8.onnx", saved(model, tmp_path / "repaired.onnx")
    comparison = compared(*models, data=data, layers=True)
    broken, repaired = comparison.differences

    assert broken.entry.result.metrics["map50_95"] == pytest.approx(0.46623272, abs=0.005)
    assert [cause.code for cause in broken.causes] == ["collapsed-scores", "vanished-class"]
    assert "one scale for box coordinates" in broken.causes[0].evidence and "step is 1.78" in broken.causes[0].evidence
    assert "Asian Corn Borer Larvae" in broken.causes[1].evidence and "fault above" in broken.causes[1].remedy
    assert broken.layers.first_below.tensor == "output: objectness"
    assert repaired.layers.first_below is None
    # One class has a single label, found at a confidence of about 0.05, so any noise may move its AP by a half.
    assert {cause.code for cause in repaired.causes} <= {"rare-class"}
    before, collapsed, after = (entry.result.boxes.ap[1:].mean() for entry in comparison.entries)
    assert before - collapsed > 0.07 and before - after < 0.03
