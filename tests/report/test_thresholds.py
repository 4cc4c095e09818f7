"""`--want` and `--thresholds`, and the gates that they feed."""

import dataclasses
import json

import numpy as np
import pytest
from made_up import AWKWARD_NAMES, NAMES, classifier_result, random_records, record, saved, scored, with_masks
from support import DEMO_DATA, DEMO_WEIGHTS

import yolo_eval
from yolo_eval.core.errors import InputError
from yolo_eval.core.settings import Settings
from yolo_eval.engine.diagnosis.conclusion import concluded
from yolo_eval.report.decisions.requests import with_requests_checked
from yolo_eval.report.decisions.thresholds import least_support
from yolo_eval.report.plots import curves
from yolo_eval.report.table import gate_line, qualifying_lines
from yolo_eval.tasks.registry import task_named

BOX, ELSEWHERE = (10, 10, 90, 90, 0), (200, 100, 300, 200, 0)


def run(records, kind="detect", names=NAMES, **options):
    samples = [each.sample for each in records]
    settings = with_requests_checked(Settings(plots=False, **options), task_named(kind).shapes, names, samples)
    return concluded(scored(kind, records, names, settings))


def ranked(outcomes):
    """An image with one label for each letter, and one detection on it (H) or not, at 0.995, 0.985 and so on."""
    return [
        record(str(at), [BOX], [(*(BOX if letter == "H" else ELSEWHERE), 0.9955 - at / 100)])
        for at, letter in enumerate(outcomes)
    ]


@pytest.fixture(scope="module")
def records():
    return random_records(images=150, jitter=3)


@pytest.mark.parametrize(
    ("outcomes", "want", "expected"),
    [
        # Precision dips below 0.9 and comes back. The last false alarm would be allowed, but finds nothing.
        ("HHF" + "H" * 35 + "F" * 20, ["precision=0.9"], (0.625, 37, 1)),
        ("H" * 10 + "F" * 10 + "H" * 20, ["recall=0.5"], (0.705, 20, 10)),
        ("H" * 20 + "FHFHFHFH" + "F" * 32, ["false_alarms=0.05"], (0.745, 23, 3)),
        ("H" * 40 + "F" * 20, ["precision=0.9", "recall=0.7"], "out of reach"),
        ("H" + "F" * 50, ["precision=0.9"], "too few detections: met by 1, and it takes 30"),
        ("H" * 29, ["precision=0.9"], "too few detections: 29, and it takes 30"),
        ("FH" * 20, ["precision=0.9"], "out of reach: the best precision is 0.500"),
        ("H" * 14, ["recall=0.8"], "too few labels: 14, and it takes 15"),
        ("H" * 29, ["false_alarms_per_image=0.1"], "too few images: 29, and it takes 30"),
        ("F" * 40, ["false_alarms_per_image=2"], "out of reach"),
    ],
)
def test_the_confidence_for_a_goal(outcomes, want, expected):
    overall, cat, *_ = run(ranked(outcomes), want=want).thresholds
    assert (cat.declined or (cat.confidence, cat.counts["tp"], cat.counts["fp"])) == expected
    assert overall == dataclasses.replace(cat, index=None, name="all")


def test_a_stricter_goal_needs_more_support():
    assert [least_support("precision", wanted) for wanted in (0.5, 0.9, 0.95, 0.99)] == [10, 30, 60, 300]


@pytest.mark.parametrize(
    ("kind", "names", "want"),
    [
        ("detect", AWKWARD_NAMES, "precision=0.6"),
        ("detect", ["crane", "crane", '12"', "a,b"], "recall=0.5"),
        ("detect", ["*", "all", "0", "index:0"], "recall=0.5"),
        ("detect", ["2", "0", "a", "a"], "recall=0.5"),
        ("detect", ["=a", "'=a", " b", "b"], "recall=0.5"),
        ("detect", ["*", "*", "", "a=0.5;\t|\n"], "recall=0.5"),
        ("segment", NAMES, "mask_false_alarms=0.2"),
        ("classify", NAMES, "precision=0.85"),
    ],
)
def test_thresholds_given_back_reproduce_their_counts(tmp_path, records, kind, names, want):
    if kind != "detect":
        records = classifier_result(images=300).records if kind == "classify" else list(map(with_masks, records[:70]))
    first = run(records, kind, names, want=want)
    overall, *classes, _ = first.thresholds
    assert len({each.confidence for each in classes} - {None}) == 4

    def counts(threshold):
        return [threshold.counts[name] for name in ("tp", "fp", "fn")]

    again = run(records, kind, names, thresholds=str(saved(first, tmp_path)))
    assert [*again.shapes.values()][-1].counts.per_class.tolist() == list(map(counts, classes))
    assert run(records, kind, names, thresholds=again.settings.thresholds).counts.class_conf.tolist() == [
        each.confidence for each in classes
    ]
    one = run(records, kind, names, at_conf=overall.confidence)
    assert [*one.shapes.values()][-1].counts.per_class.sum(axis=0).tolist() == counts(overall)
    if again.located:  # the matrix counts the same detections
        assert again.confusion.matrix[:-1].sum(axis=1).tolist() == again.counts.per_class[:, :2].sum(axis=1).tolist()


