"""A run says by itself what is wrong with it, and accuses a sound or merely weak model of nothing."""

import json
import re
from types import SimpleNamespace

import numpy as np
import onnx
import pytest
from conversions import (
    DEMO,
    after_output,
    compared,
    demo_export,
    edit_weights,
    mix_columns,
    quantise_everything,
    saved,
)
from support import DEMO_DATA, ROOT, copy_demo, demo_settings

import yolo_eval
from yolo_eval.cli import score
from yolo_eval.commands.compare.result import Tolerance
from yolo_eval.core.result import Confusion
from yolo_eval.core.settings import Settings
from yolo_eval.engine.validation import validate
from yolo_eval.report.symptoms import permuted_classes


def found(result):
    return {finding.code: finding.message for finding in result.findings}


def rounded_scores(model):
    steps = [1e4] * 4 + [4] * 6
    for operator, constant in (("Mul", [steps]), ("Round", []), ("Div", [steps])):
        model.graph.node[-1].output[0] = name = f"before {operator}"
        model.graph.initializer.extend(onnx.numpy_helper.from_array(np.float32(c), operator) for c in constant)
        model.graph.node.append(onnx.helper.make_node(operator, [name, *[operator] * len(constant)], ["output0"]))
    return model


def without_confident_sizes(model):
    """Only the rows of high objectness lose their width and height."""
    model.graph.node[-1].output[0] = "sound"
    constants = {"at": np.int64([4]), "high": np.float32(0.1), "kept": np.float32([1, 1, 0, 0] + [1] * 6)}
    model.graph.initializer.extend(onnx.numpy_helper.from_array(value, name) for name, value in constants.items())
    for operator, inputs, output, options in (
        ("Gather", ["sound", "at"], "objectness", {"axis": 2}),
        ("Greater", ["objectness", "high"], "confident", {}),
        ("Mul", ["sound", "kept"], "emptied", {}),
        ("Where", ["confident", "emptied", "sound"], "output0", {}),
    ):
        model.graph.node.append(onnx.helper.make_node(operator, inputs, [output], **options))
    return model


@pytest.mark.parametrize(
    ("fault", "code", "words"),
    [
        (lambda model: mix_columns(model, 4, [[1.9]]), "scores-above-one", "not probabilities"),
        (rounded_scores, "collapsed-scores", "different scores"),
        (without_confident_sizes, "empty-boxes", "width or height is zero"),
        (lambda model: mix_columns(model, 5, np.roll(np.eye(5), 1, 1)), "class-order", "circle as square"),
        (lambda model: mix_columns(model, 5, [[0, 1], [1, 0]]), "class-order", "square as circle"),
        (lambda model: mix_columns(model, 0, np.eye(4)[[1, 0, 3, 2]]), "box-units", "cy, cx"),
        (lambda model: after_output(model, "Add", [40, 40] + [0] * 8), "near-zero-score", "318 labels"),
        (
            lambda model: edit_weights(model, "model.0.conv.weight", lambda weights: weights / 255),
            "input-mismatch",
            "pixels in 0 to 255",
        ),
    ],
)
def test_a_faulty_model_is_named_without_a_baseline(tmp_path, fault, code, words):
    findings = found(validate(demo_settings(weights=saved(fault(demo_export()), tmp_path / "faulty.onnx"))))
    assert list(findings) == [code]
    assert words in findings[code]


def test_one_scale_for_boxes_and_scores_reaches_the_terminal_the_json_and_the_report(tmp_path, capsys):
    path = quantise_everything(saved(demo_export(), tmp_path / "float.onnx"), tmp_path / "int8.onnx")
    result = yolo_eval.evaluate(DEMO_DATA, path, conf_thres=0.002, count=12, project=tmp_path, report=True, plots=False)
    stored = json.loads((result.save_dir / "results.json").read_text())["findings"]
    assert {finding["code"]: finding["message"] for finding in stored} == found(result)
    assert [finding["code"] for finding in stored[:2]] == ["high-conf-thres", "collapsed-scores"]
    assert "one scale for box coordinates" in stored[1]["message"]
    assert f"Finding (collapsed-scores): {stored[1]['message']}" in capsys.readouterr().out
    alerts = re.search(r'"alerts":(\[.*?"\])', (result.save_dir / "report.html").read_text())[1]
    assert json.loads(alerts) == [finding["message"] for finding in stored]


@pytest.mark.parametrize("options", [{}, {"imgsz": 96}, {"imgsz": 640}, {"count": 1}, {"single_cls": True}])
def test_a_sound_or_weak_model_has_no_finding(options):
    assert found(validate(demo_settings(**options))) == {}


