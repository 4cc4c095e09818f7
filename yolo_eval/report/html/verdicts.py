"""What becomes of each detection at every step of the page's confidence slider.

Each step has a confidence, and a detection counts at the steps below its level. Lowering the confidence only adds less
confident detections, so a hit is a hit at every step where it counts.
"""

from dataclasses import dataclass, replace

import numpy as np

from yolo_eval.core.records import Bools, Claims, Floats, Ints
from yolo_eval.core.result import Result
from yolo_eval.metrics.detection.inputs import read_boxes, read_claims
from yolo_eval.metrics.table import Table
from yolo_eval.ops.matching import best_overlaps, true_positives
from yolo_eval.report.figures import scored_shapes

_THOUSANDTHS = np.arange(1001) / 1000
SUSPECT_ABOVE = 0.5  # the confidence at which a disagreement is more likely the label's fault
_UNLABELLED_BELOW = 0.3  # IoU with any label
NO_LABEL, OTHER_CLASS = 1, 2


@dataclass(frozen=True)
class Verdicts:
    """Arrays hold a value for each detection. A classifier's image has one detection, and one label."""

    detections: Table  # classes and scores
    labels: Table  # classes
    side: int  # of the confusion matrix, whose last row and column are the background
    iou: float | None
    confidences: Floats  # of the steps, ascending
    start: int  # the step that the page opens at: that of the run's own counts
    levels: Ints
    hits: dict[str, Ints]  # for boxes and for masks: the row of the label hit, or -1
    partners: Ints  # the row of the label that the confusion matrix pairs it with, or -1
    displaced: Ints  # the level of the detection that takes that label over; 0 if none does
    suspects: Ints  # 0, NO_LABEL or OTHER_CLASS

    def coarsened(self, thousandths: int) -> "Verdicts":
        """The same verdicts at steps that far apart, and at the first step shown."""
        kept = np.union1d(np.searchsorted(self.confidences, _THOUSANDTHS[::thousandths]), [self.start])
        levels, displaced = np.searchsorted(kept, self.levels), np.searchsorted(kept, self.displaced)
        start = int(np.searchsorted(kept, self.start))
        return replace(self, confidences=self.confidences[kept], start=start, levels=levels, displaced=displaced)

    def count_changes(self, view: str) -> list[list[int]]:
        """Changes to class * 2 (its true positives) and class * 2 + 1 (its false positives)."""
        keys = self.detections.columns["classes"] * 2 + (self.hits[view] < 0)
        return _changes(keys, self.levels, np.ones(len(keys), int))

    def matrix_changes(self) -> list[list[int]]:
        """Changes to the matrix's flattened cells. Its background row is what the others leave of each class."""
        paired, lost = self.partners >= 0, self.displaced > 0
        cells, background = self._cells(paired), self._cells(np.zeros_like(paired))
        keys = np.concatenate([cells, cells[lost], background[lost]])
        levels = np.concatenate([self.levels, self.displaced[lost], self.displaced[lost]])
        return _changes(keys, levels, np.repeat([1, -1, 1], [len(cells), lost.sum(), lost.sum()]))

    def cells_at_start(self) -> tuple[Ints, Ints]:
        """For every count in the matrix that the page opens with, its cell and its image."""
        active = self.levels > self.start
        paired = active & (self.partners >= 0) & (self.displaced <= self.start)
        missed = np.delete(np.arange(len(self.labels.owners)), self.partners[paired])
        missed_cells = (self.side - 1) * self.side + self.labels.columns["classes"][missed]
        images = np.append(self.detections.owners[active], self.labels.owners[missed])
        return np.append(self._cells(paired)[active], missed_cells), images

    def _cells(self, paired: Bools) -> Ints:
        true_classes = np.full(len(paired), self.side - 1)
        true_classes[paired] = self.labels.columns["classes"][self.partners[paired]]
        return self.detections.columns["classes"] * self.side + true_classes


