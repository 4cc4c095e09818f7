"""Class indices and class scores: reading them, and counting how they agree."""

from functools import cache
from typing import Any

from yolo_eval.core.errors import InputError
from yolo_eval.core.records import Array
from yolo_eval.metrics.arrays import as_float, device_of, index_dtype, is_tensor
from yolo_eval.metrics.checks import CLASS_LIMIT, check_range, check_same_shape
from yolo_eval.metrics.kernels import bincount, first_maximum, has_nan, pair_counts
from yolo_eval.ops.arrays import namespace

_HOLD_NAN = "predictions hold NaN"
_TABLE_OVERHEAD = 4096  # summing up a table of pairs costs as much as this many of its cells


def whole_numbers(values: Array, what: str) -> Array:
    """`values` with an integer dtype that every operation supports."""
    xp = namespace(values)
    if _is_plain_integer(xp, values.dtype):
        return values
    if "float" in str(values.dtype) and not xp.all(xp.isfinite(values) & (xp.floor(values) == values)):
        raise InputError(f"{what} hold classes that are not whole numbers")
    return as_indices(values)


@cache
def _is_plain_integer(xp: Any, dtype: Any) -> bool:
    return dtype in (xp.uint8, xp.int8, xp.int16, xp.int32, xp.int64)


def as_indices(values: Array) -> Array:
    """Integers that are wide enough for arithmetic."""
    xp = namespace(values)
    return values if values.dtype == xp.int64 else xp.astype(values, index_dtype(xp))


def class_indices(values: Array, class_count: int | None, what: str) -> Array:
    """`values` as checked class indices."""
    values = whole_numbers(values, what)
    check_range(values, class_count, what)
    return as_indices(values)


def scored_classes(scores: Array, class_count: int | None) -> int:
    """How many classes (N, C, ...) scores have."""
    if class_count not in (None, scores.shape[1]):
        raise InputError(f"predictions of shape {tuple(scores.shape)} must have the {class_count} classes on axis 1")
    if scores.shape[1] < 2:
        raise InputError("predictions must have a score for each of at least 2 classes: threshold a single score first")
    return scores.shape[1]


def refuse_ranking(scores: Array, class_count: int | None, *, has_ranked: bool = False) -> None:
    """Refuse (N, C, ...) scores that could as well be the classes from a top-k: whole, in range and never repeated.

    `has_ranked` says that the metric has that argument to settle it.
    """
    if scores.ndim < 2 or 0 in scores.shape:
        return
    # Real scores show it in their first value, or at least in their first rows, so they cost next to nothing.
    first = scores[(0,) * scores.ndim]
    first = float(first.detach() if is_tensor(first) else first)
    if first < 0 or first % 1 != 0 or scores.shape[1] < 2:
        return
    for count in (1, 32, max(scores.shape)):
        corner = tuple(slice(length if axis == 1 else min(count, length)) for axis, length in enumerate(scores.shape))
        if not _are_distinct_classes(scores[corner], class_count):
            return
    # Rows of 0 and 1 are one-hot or saturated scores, unless they are integers for a metric that takes a ranking.
    if namespace(scores).max(as_float(scores)) == 1 and not (has_ranked and "int" in str(scores.dtype)):
        return
    advice = "give a score for every class, and scale whole-numbered scores to run from 0 to 1"
    if has_ranked:
        advice = "give ranked=True if they are classes, best first, or ranked=False if they are scores"
    raise InputError(f"predictions of shape {tuple(scores.shape)} look like the classes from a top-k: {advice}")


def _are_distinct_classes(rows: Array, class_count: int | None) -> bool:
    xp = namespace(rows)
    ordered = xp.sort(as_float(rows), axis=1)
    are_classes = (ordered >= 0) & (ordered < (class_count or CLASS_LIMIT)) & (xp.floor(ordered) == ordered)
    return bool(xp.all(are_classes) and xp.all(ordered[:, 1:, ...] > ordered[:, :-1, ...]))


