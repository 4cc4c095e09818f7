"""What a detector gets right and wrong at one confidence and IoU: the confusion matrix, and TP, FP and FN."""

from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np

from yolo_eval.core.records import Bools, Claims, Ints
from yolo_eval.core.result import Confusion, Counts
from yolo_eval.metrics.base import Metric
from yolo_eval.metrics.checks import check_class_count, check_thresholds
from yolo_eval.metrics.detection.inputs import Images, check_confidences, read_boxes, read_claims
from yolo_eval.metrics.state import Count, SparseCount, Values
from yolo_eval.ops.matching import best_overlaps, run_starts, true_positives


class _AtOperatingPoint(Metric):
    def __init__(self, class_count: int, conf: float, iou: float, **options: Any) -> None:
        super().__init__(**options)
        self.class_count = check_class_count(class_count)
        self.conf = float(conf)
        self.iou = check_thresholds([iou]).item()


class DetectionConfusion(_AtOperatingPoint):
    """YOLOv5's confusion `matrix`: detections above `conf` are paired with labels of any class above `iou`."""

    STATE: ClassVar = {"cells": SparseCount}  # the whole matrix of 100,000 classes would take 74 GiB

    def __init__(self, class_count: int, conf: float = 0.25, iou: float = 0.45, **options: Any) -> None:
        super().__init__(class_count, conf, iou, **options)

    def confusion(self) -> Confusion:
        """Rows are predicted classes and columns true ones, with background last. Only its `matrix` is dense."""
        return self._confusion(self._gather())

    def _confusion(self, totals: dict[str, Any]) -> Confusion:
        keys, counts = totals["cells"]
        cells = np.column_stack([*np.divmod(keys, self.class_count + 1), counts])
        return Confusion(cells, self.class_count, self.conf, self.iou)

    def _measure(self, predictions: Images, labels: Images) -> dict[str, Ints]:
        detections, targets = read_boxes(predictions, labels, self.class_count)
        check_confidences(predictions, detections)
        confident = np.flatnonzero(detections.columns["scores"] > self.conf)
        images = np.searchsorted(detections.starts, confident, "right") - 1
        claims = best_overlaps(detections.columns["boxes"][confident], images, targets.columns["boxes"], targets.owners)
        paired = np.flatnonzero(claims.ious > self.iou)
        paired = paired[np.lexsort((-claims.ious[paired], claims.labels[paired]))]
        paired = paired[run_starts(claims.labels[paired])]

        background, side = self.class_count, self.class_count + 1
        true_classes = np.full(len(confident), background)
        true_classes[paired] = targets.columns["classes"][claims.labels[paired]]
        missed = np.delete(targets.columns["classes"], claims.labels[paired])
        cells = np.append(detections.columns["classes"][confident] * side + true_classes, background * side + missed)
        return {"cells": cells}

    def _figures(self, totals: dict[str, Any]) -> dict[str, Ints]:
        return {"matrix": self._confusion(totals).matrix}


class DetectionCounts(_AtOperatingPoint):
    """`tp`, `fp` and `fn` of the detections above `conf`, by the matching of `YoloAP` at one `iou`."""

    STATE: ClassVar = {"per_class": Count, "per_image": Values}

    def __init__(self, class_count: int, conf: float = 0.25, iou: float = 0.5, **options: Any) -> None:
        super().__init__(class_count, conf, iou, **options)

    def counts(self) -> Counts:
        """TP, FP and FN for each class and each image."""
        totals = self._gather()
        return Counts(self.conf, self.iou, totals["per_class"], totals["per_image"])

    def _measure(self, predictions: Images, labels: Images, claims: Sequence[Claims] | None = None) -> dict[str, Any]:
        detections, targets, claimed = read_claims(predictions, labels, claims, self.class_count)
        confident = np.flatnonzero(detections.columns["scores"] > self.conf)
        hits = true_positives(Claims(claimed.labels[confident], claimed.ious[confident]), [self.iou])[:, 0]
        per_image = _tally(detections.owners[confident], hits, targets.owners, len(targets))
        per_class = _tally(detections.columns["classes"][confident], hits, targets.columns["classes"], self.class_count)
        return {"per_class": per_class, "per_image": per_image}

    def _figures(self, totals: dict[str, Any]) -> dict[str, int]:
        return dict(zip(("tp", "fp", "fn"), totals["per_class"].sum(axis=0), strict=True))


def _tally(detection_bins: Ints, hits: Bools, label_bins: Ints, bins: int) -> Ints:
    """(bins, 3) TP, FP and FN."""
    found, detected, labelled = (
        np.bincount(values, minlength=bins) for values in (detection_bins[hits], detection_bins, label_bins)
    )
    return np.stack([found, detected - found, labelled - found], axis=1)
