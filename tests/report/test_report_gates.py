"""--fail-under."""

import dataclasses
import math

import pytest
from made_up import NAMES, result_of, small_result

from yolo_eval.core.errors import InputError
from yolo_eval.core.result import Gate
from yolo_eval.core.settings import Settings
from yolo_eval.report.gates import GateOptions, check_gates, validate_gates
from yolo_eval.report.table import gate_line, print_result
from yolo_eval.tasks.registry import task_named


@pytest.mark.parametrize(
    ("text", "metric", "value"),
    [
        ("map50=0.5", "map50", (0.6225 + 0.995) / 2),
        ("mAP50-95=.5", "map50_95", (0.6225 + 0.995 * 0.3) / 2),
        ("map70=0.5", "map70", 0.6225 / 2),
        ("cat:recall=0.5", "cat:recall", 0.5),
        ("1:ap75=0.5", "dog:map75", 0),
        ("dog:ap_medium=0.5", "dog:ap_medium", math.nan),
        ("bbox_ap50=0.5", "bbox_ap50", (51 / 101 + 1) / 2),
        ("bbox_ap_small=0", "bbox_ap_small", math.nan),
        ("fish:recall=0", "fish:recall", math.nan),
    ],
)
def test_a_gate_reads_its_figure(text, metric, value):
    (gate,) = check_gates(small_result(fail_under=text, eval_ious=0.7))
    assert (gate.metric, gate.value) == (metric, pytest.approx(value, nan_ok=True))
    assert gate.passed == (value >= gate.minimum)


def test_a_star_gates_every_labelled_class(capsys):
    result = small_result(fail_under="*:recall=0.9")
    result = dataclasses.replace(result, gates=check_gates(result))
    print_result(result)
    assert not result.passed
    assert capsys.readouterr().out.splitlines()[-2:] == [
        "Gate FAILED: cat:recall is 0.5, below 0.9",
        "Gate passed: dog:recall is 1, at least 0.9",
    ]


def test_a_near_miss_is_not_rounded_up_to_its_minimum():
    assert gate_line(Gate("map50", 0.9, 0.89999996)) == "Gate FAILED: map50 is 0.89999996, below 0.9"


def test_a_name_wins_over_an_index_and_may_hold_the_signs():
    result = small_result(names=["1", "a:b=c", "x", "y"], fail_under=["1:recall=0", "a:b=c:recall=0"])
    assert [gate.value for gate in check_gates(result)] == [0.5, 1]


@pytest.mark.parametrize("kind", ["detect", "segment", "classify"])
@pytest.mark.parametrize("subject", ["", "cat:"])
def test_every_metric_that_the_error_offers_has_a_value(kind, subject):
    with pytest.raises(InputError) as refusal:
        validate_gates(
            Settings(fail_under=f"{subject}nonsense=0", eval_ious=0.125).part(GateOptions),
            task_named(kind).shapes,
            NAMES,
        )
    offered = str(refusal.value).split("choose from ")[1].split(", or")[0].split(", ")
    gates = [f"{subject}{metric}=0" for metric in offered if not metric.endswith(("small", "large"))]
    assert [gate.passed for gate in check_gates(result_of(kind, fail_under=gates, eval_ious=0.125))] == [True] * len(
        gates
    )


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        *((text, "X from 0 to 1") for text in ("map50", "0.5", "map50=", "map50=50", "map50=nan", "map50=-1")),
        *((f"{name}=0.5", "unknown metric") for name in ("top1", "mask_map50", "segm_ap", "map30", "cat:bbox_ap")),
        ("cow:map50=0.5", "no class is called 'cow'"),
    ],
)
def test_a_mistyped_gate_is_refused(text, cause):
    with pytest.raises(InputError, match=cause):
        validate_gates(Settings(fail_under=[text]).part(GateOptions), task_named("detect").shapes, NAMES)


@pytest.mark.parametrize(
    ("gate", "value"),
    [("recall=0.5", 1 / 3), ("precision=0.5", 1), ("f1=0.5", 0.5), ("cat:recall=0.5", 0.5), ("dog:recall=0.5", 0)],
)
def test_a_chosen_point_is_the_one_that_is_gated(gate, value):
    (checked,) = check_gates(small_result(at_conf=0.85, fail_under=[gate]))
    assert checked.value == pytest.approx(value)
    assert "at confidence 0.85 and IoU 0.5 is" in gate_line(checked)


def test_a_chosen_iou_alone_is_a_point_too():
    assert check_gates(small_result(at_iou=0.7, fail_under=["dog:recall=0.5"]))[0].value == 0
    assert check_gates(small_result(fail_under=["dog:recall=0.5"]))[0].value == 1


def test_a_precision_without_detections_fails_its_gate():
    assert not check_gates(small_result(at_conf=0.95, fail_under=["precision=0"]))[0].passed
