"""Innermost operations that the array API lacks, or that a framework has a much faster call for."""

from yolo_eval.core.records import Array
from yolo_eval.metrics.arrays import device_of, is_tensor, namespace


def extremes(values: Array) -> tuple[int, int]:
    """The least and the greatest of some whole numbers."""
    if is_tensor(values):
        low, high = values.aminmax()
    else:
        xp = namespace(values)
        low, high = xp.min(values), xp.max(values)
    return int(low), int(high)


def bincount(indices: Array, length: int) -> Array:
    """How often each of 0 ... length - 1 occurs in a flat array that holds nothing else."""
    xp = namespace(indices)
    if hasattr(xp, "bincount"):
        return xp.bincount(indices, minlength=length)
    edges = xp.searchsorted(xp.sort(indices), xp.arange(length + 1, dtype=indices.dtype, device=device_of(indices)))
    return edges[1:] - edges[:-1]