def test_a_model_that_merges_classes_is_only_weak(tmp_path):
    merged = np.eye(5)[[0, 0, 2, 2, 2]] / [2, 1, 3, 1, 1]  # means, so that the scores stay within 0 to 1
    assert (
        found(validate(demo_settings(weights=saved(mix_columns(demo_export(), 5, merged), tmp_path / "m.onnx")))) == {}
    )


@pytest.mark.parametrize(
    ("data", "weights", "imgsz"),
    [
        ("coco128.yaml", "yolov5n.pt", 128),
        ("coco-seg.yaml", "yolov5n-seg-small.pt", 192),
        ("corn-cls", "corn-cls.pt", 64),
    ],
)
def test_real_models_far_below_their_size_are_only_weak(shared, data, weights, imgsz):
    settings = Settings(data=shared / "datasets" / data, weights=shared / "weights" / weights, imgsz=imgsz)
    assert found(validate(settings)) == {}


def test_predictions_for_some_of_the_images(tmp_path, capsys):
    options = {"imgsz": 256, "count": 30, "save_json": True, "plots": False, "project": tmp_path}
    predictions = yolo_eval.evaluate(DEMO_DATA, DEMO, **options).save_dir / "demo_predictions.json"
    predictions = predictions.rename(tmp_path / "moved.json")  # in its run's folder, it would take that run's count
    capsys.readouterr()
    score.main(["--data", str(DEMO_DATA), "--predictions", str(predictions), "--project", str(tmp_path), "--json"])
    result = json.loads(capsys.readouterr().out)
    (finding,) = result["findings"]
    assert finding["code"] == "uncovered-images" and "29 of the 47" in finding["message"]
    assert result["images"]["background"] == 1


def test_a_skipped_image_is_a_finding(tmp_path):
    data = copy_demo(tmp_path)
    (tmp_path / "demo/labels/val/val_00.txt").write_text("0 1 2")
    assert "1 of 4 images" in found(validate(demo_settings(data=data, count=4)))["skipped-images"]


def test_tolerance_fails_a_model_whose_confident_boxes_are_empty(tmp_path):
    path = saved(without_confident_sizes(demo_export()), tmp_path / "empty.onnx")
    (difference,) = compared(DEMO, path, tolerance=Tolerance(0.85, 0.45), count=8).differences
    assert difference.layers.first_below is None
    assert [cause.code for cause in difference.causes] == ["empty-boxes"]
    assert [(gate.passed, "width or height is zero" in gate.reason) for gate in difference.verdicts] == [(False, True)]


def test_the_manual_lists_every_code():
    source = "".join(path.read_text() for path in (ROOT / "yolo_eval").rglob("*.py"))
    used = set(re.findall(r'(?:\bcode=|\bFinding\(\s*|\bCause\(\s*)"([a-z0-9-]+)"', source))
    listed = set(
        re.findall(
            r"`([a-z0-9-]+)`", "".join(re.findall(r"^\|.*?\|", (ROOT / "docs" / "findings.md").read_text(), re.M))
        )
    )
    assert used <= listed
    assert [code for code in listed if f'"{code}"' not in source] == []


def test_max_drop_reads_a_chosen_point(tmp_path):
    timid = saved(mix_columns(demo_export(), 4, [[0.6]]), tmp_path / "timid.onnx")
    assert compared(DEMO, timid, max_drops=[("recall", 0.05)], count=8).passed
    assert not compared(DEMO, timid, max_drops=[("recall", 0.05)], count=8, at_conf=0.7).passed


def test_a_weak_classifier_with_one_image_a_class_has_no_permutation():
    labels, random = np.arange(200), np.random.default_rng(0)
    predicted = np.where(labels % 3, random.permutation(200), labels)
    cells = np.column_stack([predicted, labels, np.ones(200, int)])
    result = SimpleNamespace(confusion=Confusion(cells, 200), names=list(map(str, labels)))
    assert not list(permuted_classes(result))


@pytest.mark.parametrize(
    ("matrix", "is_permuted"),
    [
        ([[9, 3, 3, 0], [2, 2, 8, 2], [2, 9, 3, 2], [1, 2, 2, 9]], True),  # a middling model, and two swapped folders
        ([[1, 6, 2, 2], [0, 1, 5, 2], [0, 0, 1, 4], [0, 1, 1, 0]], True),  # labels that count from 1
        ([[9, 9, 3, 0], [2, 2, 8, 2], [2, 3, 3, 2], [1, 2, 2, 9]], False),  # mistakes in one direction
        ([[0, 0, 0, 0], [5, 5, 40, 5], [0, 0, 0, 0], [0, 0, 0, 0]], False),  # one answer to everything
    ],
)
def test_classes_out_of_order_under_a_middling_classifier(matrix, is_permuted):
    result = SimpleNamespace(confusion=Confusion.of_matrix(np.array(matrix), 4), names="abcd")
    assert [cause.code for cause in permuted_classes(result)] == (["class-order"] if is_permuted else [])
