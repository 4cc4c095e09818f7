"""The tensors and NumPy values in a checkpoint, rebuilt from bytes without torch."""

import math
import re
from collections.abc import Callable
from typing import Any

import numpy as np

from yolo_eval.core.records import Floats
from yolo_eval.network.inert import Record, Reference

# NumPy has no bfloat16: its bits are read as an integer, and widened.
_STORAGE_TYPES = {
    "torch.HalfStorage": "<f2",
    "torch.FloatStorage": "<f4",
    "torch.DoubleStorage": "<f8",
    "torch.BFloat16Storage": "<u2",
    "torch.LongStorage": "<i8",
    "torch.IntStorage": "<i4",
    "torch.ShortStorage": "<i2",
    "torch.CharStorage": "i1",
    "torch.ByteStorage": "u1",
    "torch.BoolStorage": "u1",
}


class Storage:
    """The buffer of numbers behind one or more tensors. It is read from the file only when a layer needs it."""

    def __init__(self, identity: tuple[Any, ...], read: Callable[[str], bytes | memoryview]) -> None:
        _, kind, self.key, *_ = identity
        self.kind = kind.path if isinstance(kind, Reference) else ""
        self.read = read
        if not isinstance(self.key, str):
            raise ValueError("a storage has no name")

    @property
    def dtype(self) -> np.dtype[Any]:
        if self.kind not in _STORAGE_TYPES:
            raise ValueError(f"a tensor is stored as {self.kind}, which is not supported")
        return np.dtype(_STORAGE_TYPES[self.kind])


class Tensor:
    """A view of a storage."""

    def __init__(self, storage: Any, offset: Any, shape: Any, strides: Any) -> None:
        if not isinstance(storage, Storage) or len(shape) != len(strides) or len(shape) > 16:
            raise ValueError("a tensor is malformed")
        if not all(type(number) is int and 0 <= number < 2**40 for number in (offset, *shape, *strides)):
            raise ValueError("a tensor's size or position is not a natural number")
        self.storage, self.offset, self.shape, self.strides = storage, offset, tuple(shape), tuple(strides)

    def values(self) -> Floats:
        """Return a copy of the values in float32."""
        dtype, data = self.storage.dtype, self.storage.read(self.storage.key)
        stored = len(data) // dtype.itemsize
        last = self.offset + sum((size - 1) * stride for size, stride in zip(self.shape, self.strides, strict=True))
        if not 0 < math.prod(self.shape) <= stored or last >= stored:
            raise ValueError(f"a tensor of shape {self.shape} does not fit its storage of {stored} values")
        strides = [stride * dtype.itemsize for stride in self.strides]
        view = np.ndarray(self.shape, dtype, data, self.offset * dtype.itemsize, strides)
        if dtype == "<u2":
            return (view.astype(np.uint32, order="C") << 16).view(np.float32)
        return view.astype(np.float32, order="C")


def rebuild(path: str, arguments: tuple[Any, ...]) -> Any:
    """Replace the pickle's call of `path`. The few calls that only make data give that data, and others a `Record`."""
    if path == "collections.OrderedDict" and not arguments:
        return {}
    if path in ("torch._utils._rebuild_tensor_v2", "torch._utils._rebuild_tensor"):
        return Tensor(*arguments[:4])
    if path in ("torch._utils._rebuild_parameter", "torch._utils._rebuild_parameter_with_state"):
        return arguments[0]
    if path in ("numpy.core.multiarray.scalar", "numpy._core.multiarray.scalar"):
        values = _numpy_values(*arguments, limit=512)
        if values:
            return values[0]
    return Record(path, arguments)


def as_list(value: Any) -> list[Any] | None:
    """The items of a list, a tuple, a tensor or a NumPy array; None for anything else."""
    if isinstance(value, list | tuple):
        return list(value)
    if isinstance(value, Tensor):
        return value.values().ravel().tolist() if math.prod(value.shape) < 2**16 else None
    if isinstance(value, Record) and value.path.endswith(".multiarray._reconstruct"):
        *_, dtype, _, data = value.state
        return data if isinstance(data, list) else _numpy_values(dtype, data, limit=2**24)
    return None


def _numpy_values(dtype: Any, data: Any = None, *, limit: int) -> list[Any] | None:
    """The numbers or strings of a pickled NumPy buffer of up to `limit` bytes."""
    if isinstance(data, Record) and data.path == "_codecs.encode":  # how protocol 2 writes bytes
        data = data.arguments[0]
    if not (isinstance(dtype, Record) and isinstance(data, str | bytes) and len(data) <= limit):
        return None
    code, order = dtype.arguments[0], dtype.state[1]
    if not (re.fullmatch(r"b1|[iu][1248]|f[248]|U[1-9]\d{0,3}", code) and order in ("<", ">", "|", "=")):
        return None
    raw = data.encode("latin-1") if isinstance(data, str) else data
    if code[0] == "U":  # decoded by Python, which checks each code point
        text, width = raw.decode("utf-32-be" if order == ">" else "utf-32-le"), int(code[1:])
        return [text[start : start + width].rstrip("\0") for start in range(0, len(text), width)]
    return np.frombuffer(raw, order + code).tolist()
