"""CocoAP against pycocotools run the ordinary way, on real files."""

import json

import numpy as np
import pytest
from metric_cases import scenes
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from yolo_eval.core.errors import InputError
from yolo_eval.metrics import CocoAP

ENGINES = ["hotcoco", "pycocotools"]
FILES = {
    "bbox": ("cocoapi-sample/instances_val2014_100.json", "cocoapi-sample/instances_val2014_fakebbox100_results.json"),
    "segm": ("cocoapi-sample/instances_val2014_100.json", "cocoapi-sample/instances_val2014_fakesegm100_results.json"),
    "keypoints": ("coco-keypoints/example_coco_val.json", "coco-keypoints/example_coco_preds.json"),
}
FIELDS = {
    "category_id": "classes",
    "bbox": "boxes",
    "score": "scores",
    "segmentation": "masks",
    "keypoints": "keypoints",
    "area": "areas",
    "iscrowd": "crowd",
}


def by_image(annotations, images, leave_out=()):
    fields = {key: name for key, name in FIELDS.items() if key in annotations[0] and key not in leave_out}
    grouped = []
    for image in images:
        own = [annotation for annotation in annotations if annotation["image_id"] == image["id"]]
        grouped.append({name: [annotation[key] for annotation in own] for key, name in fields.items()})
    return grouped


def original(truth_file, results, iou_type, limits=None):
    truth = COCO(truth_file)
    truth.dataset.setdefault("info", {})
    evaluation = COCOeval(truth, truth.loadRes(json.loads(json.dumps(results))), iou_type)
    evaluation.params.maxDets = limits or evaluation.params.maxDets
    evaluation.evaluate()
    evaluation.accumulate()
    return evaluation


def ours(truth_file, results, iou_type, **options):
    truth = json.loads(truth_file.read_text())
    images = sorted(truth["images"], key=lambda image: image["id"])
    metric = CocoAP(iou_type, box_format="xywh", **options)
    predictions, labels = by_image(results, images, ["area"]), by_image(truth["annotations"], images)
    sizes = [(image["height"], image["width"]) for image in images]
    for batch in (slice(0, 3), slice(3, None)):
        metric.add(predictions[batch], labels[batch], sizes=sizes[batch])
    return metric.scores()


def load(shared, iou_type):
    truth_file, results_file = (shared / "datasets" / name for name in FILES[iou_type])
    return truth_file, json.loads(results_file.read_text())


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize(
    ("iou_type", "with_boxes"),
    [("bbox", False), ("segm", False), ("segm", True), ("keypoints", False), ("keypoints", True)],
)
def test_figures_and_summary_equal_pycocotools(shared, capfd, iou_type, with_boxes, engine):
    truth_file, results = load(shared, iou_type)
    if with_boxes:  # pycocotools then takes each result's area from its box
        sides = np.random.default_rng(0).uniform(5, 150, len(results))
        results = [{**result, "bbox": [0, 0, side, side]} for result, side in zip(results, sides, strict=True)]
    scores = ours(truth_file, results, iou_type, engine=engine)
    assert capfd.readouterr() == ("", "")
    expected = original(truth_file, results, iou_type)
    capfd.readouterr()
    expected.summarize()
    assert scores.summary + "\n" == capfd.readouterr().out
    figures = [-1 if value is None else value for value in scores.figures.values()]
    np.testing.assert_allclose(figures, expected.stats, rtol=0, atol=1e-9)
    class_ap = expected.eval["precision"][..., 0, -1].mean(axis=(0, 1))
    labelled = np.array(expected.params.catIds)[class_ap >= 0]
    np.testing.assert_allclose(scores.class_ap["all"][labelled], class_ap[class_ap >= 0], rtol=0, atol=1e-9)
    assert np.isnan(np.delete(scores.class_ap["all"], labelled)).all()


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("max_det", [1, 3, 300])
def test_other_detection_limits(shared, capfd, max_det, engine):
    truth_file, results = load(shared, "bbox")
    expected = original(truth_file, results, "bbox", [max_det]).eval
    precision, recall = expected["precision"][..., 0, 0], expected["recall"][..., 0, 0]
    capfd.readouterr()
    figures = ours(truth_file, results, "bbox", max_det=max_det, engine=engine).figures
    printed = capfd.readouterr()
    assert printed.out == ""
    assert [f"count only {max_det} " in line for line in printed.err.splitlines()] == [True] * (max_det < 14)
    assert figures["ap"] == pytest.approx(precision[precision > -1].mean(), abs=1e-9)
    assert figures[f"ar{max_det}"] == pytest.approx(recall[recall > -1].mean(), abs=1e-9)


@pytest.fixture
def small_batches(monkeypatch):
    """Make a few dozen images reach hotcoco in several batches."""
    monkeypatch.setattr("yolo_eval.metrics.detection.coco_engines._PAIRS_AT_ONCE", 5000)