@pytest.fixture(scope="module")
def one_weak_class():
    """The dogs are too few for a threshold, and at one confidence for all the cats make up for them."""
    answers = [(*ELSEWHERE[:4], 1, 0.9), (*BOX[:4], 1, 0.3)] * 4
    dogs = [record(f"dog{at}", [(*BOX[:4], 1)], [answer]) for at, answer in enumerate(answers)]
    return ranked("H" * 40 + "FFFFH") + dogs


@pytest.mark.parametrize(
    ("goal", "gate"), [("precision=0.9", "fail_under"), ("recall=0.5", "fail_under"), ("false_alarms=0.1", "fail_over")]
)
def test_thresholds_given_back_meet_their_goal_on_the_same_images(tmp_path, one_weak_class, goal, gate):
    first = run(one_weak_class, want=goal)
    overall, _, dog, rest = first.thresholds
    assert (rest.name, bool(dog.declined), rest.confidence != overall.confidence) == ("*", True, True)
    again = run(one_weak_class, thresholds=str(saved(first, tmp_path)), **{gate: goal})
    assert again.gates[0].passed
    assert again.counts.per_class.sum(axis=0).tolist() == [rest.counts[name] for name in ("tp", "fp", "fn")]
    assert "thresholds-miss-goal" not in [finding.code for finding in first.findings]


def test_false_alarms_that_add_up_over_the_classes_are_named(records):
    result = run(records, want={"false_alarms": 0.1})
    overall, *classes, together = result.thresholds
    assert together.counts["fp"] == sum(each.counts["fp"] for each in classes) > 0.1 * len(records)
    [message] = [finding.message for finding in result.findings if finding.code == "thresholds-miss-goal"]
    assert f"false_alarms_per_image {together.counts['fp'] / len(records):.3f}" in message
    assert f"--at-conf {overall.confidence:g}" in message


@pytest.mark.parametrize(("found_at", "given", "counted"), [(0.75, None, 0.75), (0.75, 0.5, 0.5), (None, None, 0.5)])
def test_thresholds_bring_their_iou(tmp_path, records, found_at, given, counted):
    folder = saved(run(records, want="recall=0.3", at_iou=found_at), tmp_path)
    assert run(records, thresholds=str(folder), at_iou=given).counts.iou == counted


@pytest.mark.parametrize(
    ("rows", "rest"), [("all,0.3\n*,0.2", 0.2), ("*,0.2\nall,0.3", 0.2), ("all,0.3", 0.3), ("*,0.2", 0.2)]
)
def test_the_other_classes_get_the_row_star_or_else_the_overall_one(tmp_path, rows, rest):
    (tmp_path / "thresholds.csv").write_text(f"name,confidence\ncat,0.6\n{rows}\n")
    assert run(ranked("HF"), thresholds=str(tmp_path)).counts.class_conf.tolist() == [0.6, rest, rest, rest]


def test_a_class_called_star_takes_neither_the_overall_row_nor_gives_its_own(tmp_path):
    (tmp_path / "thresholds.csv").write_text("class,name,confidence\n,*,0.3\n0,*,0.6\n1,dog,\n")
    result = run(ranked("HF"), names=["*", "dog"], thresholds=str(tmp_path))
    assert result.counts.class_conf.tolist() == [0.6, 0.3]


def test_a_run_in_which_every_class_has_a_confidence_can_be_replayed():
    first = run(ranked("HF"), thresholds={"cat": 0.6, "dog": 0.4, "bird": 0.5, "fish": 0.7, "*": 0.2})
    again = run(ranked("HF"), thresholds=first.settings.thresholds, at_conf=first.settings.at_conf)
    assert again.settings == first.settings
    assert again.counts.class_conf.tolist() == [0.6, 0.4, 0.5, 0.7]


def test_gates_read_each_class_at_its_own_confidence():
    dogs = [record("dog", [(*BOX[:4], 1)], [(*ELSEWHERE[:4], 1, 0.6), (*BOX[:4], 1, 0.3)])]
    options = {
        "fail_under": ["*:recall=0.7", "precision=0.5"],
        "fail_over": ["false-alarms=0.3", "dog:false_alarms=0.2"],
    }
    result = run(ranked("HFHH") + dogs, thresholds={"cat": 0.97, "*": 0.2}, **options)
    assert list(map(gate_line, result.gates)) == [
        "Gate FAILED: cat:recall at confidence 0.97 and IoU 0.5 is 0.5, below 0.7",
        "Gate passed: dog:recall at confidence 0.2 and IoU 0.5 is 1, at least 0.7",
        "Gate passed: precision at each class's confidence and IoU 0.5 is 0.6, at least 0.5",
        "Gate FAILED: false_alarms_per_image at each class's confidence and IoU 0.5 is 0.4, above 0.3",
        "Gate passed: dog:false_alarms_per_image at confidence 0.2 and IoU 0.5 is 0.2, at most 0.2",
    ]


