"""Checks of a result that need no model. Each fires on a fault, and not on a model that is merely weak."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from yolo_eval.backends.protocol import ModelInfo
from yolo_eval.core.findings import Cause
from yolo_eval.core.records import Floats, Instances
from yolo_eval.core.result import Result
from yolo_eval.core.sampling import spread
from yolo_eval.datasets.files.reading import some
from yolo_eval.report.figures import figure_title

USUAL_CONFIDENCE = 0.25
FEW_SCORES = 16  # different ones; an 8-bit sigmoid still leaves hundreds
NEAR_ZERO = 0.025  # mAP50 or top-1
ENOUGH = 10  # labels, images or detections to tell a pattern from chance

_IMAGES_SAMPLED = 500  # a fault of the whole model shows in these, and the cost of looking stays flat
_EMPTY_SHARE = 0.2
_DOMINANT, _PAIRS_PER_CLASS = 0.7, 5
_LONG_LIST = 10  # detections an image; a source with such lists hardly ever finds nothing in a labelled image


def confident(detections: Instances, confidence: float) -> Instances:
    """The detections above `confidence`, which are the first ones."""
    return detections[: int((detections.columns["scores"] > confidence).sum())]


def all_scores(detections: Instances) -> Floats:
    """A classifier's answer has one for each of its best classes."""
    return detections.columns.get("ranking_scores", detections.columns["scores"]).ravel()


def _sampled(result: Result) -> list[Instances]:
    return [record.detections for record in spread(result.records, _IMAGES_SAMPLED)]


def _scores(result: Result) -> Floats:
    return np.concatenate(list(map(all_scores, _sampled(result))))


def scores_above_one(result: Result) -> Iterator[Cause]:
    """Saved predictions are checked when they are read. Quantisation may round a score to a little above 1."""
    if result.speed and (highest := _scores(result).max(initial=0)) > 1.05:
        evidence = f"Its confidences reach {highest:.3g}, so they are not probabilities, and P and R are unreliable."
        yield Cause("scores-above-one", evidence, "Check that its sigmoid is applied, and its output's quantisation.")


def describe_collapse(result: Result, baseline: Result | None = None) -> str | None:
    """How the scores have collapsed, if they take few values: against the baseline's, or else for their number."""
    scores = _scores(result)
    distinct = np.unique(scores[: 100 * FEW_SCORES])  # enough to clear nearly every model
    distinct = distinct if len(distinct) > FEW_SCORES else np.unique(scores)
    expected = len(np.unique(_scores(baseline))) if baseline else len(scores)
    if len(distinct) > FEW_SCORES or expected <= 4 * max(len(distinct), 1) or (not baseline and expected < ENOUGH):
        return None
    if len(distinct) > 1:
        seen = f"it gives only {len(distinct)} different scores"
    else:
        seen = f"every score is {distinct[0]:.3g}" if len(distinct) else "no score passes --conf-thres"
    against = f", where the baseline gives {expected:,} different ones" if baseline else ""
    return f"Its scores have collapsed: {seen}{against}."


def collapsed_scores(result: Result, baseline: Result | None = None) -> Iterator[Cause]:
    if collapse := describe_collapse(result, baseline):
        model_remedy = "Check the output's quantisation and the calibration images."
        file_remedy = "mAP needs confidences that rank the detections: save them with more decimals."
        yield Cause("collapsed-scores", collapse, model_remedy if result.speed else file_remedy)


def lacks_low_scores(result: Result, info: ModelInfo) -> bool:
    """A head that scores every cell gives some detections just above --conf-thres."""
    is_dense = result.located and not info.selects_detections
    return is_dense and _scores(result).min(initial=1) > result.settings.conf_thres + 0.2


def empty_boxes(result: Result) -> Iterator[Cause]:
    sure = [confident(detections, USUAL_CONFIDENCE).boxes for detections in _sampled(result) if result.located]
    boxes = np.concatenate([np.zeros((0, 4)), *sure])
    empty = (boxes[:, 2:] - boxes[:, :2] < 1).any(axis=1)
    if empty.sum() >= 3 and empty.mean() >= _EMPTY_SHARE:
        evidence = (
            f"{empty.mean():.0%} of its confident boxes are empty: their width or height is zero or under a pixel, "
            "or they lie outside the image."
        )
        yield Cause(
            "empty-boxes", evidence, "Check the boxes' units, and the decoding and quantisation of their sizes."
        )


