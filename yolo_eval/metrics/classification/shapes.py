"""What a run reports of a classifier, whose one shape is the whole image."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from yolo_eval.core.records import Floats, ImageRecord, Ints
from yolo_eval.core.result import ClassAccuracy, Result, ScoredShape, Shape
from yolo_eval.metrics.arrays import ratio
from yolo_eval.metrics.classification.accuracy import Accuracy
from yolo_eval.metrics.distributed import SingleProcess

IMAGES = Shape(
    "images",
    prefix="",
    title="",
    iou_type=None,
    located=False,
    table={"top1": "top1_acc", "top5": "top5_acc"},
    headline=("top1", "top1"),
    more_figures=(),
    class_figures=("precision", "recall", "f1"),
)


class ScoredImages(ScoredShape):
    shape = IMAGES
    scores: ClassAccuracy

    def __init__(self, rankings: Ints, labels: Ints, class_count: int) -> None:
        """`rankings` holds each image's five best classes, or all of them where there are fewer."""
        depth = rankings.shape[1]
        accuracy = Accuracy((1, depth), class_count=class_count, ranked=True, communicator=SingleProcess())
        accuracy.add(rankings, labels)
        by_class = accuracy.per_class()
        present = np.flatnonzero(by_class["labels"])
        self.scores = ClassAccuracy(present, *(by_class[name][present] for name in ("labels", "top1", f"top{depth}")))
        self._right = {"top1": rankings[:, 0] == labels, "top5": (rankings == labels[:, None]).any(axis=1)}
        self.found_by = np.where(self._right["top1"], np.arange(len(labels)), -1)

    def figures(self) -> dict[str, float]:
        return {name: float(right.mean()) for name, right in self._right.items()}

    def table_columns(self, image_count: int) -> dict[str, tuple[float, Any]]:
        figures = {name: (overall, getattr(self.scores, name)) for name, overall in self.figures().items()}
        return {"Images": (image_count, self.scores.images), **figures}

    def class_columns(self, result: Result) -> dict[str, Any]:
        hits, predicted, labels = result.confusion.totals()
        columns = {"tp": hits, "fp": predicted - hits, "fn": labels - hits}
        columns |= {"precision": ratio(hits, predicted), "recall": ratio(hits, labels)}
        columns["f1"] = ratio(2 * hits, labels + predicted)
        for name in self.shape.table:
            columns[name] = np.full(len(labels), np.nan)
            columns[name][self.scores.classes] = getattr(self.scores, name)
        return columns

    def image_columns(self, result: Result) -> dict[str, list[Any]]:
        return {
            "label": [result.names[record.labels.classes[0]] for record in result.records],
            "predicted": [result.names[record.detections.classes[0]] for record in result.records],
            "confidence": [round(float(record.detections.columns["scores"][0]), 5) for record in result.records],
            **{name: right.astype(int).tolist() for name, right in self._right.items()},
        }

    def resampled(self, records: Sequence[ImageRecord], weights: Ints) -> dict[str, Floats]:
        return {name: ratio(weights[:, right].sum(axis=1), weights.sum(axis=1)) for name, right in self._right.items()}
