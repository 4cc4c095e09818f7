"""How far a score would move with another draw of as many images: bootstrap intervals, alone and paired.

A resample is a weight for each image. Matching is done once, since it never crosses images, and each resample then
gets exactly the score that YOLOv5's protocol gives a dataset holding each image that many times.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from yolo_eval.core.errors import InputError
from yolo_eval.core.records import Bools, ClassRecord, Floats, ImageRecord, Ints
from yolo_eval.core.result import ClassAP, Result
from yolo_eval.core.threads import ordered_map, usable_cores
from yolo_eval.metrics.detection.inputs import read_claims
from yolo_eval.metrics.detection.ranking import envelope, rank_by_class
from yolo_eval.ops.matching import true_positives

FEWEST_RESAMPLES, MOST_RESAMPLES = 200, 1000
_WORK = 200_000_000  # resamples x (images + objects), between those bounds
_CELLS_AT_ONCE = 1 << 21  # of a thread's (resamples, detections) arrays
_MAX_THREADS = 8
_SEED = 0

# YOLOv5 integrates precision by trapezoids over these recalls.
_RECALLS = np.linspace(0, 1, 101)
_WIDTHS = np.r_[0.5, np.ones(99), 0.5] / 100
_WIDTH_BEFORE = np.r_[0, np.cumsum(_WIDTHS)]
_RAMP_FROM = np.r_[np.cumsum((_WIDTHS * (1 - _RECALLS))[::-1])[::-1], 0]


@dataclass(frozen=True)
class Interval:
    """A figure, and the range that holds it with the stated probability."""

    value: float
    low: float
    high: float

    @property
    def excludes_zero(self) -> bool:
        return self.low > 0 or self.high < 0


def score_intervals(result: Result, level: float = 0.95) -> dict[str, Interval]:
    """An interval for each of the table's overall figures. P and R stay at the confidence that the table chose."""
    resampled = resampled_scores(result, _draw_weights([result]))
    return {name: _interval(result.metrics[name], values, level, lowest=0) for name, values in resampled.items()}


def paired_difference(first: Result, second: Result, level: float = 0.95) -> dict[str, Interval]:
    """`second` minus `first` for each figure that both have. Both are scored on the same resamples."""
    keys, other_keys = ([record.sample.key for record in _records(result)] for result in (first, second))
    if sorted(keys) != sorted(other_keys):
        raise InputError("the two results were scored on different images, so they cannot be paired")
    weights = _draw_weights([first, second])
    column = {key: index for index, key in enumerate(keys)}
    before = resampled_scores(first, weights)
    after = resampled_scores(second, weights[:, [column[key] for key in other_keys]])
    return {
        name: _interval(second.metrics[name] - first.metrics[name], after[name] - before[name], level, lowest=-1)
        for name in before
        if name in after
    }


def resampled_scores(result: Result, weights: Ints) -> dict[str, Floats]:
    """The table's overall figures for each row of (resamples, images) weights; NaN where a row has no label."""
    if result.kind == "classify":
        places = [record.top_classes == record.label for record in result.class_records]
        right = np.array([(place[0], place.any()) for place in places]).T
        return {
            name: _ratio(weights[:, column].sum(axis=1), weights.sum(axis=1), np.nan)
            for name, column in zip(("top1", "top5"), right, strict=True)
        }
    figures: dict[str, Floats] = {}
    for prefix, scores in (("", result.boxes), ("mask_", result.masks)):
        if scores is not None:
            means = _detector_scores(result.records, scores, weights, masks=bool(prefix))
            names = (prefix + name for name in ("precision", "recall", "map50", "map50_95"))
            figures.update(zip(names, means, strict=True))
    return figures


def _records(result: Result) -> Sequence[ImageRecord | ClassRecord]:
    return result.class_records or result.records


