"""The command against pycocotools, the reference, and our own live runs."""

import json
import random
from pathlib import Path

import cv2
import pytest
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from saved_support import save, score
from support import DEMO_DATA, demo_settings, expected_case, run_python

from yolo_eval.core.settings import Settings
from yolo_eval.engine.publish import publish
from yolo_eval.engine.validation import validate
from yolo_eval.report.files.results_json import result_as_data

SAMPLE = "cocoapi-sample/instances_val2014_"
SAVED = Path(__file__).parents[2] / "score" / "saved"


def pycocotools_figures(annotations, predictions, iou_type):
    truth = COCO(annotations)
    evaluation = COCOeval(truth, truth.loadRes(str(predictions)), iou_type)
    evaluation.evaluate()
    evaluation.accumulate()
    evaluation.summarize()
    return [None if figure == -1 else figure for figure in evaluation.stats]


@pytest.mark.parametrize("engine", ["hotcoco", "pycocotools"])
@pytest.mark.parametrize(
    ("truth", "predictions", "iou_types"),
    [
        (f"{SAMPLE}100.json", f"{SAMPLE}fakebbox100_results.json", ["bbox"]),
        (f"{SAMPLE}100.json", f"{SAMPLE}fakesegm100_results.json", ["bbox", "segm"]),
        ("coco-keypoints/example_coco_val.json", "coco-keypoints/example_coco_preds.json", ["bbox", "keypoints"]),
    ],
    ids=["bbox", "segm", "keypoints"],
)
def test_figures_are_pycocotools(shared, tmp_path, truth, predictions, iou_types, engine):
    truth, predictions = shared / "datasets" / truth, shared / "datasets" / predictions
    result = score(tmp_path, predictions, "--annotations", truth, "--coco-engine", engine)
    assert list(result["coco"]) == iou_types
    for iou_type, figures in result["coco"].items():
        assert list(figures.values()) == pytest.approx(pycocotools_figures(truth, predictions, iou_type), abs=1e-9)


def test_a_label_said_to_have_no_keypoints_is_ignored_as_in_pycocotools(shared, tmp_path):
    folder = shared / "datasets" / "coco-keypoints"
    document = json.loads((folder / "example_coco_val.json").read_text())
    document["annotations"][0]["num_keypoints"] = 0  # CrowdPose counts only the points that are in sight
    truth, predictions = save(tmp_path / "truth.json", document), folder / "example_coco_preds.json"
    figures = score(tmp_path, predictions, "--annotations", truth)["coco"]["keypoints"]
    assert list(figures.values()) == pytest.approx(pycocotools_figures(truth, predictions, "keypoints"), abs=1e-9)


def test_shuffled_ties_and_unrounded_values_fall_as_in_pycocotools(shared, tmp_path):
    truth = shared / "datasets" / f"{SAMPLE}100.json"
    entries = json.loads((shared / "datasets" / f"{SAMPLE}fakebbox100_results.json").read_text())
    chance = random.Random(0)
    entries = [
        entry
        | {
            "bbox": [side + chance.uniform(0, 9) for side in entry["bbox"]],
            "score": chance.choice([0.5, 0.5 + 1e-12, 0.7]),
        }
        for entry in entries * 2
    ]
    chance.shuffle(entries)
    predictions = save(tmp_path / "shuffled.json", entries)
    figures = score(tmp_path, predictions, "--annotations", truth)["coco"]["bbox"]
    assert list(figures.values()) == pytest.approx(pycocotools_figures(truth, predictions, "bbox"), abs=1e-9)


@pytest.mark.parametrize(
    "truth", [("--data", "coco.yaml"), ("--annotations", "coco/annotations/instances_val2017.json")]
)
def test_the_references_predictions_give_its_scores(shared, tmp_path, truth):
    _, case = expected_case("coco")
    predictions = shared / "expected" / "coco-yolov5n-predictions.json"
    result = score(tmp_path, predictions, truth[0], shared / "datasets" / truth[1], "--imgsz", 640)
    for name, tolerance in (("precision", 0.002), ("recall", 0.002), ("map50", 0.0005), ("map50_95", 0.0005)):
        assert result["metrics"][name] == pytest.approx(case[name], abs=tolerance)
    for row in filter(lambda row: row["labels"], result["classes"]):
        assert row["ap50_95"] == pytest.approx(case["maps"][row["class"]], abs=0.002)
    assert list(result["coco"]["bbox"].values()) == pytest.approx(case["coco_bbox"], abs=1e-8)


def test_the_labels_themselves_score_full_marks(tmp_path):
    result = score(tmp_path, DEMO_DATA.with_suffix("") / "labels" / "val", "--data", DEMO_DATA)
    assert (result["metrics"]["map50_95"], result["coco"]["bbox"]["ap"]) == pytest.approx((0.995, 1))