def test_the_printed_thresholds():
    lines = qualifying_lines(run([*ranked("H" * 30), record("dog", [(*BOX[:4], 1)])], want="precision=0.9"), True)
    assert [" ".join(line.split()) for line in lines[3:9]] == [
        "Thresholds for precision at least 0.9 on these images, at IoU 0.5:",
        "Class Instances Confidence TP FP FN P R FP/image",
        "all 31 0.705 30 0 1 1.000 0.968 0.000",
        "cat 30 0.705 30 0 0 1.000 1.000 0.000",
        "dog 1 declined, too few detections: 0, and it takes 30",
        "With each class's threshold, and 0.705 for the others: TP 30, FP 0, FN 1, P 1.000, R 0.968, FP/image 0.000",
    ]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"want": "precision=90"}, "above 0 and below 1"),
        ({"want": "precision=1"}, "never errs"),
        ({"want": "map50=0.5"}, "one of precision, recall, false_alarms_per_image"),
        ({"want": ["recall=0.5", "recall=0.6"]}, "name each once"),
        ({"thresholds": "cat=0.5"}, "no confidence for dog: add --at-conf"),
        ({"thresholds": dict.fromkeys(NAMES, 0.5), "at_conf": 0.3}, "--at-conf does not apply"),
        ({"thresholds": "cow=0.5"}, "no class is called 'cow'"),
        ({"thresholds": ["cat=0.4", "0=0.6", "*=0.3"]}, "has two confidences, 0.4 and 0.6"),
        ({"thresholds": 0.5}, "--thresholds takes text, and not a float"),
        ({"slice_by": len}, "--slice-by takes text"),
        ({"thresholds": "*=50"}, "from 0 to 1"),
        ({"thresholds": "*=0.1", "conf_thres": 0.25}, "cannot be counted"),
        ({"thresholds": "t.csv"}, "t.csv:2: no class is called '1'"),
        ({"fail_under": "false_alarms=0.5"}, "--fail-over limits"),
        ({"fail_over": "map50=0.5"}, "--fail-over limits"),
        ({"fail_under": "map50@day=0.5"}, "needs --slice-by"),
    ],
)
def test_bad_requests_are_refused_before_the_run(tmp_path, monkeypatch, options, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "t.csv").write_text("name;confidence\n1;0,5")
    with pytest.raises(InputError, match=message):
        with_requests_checked(Settings(**options), task_named("detect").shapes, NAMES, [])


def test_a_later_run_and_its_replay_need_no_file(tmp_path):
    options = {"imgsz": 256, "count": 12, "plots": False, "quiet": True, "project": tmp_path}
    first = yolo_eval.evaluate(DEMO_DATA, DEMO_WEIGHTS, want="precision=0.8", **options)
    assert {each.declined is None for each in first.thresholds} == {True, False}
    later = yolo_eval.evaluate(
        DEMO_DATA, DEMO_WEIGHTS, thresholds=first.save_dir, fail_over="false_alarms=0", **options
    )
    data = json.loads((later.save_dir / "results.json").read_text())
    _, *classes, rest = first.thresholds
    assert [row["point_confidence"] for row in data["classes"]] == [x.confidence or rest.confidence for x in classes]
    value = sum(row["fp"] for row in data["classes"]) / 12
    assert data["gates"] == [
        {"metric": "false_alarms_per_image", "minimum": None, "maximum": 0, "value": value, "passed": False}
    ]
    (first.save_dir / "thresholds.csv").unlink()
    del data["settings"]["versions"]
    assert yolo_eval.evaluate(**data["settings"], quiet=True).gates == later.gates


def test_the_mark_of_the_f1_curve_is_its_peak_and_the_legend_reads_the_marks(records, monkeypatch):
    monkeypatch.setattr(curves, "line_chart", lambda title, x, y, series: series)
    result = run(records)
    smoothed, mean, *_ = series = curves.plot_makers(result)["F1_curve.png"]()
    assert list(smoothed.dots) == [smoothed.y.argmax()] != [mean.y.argmax()]
    assert [line.figure for line in series] == [f"{line.y[line.dots[0]]:.3f}" for line in series]
    assert (mean.x[mean.dots[0]], mean.figure) == (result.boxes.confidence, f"{np.mean(result.boxes.f1):.3f}")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"classes": "star", "fail_over": "circle:false_alarms=0"}, "names circle"),
        ({"class_map": "square,triangle=polygon", "fail_over": "triangle:false_alarms=0"}, "names triangle"),
        ({"class_map": "square,triangle=polygon", "thresholds": ["triangle=0.9", "*=0.3"]}, "merged into polygon"),
    ],
)
def test_a_class_that_is_not_scored_cannot_be_named(options, message):
    with pytest.raises(InputError, match=message):
        yolo_eval.evaluate("demo.yaml", "demo.pt", imgsz=64, quiet=True, save=False, **options)
