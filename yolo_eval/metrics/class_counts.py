"""A classifier's precision, recall and F1, and its confusion matrix."""

from typing import Any, ClassVar

from numpy.typing import NDArray

from yolo_eval.core.errors import InputError
from yolo_eval.core.records import Array
from yolo_eval.core.result import Confusion
from yolo_eval.metrics.array_metric import ArrayMetric
from yolo_eval.metrics.arrays import as_float, mean_where, ratio
from yolo_eval.metrics.checks import check_choice, check_class_count, check_same_shape
from yolo_eval.metrics.classes import (
    binary_labels,
    check_no_nan,
    class_indices,
    class_tallies,
    predicted_classes,
)
from yolo_eval.metrics.kernels import pair_counts
from yolo_eval.metrics.state import Count
from yolo_eval.ops.arrays import namespace


class PrecisionRecallF1(ArrayMetric):
    """`precision`, `recall` and `f1` of (N, C) scores or (N,) classes against (N,) labels; 0 where undefined.

    `average` is "macro" (over the classes that are predicted or labelled), "weighted" (by labels) or "micro".
    """

    _COUNTS_ONLY = True
    STATE: ClassVar = {"tallies": Count}

    def __init__(self, class_count: int | None = None, *, average: str = "macro", **options: Any) -> None:
        super().__init__(**options)
        self.class_count = check_class_count(class_count)
        self.average = check_choice("average", average, ("macro", "weighted", "micro"))

    def per_class(self) -> dict[str, NDArray[Any]]:
        """`labels` (how many each class has) and each figure by class."""
        tallies = self._gather()["tallies"]
        return {"labels": tallies[2], **_named(_rates(tallies))}

    def _measure(self, predictions: Array, labels: Array) -> dict[str, Array]:
        _check_flat(labels)
        predicted, class_count = predicted_classes(predictions, labels, self.class_count)
        return {"tallies": class_tallies(predicted, labels, class_count)}

    def _figures(self, totals: dict[str, Any]) -> dict[str, Array]:
        tallies = totals["tallies"]
        xp = namespace(tallies)
        if self.average == "micro":
            return _named(_rates(xp.sum(tallies, axis=1)))
        if self.average == "macro":
            return _named(mean_where(_rates(tallies), self._in_macro_mean(tallies)))
        weights = as_float(tallies[2, :])
        return _named(ratio(xp.sum(_rates(tallies) * weights, axis=1), xp.sum(weights), 0))

    def _in_macro_mean(self, tallies: Array) -> Array:
        return tallies[1, :] + tallies[2, :] > 0


class MultiLabelPrecisionRecallF1(PrecisionRecallF1):
    """The same for (N, C) labels of 0 and 1. A score of at least `threshold` predicts a class; "macro" is over all."""

    def __init__(self, threshold: float = 0.5, *, average: str = "macro", **options: Any) -> None:
        super().__init__(average=average, **options)
        self.threshold = float(threshold)

    def _measure(self, predictions: Array, labels: Array) -> dict[str, Array]:
        xp = namespace(labels)
        check_same_shape(predictions, labels)
        if labels.ndim > 2:
            raise InputError(f"labels must be (N, C), or (N,) for one class, not {tuple(labels.shape)}")
        check_no_nan(predictions)
        predicted, present = as_float(predictions) >= self.threshold, binary_labels(labels)
        counts = [xp.count_nonzero(flags, axis=0) for flags in (predicted & present, predicted, present)]
        return {"tallies": xp.reshape(xp.stack(counts), (3, -1))}

    def _in_macro_mean(self, tallies: Array) -> Array:
        return tallies[0, :] >= 0


class ClassConfusion(ArrayMetric):
    """A classifier's confusion `matrix`, with predicted classes as rows. Takes the predictions that `Accuracy` does."""

    _COUNTS_ONLY = True
    STATE: ClassVar = {"matrix": Count}

    def __init__(self, class_count: int | None = None, *, ranked: bool = False, **options: Any) -> None:
        super().__init__(**options)
        self.class_count = check_class_count(class_count)
        self.ranked = ranked

    def confusion(self) -> Confusion:
        matrix = self._gather()["matrix"]
        return Confusion.of_matrix(matrix, len(matrix))

    def _measure(self, predictions: Array, labels: Array) -> dict[str, Array]:
        _check_flat(labels)
        best = predictions[:, 0] if self.ranked and predictions.ndim == 2 else predictions
        predicted, count = predicted_classes(best, labels, self.class_count)
        rows, columns = class_indices(predicted, count, "predictions"), class_indices(labels, count, "labels")
        return {"matrix": pair_counts(rows, columns, (count, count))}

    def _figures(self, totals: dict[str, Any]) -> dict[str, Array]:
        return {"matrix": totals["matrix"]}


def _check_flat(labels: Array) -> None:
    if labels.ndim != 1:
        raise InputError(
            f"labels must be (N,) class indices, not {tuple(labels.shape)}; (N, C) is for MultiLabelPrecisionRecallF1"
        )


def _rates(tallies: Array) -> Array:
    """Precision, recall and F1 along the first axis."""
    right, predicted, labelled = (as_float(tallies[row, ...]) for row in range(3))
    return ratio(right, namespace(tallies).stack([predicted, labelled, (predicted + labelled) / 2]), 0)


def _named(rates: Array) -> dict[str, Array]:
    return {name: rates[row, ...] for row, name in enumerate(("precision", "recall", "f1"))}
