"""How far predicted points lie from labelled ones: keypoints, and the vectors of optical flow.

Predictions and labels end in an axis of 2 or 3 coordinates. `valid=` has their shape without that axis; entries
below 0.5 do not count, whatever their coordinates hold. `scale=` is each sample's size, (N,) or one per coordinate;
a sample whose size is 0 does not count.
"""

from collections.abc import Sequence
from typing import Any, ClassVar

from numpy.typing import NDArray

from yolo_eval.core.errors import InputError
from yolo_eval.core.records import Array
from yolo_eval.metrics.array_metric import ArrayMetric
from yolo_eval.metrics.arrays import as_float, mean_where, ratio, sample_sums
from yolo_eval.metrics.checks import check_counts, check_same_shape
from yolo_eval.metrics.state import Count, Sum
from yolo_eval.ops.arrays import namespace


class EndPointError(ArrayMetric):
    """`epe`: the mean distance over all valid (N, K, D) keypoints or (N, H, W, 2) flow vectors. Differentiable."""

    STATE: ClassVar = {"points": Count, "distance": Sum}
    _FIGURE = "epe"

    def _measure(self, predictions: Array, labels: Array, valid: Array | None = None) -> dict[str, Array]:
        return _totals(*_distances(predictions, labels, valid, None))

    def _figures(self, totals: dict[str, Any]) -> dict[str, Array]:
        return {self._FIGURE: ratio(totals["distance"], totals["points"])}


class NME(EndPointError):
    """`nme`: the mean distance in units of `scale=`, or of the labels' distance `between` two keypoints (the eyes)."""

    _FIGURE = "nme"

    def __init__(self, between: tuple[int, int] | None = None, **options: Any) -> None:
        super().__init__(**options)
        self.between = between

    def _measure(
        self, predictions: Array, labels: Array, valid: Array | None = None, scale: Array | None = None
    ) -> dict[str, Array]:
        _check_keypoints(labels)
        if (scale is None) == (self.between is None):
            raise InputError("NME needs either `scale=` with each batch or `between=` two keypoints, and not both")
        if self.between is not None:
            if not all(0 <= index < labels.shape[1] for index in self.between):
                raise InputError(f"between={self.between} is not among the {labels.shape[1]} keypoints")
            first, second = (labels[:, index, :] for index in self.between)
            scale, _ = _distances(first, second, None, None)
        return _totals(*_distances(predictions, labels, valid, scale))


class _CorrectKeypoints(ArrayMetric):
    """The share of each keypoint that lies nearer than a threshold, averaged over keypoints and thresholds."""

    STATE: ClassVar = {"correct": Count, "points": Count}
    _FIGURE: ClassVar[str]

    def __init__(self, thresholds: Sequence[float], **options: Any) -> None:
        super().__init__(**options)
        self.thresholds = thresholds

    def per_keypoint(self) -> NDArray[Any]:
        """(K,) the figure for each keypoint; NaN for one that was never valid."""
        return self._by_keypoint(self._gather())

    def _count(self, predictions: Array, labels: Array, valid: Array | None, scale: Array) -> dict[str, Array]:
        xp = namespace(labels)
        _check_keypoints(labels)
        distances, counted = _distances(predictions, labels, valid, scale)
        correct = [xp.count_nonzero((distances < threshold) & counted, axis=0) for threshold in self.thresholds]
        return {"correct": Count.alone(correct), "points": xp.count_nonzero(counted, axis=0)}

    def _by_keypoint(self, totals: dict[str, Any]) -> Array:
        return ratio(totals["correct"], totals["points"]) / len(self.thresholds)

    def _figures(self, totals: dict[str, Any]) -> dict[str, Array]:
        return {self._FIGURE: mean_where(self._by_keypoint(totals), totals["points"] > 0)}


class PCK(_CorrectKeypoints):
    """`pck`: the share of (N, K, D) keypoints nearer than `threshold` times `scale=`, the size of the box or torso."""

    _FIGURE = "pck"

    def __init__(self, threshold: float = 0.2, **options: Any) -> None:
        super().__init__([threshold], **options)

    def _measure(
        self, predictions: Array, labels: Array, valid: Array | None = None, scale: Array | None = None
    ) -> dict[str, Array]:
        if scale is None:
            raise InputError(f"{type(self).__name__} needs `scale=`, the size that each sample's threshold is part of")
        return self._count(predictions, labels, valid, scale)


class PCKh(PCK):
    """`pckh`: PCK where `scale=` is the size of the head."""

    _FIGURE = "pckh"

    def __init__(self, threshold: float = 0.5, **options: Any) -> None:
        super().__init__(threshold, **options)


class KeypointAUC(_CorrectKeypoints):
    """`auc`: the mean PCK at `steps` even distances from 0 up to, and without, `max_distance`."""

    _FIGURE = "auc"

    def __init__(self, max_distance: float = 30, steps: int = 20, **options: Any) -> None:
        check_counts("steps", steps)
        super().__init__([max_distance * step / steps for step in range(steps)], **options)

    def _measure(self, predictions: Array, labels: Array, valid: Array | None = None) -> dict[str, Array]:
        return self._count(predictions, labels, valid, None)


def _check_keypoints(labels: Array) -> None:
    if labels.ndim != 3:
        raise InputError(f"keypoints must be (N, K, 2) or (N, K, 3), not {tuple(labels.shape)}")


def _totals(distances: Array, counted: Array) -> dict[str, Array]:
    return {"distance": sample_sums(distances), "points": namespace(counted).count_nonzero(counted)}


def _distances(predictions: Array, labels: Array, valid: Array | None, scale: Array | None) -> tuple[Array, Array]:
    """Each point's distance, 0 where it does not count, and whether it does."""
    xp = namespace(predictions)
    check_same_shape(predictions, labels)
    if labels.ndim < 2 or labels.shape[-1] not in (2, 3):
        raise InputError(f"the last axis must hold 2 or 3 coordinates, but the shape is {tuple(labels.shape)}")
    if valid is None:
        counted = xp.ones_like(labels[..., 0], dtype=xp.bool)
    elif valid.shape != labels.shape[:-1]:
        raise InputError(f"`valid` must have shape {tuple(labels.shape[:-1])}, not {tuple(valid.shape)}")
    else:
        counted = valid if valid.dtype == xp.bool else as_float(valid) >= 0.5
    offsets = as_float(predictions) - as_float(labels)
    if scale is not None:
        if tuple(scale.shape[1:]) not in ((), (1,), (labels.shape[-1],)):
            raise InputError(f"`scale` must be (N,) or (N, {labels.shape[-1]}), not {tuple(scale.shape)}")
        scale = xp.reshape(as_float(scale), (labels.shape[0], 1, -1))
        counted = counted & xp.all(scale > 0, axis=-1)
        offsets = offsets / xp.where(scale > 0, scale, 1.0)
    # Masking before the arithmetic, and keeping the root away from 0, leaves every gradient finite.
    offsets = xp.where(counted[..., None], offsets, 0.0)
    squares = sum(offsets[..., axis] * offsets[..., axis] for axis in range(labels.shape[-1]))
    roots = xp.sqrt(xp.where(squares == 0, 1.0, squares))
    return xp.where(squares == 0, squares, roots), counted
