"""Top-k accuracy."""

from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from yolo_eval.core.errors import InputError
from yolo_eval.core.records import Array
from yolo_eval.metrics.array_metric import ArrayMetric
from yolo_eval.metrics.arrays import device_of, ratio
from yolo_eval.metrics.checks import check_class_count, check_counts
from yolo_eval.metrics.classes import best_classes, check_no_nan, class_indices, is_ranking, scored_classes
from yolo_eval.metrics.kernels import bincount, row_counts
from yolo_eval.metrics.state import Count
from yolo_eval.ops.arrays import namespace


class Accuracy(ArrayMetric):
    """`top1`, `top5` ...: the share of (N,) labels that are among the k best predictions.

    Predictions are (N, C) scores, where the lower index wins a tie; or (N,) classes; or, with `ranked`, (N, k) classes,
    best first. `per_class` needs `class_count`.
    """

    _COUNTS_ONLY = True
    STATE: ClassVar = {"places": Count}  # by class, how often the label came first, second ... or later than any k

    def __init__(
        self,
        top_k: int | Sequence[int] = 1,
        *,
        class_count: int | None = None,
        ranked: bool | None = None,
        **options: Any,
    ) -> None:
        super().__init__(**options)
        self.top_k = check_counts("top_k", top_k)
        self.class_count = check_class_count(class_count)
        self.ranked = ranked

    def per_class(self) -> dict[str, NDArray[Any]]:
        """`labels` (how many each class has) and each figure by class; NaN for a class without labels."""
        if self.class_count is None:
            raise InputError("give Accuracy a class_count to get figures by class")
        places = self._gather()["places"].reshape(self.class_count, -1)
        return {"labels": np.sum(places, axis=1), **self._shares(places)}

    def _measure(self, predictions: Array, labels: Array) -> dict[str, Array]:
        if labels.ndim != 1 or predictions.ndim > 2:
            raise InputError(
                f"labels must be (N,) and predictions (N,) or (N, C), not {tuple(labels.shape)} and "
                f"{tuple(predictions.shape)}"
            )
        xp, depth = namespace(labels), max(self.top_k)
        if predictions.ndim == 2 and not is_ranking(predictions, self.ranked, self.class_count):
            labels = class_indices(labels, scored_classes(predictions, self.class_count), "labels")
            places = _places_by_score(predictions, labels, depth)
        else:
            labels = class_indices(labels, self.class_count, "labels")
            ranking = class_indices(xp.reshape(predictions, (labels.shape[0], -1)), self.class_count, "predictions")
            if ranking.shape[1] < min(depth, self.class_count or depth):
                raise InputError(f"top-{depth} accuracy needs scores or {depth} ranked classes, not {ranking.shape[1]}")
            places = _places_in_ranking(ranking, labels, depth)
        cells = labels * (depth + 1) + places if self.class_count else places
        return {"places": bincount(cells, (self.class_count or 1) * (depth + 1))}

    def _figures(self, totals: dict[str, Any]) -> dict[str, Array]:
        xp = namespace(totals["places"])
        return self._shares(xp.sum(xp.reshape(totals["places"], (self.class_count or 1, -1)), axis=0))

    def _shares(self, places: Array) -> dict[str, Array]:
        xp = namespace(places)
        return {f"top{k}": ratio(xp.sum(places[..., :k], axis=-1), xp.sum(places, axis=-1)) for k in self.top_k}


def _places_by_score(scores: Array, labels: Array, depth: int) -> Array:
    """How many classes come before each label, up to `depth`. Counting them is cheaper than sorting."""
    xp = namespace(scores)
    if depth == 1:
        return xp.astype(best_classes(scores) != labels, labels.dtype)
    samples, classes = scores.shape
    own = scores[xp.arange(samples, device=device_of(scores)), labels][:, None]
    ahead = scores > own
    if xp.count_nonzero(ahead) + xp.count_nonzero(scores < own) < samples * (classes - 1):  # a tie, or NaN
        check_no_nan(scores)
        ahead = ahead | ((scores == own) & (xp.arange(classes, device=device_of(scores)) < labels[:, None]))
    places = row_counts(ahead)
    return xp.where(places < depth, places, depth)


def _places_in_ranking(ranking: Array, labels: Array, depth: int) -> Array:
    """Where each label stands among its sample's first `depth` classes; `depth` if it is not there."""
    xp = namespace(ranking)
    if depth == 1:
        return xp.astype(ranking[:, 0] != labels, labels.dtype)
    found = ranking[:, : min(depth, ranking.shape[1])] == labels[:, None]
    return xp.where(xp.any(found, axis=1), xp.argmax(xp.astype(found, xp.int8), axis=1), depth)
