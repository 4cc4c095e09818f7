"""Semantic segmentation of images and point clouds."""

from typing import Any, ClassVar

from numpy.typing import NDArray

from yolo_eval.core.errors import InputError
from yolo_eval.core.records import Array
from yolo_eval.metrics.array_metric import ArrayMetric
from yolo_eval.metrics.arrays import as_float, device_of, mean_where, ratio
from yolo_eval.metrics.checks import check_class_count
from yolo_eval.metrics.classes import class_tallies, predicted_classes, refuse_ranking
from yolo_eval.metrics.state import Count
from yolo_eval.ops.arrays import namespace


class MeanIoU(ArrayMetric):
    """`miou`, `dice`, `mean_accuracy`, `pixel_accuracy` and Cohen's `kappa`, over the pixels or points of all samples.

    Labels are (N, ...) classes; predictions are the same, or (N, C, ...) scores. Entries labelled `ignore_index` do not
    count. Means run over the classes for which a figure is defined.
    """

    _COUNTS_ONLY = True
    STATE: ClassVar = {"tallies": Count}

    def __init__(self, class_count: int | None = None, ignore_index: int | None = None, **options: Any) -> None:
        super().__init__(**options)
        self.class_count = check_class_count(class_count)
        self.ignore_index = ignore_index

    def per_class(self) -> dict[str, NDArray[Any]]:
        """`labels` (each class's pixels), `iou`, `dice` and `accuracy` by class; NaN where undefined."""
        tallies = self._gather()["tallies"]
        return {"labels": tallies[2], **self._by_class(tallies)}

    def _measure(self, predictions: Array, labels: Array) -> dict[str, Array]:
        if predictions.ndim > labels.ndim:
            refuse_ranking(predictions, self.class_count)
        elif _is_one_hot(labels, self.class_count):
            raise InputError(f"labels of shape {tuple(labels.shape)} are one-hot: give their argmax over the classes")
        predicted, class_count = predicted_classes(predictions, labels, self.class_count)
        return {"tallies": class_tallies(predicted, labels, class_count, self.ignore_index)}

    def _by_class(self, tallies: Array) -> dict[str, Array]:
        xp = namespace(tallies)
        right, predicted, labelled = (as_float(tallies[row, :]) for row in range(3))
        if self.ignore_index is not None:  # predicting it is a miss for the true class, and nothing more
            is_class = xp.arange(tallies.shape[1], device=device_of(tallies)) != self.ignore_index
            predicted = xp.where(is_class, predicted, 0.0)
        return {
            "iou": ratio(right, predicted + labelled - right),
            "dice": ratio(2 * right, predicted + labelled),
            "accuracy": ratio(right, labelled),
        }

    def _figures(self, totals: dict[str, Any]) -> dict[str, Array]:
        tallies = totals["tallies"]
        xp = namespace(tallies)
        means = {name: mean_where(values, ~xp.isnan(values)) for name, values in self._by_class(tallies).items()}
        shares = ratio(tallies, xp.sum(tallies[2, :]))
        agreement = ratio(xp.sum(tallies[0, :]), xp.sum(tallies[2, :]))
        by_chance = xp.sum(shares[1, :] * shares[2, :])
        return {
            "miou": means["iou"],
            "dice": means["dice"],
            "mean_accuracy": means["accuracy"],
            "pixel_accuracy": agreement,
            "kappa": ratio(agreement - by_chance, 1 - by_chance),
        }


def _is_one_hot(labels: Array, class_count: int | None) -> bool:
    """Whether there is a channel for each class, first or last. It would pass for a map of the classes 0 and 1."""
    # With two classes, a small map can have that form by chance, so it takes an image's four axes.
    if labels.ndim < (4 if class_count == 2 else 2) or class_count == 1 or 0 in labels.shape:
        return False
    xp = namespace(labels)
    return any(
        labels.shape[axis] == class_count
        and xp.all(xp.count_nonzero(labels, axis=axis) == 1)
        and xp.max(as_float(labels)) == 1
        for axis in {1, labels.ndim - 1}
    )