def live_run(settings, folder):
    result = publish(validate(settings.replace(save_json=True, save_txt=True, save_conf=True, project=folder)))
    return result.save_dir, result_as_data(result)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"count": 9, "classes": "star"},
        {"single_cls": True, "classes": "star"},
        {"single_cls": True, "at_conf": 0.6},
    ],
    ids=lambda options: "-".join(options) or "plain",
)
def test_a_live_runs_files_give_its_result(tmp_path, options):
    folder, live = live_run(demo_settings(plots=False, **options), tmp_path)
    flags = [
        word for name, value in options.items() for word in (f"--{name.replace('_', '-')}", value) if word is not True
    ]
    for predictions, coco_tolerance in (("demo_predictions.json", 1e-12), ("labels", 1e-4)):
        result = score(tmp_path, folder / predictions, "--data", DEMO_DATA, *flags)
        assert result["metrics"] == pytest.approx(live["metrics"], abs=1e-4)
        assert result["coco"]["bbox"] == pytest.approx(live["coco"]["bbox"], abs=coco_tolerance)
        assert (result["images"], result["operating_points"]) == (live["images"], live["operating_points"])
        # The plain run reaches val_24, where two boxes overlap a label by 0.90063 and 0.90060: rounding swaps them.
        if options:
            assert result["confusion_matrix"] == live["confusion_matrix"]


def test_hybrid_files_draw_a_warning(tmp_path, capsys):
    folder, _ = live_run(demo_settings(plots=False, count=2, save_hybrid=True), tmp_path)
    for predictions, warns in (("demo_predictions.json", False), ("labels", True)):
        score(tmp_path, folder / predictions, "--data", DEMO_DATA, "--count", 2)
        assert ("--save-hybrid" in capsys.readouterr().err) == warns


def test_the_files_are_a_live_runs(tmp_path):
    folder, _ = live_run(demo_settings(report=True), tmp_path)
    flags = ["--predictions", str(folder / "demo_predictions.json"), "--data", str(DEMO_DATA), "--report"]
    code = "import sys; from yolo_eval.cli import score; score.main(sys.argv[1:]); print(*sys.modules)"
    done = run_python("-c", code, *flags, "--save-json", "--save-txt", "--save-conf", cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    assert not {"torch", "onnxruntime", "onnx"} & set(done.stdout.splitlines()[-1].split())
    ours = tmp_path / "runs" / "score" / "exp"
    (ours / "demo_predictions_predictions.json").rename(ours / "demo_predictions.json")
    assert {file.relative_to(ours) for file in ours.rglob("*")} == {
        file.relative_to(folder) for file in folder.rglob("*")
    }
    assert (ours / "images.csv").read_text() == (folder / "images.csv").read_text()
    again, first = (json.loads((each / "demo_predictions.json").read_text()) for each in (ours, folder))
    assert again == [entry | {"bbox": pytest.approx(entry["bbox"], abs=0.0015)} for entry in first]  # the last decimal


def test_a_live_segmenters_json_gives_its_result(shared, tmp_path):
    data, weights = shared / "datasets" / "coco-seg.yaml", shared / "weights" / "yolov5n-seg-small.pt"
    folder, live = live_run(Settings(data=data, weights=weights, max_det=30, plots=False), tmp_path)
    result = score(tmp_path, folder / "yolov5n-seg-small_predictions.json", "--data", data)
    for iou_type in ("bbox", "segm"):
        assert result["coco"][iou_type] == pytest.approx(live["coco"][iou_type], abs=1e-12)
    for prefix in ("", "mask_"):
        if prefix and cv2.__version__.startswith("4.8."):
            pytest.xfail("with the true masks as OpenCV 4.8 draws them, the two mask mAPs are 0.0007 apart")
        for name, tolerance in (("precision", 0.002), ("recall", 0.002), ("map50", 0.0005), ("map50_95", 0.0005)):
            assert result["metrics"][prefix + name] == pytest.approx(live["metrics"][prefix + name], abs=tolerance)


@pytest.mark.parametrize("predictions", ["demo_predictions.json", "labels"])
def test_stored_output_still_reads(tmp_path, predictions):
    """saved/ is the output of the demo with `--imgsz 256 --count 3 --max-det 12`, and its scores."""
    result = score(tmp_path, SAVED / predictions, "--data", DEMO_DATA, "--imgsz", 256, "--count", 3)
    expected = json.loads((SAVED / "scores.json").read_text())
    assert result["metrics"] == pytest.approx(expected["metrics"], abs=1e-5)
    assert result["coco"]["bbox"] == pytest.approx(expected["coco"]["bbox"], abs=1e-9)
