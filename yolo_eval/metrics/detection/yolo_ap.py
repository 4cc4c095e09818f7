"""YOLOv5's average precision, precision and recall: the figures of its table."""

from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np

from yolo_eval.core.errors import InputError
from yolo_eval.core.records import Array, Bools, Claims, Floats, Ints
from yolo_eval.core.result import ClassAP
from yolo_eval.metrics.arrays import as_numpy
from yolo_eval.metrics.base import Metric
from yolo_eval.metrics.checks import check_thresholds
from yolo_eval.metrics.detection.inputs import Images, read_claims
from yolo_eval.metrics.detection.ranking import envelope, rank_by_class
from yolo_eval.metrics.state import Rows
from yolo_eval.metrics.table import Table
from yolo_eval.ops.matching import true_positives

YOLO_IOUS = tuple(percent / 100 for percent in range(50, 100, 5))

_CURVE_POINTS = np.linspace(0, 1, 1000)
_AP_RECALLS = np.linspace(0, 1, 101)
_SMOOTHING = 101  # points in the moving mean of F1


class YoloAP(Metric):
    """`precision`, `recall` and `map50` at the first of `ious`, `map50_95` over all; the names follow `ious`.

    YOLOv5's AP runs a straight line from the last detection to recall 1, which rewards dropping the unconfident ones.
    Where they have been dropped, `cut=True` gives no credit past the recall reached.
    """

    STATE: ClassVar = {"detections": Rows, "labels": Rows}

    def __init__(self, ious: Sequence[float] | Floats = YOLO_IOUS, *, cut: bool = False, **options: Any) -> None:
        super().__init__(**options)
        self.ious = check_thresholds(ious)
        self.cut = cut

    def per_class(self) -> ClassAP:
        """Figures and curves for each class that has labels."""
        return self._per_class(self._gather())

    def _measure(self, predictions: Images, labels: Images, claims: Sequence[Claims] | None = None) -> dict[str, Table]:
        detections, targets, claimed = read_claims(predictions, labels, claims)
        detections.columns["hits"] = true_positives(claimed, self.ious)
        return {"detections": detections.only("hits", "scores", "classes"), "labels": targets.only("classes")}

    def _per_class(self, totals: dict[str, Any]) -> ClassAP:
        if "per_class" not in totals:
            found, label_classes = totals["detections"].columns, totals["labels"].columns["classes"]
            totals["per_class"] = ap_per_class(
                found["hits"], found["scores"], found["classes"], label_classes, self.ious, cut=self.cut
            )
        return totals["per_class"]

    def _figures(self, totals: dict[str, Any]) -> dict[str, float]:
        scored = self._per_class(totals)
        first, last = (f"{iou * 100:g}" for iou in self.ious[[0, -1]])
        columns = {
            "precision": scored.precision,
            "recall": scored.recall,
            f"map{first}": scored.ap[:, 0],
            f"map{first}_{last}": scored.ap,
        }
        return {name: values.mean() if values.size else 0.0 for name, values in columns.items()}


def ap_per_class(
    hits: Array,
    scores: Array,
    classes: Array,
    label_classes: Array,
    ious: Sequence[float] | Floats = YOLO_IOUS,
    *,
    cut: bool = False,
) -> ClassAP:
    """Score D detections, given which are true positives (D, T) at each of `ious`, against the labels' classes.

    Equal scores fall as NumPy's default `argsort` leaves them, as they do in YOLOv5.
    """
    hits, scores, classes = as_numpy(hits).astype(bool, copy=False), as_numpy(scores), as_numpy(classes)
    thresholds = check_thresholds(ious)
    if scores.ndim != 1 or classes.shape != scores.shape or hits.shape != (len(scores), len(thresholds)):
        raise InputError(
            f"hits, scores and classes must have shapes (D, {len(thresholds)}), (D,) and (D,), "
            f"not {hits.shape}, {scores.shape} and {classes.shape}"
        )
    labelled, label_counts = np.unique(as_numpy(label_classes).astype(np.int64), return_counts=True)
    ap = np.zeros((len(labelled), len(thresholds)))
    precision, recall, pr_curve = np.zeros((3, len(labelled), len(_CURVE_POINTS)))
    ever_hit = np.zeros(len(scores), bool)
    ever_hit[np.flatnonzero(hits) // len(thresholds)] = True
    for row, ranked in enumerate(rank_by_class(np.argsort(-scores), classes, labelled)):
        if not len(ranked):
            continue
        corners = _corners(ever_hit[ranked])
        found = np.cumsum(hits[ranked[corners]], axis=0).T
        ap[row], pr_curve[row] = _average_precision(found / label_counts[row], found / (corners + 1), cut)
        found_so_far = np.repeat(np.append(0, found[0]), np.diff(corners, prepend=0, append=len(ranked)))
        rising = -scores[ranked].astype(np.float64)
        recall[row] = np.interp(-_CURVE_POINTS, rising, found_so_far / label_counts[row], left=0)
        precision[row] = np.interp(-_CURVE_POINTS, rising, found_so_far / np.arange(1, len(ranked) + 1), left=1)
    f1 = 2 * precision * recall / (precision + recall + 1e-16)
    best = _smoothed_peak(f1.mean(axis=0)) if len(labelled) else 0
    return ClassAP(
        classes=labelled,
        labels=label_counts,
        ious=thresholds,
        ap=ap,
        confidence=float(_CURVE_POINTS[best]),
        precision=precision[:, best],
        recall=recall[:, best],
        f1=f1[:, best],
        precision_curve=precision,
        recall_curve=recall,
        f1_curve=f1,
        pr_curve=pr_curve,
        cut=cut,
    )


def _corners(hit: Bools) -> Ints:
    """The ranks that shape a precision-recall curve: each hit, the one before it, and the last. Most ranks do not."""
    return np.flatnonzero(hit | np.append(hit[1:], True))


def _average_precision(recall: Floats, precision: Floats, cut: bool) -> tuple[Floats, Floats]:
    """AP for each row of (T, N) curves, and the first row's envelope at even recalls."""
    zeros, ones = np.zeros((len(recall), 1)), np.ones((len(recall), 1))
    if cut:
        recall, precision = np.hstack([recall, recall[:, -1:]]), np.hstack([precision, zeros])
    recall, precision = np.hstack([zeros, recall, ones]), envelope(np.hstack([ones, precision, zeros]))
    sampled = np.array([np.interp(_AP_RECALLS, *curve) for curve in zip(recall, precision, strict=True)])
    trapezoids = (sampled[:, 1:] + sampled[:, :-1]) / 2
    return trapezoids.mean(axis=1), np.interp(_CURVE_POINTS, recall[0], precision[0])


def _smoothed_peak(curve: Floats) -> int:
    padded = np.pad(curve, _SMOOTHING // 2, mode="edge")
    return int(np.convolve(padded, np.full(_SMOOTHING, 1 / _SMOOTHING), mode="valid").argmax())
