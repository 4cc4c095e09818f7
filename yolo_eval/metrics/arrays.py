"""Taking arrays from any framework, and the arithmetic that formulas share."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from yolo_eval.core.records import Array
from yolo_eval.ops.arrays import namespace, to_host

_DLPACK_CPU = 1
_DLPACK_LEAVES_DEVICES = np.lib.NumpyVersion(np.__version__) >= "2.1.0"


def is_array(values: Any) -> bool:
    """Whether formulas can run on `values` as it is."""
    return isinstance(values, np.ndarray) or hasattr(values, "__array_namespace__") or is_tensor(values)


def is_tensor(values: Any) -> bool:
    return hasattr(values, "__torch_function__")


def as_numpy(values: Any) -> NDArray[Any]:
    """Any framework's array, a DLPack producer or nested lists, as NumPy."""
    if isinstance(values, np.ndarray):
        return values
    if is_tensor(values):
        # NumPy lacks bfloat16, which `to_host` widens.
        return values.numpy(force=True) if values.dtype.itemsize != 2 else to_host(values)
    if not hasattr(values, "__dlpack__"):
        return np.asarray(values)
    on_host = values.__dlpack_device__()[0] == _DLPACK_CPU
    if hasattr(values, "__array__") and (on_host or not _DLPACK_LEAVES_DEVICES):
        return np.asarray(values)  # NumPy takes bfloat16 this way, though not through DLPack
    return np.from_dlpack(values) if on_host else np.from_dlpack(values, device="cpu")


def device_of(array: Array) -> Any:
    """None for arrays that do not say: NumPy 1's, and those that JAX is tracing."""
    return getattr(array, "device", None)


def index_dtype(xp: Any) -> Any:
    """int64, or the int32 that JAX has by default."""
    return xp.result_type(int) if xp.__name__.startswith("jax") else xp.int64


def as_float(array: Array) -> Array:
    """Half precision widens to float32, and integers to the widest float."""
    xp = namespace(array)
    if array.dtype in (xp.float32, xp.float64):
        return array
    if "float16" in str(array.dtype):
        return xp.astype(array, xp.float32)
    return as_widest_float(array)


def as_widest_float(array: Array) -> Array:
    """float64, or float32 on a device or in a framework that lacks it."""
    xp = namespace(array)
    if isinstance(array, np.ndarray | np.generic):
        return np.asarray(array, np.float64)
    floats = xp.__array_namespace_info__().dtypes(device=device_of(array), kind="real floating")
    return xp.astype(array, floats.get("float64", xp.float32))


def ratio(numerator: Array, denominator: Array, empty: float = math.nan) -> Array:
    """The quotient, or `empty` where the denominator is 0."""
    xp = namespace(numerator)
    numerator, denominator = as_float(numerator), as_float(denominator)
    undefined = denominator == 0
    divisor = xp.astype(xp.where(undefined, 1.0, denominator), numerator.dtype)
    return xp.where(undefined, float(empty), numerator / divisor)


def mean_where(values: Array, present: Array) -> Array:
    """The mean, along the last axis, of the values that are present; NaN if none is."""
    xp = namespace(values)
    kept = xp.where(present, values, 0.0)
    return ratio(xp.sum(kept, axis=-1), xp.count_nonzero(present, axis=-1))


def sample_sums(values: Array) -> Array:
    """(N, ...) to (N,), by folding in halves.

    A library's own sum groups its terms by batch shape and thread count, which would make a result depend on the
    number of ranks. Folding fixes the grouping, and is as accurate as pairwise summation.
    """
    xp = namespace(values)
    values = xp.reshape(values, (values.shape[0], math.prod(values.shape[1:])))
    odd_ones = xp.sum(values[:, :0], axis=1)
    while (width := values.shape[1]) > 0:
        if width % 2:
            odd_ones = odd_ones + values[:, -1]
        values = values[:, : width // 2] + values[:, width // 2 : width // 2 * 2]
    return odd_ones
