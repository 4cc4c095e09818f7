"""How far predicted points lie from labelled ones: keypoints, and the vectors of optical flow.

Predictions and labels end in an axis of 2 or 3 coordinates. `valid=` has their shape without that axis; entries
below 0.5 do not count, whatever their coordinates hold. `scale=` is each sample's size, (N,) or one per coordinate;
a sample whose size is 0 does not count.

With `dimensions=2`, a third column is a visibility, and that of the labels counts as `valid=` does. With
`dimensions=3` it is a coordinate. Without either it is a coordinate, and is refused if it could be a visibility.
"""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

from numpy.typing import NDArray

from yolo_eval.core.errors import InputError
from yolo_eval.core.records import Array
from yolo_eval.metrics.array_metric import ArrayMetric
from yolo_eval.metrics.arrays import as_float, mean_where, ratio, sample_sums
from yolo_eval.metrics.checks import check_counts, check_same_shape, known_true
from yolo_eval.metrics.state import Count, Sum
from yolo_eval.ops.arrays import namespace

_BEYOND_NORMALISED = 2


class _PointMetric(ArrayMetric):
    """Takes a visibility column off the points, so that `_measure` sees coordinates only."""

    def __init__(self, *, dimensions: int | None = None, **options: Any) -> None:
        super().__init__(**options)
        if dimensions not in (None, 2, 3):
            raise InputError(f"dimensions must be 2 or 3, not {dimensions!r}")
        self.dimensions = dimensions

    def _measure_part(self, part: dict[str, Any]) -> Mapping[str, Any]:
        predictions, labels = part["predictions"], part["labels"]
        if labels.ndim < 2 or labels.shape[-1] not in (self.dimensions or 2, 3):
            expected = "3" if self.dimensions == 3 else "2 or 3"
            raise InputError(f"the last axis must hold {expected} coordinates, but the shape is {tuple(labels.shape)}")
        counted = _counted(labels, part.get("valid"))
        if self.dimensions == 2:
            if labels.shape[-1] == 3:
                labels, counted = labels[..., :2], counted & _counted(labels, labels[..., 2])
            if predictions.shape[-1] == 3:
                predictions = predictions[..., :2]
        check_same_shape(predictions, labels)
        if self.dimensions is None and labels.shape[-1] == 3 and _could_end_in_visibility(labels, counted):
            raise InputError(
                "the labels' third column looks like a visibility: "
                "give dimensions=2 if it is one, or dimensions=3 if it is a coordinate"
            )
        return self._measure(**part | {"predictions": predictions, "labels": labels, "valid": counted})


class EndPointError(_PointMetric):
    """`epe`: the mean distance over all valid (N, K, D) keypoints or (N, H, W, 2) flow vectors. Differentiable."""

    STATE: ClassVar = {"points": Count, "distance": Sum}
    _FIGURE = "epe"

    def _measure(self, predictions: Array, labels: Array, valid: Array) -> dict[str, Array]:
        return _totals(*_distances(predictions, labels, valid, None))

    def _figures(self, totals: dict[str, Any]) -> dict[str, Array]:
        return {self._FIGURE: ratio(totals["distance"], totals["points"])}


class NME(EndPointError):
    """`nme`: the mean distance in units of `scale=`, or of the labels' distance `between` two keypoints (the eyes)."""

    _FIGURE = "nme"

    def __init__(self, between: tuple[int, int] | None = None, **options: Any) -> None:
        super().__init__(**options)
        self.between = between

    def _measure(self, predictions: Array, labels: Array, valid: Array, scale: Array | None = None) -> dict[str, Array]:
        _check_keypoints(labels)
        if (scale is None) == (self.between is None):
            raise InputError("NME needs either `scale=` with each batch or `between=` two keypoints, and not both")
        if self.between is not None:
            if not all(0 <= index < labels.shape[1] for index in self.between):
                raise InputError(f"between={self.between} is not among the {labels.shape[1]} keypoints")
            first, second = (labels[:, index, :] for index in self.between)
            scale, _ = _distances(first, second, _counted(first, None), None)
        return _totals(*_distances(predictions, labels, valid, scale))


class _CorrectKeypoints(_PointMetric):
    """The share of each keypoint that lies nearer than a threshold, averaged over keypoints and thresholds."""

    STATE: ClassVar = {"correct": Count, "points": Count}
    _FIGURE: ClassVar[str]

    def __init__(self, thresholds: Sequence[float], **options: Any) -> None:
        super().__init__(**options)
        self.thresholds = thresholds

    def per_keypoint(self) -> NDArray[Any]:
        """(K,) the figure for each keypoint; NaN for one that was never valid."""
        return self._by_keypoint(self._gather())

    def _count(self, predictions: Array, labels: Array, valid: Array, scale: Array) -> dict[str, Array]:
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

    def _measure(self, predictions: Array, labels: Array, valid: Array, scale: Array | None = None) -> dict[str, Array]:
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

    def _measure(self, predictions: Array, labels: Array, valid: Array) -> dict[str, Array]:
        return self._count(predictions, labels, valid, None)


def _check_keypoints(labels: Array) -> None:
    if labels.ndim != 3:
        raise InputError(f"keypoints must be (N, K, 2) or (N, K, 3), not {tuple(labels.shape)}")


def _totals(distances: Array, counted: Array) -> dict[str, Array]:
    return {"distance": sample_sums(distances), "points": namespace(counted).count_nonzero(counted)}


def _counted(labels: Array, valid: Array | None) -> Array:
    """`valid=` as booleans."""
    xp = namespace(labels)
    if valid is None:
        return xp.ones_like(labels[..., 0], dtype=xp.bool)
    if valid.shape != labels.shape[:-1]:
        raise InputError(f"`valid` must have shape {tuple(labels.shape[:-1])}, not {tuple(valid.shape)}")
    return valid if valid.dtype == xp.bool else as_float(valid) >= 0.5


def _could_end_in_visibility(labels: Array, counted: Array) -> bool:
    """Whether the third column holds only COCO's 0, 1 and 2, or only values from 0 to 1 beside x and y in pixels."""
    xp, labels = namespace(labels), as_float(labels)
    third = xp.where(counted, labels[..., 2], 0.0)
    if not known_true(xp.any(counted) & (xp.min(third) >= 0) & (xp.max(third) <= 2)):
        return False
    in_pixels = xp.any(counted[..., None] & (labels[..., :2] > _BEYOND_NORMALISED))
    return known_true(xp.all(xp.floor(third) == third) | (in_pixels & (xp.max(third) <= 1)))


def _distances(predictions: Array, labels: Array, counted: Array, scale: Array | None) -> tuple[Array, Array]:
    """Each point's distance, 0 where it does not count, and whether it does."""
    xp = namespace(predictions)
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