def permuted_classes(result: Result) -> Iterator[Cause]:
    """A weak model merges classes. One with its classes out of order gives each a wrong class of its own."""
    confusion = result.confusion
    predicted, true, counts = confusion.cells[(confusion.cells[:, :2] < confusion.nc).all(axis=1)].T
    rivals = np.maximum(np.bincount(predicted, counts)[predicted], np.bincount(true, counts)[true])
    moved = (predicted != true) & (counts >= _DOMINANT * rivals)
    # Where a class has one label, any mistake is its dominant one, so those count only if they share a shift.
    steps, uses = np.unique((predicted - true)[moved], return_counts=True)
    moved &= (counts > 1) | np.isin(predicted - true, steps[uses >= max(uses.sum() / 2, 3)])
    # A weak model leaves no class dominant, yet never beats its own diagonal in both directions, or along a shift.
    cells = dict(zip(zip(predicted.tolist(), true.tolist(), strict=True), counts.tolist(), strict=True))
    beats = {
        cell for cell, count in cells.items() if count >= max(2 * cells.get((cell[1],) * 2, 0) + 1, _PAIRS_PER_CLASS)
    }
    moved |= np.array([cell in beats and cell[::-1] in beats for cell in cells], bool)
    for shifted in (predicted - true == 1, predicted - true == -1):
        if counts[shifted].sum() >= max(counts.sum() / 2, 3 * counts[predicted == true].sum()):
            moved |= shifted
    is_most = counts[moved].sum() >= max(ENOUGH, counts.sum() / 2)
    # A model that gives one answer to everything is weak, even where one class has most of the labels.
    is_varied = moved.sum() > 1 or len(np.unique(true)) == 1
    if not (is_most and is_varied) and (counts[moved] >= _PAIRS_PER_CLASS).sum() < 2:
        return
    order = np.flatnonzero(moved)[np.argsort(-counts[moved], kind="stable")]
    examples = some((f"{result.names[true[at]]} as {result.names[predicted[at]]}" for at in order), 3)
    evidence = f"It finds {counts[moved].sum()} of the labelled objects under other classes: {examples}."
    shifts = np.unique(predicted[moved] - true[moved])
    if len(shifts) == 1:
        evidence += f" Each of these predictions is {abs(shifts[0])} {'above' if shifts[0] > 0 else 'below'} its label."
        remedy = "Does one side count from 1, or start with a background class?"
    else:
        remedy = "Check that the labels number the classes as the model was trained to, and see --match-classes."
    yield Cause("class-order", evidence, remedy)


def uncovered_images(result: Result) -> Iterator[Cause]:
    counts = np.array([len(record.detections) for record in result.records if len(record.labels)], int)
    covered = counts[counts > 0]
    if not len(covered) or len(counts) - len(covered) < 3 or result.settings.conf_thres > 0.01:
        return
    if len(covered) < len(counts) * (0.9 if np.median(covered) >= _LONG_LIST else 0.5):
        evidence = (
            f"Only {len(covered)} of the {len(counts)} labelled images have any prediction; "
            "the labels of the others count as missed."
        )
        remedy = "Check that the predictions are complete and for this split, and that no threshold has removed them."
        yield Cause("uncovered-images", evidence, remedy)


def near_zero_score(result: Result) -> Iterator[Cause]:
    labels = sum(len(record.labels) for record in result.records)
    for scored in result.shapes.values():
        shape = scored.shape
        name = "map50" if "map50" in shape.table else shape.headline[0]
        title = figure_title(shape, name)
        if labels >= ENOUGH and result.metrics[shape.prefix + name] < NEAR_ZERO:
            seen = "" if len(_scores(result)) else ": there are no detections at all"
            evidence = f"{title} is near zero although there are {labels:,} labels{seen}."
            remedy = (
                "Check that the model was trained on these classes and at about this --imgsz, and that labels and "
                "predictions belong to these images; val_batch0_labels.jpg and val_batch0_pred.jpg show both."
            )
            yield Cause("near-zero-score", evidence, remedy)
            return
