"""Class indices and class scores: reading them, and counting how they agree."""

import math
from functools import cache
from typing import Any

from yolo_eval.core.errors import InputError
from yolo_eval.core.records import Array
from yolo_eval.metrics.arrays import device_of, namespace
from yolo_eval.metrics.checks import check_range, check_same_shape
from yolo_eval.metrics.kernels import bincount, extremes


@cache
def _is_kind(xp: Any, dtype: Any, kind: str) -> bool:
    return xp.isdtype(dtype, kind)


def whole_numbers(values: Array, what: str) -> Array:
    """`values` with an integer dtype that every operation supports."""
    xp = namespace(values)
    if values.dtype == xp.uint8 or _is_kind(xp, values.dtype, "signed integer"):
        return values
    if _is_kind(xp, values.dtype, "real floating") and not xp.all(xp.isfinite(values) & (xp.floor(values) == values)):
        raise InputError(f"{what} of shape {tuple(values.shape)} must be class indices, but are not whole numbers")
    return xp.astype(values, index_dtype(xp))


@cache
def index_dtype(xp: Any) -> Any:
    """int64, or JAX's int32."""
    return xp.asarray(0).dtype if xp.__name__.startswith("jax") else xp.int64


def class_indices(values: Array, class_count: int | None, what: str) -> Array:
    """Checked class indices, wide enough for arithmetic."""
    values = whole_numbers(values, what)
    check_range(values, class_count, what)
    xp = namespace(values)
    return xp.astype(values, index_dtype(xp), copy=False)


def scored_classes(scores: Array, class_count: int | None) -> int:
    """How many classes (N, C, ...) scores have."""
    if class_count not in (None, scores.shape[1]):
        raise InputError(f"predictions of shape {tuple(scores.shape)} must have the {class_count} classes on axis 1")
    if scores.shape[1] < 2:
        raise InputError("predictions must have a score for each of at least 2 classes: threshold a single score first")
    return scores.shape[1]


def check_no_nan(scores: Array) -> None:
    """NaN compares as neither higher nor lower, and would pass for a good or a bad score."""
    xp = namespace(scores)
    if _is_kind(xp, scores.dtype, "real floating") and not (highest := xp.max(scores)) == highest:
        raise InputError("predictions hold NaN")


def best_classes(scores: Array) -> Array:
    """The class with the highest of (N, C, ...) scores; the lowest index on a tie."""
    check_no_nan(scores)
    return namespace(scores).argmax(scores, axis=1)


def predicted_classes(predictions: Array, labels: Array, class_count: int | None) -> tuple[Array, int]:
    """Classes shaped like `labels`, from such classes or from scores along axis 1; and the number of classes."""
    if predictions.ndim == labels.ndim + 1:
        class_count = scored_classes(predictions, class_count)
        predictions = best_classes(predictions)
    check_same_shape(predictions, labels)
    if class_count is None:
        raise InputError("give class_count when predictions are class indices")
    return whole_numbers(predictions, "predictions"), class_count


def pair_counts(rows: Array, columns: Array, shape: tuple[int, int]) -> Array:
    """How often each (row, column) occurs among flat indices that lie within `shape`."""
    xp = namespace(rows)
    cells = xp.astype(rows, index_dtype(xp), copy=False) * shape[1] + columns
    return xp.reshape(bincount(cells, math.prod(shape)), shape)


def class_tallies(predicted: Array, labels: Array, class_count: int, ignore_index: int | None = None) -> Array:
    """(3, classes): how many entries of each class are right, are predicted, and are labelled."""
    xp = namespace(labels)
    predicted, labels = xp.reshape(predicted, (-1,)), xp.reshape(whole_numbers(labels, "labels"), (-1,))
    if (tallies := _tallies_in_one_pass(predicted, labels, class_count, ignore_index)) is not None:
        return tallies
    labels = xp.astype(labels, index_dtype(xp), copy=False)
    if ignore_index is not None:
        kept = labels != ignore_index
        predicted, labels = predicted[kept], labels[kept]
    check_range(labels, class_count, "labels")
    predicted = class_indices(predicted, class_count, "predictions")
    return xp.stack([bincount(values, class_count) for values in (labels[predicted == labels], predicted, labels)])


def _tallies_in_one_pass(predicted: Array, labels: Array, class_count: int, ignore_index: int | None) -> Array | None:
    """Count every (label, prediction) pair, the ignored label's too, which spares masking large maps.

    None where the table would outgrow the input, or where a value is out of range.
    """
    xp = namespace(labels)
    first, last = min(ignore_index or 0, 0), max(ignore_index or 0, class_count - 1)
    shape = (last - first + 1, class_count)
    if math.prod(shape) > labels.shape[0]:
        return None
    (low, high), (least, most) = extremes(labels), extremes(predicted)
    if low < first or high > last or least < 0 or most >= class_count:
        return None
    table = pair_counts(xp.astype(labels, index_dtype(xp)) - first if first else labels, predicted, shape)
    if ignore_index is not None:
        table = (
            table * xp.astype(xp.arange(first, last + 1, device=device_of(table)) != ignore_index, table.dtype)[:, None]
        )
    matrix = table[-first : class_count - first, :]
    if xp.sum(matrix) != xp.sum(table):
        return None
    return xp.stack([xp.linalg.diagonal(matrix), xp.sum(matrix, axis=0), xp.sum(matrix, axis=1)])


def binary_labels(labels: Array) -> Array:
    """Labels of 0 and 1 as booleans."""
    xp = namespace(labels)
    labels = whole_numbers(labels, "labels")
    check_range(labels, 2, "labels", ": give 1 where a class is present and 0 where not")
    return xp.astype(labels, xp.bool)
