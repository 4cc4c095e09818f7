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
    outputs: Sequence[TensorSpec]  # shapes may be left open: the results of `run` have the last word
    metadata: Mapping[str, Any] = MappingProxyType({})
    shareable: bool = False  # several threads may call `run` at once
    device: str = "cpu"
    precision: str = "fp32"
    versions: Mapping[str, str] = MappingProxyType({})

    @abstractmethod
    def __init__(self, source: Source, settings: Settings, threads: int) -> None:
        """Open `source` so that a call uses at most `threads` threads. Settings it cannot honour are an `InputError`."""

    @abstractmethod
    def run(self, batch: NDArray[Any]) -> Sequence[NDArray[Any]]:
        """Every output, in the order of `outputs`. They stay valid until this thread's next call."""
