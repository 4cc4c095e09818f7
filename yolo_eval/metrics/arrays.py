"""Taking arrays from any framework, and checking them."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from yolo_eval.core.errors import InputError
from yolo_eval.core.records import Array
from yolo_eval.ops.arrays import to_host

_DLPACK_CPU = 1


def as_numpy(values: Any) -> NDArray[Any]:
    """Any framework's array, a DLPack producer or nested lists, as NumPy."""
    if isinstance(values, np.ndarray):
        return values
    if hasattr(values, "__dlpack__") and not hasattr(values, "__array__"):
        on_host = values.__dlpack_device__()[0] == _DLPACK_CPU
        return np.from_dlpack(values) if on_host else np.from_dlpack(values, device="cpu")
    return to_host(values)


def check_range(indices: Array, count: int, what: str) -> None:
    """Refuse class indices outside [0, count)."""
    if 0 in indices.shape:
        return
    for extreme in (int(indices.min()), int(indices.max())):
        if not 0 <= extreme < count:
            raise InputError(f"{what} hold class {extreme}, but classes run from 0 to {count - 1}")


def check_choice(name: str, value: str, choices: Sequence[str]) -> str:
    if value not in choices:
        raise InputError(f"{name} must be one of {', '.join(choices)}, not {value!r}")
    return value
