"""Uniform access to NumPy, torch and other array libraries, so that each formula is written once."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from yolo_eval.core.records import Array

_NAMESPACES: dict[type, Any] = {}


def namespace(array: Array) -> Any:
    """Return the array API namespace of `array`. It is cached, since a lookup costs as much as a small operation."""
    if (xp := _NAMESPACES.get(type(array))) is None:
        xp = _NAMESPACES[type(array)] = _look_up(np.asarray(array) if isinstance(array, np.generic) else array)
    return xp


def _look_up(array: Array) -> Any:
    if isinstance(array, np.ndarray) and hasattr(np, "astype"):
        return np  # NumPy 2 follows the array API itself, and importing the wrapper costs 60 ms
    from array_api_compat import array_namespace

    return array_namespace(array)


def to_host(array: Array) -> NDArray[Any]:
    """`array` as NumPy, detached and off its device."""
    if hasattr(array, "detach"):
        array = array.detach().cpu()
        array = array.float() if str(array.dtype) == "torch.bfloat16" else array
    return np.asarray(array)


def to_host_in_bulk(array: Array) -> NDArray[Any]:
    """`to_host` for a large array that is soon dropped: from CUDA it goes to pinned memory, several times as fast."""
    if not getattr(array, "is_cuda", False):
        return to_host(array)
    return array.new_empty(array.shape, device="cpu", pin_memory=True).copy_(array).numpy()


def require_finite(values: Array) -> Array:
    """Return `values`, or raise `FloatingPointError` if they hold NaN or infinity because the model overflowed."""
    if not namespace(values).isfinite(values).all():
        raise FloatingPointError("the model's output holds NaN or infinity")
    return values


def sigmoid(logits: Array) -> Array:
    with np.errstate(over="ignore"):  # infinity gives 0, as it should
        return 1 / (1 + namespace(logits).exp(-logits))


def softmax(logits: NDArray[Any]) -> NDArray[Any]:
    """Return the probabilities along the last axis."""
    odds = np.exp(logits - logits.max(axis=-1, keepdims=True))
    return odds / odds.sum(axis=-1, keepdims=True)