@pytest.mark.usefixtures("small_batches")
@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("iou_type", FILES)
def test_engines_agree_where_scores_and_overlaps_tie(iou_type, seed):
    found, truth = scenes(seed, 70, score_levels=3, grid=(None, 16)[seed % 2])
    for image in found + truth:
        corners = image["boxes"][:, [0, 1, 2, 1, 2, 3]]
        image["masks"] = corners[:, None].tolist()
        image["keypoints"] = np.dstack([corners.reshape(-1, 3, 2), corners[:, :3] > 60])
    for image in truth:
        image["crowd"] = image["difficult"]
    for image in found[: 40 * (seed // 2)]:
        image["areas"] = image["boxes"][:, 0] * 100
    fast, original = (
        CocoAP(iou_type, engine=engine, max_det=4, sigmas=[0.1, 0.2, 0.05])(found, truth, sizes=[(300, 300)] * 70)
        for engine in ENGINES
    )
    assert fast == pytest.approx(original, abs=1e-12)
    assert 0.01 < fast["ap"] < 0.9


@pytest.mark.usefixtures("small_batches")
def test_engines_agree_on_dense_images():
    found, truth = scenes(0, 600, score_levels=20)
    for images in (found, truth):  # the objects of 100 images fall into one, twice
        for start in (0, 500):
            group = images[start : start + 100]
            images[start] = {key: np.concatenate([image[key] for image in group]) for key in group[0]}
    fast, original = (CocoAP(engine=engine, max_det=12)(found[:520:10], truth[:520:10]) for engine in ENGINES)
    assert fast == pytest.approx(original, abs=1e-12)


def one_object(**extra):
    mask = np.zeros((1, 60, 60), bool)
    mask[0, :50, :50] = True
    return {"boxes": [[0, 0, 50, 50]], "classes": [0], "masks": mask, "keypoints": np.ones((1, 17, 3)), **extra}


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("iou_type", FILES)
def test_perfect_missing_and_unlabelled(iou_type, engine):
    metric, nothing = CocoAP(iou_type, engine=engine), {"classes": []}
    perfect = metric([one_object(scores=[0.9])], [one_object()])
    assert (perfect["ap"], perfect["ap_medium"], perfect["ap_large"]) == (pytest.approx(1), pytest.approx(1), None)
    assert metric([nothing], [one_object()])["ap"] == 0
    assert set(metric([one_object(scores=[0.9])], [nothing]).values()) == {None}
    metric.add([nothing], [nothing])
    assert metric.scores().summary.splitlines()[0].endswith("= 0.000")


@pytest.mark.parametrize("engine", ENGINES)
def test_a_detection_on_a_crowd_is_no_mistake(engine):
    found = {"boxes": [[100, 100, 120, 120], [0, 0, 50, 50]], "labels": [0, 0], "scores": [0.9, 0.8]}
    truth = {"boxes": [[0, 0, 50, 50], [90, 90, 300, 300]], "labels": [0, 0], "iscrowd": [0, 1]}
    assert CocoAP(engine=engine)([found], [truth])["ap"] == pytest.approx(1)
    assert CocoAP(engine=engine)([found], [{**truth, "iscrowd": [0, 0]}])["ap"] == pytest.approx(0.5 * 51 / 101)


@pytest.mark.parametrize("engine", ENGINES)
def test_a_stated_area_decides_which_size_a_false_box_counts_against(engine):
    found = {"boxes": [[50, 50, 150, 150], [0, 0, 10, 10]], "classes": [0, 0], "scores": [0.9, 0.8]}
    truth, metric = {"boxes": [[0, 0, 10, 10]], "classes": [0]}, CocoAP(engine=engine)
    assert metric([found], [truth])["ap_small"] == pytest.approx(1)
    metric.add([{"classes": []}], [{"classes": []}])
    metric.add([found | {"areas": [100, np.nan]}], [truth])
    assert metric.compute()["ap_small"] == pytest.approx(0.5)


@pytest.mark.parametrize("engine", ENGINES)
def test_every_form_of_mask_is_the_same_mask(engine):
    polygons = [[[1, 1, 2, 2], [0, 0, 50, 0, 50, 50, 0, 50]]]
    runs = [{"size": [60, 60], "counts": [0, *[50, 10] * 49, 50, 610]}]
    for masks in (polygons, runs, one_object()["masks"][:, None], list(one_object()["masks"].astype(np.uint8) * 255)):
        figures = CocoAP("segm", engine=engine)([{"masks": masks, "classes": [0], "scores": [1]}], [one_object()])
        assert figures["ap"] == pytest.approx(1)


@pytest.mark.parametrize(
    ("found", "truth", "message"),
    [
        (np.ones((1, 30, 30), bool), one_object()["masks"], r"size \[30, 30\] does not fit"),
        (np.full((1, 60, 60), 0.3), one_object()["masks"], "threshold them first"),
        ([[[0, 0, 9, 0, 9, 9]]], [[[0, 0, 9, 0, 9, 9]]], "give `sizes`"),
        ([[0, 0, 9, 0, 9, 9]], one_object()["masks"], "list of lists of finite x, y pairs"),
        ([[[0, 0, 9, 0, 9, np.nan]]], one_object()["masks"], "list of lists of finite x, y pairs"),
        ([{"counts": "0"}], one_object()["masks"], "must have `size` and `counts`"),
        ([{"size": [60, 60], "counts": [5, 5]}], one_object()["masks"], "do not add up"),
        (None, one_object()["masks"], "0 `masks` for 1 objects"),
    ],
)
def test_bad_masks_are_refused(found, truth, message):
    with pytest.raises(InputError, match=message):
        CocoAP("segm")([one_object(masks=found, scores=[1])], [one_object(masks=truth)])
