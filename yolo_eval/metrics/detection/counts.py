"""What a detector gets right and wrong at one confidence and IoU: the confusion matrix, and TP, FP and FN."""

from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np

from yolo_eval.core.records import BestLabels, Bools, Floats, Instances, Ints
from yolo_eval.core.result import Confusion, Counts
from yolo_eval.metrics.base import Metric
from yolo_eval.metrics.checks import check_class_count, check_thresholds
from yolo_eval.metrics.detection.inputs import Images, by_falling_score, check_confidences, read_boxes, read_overlaps
from yolo_eval.metrics.detection.overlaps import Measure, box_overlaps, class_blind
from yolo_eval.metrics.detection.protocols import PROTOCOLS, Protocol
from yolo_eval.metrics.state import Count, SparseCount, Values
from yolo_eval.metrics.table import Table
from yolo_eval.ops.matching import match_best_labels

COUNTS_IOU = 0.5  # of a run's TP, FP and FN, unless --at-iou is given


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
        side = self.class_count + 1
        pairs = confused_classes(by_falling_score(detections), targets, self.conf, self.iou, PROTOCOLS["yolov5"])
        predicted, true = pairs % side
        return {"cells": predicted * side + true}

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

    def _measure(
        self, predictions: Images, labels: Images, claims: Sequence[BestLabels] | None = None
    ) -> dict[str, Any]:
        detections, targets, overlaps = read_overlaps(predictions, labels, claims, self.iou, self.class_count)
        found_by = match_best_labels(overlaps, len(targets.owners), [self.iou])[:, 0]
        counts = count_outcomes(detections, targets, found_by, self.class_count, self.conf, self.iou)
        return {"per_class": counts.per_class, "per_image": counts.per_image}

    def _figures(self, totals: dict[str, Any]) -> dict[str, int]:
        return dict(zip(("tp", "fp", "fn"), totals["per_class"].sum(axis=0), strict=True))


def are_counted(detections: Instances, conf: float, class_conf: Floats | None = None) -> Bools:
    """Whether each detection is above `conf`, or else above its class's confidence, in the scores' own precision."""
    scores: Floats = detections.columns["scores"]
    return scores > (conf if class_conf is None else class_conf.astype(scores.dtype)[detections.classes])


def count_outcomes(
    detections: Table,
    labels: Table,
    found_by: Ints,
    class_count: int,
    conf: float,
    iou: float | None,
    class_conf: Floats | None = None,
) -> Counts:
    """TP, FP and FN above `conf`, given the detection that found each label at `iou`."""
    is_counted = are_counted(detections.objects, conf, class_conf)
    confident = np.flatnonzero(is_counted)
    found = np.flatnonzero(found_by >= 0)
    found = found[is_counted[found_by[found]]]

    def tally(detection_bins: Ints, label_bins: Ints, bins: int) -> Ints:
        hits, detected, labelled = (
            np.bincount(of, minlength=bins) for of in (label_bins[found], detection_bins, label_bins)
        )
        return np.stack([hits, detected - hits, labelled - hits], axis=1)

    per_class = tally(detections.objects.classes[confident], labels.objects.classes, class_count)
    return Counts(conf, iou, per_class, tally(detections.images_of(confident), labels.owners, len(labels)), class_conf)


def confused_classes(
    detections: Table,
    labels: Table,
    conf: float,
    iou: float,
    protocol: Protocol,
    measure: Measure = box_overlaps,
    class_conf: Floats | None = None,
) -> Ints:
    """(2, N): the predicted and the true class of each count in the confusion matrix, with -1 for the background."""
    confident = detections.where(np.flatnonzero(are_counted(detections.objects, conf, class_conf)))
    overlaps = class_blind(measure, confident, labels, iou)
    partners, successors = protocol.pair(overlaps[overlaps.ious > iou], len(confident.objects), len(labels.objects))
    partners[successors >= 0] = -1
    true_classes = np.append(labels.objects.classes, -1).astype(np.int64)
    missed = np.delete(true_classes[:-1], partners[partners >= 0])
    predicted = np.append(confident.objects.classes, np.full(len(missed), -1, np.int64))
    return np.stack([predicted, np.append(true_classes[partners], missed)])