def _changes(keys: Ints, levels: Ints, amounts: Ints) -> list[list[int]]:
    """Keys, levels and amounts, merged where the first two are equal. A count is the sum over levels above a step."""
    span = levels.max(initial=0) + 1
    merged, groups = np.unique(keys * span + levels, return_inverse=True)
    return [column.tolist() for column in (*np.divmod(merged, span), np.bincount(groups, amounts).astype(int))]


def _levels(scores: Floats, confidences: Floats) -> Ints:
    # The metrics compare in the scores' own precision, so the steps are rounded to it too.
    return np.searchsorted(confidences.astype(scores.dtype), scores)


def judge(result: Result) -> Verdicts:
    return _judge_classifier(result) if result.kind == "classify" else _judge_detector(result)


def _judge_classifier(result: Result) -> Verdicts:
    records = result.class_records
    rows, ones = np.arange(len(records)), np.ones(len(records), np.int64)
    predicted = np.array([record.top_classes[0] for record in records], np.int64)
    scores = np.array([record.top_scores[0] for record in records])
    true_classes = np.array([record.label for record in records], np.int64)
    return Verdicts(
        Table(ones, {"classes": predicted, "scores": scores}),
        Table(ones, {"classes": true_classes}),
        side=len(result.names) + 1,
        iou=None,
        confidences=_THOUSANDTHS,
        start=0,
        levels=np.maximum(_levels(scores, _THOUSANDTHS), 1),
        hits={"images": np.where(predicted == true_classes, rows, -1)},
        partners=rows,
        displaced=np.zeros_like(rows),
        suspects=OTHER_CLASS * ((predicted != true_classes) & (scores > SUSPECT_ABOVE)),
    )


def _judge_detector(result: Result) -> Verdicts:
    found, truth = [record.detections for record in result.records], [record.labels for record in result.records]
    detections, labels = read_boxes(found, truth)
    shapes = list(scored_shapes(result))
    counts = shapes[0].counts
    assert counts is not None
    hits = {}
    for scored in shapes:
        masks = [record.mask_claims for record in result.records if record.mask_claims is not None]
        claims = read_claims(found, truth, masks if scored.name == "masks" else None)[2]
        hits[scored.name] = np.where(true_positives(claims, [counts.iou])[:, 0], claims.labels, -1)

    scores, confidences = detections.columns["scores"], np.union1d(_THOUSANDTHS, [counts.conf])
    levels = _levels(scores, confidences)
    nearest = best_overlaps(detections.columns["boxes"], detections.owners, labels.columns["boxes"], labels.owners)
    partners, displaced = _pairings(nearest, levels, counts.iou)
    other_class = np.append(labels.columns["classes"], -1)[nearest.labels] != detections.columns["classes"]
    suspects = np.select(
        [nearest.ious < _UNLABELLED_BELOW, other_class & (nearest.ious > 0.5)], [NO_LABEL, OTHER_CLASS]
    )
    suspects *= (scores > SUSPECT_ABOVE) & (hits[shapes[0].name] < 0)
    side, start = len(result.names) + 1, int(np.searchsorted(confidences, counts.conf))
    return Verdicts(
        detections, labels, side, counts.iou, confidences, start, levels, hits, partners, displaced, suspects
    )


def _pairings(nearest: Claims, levels: Ints, iou: float) -> tuple[Ints, Ints]:
    """A label pairs with its best-overlapping detection: as the confidence falls, with each that beats all before."""
    rivals = np.flatnonzero(nearest.ious > iou)
    rivals = rivals[np.argsort(nearest.labels[rivals], kind="stable")]
    merit = nearest.labels[rivals] << 32 | nearest.ious[rivals].view(np.uint32)  # positive floats sort as their bits do
    leaders = rivals[np.diff(np.maximum.accumulate(merit), prepend=-1) > 0]
    partners, displaced = np.full(len(levels), -1), np.zeros_like(levels)
    partners[leaders] = nearest.labels[leaders]
    overtaken = partners[leaders[1:]] == partners[leaders[:-1]]
    displaced[leaders[:-1][overtaken]] = levels[leaders[1:][overtaken]]
    return partners, displaced
