"""A classifier's precision, recall and F1, and its confusion matrix."""

import math
from typing import Any, ClassVar

from numpy.typing import NDArray

from yolo_eval.core.errors import InputError
from yolo_eval.core.records import Array
from yolo_eval.core.result import Confusion
from yolo_eval.metrics import classes
from yolo_eval.metrics.array_metric import ArrayMetric
from yolo_eval.metrics.arrays import as_float, mean_where, ratio
from yolo_eval.metrics.checks import are_probabilities, check_choice, check_class_count, check_same_shape
from yolo_eval.metrics.kernels import pair_counts
from yolo_eval.metrics.state import Count
from yolo_eval.ops.arrays import namespace


class PrecisionRecallF1(ArrayMetric):
    """`precision`, `recall` and `f1` of the predictions that `Accuracy` takes, against (N,) labels; 0 where undefined.

    `average` is "macro" (over the classes that are predicted or labelled), "weighted" (by labels) or "micro".
    """

    _COUNTS_ONLY = True
    STATE: ClassVar = {"tallies": Count}

    def __init__(
        self, class_count: int | None = None, *, average: str = "macro", ranked: bool | None = None, **options: Any
    ) -> None:
        super().__init__(**options)
        self.class_count = check_class_count(class_count)
        self.ranked = ranked
        self.average = check_choice("average", average, ("macro", "weighted", "micro"))

    def per_class(self) -> dict[str, NDArray[Any]]:
        """`labels` (how many each class has) and each figure by class."""
        tallies = self._gather()["tallies"]
        return {"labels": tallies[2], **_named(_rates(tallies))}

    def _measure(self, predictions: Array, labels: Array) -> dict[str, Array]:
        predicted, class_count = _first_choices(predictions, labels, self.class_count, self.ranked)
        return {"tallies": classes.class_tallies(predicted, labels, class_count)}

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
    """The same for (N, C) labels of 0 and 1. A score of at least `threshold` predicts a class; "macro" is over all.

    A `threshold` between 0 and 1 is a probability. Scores outside that range need `logits`: True compares their sigmoid
    with it, and False compares them as they are.
    """

    def __init__(
        self, threshold: float = 0.5, *, average: str = "macro", logits: bool | None = None, **options: Any
    ) -> None:
        super().__init__(average=average, **options)
        self.threshold, self.logits = float(threshold), logits
        if logits and not 0 < threshold < 1:
            raise InputError(f"with logits=True, threshold is a probability between 0 and 1, not {threshold}")

    def _measure(self, predictions: Array, labels: Array) -> dict[str, Array]:
        xp = namespace(labels)
        check_same_shape(predictions, labels)
        if labels.ndim > 2:
            raise InputError(f"labels must be (N, C), or (N,) for one class, not {tuple(labels.shape)}")
        predicted, present = self._positives(as_float(predictions)), classes.binary_labels(labels)
        counts = [xp.count_nonzero(flags, axis=0) for flags in (predicted & present, predicted, present)]
        return {"tallies": xp.reshape(xp.stack(counts), (3, -1))}

    def _positives(self, scores: Array) -> Array:
        classes.check_no_nan(scores)
        if self.logits is None and 0 < self.threshold < 1 and not are_probabilities(scores):
            raise InputError(
                f"predictions lie outside 0 to 1, but threshold={self.threshold:g} looks like a probability: "
                "give logits=True to compare their sigmoid with it, or logits=False to compare them as they are"
            )
        return scores >= (math.log(self.threshold / (1 - self.threshold)) if self.logits else self.threshold)

    def _in_macro_mean(self, tallies: Array) -> Array:
        return tallies[0, :] >= 0


class ClassConfusion(ArrayMetric):
    """A classifier's confusion `matrix`, with predicted classes as rows. Takes the predictions that `Accuracy` does."""

    _COUNTS_ONLY = True
    STATE: ClassVar = {"matrix": Count}

    def __init__(self, class_count: int | None = None, *, ranked: bool | None = None, **options: Any) -> None:
        super().__init__(**options)
        self.class_count = check_class_count(class_count)
        self.ranked = ranked

    def confusion(self) -> Confusion:
        matrix = self._gather()["matrix"]
        return Confusion.of_matrix(matrix, len(matrix))

    def _measure(self, predictions: Array, labels: Array) -> dict[str, Array]:
        predicted, count = _first_choices(predictions, labels, self.class_count, self.ranked)
        rows = classes.class_indices(predicted, count, "predictions")
        columns = classes.class_indices(labels, count, "labels")
        return {"matrix": pair_counts(rows, columns, (count, count))}

    def _figures(self, totals: dict[str, Any]) -> dict[str, Array]:
        return {"matrix": totals["matrix"]}


def _first_choices(
    predictions: Array, labels: Array, class_count: int | None, ranked: bool | None
) -> tuple[Array, int]:
    """Each sample's predicted class, and the number of classes."""
    if labels.ndim != 1:
        raise InputError(
            f"labels must be (N,) class indices, not {tuple(labels.shape)}; (N, C) is for MultiLabelPrecisionRecallF1"
        )
    best = predictions[:, 0] if classes.is_ranking(predictions, ranked, class_count) else predictions
    return classes.predicted_classes(best, labels, class_count)


def _rates(tallies: Array) -> Array:
    """Precision, recall and F1 along the first axis."""
    right, predicted, labelled = (as_float(tallies[row, ...]) for row in range(3))
    return ratio(right, namespace(tallies).stack([predicted, labelled, (predicted + labelled) / 2]), 0)


def _named(rates: Array) -> dict[str, Array]:
    return {name: rates[row, ...] for row, name in enumerate(("precision", "recall", "f1"))}
