"""The reference's results for a segmenter: those on record, and its live runs beside ours."""

import json
import subprocess
from pathlib import Path

import numpy as np
import pytest
from pycocotools import mask as coco_mask
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from support import expected_case, needs_the_references_libraries, run_command

from yolo_eval.engine.validation import validate
from yolo_eval.yolov5.tuples import as_tuple

TOLERANCES = {"precision": 0.002, "recall": 0.002, "map50": 0.0005, "map50_95": 0.0005}


def assert_metrics_match(metrics, expected):
    for prefix in ("", "mask_"):
        for name, tolerance in TOLERANCES.items():
            assert metrics[prefix + name] == pytest.approx(expected[prefix + name], abs=tolerance), prefix + name


def assert_coco_matches(result, expected):
    for iou_type in ("bbox", "segm"):
        figures = list(result.coco[iou_type].figures.values())
        np.testing.assert_allclose(figures, expected[f"coco_{iou_type}"], atol=0.0005)


@pytest.mark.parametrize("engine", ["onnxruntime", "torch"])
@needs_the_references_libraries
def test_coco_seg(shared, engine):
    settings, expected = expected_case("coco-seg")
    result = validate(settings.replace(engine=engine, device="cpu", plots=False))
    assert (result.runtime["engine"], result.settings.mask_resolution) == (engine, "proto")
    assert_metrics_match(result.metrics, expected)
    np.testing.assert_allclose(as_tuple(result, ["boxes", "masks"])[1], expected["maps"], atol=0.002)


@needs_the_references_libraries
def test_coco_seg_json_on_torch_with_the_resolution_chosen_and_nothing_saved(shared):
    settings, expected = expected_case("coco-seg-json")
    result = validate(settings.replace(engine="torch", device="cpu", save_json=False, mask_resolution="input"))
    assert_metrics_match(result.metrics, expected)
    assert_coco_matches(result, expected)
    np.testing.assert_allclose(as_tuple(result, ["boxes", "masks"])[1], expected["maps"], atol=0.002)


@needs_the_references_libraries
def test_coco_seg_json_as_a_command(shared, tmp_path):
    _, expected = expected_case("coco-seg-json")
    done = run_command(*expected["flags"].split(), "--device", "cpu", "--project", tmp_path, cwd=shared)
    assert done.returncode == 0, done.stderr
    assert "Box(P" in done.stdout and "Mask(P" in done.stdout and done.stdout.count("Average Precision") == 12
    results = json.loads((tmp_path / "exp" / "results.json").read_text())
    assert_metrics_match(results["metrics"], expected)
    assert results["settings"]["mask_resolution"] == "input"
    assert {"BoxPR_curve.png", "MaskPR_curve.png", "val_batch0_pred.jpg"} <= {p.name for p in tmp_path.glob("exp/*")}

    truth = COCO(shared / "datasets/coco-seg/annotations/instances_val2017.json")
    truth.dataset.setdefault("info", {})
    saved = truth.loadRes(str(tmp_path / "exp" / "yolov5n-seg-small_predictions.json"))
    for iou_type in ("bbox", "segm"):
        evaluation = COCOeval(truth, saved, iou_type)
        evaluation.evaluate(), evaluation.accumulate(), evaluation.summarize()
        np.testing.assert_allclose(evaluation.stats, expected[f"coco_{iou_type}"], atol=0.0005)
        np.testing.assert_allclose(list(results["coco"][iou_type].values())[:12], evaluation.stats, atol=1e-9)


@pytest.fixture(scope="module")
def side_by_side(reference_python, shared, copy_images, tmp_path_factory):
    scratch = tmp_path_factory.mktemp("side_by_side")
    script, data = Path(__file__).with_name("reference_masks.py"), copy_images(scratch / "data", 8)
    done = subprocess.run(
        [reference_python, script, shared, data, scratch], cwd=scratch, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr[-4000:]
    return scratch


@pytest.mark.parametrize(
    "case", ["live-overlap", "live-apart", "live-last-call", "overlap", "halved", "json", "export"]
)
def test_same_scores_losses_and_hooks_as_a_live_reference(side_by_side, case):
    outcomes = json.loads((side_by_side / case / "outcomes.json").read_text())
    ours, theirs = outcomes["ours"], outcomes["theirs"]
    np.testing.assert_allclose(ours["scores"], theirs["scores"], atol=2e-5)
    np.testing.assert_allclose(ours["maps"], theirs["maps"], atol=2e-5)
    assert ours["hooks"] == theirs["hooks"]
    assert ours["scores"][6] > 0.1
    assert all(ours["scores"][8:]) == case.startswith("live")


@pytest.mark.parametrize("case", ["json", "live-last-call"])
def test_same_masks_in_the_json(side_by_side, case):
    ours, theirs = (
        json.loads(next((side_by_side / case / side).glob("*_predictions.json")).read_text())
        for side in ("ours", "theirs")
    )
    assert [(row["image_id"], row["category_id"]) for row in ours] == [
        (r["image_id"], r["category_id"]) for r in theirs
    ]
    pairs = [(own["segmentation"], other["segmentation"]) for own, other in zip(ours, theirs, strict=True)]
    # The engines' float32 sums differ in their last bits, which flips a pixel whose probability is 0.5.
    assert np.mean([own == other for own, other in pairs]) > 0.95
    assert max((coco_mask.decode(own) != coco_mask.decode(other)).sum() for own, other in pairs) < 20
