"""A classifier's average precision."""

from typing import Any, ClassVar

from numpy.typing import NDArray

from yolo_eval.core.errors import InputError
from yolo_eval.core.records import Array
from yolo_eval.metrics.array_metric import ArrayMetric
from yolo_eval.metrics.arrays import as_float, device_of, ratio
from yolo_eval.metrics.checks import check_same_shape
from yolo_eval.metrics.classes import binary_labels, check_no_nan, class_indices, refuse_ranking, scored_classes
from yolo_eval.metrics.state import Values
from yolo_eval.ops.arrays import namespace


class AveragePrecision(ArrayMetric):
    """`map`: the mean over classes of the uninterpolated area under precision and recall; 0 for one without labels.

    Scores are (N, C), with (N,) class indices or (N, C) labels of 0 and 1; or both are (N,), for one class.
    """

    STATE: ClassVar = {"scores": Values, "present": Values}

    def per_class(self) -> dict[str, NDArray[Any]]:
        """`labels` (how many each class has) and `ap` by class."""
        totals = self._gather()
        return {"labels": totals["present"].sum(axis=0), "ap": _by_class(totals["scores"], totals["present"])}

    def _measure(self, predictions: Array, labels: Array) -> dict[str, Array]:
        xp = namespace(predictions)
        if predictions.ndim > 2:
            raise InputError(f"predictions must be (N, C) or (N,), not {tuple(predictions.shape)}")
        refuse_ranking(predictions, None)
        if (predictions.ndim, labels.ndim) == (2, 1):
            count = scored_classes(predictions, None)
            present = class_indices(labels, count, "labels")[:, None] == xp.arange(count, device=device_of(labels))
        else:
            check_same_shape(predictions, labels)
            present = binary_labels(labels)
        check_no_nan(predictions)
        shape = (labels.shape[0], -1)
        return {"scores": xp.reshape(as_float(predictions), shape), "present": xp.reshape(present, shape)}

    def _figures(self, totals: dict[str, Any]) -> dict[str, Array]:
        return {"map": namespace(totals["scores"]).mean(_by_class(totals["scores"], totals["present"]))}


def _by_class(scores: Array, present: Array) -> Array:
    columns = range(scores.shape[1])
    return namespace(scores).stack([_average_precision(scores[:, index], present[:, index]) for index in columns])


def _average_precision(scores: Array, present: Array) -> Array:
    """The mean, over the positives, of the precision among all that score at least as high. So ties need no order."""
    xp = namespace(scores)
    everything, positives = xp.sort(scores, stable=False), xp.sort(scores[present], stable=False)
    right, chosen = (ranked.shape[0] - xp.searchsorted(ranked, positives) for ranked in (positives, everything))
    return ratio(xp.sum(ratio(right, chosen)), xp.count_nonzero(present), 0)
