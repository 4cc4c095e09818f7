"""What a runtime must do: describe a file's tensors, and run it. Plug-ins implement this."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from numpy.typing import DTypeLike, NDArray


@dataclass(frozen=True)
class TensorSpec:
    name: str
    shape: tuple[int | None, ...]  # None on a dynamic axis
    dtype: DTypeLike
    scale: float = 0.0  # of a quantised tensor: real = (stored - zero_point) * scale
    zero_point: int = 0


class Runtime(Protocol):
    """One opened model file."""

    input: TensorSpec
    outputs: Sequence[TensorSpec]
    metadata: Mapping[str, Any]

    def run(self, batch: NDArray[Any]) -> Sequence[NDArray[Any]]:
        """Every output, in the order of `outputs`."""