def is_ranking(predictions: Array, ranked: bool | None, class_count: int | None) -> bool:
    """Whether predictions are (N, k) classes, best first. Unless `ranked` says, they must clearly be scores."""
    if ranked is None:
        refuse_ranking(predictions, class_count, has_ranked=True)
    return bool(ranked) and predictions.ndim == 2


def check_no_nan(scores: Array) -> None:
    """NaN compares as neither higher nor lower, and would pass for a good or a bad score."""
    if has_nan(scores):
        raise InputError(_HOLD_NAN)


def best_classes(scores: Array) -> Array:
    """The class with the highest of (N, C, ...) scores; the lowest index on a tie."""
    if (best := first_maximum(scores)) is None:
        raise InputError(_HOLD_NAN)
    return best


def predicted_classes(predictions: Array, labels: Array, class_count: int | None) -> tuple[Array, int]:
    """Classes shaped like `labels`, from such classes or from scores along axis 1; and the number of classes."""
    if predictions.ndim == labels.ndim + 1:
        class_count = scored_classes(predictions, class_count)
        predictions = best_classes(predictions)
    check_same_shape(predictions, labels)
    if class_count is None:
        raise InputError("give class_count when predictions are class indices")
    return whole_numbers(predictions, "predictions"), class_count


def class_tallies(predicted: Array, labels: Array, class_count: int, ignore_index: int | None = None) -> Array:
    """(3, classes): how many entries of each class are right, are predicted, and are labelled."""
    xp, labels = namespace(labels), whole_numbers(labels, "labels")
    if labels.ndim > 1:
        predicted, labels = xp.reshape(predicted, (-1,)), xp.reshape(labels, (-1,))
    if (tallies := _tallies_from_pairs(predicted, labels, class_count, ignore_index)) is not None:
        return tallies
    if ignore_index is not None:
        kept = as_indices(labels) != ignore_index
        predicted, labels = predicted[kept], labels[kept]
    check_range(labels, class_count, "labels")
    check_range(predicted, class_count, "predictions")
    predicted, labels = as_indices(predicted), as_indices(labels)
    by_label = bincount(xp.astype(predicted == labels, labels.dtype) * class_count + labels, 2 * class_count)
    wrong, right = by_label[:class_count], by_label[class_count:]
    return xp.reshape(xp.concat([right, bincount(predicted, class_count), wrong + right]), (3, class_count))


def _tallies_from_pairs(predicted: Array, labels: Array, class_count: int, ignore_index: int | None) -> Array | None:
    """Count every (label, prediction) pair, the ignored label's too, which spares masking large maps.

    None where the table would cost more than it saves, or where a value is out of range.
    """
    first, last = min(ignore_index or 0, 0), max(ignore_index or 0, class_count - 1)
    if (last - first + 1) * class_count + _TABLE_OVERHEAD > 2 * labels.shape[0]:
        return None
    table = pair_counts(as_indices(labels) - first if first else labels, predicted, (last - first + 1, class_count))
    if table is None:
        return None
    xp, matrix = namespace(table), table[-first : class_count - first, :]
    if ignore_index is not None and 0 <= ignore_index < class_count:
        matrix = xp.where(xp.arange(class_count, device=device_of(table))[:, None] == ignore_index, 0, matrix)
    gap = table[1:-first, :] if first else table[class_count:-1, :]  # between the classes and the ignored label
    if xp.count_nonzero(gap):
        return None
    tallies = xp.concat([xp.linalg.diagonal(matrix), xp.sum(matrix, axis=0), xp.sum(matrix, axis=1)])
    return xp.reshape(tallies, (3, class_count))


def binary_labels(labels: Array) -> Array:
    """Labels of 0 and 1 as booleans."""
    xp = namespace(labels)
    labels = whole_numbers(labels, "labels")
    check_range(labels, 2, "labels", ": give 1 where a class is present and 0 where not")
    return xp.astype(labels, xp.bool)
