"""The interface of a runtime, which describes a model file's tensors and runs it. Plug-ins subclass `Runtime`."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from types import MappingProxyType
from typing import Any, ClassVar, NamedTuple, TypeAlias

from numpy.typing import DTypeLike, NDArray

from yolo_eval.backends.options import ModelOptions
from yolo_eval.ops.nms_host import Greedy

Source: TypeAlias = Path | bytes  # a model file, or an ONNX model made from a checkpoint


@dataclass(frozen=True)
class TensorSpec:
    name: str
    shape: tuple[int | None, ...]  # None on a dynamic axis
    dtype: DTypeLike
    scale: float = 0.0  # for a quantised tensor, real = (stored - zero_point) * scale
    zero_point: int = 0


class Target(NamedTuple):
    """One way to run a model, which `bench` times."""

    name: str  # such as `cpu` or `cuda:0`
    settings: Mapping[str, Any]  # the settings that select it


class Runtime(ABC):
    """One opened model file."""

    engine: ClassVar[str]  # its name for --engine
    suffixes: ClassVar[Sequence[str]] = ()  # the endings of the files that a plug-in opens
    runs_torch_modules: ClassVar[bool] = False  # it runs a checkpoint without turning it into ONNX
    uses_opencv: ClassVar[bool] = False  # it computes on OpenCV's threads, which a run otherwise turns off
    opens_concurrently: ClassVar[bool] = False  # it is slow to open, so all streams open theirs at the same time

    input: TensorSpec
    outputs: Sequence[TensorSpec] = ()  # needed only if an output is quantised
    metadata: Mapping[str, Any] = MappingProxyType({})
    shareable: bool = False  # several threads may call `run` at once
    max_batch: int | None = None  # the upper limit of a dynamic batch axis
    device: str = "cpu"
    calls_at_once: int = 1  # how many threads call a shareable runtime whose device is not the CPU
    precision: str = "fp32"  # of the floating-point arithmetic
    quantised: bool = False  # some layers compute in integers
    layer_names: Sequence[str] = ()  # the inner tensors that `run_layers` can give, in the order they are computed
    greedy_nms: Greedy | None = None  # the library's own kernel for NMS, if it beats ours; it must be picklable
    versions: Mapping[str, str] = MappingProxyType({})
    # The settings that it uses besides engine, device and precision. Those that it leaves out are refused.
    honoured_settings: Collection[str] = ("providers", "dnn_backend", "dnn_target", "trust_code")

    @abstractmethod
    def __init__(self, source: Source, settings: ModelOptions, threads: int) -> None:
        """Open `source`, to compute each call on `threads` threads. Raise `InputError` for a value it cannot honour."""

    @abstractmethod
    def run(self, batch: NDArray[Any]) -> Sequence[NDArray[Any]]:
        """Return every output, in the order of `outputs`. They must stay valid until this thread's next call."""

    def run_layers(self, batch: NDArray[Any], names: Sequence[str]) -> Sequence[NDArray[Any]]:
        """Return the real values of some of `layer_names`, for `compare --layers`."""
        raise NotImplementedError

    def close(self) -> None:  # noqa: B027 - most runtimes change nothing
        """Undo whatever opening changed in the process."""

    @classmethod
    def bench_targets(cls, model: Path, device: str, precisions: Sequence[str]) -> Iterator[Target]:
        """The ways in which this machine can run `model`, in any of `precisions`. `device` is the user's --device."""
        yield Target(device or "default", {"device": device})

    @classmethod
    def takes_sparse_head(cls, settings: ModelOptions) -> bool:
        """Whether it may get a checkpoint as `network.optimise.for_cpu` rewrites it, with shapes that vary by image.

        If so, its outputs must stay valid during later calls.
        """
        return False


class CpuRuntime(Runtime):
    """A base for libraries that run only on the CPU, in the precision that the file fixes."""

    honoured_settings: Collection[str] = ()

    @classmethod
    def bench_targets(cls, model: Path, device: str, precisions: Sequence[str]) -> Iterator[Target]:
        yield Target("cpu", {})
