"""YOLOv5's average precision, precision and recall: the figures of its table."""

from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np

from yolo_eval.core.errors import InputError
from yolo_eval.core.records import Array, BestLabels, Floats
from yolo_eval.core.result import ClassAP
from yolo_eval.metrics.arrays import as_numpy
from yolo_eval.metrics.base import Metric
from yolo_eval.metrics.checks import check_thresholds
from yolo_eval.metrics.detection.inputs import Images, read_overlaps
from yolo_eval.metrics.detection.protocols import PROTOCOLS
from yolo_eval.metrics.detection.ranking import Ranking
from yolo_eval.metrics.state import Rows
from yolo_eval.metrics.table import Table
from yolo_eval.ops.matching import true_positives

YOLO_IOUS = tuple(percent / 100 for percent in range(50, 100, 5))

_YOLOV5 = PROTOCOLS["yolov5"]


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

    def _measure(
        self, predictions: Images, labels: Images, claims: Sequence[BestLabels] | None = None
    ) -> dict[str, Table]:
        detections, targets, overlaps = read_overlaps(predictions, labels, claims, self.ious.min())
        found_by = _YOLOV5.match(overlaps, len(targets.owners), self.ious)
        detections.columns["hits"] = true_positives(found_by, len(detections.objects))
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
    hit_rows = np.flatnonzero(hits.any(axis=1))
    ranking = Ranking(scores, classes, as_numpy(label_classes), hit_rows)
    return ranking.class_ap(hits[hit_rows], thresholds, _YOLOV5, cut)