def _draw_weights(results: Sequence[Result]) -> Ints:
    images = len(_records(results[0]))
    size = images + max(sum(len(each.detections) + len(each.labels) for each in result.records) for result in results)
    random = np.random.default_rng(_SEED)
    weights = np.empty((np.clip(_WORK // max(size, 1), FEWEST_RESAMPLES, MOST_RESAMPLES), images), np.uint8)
    for row in weights:
        row[:] = np.bincount(random.integers(images, size=images), minlength=images)
    return weights


def _interval(value: float, resampled: Floats, level: float, lowest: float) -> Interval:
    """The resamples' spread about their median, placed on `value`.

    A resample holds fewer distinct objects of each class, which raises its AP. With rare classes, plain percentiles
    would lie wholly above the score.
    """
    resampled = resampled[np.isfinite(resampled)]
    if not len(resampled):
        return Interval(float(value), float(value), float(value))
    low, median, high = np.quantile(resampled, [(1 - level) / 2, 0.5, (1 + level) / 2])
    return Interval(float(value), float(max(value - (median - low), lowest)), float(min(value + (high - median), 1)))


def _ratio(part: Floats | Ints, whole: Floats | Ints, otherwise: float = 0) -> Floats:
    return np.divide(part, whole, out=np.full(np.broadcast(part, whole).shape, float(otherwise)), where=whole > 0)


def _detector_scores(records: Sequence[ImageRecord], table: ClassAP, weights: Ints, *, masks: bool) -> Floats:
    """(4, resamples): P, R, mAP50 and mAP50-95, each a mean over the classes that a resample has labels of."""
    claims = [record.mask_claims for record in records if record.mask_claims is not None] if masks else None
    detections, labels, claimed = read_claims(
        [record.detections for record in records], [record.labels for record in records], claims
    )
    hits, scores, images = true_positives(claimed, table.ious), detections.columns["scores"], detections.owners
    rankings = rank_by_class(np.argsort(-scores), detections.columns["classes"], table.classes)

    def of_class(row: int) -> Floats:
        ranked = rankings[row]
        label_counts = weights[:, labels.owners[labels.columns["classes"] == table.classes[row]]].sum(axis=1, dtype=int)
        figures = np.zeros((5, len(weights)))
        figures[4] = label_counts > 0
        if len(ranked):
            own_images, own_hits, own_scores = images[ranked], hits[ranked], scores[ranked].astype(np.float64)
            step = max(_CELLS_AT_ONCE // len(ranked), 1)
            for part in (slice(start, start + step) for start in range(0, len(weights), step)):
                copies, counts = weights[part].take(own_images, axis=1), np.maximum(label_counts[part], 1)
                figures[:2, part] = _precision_and_recall(copies, own_hits[:, 0], own_scores, table.confidence, counts)
                ap = _average_precisions(copies, own_hits, counts, table.cut)
                figures[2:4, part] = ap[0], ap.mean(axis=0)
        return figures * figures[4]

    threads = min(usable_cores(), _MAX_THREADS)
    totals = sum(ordered_map(of_class, range(len(rankings)), threads), np.zeros((5, len(weights))))
    return _ratio(totals[:4], totals[4], np.nan)


def _average_precisions(copies: Ints, hits: Bools, label_counts: Ints, cut: bool) -> Floats:
    """(T, resamples) AP of one class, from how often each of its ranked detections occurs (resamples, D).

    Up to the last hit the curve is a step for each hit. From there it falls in a straight line to (recall 1, 0),
    or at once to 0 if it is `cut`.
    """
    ap = np.zeros((hits.shape[1], len(copies)))
    ranks = np.flatnonzero(hits.any(axis=1))
    hit_copies = copies[:, ranks]
    ahead = np.add.reduceat(copies, np.r_[0, ranks], axis=1, dtype=np.int32)
    if len(ranks) and ranks[0] == 0:
        ahead[:, 0] = 0  # reduceat gives an empty stretch its first element
    ahead = ahead.cumsum(axis=1)
    seen, total = np.maximum(ahead[:, :-1] + hit_copies, 1), ahead[:, -1]
    for row, is_hit in enumerate(hits[ranks].T):
        if is_hit.any():
            found = hit_copies[:, is_hit].cumsum(axis=1, dtype=np.int32)
            recall = found / label_counts[:, None]
            passed = np.searchsorted(_RECALLS, recall)
            steps = envelope(found / seen[:, is_hit]) * np.diff(_WIDTH_BEFORE[passed], axis=1, prepend=0)
            ramp = _ratio(found[:, -1] * _RAMP_FROM[passed[:, -1]], total * (1 - recall[:, -1]))
            ap[row] = steps.sum(axis=1) + (0 if cut else ramp)
    return ap


def _precision_and_recall(copies: Ints, hits: Bools, scores: Floats, confidence: float, label_counts: Ints) -> Floats:
    """(2, resamples) P and R of one class, interpolated between the detections on either side of `confidence`."""
    cut = int((scores >= confidence).sum())
    above, below = copies[:, :cut], copies[:, cut:]
    seen, found = above.sum(axis=1, dtype=int), above[:, hits[:cut]].sum(axis=1, dtype=int)
    has_below = below.any(axis=1)
    figures = np.array([_ratio(found, seen), found / label_counts])
    between = np.flatnonzero(has_below & (seen > 0))
    if len(between):
        upper = scores[cut - 1 - (above[between, ::-1] > 0).argmax(axis=1)]
        following = cut + (below[between] > 0).argmax(axis=1)
        found_next = found[between] + hits[following]
        at_next = np.array([found_next / (seen[between] + 1), found_next / label_counts[between]])
        figures[:, between] += (at_next - figures[:, between]) * (upper - confidence) / (upper - scores[following])
    figures[0, has_below & (seen == 0)] = 1
    return figures
