"""What a runtime must do: describe a file's tensors, and run it. Plug-ins subclass `Runtime`."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, ClassVar, TypeAlias

from numpy.typing import DTypeLike, NDArray

if TYPE_CHECKING:
    from yolo_eval.core.settings import Settings

Source: TypeAlias = Path | bytes  # a model file, or an ONNX model made from a checkpoint


@dataclass(frozen=True)
class TensorSpec:
    name: str
    shape: tuple[int | None, ...]  # None on a dynamic axis
    dtype: DTypeLike
    scale: float = 0.0  # of a quantised tensor: real = (stored - zero_point) * scale
    zero_point: int = 0


class Runtime(ABC):
    """One opened model file."""

    engine: ClassVar[str]  # its name for --engine
    suffixes: ClassVar[Sequence[str]] = ()  # the files that a plug-in opens

    input: TensorSpec
    outputs: Sequence[TensorSpec] = ()  # needed only where one is quantised; shapes are read from the results
    metadata: Mapping[str, Any] = MappingProxyType({})
    shareable: bool = False  # several threads may call `run` at once
    max_batch: int | None = None  # of a dynamic batch axis
    device: str = "cpu"
    precision: str = "fp32"  # of the floating-point arithmetic
    quantised: bool = False  # some of it is in integers
    versions: Mapping[str, str] = MappingProxyType({})

    @abstractmethod
    def __init__(self, source: Source, settings: Settings, threads: int) -> None:
        """Open `source` for calls on `threads` threads. A setting that it cannot honour is an `InputError`."""

    @abstractmethod
    def run(self, batch: NDArray[Any]) -> Sequence[NDArray[Any]]:
        """Every output, in the order of `outputs`. They stay valid until this thread's next call."""

    def close(self) -> None:  # noqa: B027 - most runtimes change nothing
        """Undo whatever opening changed in the process."""
