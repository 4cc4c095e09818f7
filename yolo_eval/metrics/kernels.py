"""Innermost operations that the array API lacks, or that NumPy does several times faster another way.

`benchmarks/metrics.py` is the measure for the size thresholds.
"""

import math
from functools import cache
from typing import Any

import numpy as np

from yolo_eval.core.records import Array, Ints
from yolo_eval.metrics.arrays import device_of, index_dtype
from yolo_eval.ops.arrays import namespace

_MANY = 1 << 13  # entries from which a faster inner loop repays its set-up
_FITS_CACHE = 1 << 16
_EXACT_IN_FLOAT32 = 1 << 24
_FEW_CLASSES = 48


def all_below(values: Array, count: int) -> bool:
    """Whether some integers all lie in [0, count)."""
    if not isinstance(values, np.ndarray):
        xp = namespace(values)
        return int(xp.min(values)) >= 0 and int(xp.max(values)) < count
    unsigned, limit = _unsigned_twin(values.dtype)
    values = values.view(unsigned)  # negatives become huge, so one pass checks both ends
    return values.item(values.argmax()) < min(count, limit)


@cache
def _unsigned_twin(dtype: np.dtype[Any]) -> tuple[np.dtype[Any], int]:
    return np.dtype(dtype.str.replace("i", "u")), np.iinfo(dtype).max + 1


def has_nan(values: Array) -> bool:
    """A maximum spreads NaN, and takes one pass with no temporary."""
    if 0 in values.shape:
        return False
    small = isinstance(values, np.ndarray) and values.size < _MANY
    highest = values.item(values.argmax()) if small else namespace(values).max(values)
    return bool(highest != highest)


def first_maximum(scores: Array) -> Array | None:
    """`argmax` along axis 1; None if the scores hold NaN."""
    if not isinstance(scores, np.ndarray):
        return None if has_nan(scores) else namespace(scores).argmax(scores, axis=1)
    count = scores.shape[1]
    if scores.size < _MANY:
        return None if has_nan(scores) else scores.argmax(axis=1)
    if scores.ndim == 2 and count > _FEW_CLASSES:
        best = scores.argmax(axis=1)  # which points at a NaN where there is one
        return None if has_nan(scores[np.arange(len(best)), best]) else best
    # NumPy's argmax is slow along a short or strided axis. Whole planes at a time, nothing branches.
    planes = np.ascontiguousarray(scores.T) if scores.ndim == 2 else np.moveaxis(scores, 1, 0)
    countdown = np.arange(count, 0, -1, dtype=np.min_scalar_type(count)).reshape(-1, *[1] * (planes.ndim - 1))
    highest = np.maximum.reduce(planes)
    return None if has_nan(highest) else (count - np.maximum.reduce((planes == highest) * countdown)).astype(np.int64)


def row_counts(flags: Array) -> Array:
    """How many of each row's booleans are true."""
    if not isinstance(flags, np.ndarray):
        return namespace(flags).count_nonzero(flags, axis=1)
    if flags.size < _FITS_CACHE or flags.shape[1] <= _FEW_CLASSES:
        return np.add.reduce(flags.view(np.uint8), 1, np.min_scalar_type(flags.shape[1])).astype(np.int64)
    import cv2

    return cv2.reduce(flags.view(np.uint8), 1, cv2.REDUCE_SUM, dtype=cv2.CV_32S).ravel().astype(np.int64)


def bincount(indices: Array, length: int) -> Array:
    """How often each of 0 ... length - 1 occurs in a flat array that holds nothing else."""
    xp = namespace(indices)
    if hasattr(xp, "bincount"):
        return xp.bincount(indices, minlength=length)
    edges = xp.searchsorted(xp.sort(indices), xp.arange(length + 1, dtype=indices.dtype, device=device_of(indices)))
    return edges[1:] - edges[:-1]


def pair_counts(rows: Array, columns: Array, shape: tuple[int, int]) -> Array | None:
    """How often each (row, column) occurs in two flat arrays of integers; None if one lies outside `shape`."""
    if isinstance(rows, np.ndarray) and len(rows) >= _MANY and math.prod(shape) <= np.iinfo(np.uint16).max:
        return _many_pair_counts(rows, columns, shape)
    if not (all_below(rows, shape[0]) and all_below(columns, shape[1])):
        return None
    xp = namespace(rows)
    cells = xp.astype(rows, index_dtype(xp), copy=False) * shape[1] + columns
    return xp.reshape(bincount(cells, math.prod(shape)), shape)


def _many_pair_counts(rows: Ints, columns: Ints, shape: tuple[int, int]) -> Ints | None:
    """Reads each input from memory once, and counts with OpenCV, which is four times as fast as `np.bincount`."""
    import cv2

    cells, bins = np.empty(len(rows), np.uint16), math.prod(shape)
    for start in range(0, len(rows), _FITS_CACHE):
        part = slice(start, start + _FITS_CACHE)
        if not (all_below(rows[part], shape[0]) and all_below(columns[part], shape[1])):
            return None
        np.add(rows[part].astype(np.uint16) * np.uint16(shape[1]), columns[part].astype(np.uint16), out=cells[part])
    blocks = (cells[None, start : start + _EXACT_IN_FLOAT32] for start in range(0, len(cells), _EXACT_IN_FLOAT32))
    first, *others = (cv2.calcHist([block], [0], None, [bins], [0, bins]).astype(np.int64) for block in blocks)
    return sum(others, first).reshape(shape)
