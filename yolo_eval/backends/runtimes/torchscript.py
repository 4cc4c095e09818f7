"""TorchScript files on torch. They contain code, so they open only with `--trust-code`."""

import sys
import warnings
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from yolo_eval.backends.devices import gpu_count, torch_device
from yolo_eval.backends.metadata import exported_with, zipped_metadata
from yolo_eval.backends.options import ModelOptions
from yolo_eval.backends.runtimes.file_formats import TORCHSCRIPT
from yolo_eval.backends.runtimes.options import named_gpu, require_precision, require_trust, wants_half
from yolo_eval.backends.runtimes.protocol import Runtime, Target, TensorSpec


class TorchScript(Runtime):
    engine = "torch"
    honoured_settings = ("trust_code",)
    runs_torch_modules = True
    shareable = True

    def __init__(self, source: Path, settings: ModelOptions, threads: int) -> None:
        require_trust(settings, source, "TorchScript")
        import torch

        self.device = torch_device(settings.device)
        half = self.device != "cpu" and wants_half(settings)
        self.precision = "fp16" if half else "fp32"
        require_precision(settings, self.engine, self.precision)
        # On Windows torch cannot open a path that is not ASCII.
        with warnings.catch_warnings(), source.open("rb") as file:
            warnings.filterwarnings("ignore", message=".*torch.jit.*deprecated")
            module = torch.jit.load(file, map_location=self.device)
            module = module.to(torch.float16 if half else torch.float32).eval()
            self._on_cuda = self.device.startswith("cuda")
            self._module = frozen_without_tf32(module) if self._on_cuda else module
        self.metadata = stored = zipped_metadata(source, ("/extra/config.txt",))
        # A trace is valid for one input shape. YOLOv5 stores that shape whole, and Ultralytics stores its parts.
        size = stored.get("imgsz", (None, None))
        shape = stored.get("shape") or (stored.get("batch", 1), stored.get("channels", 3), *size)
        if exported_with(stored, "dynamic"):
            shape = (None, shape[1], None, None)
        self.input = TensorSpec("images", tuple(shape), np.float16 if half else np.float32)
        self.versions = {"torch": str(torch.__version__)}
        self._previous_threads = torch.get_num_threads()
        torch.set_num_threads(threads)

    def run(self, batch: NDArray[Any]) -> Sequence[NDArray[Any]]:
        import torch

        from yolo_eval.backends.torch_backend import without_tf32

        with torch.inference_mode(), without_tf32 if self._on_cuda else nullcontext():
            return [tensor.cpu().numpy() for tensor in _tensors(self._module(torch.from_numpy(batch).to(self.device)))]

    def close(self) -> None:
        import torch

        torch.set_num_threads(self._previous_threads)

    @classmethod
    def bench_targets(cls, model: Path, device: str, precisions: Sequence[str]) -> Iterator[Target]:
        """`model` may also be a checkpoint, which unlike TorchScript can run in bf16 on the CPU."""
        possible = {"cpu": ("fp32",) if TORCHSCRIPT.recognises(model) else ("fp32", "bf16")}
        if gpu_count():
            possible[named_gpu(device)] = ("fp32", "fp16")
        elif sys.platform == "darwin":
            possible["mps"] = ("fp32", "fp16")
        for name, own in possible.items():
            yield from (Target(name, {"device": name, "precision": each}) for each in precisions if each in own)


def frozen_without_tf32(module: Any) -> Any:
    """Turn TF32 off in a trace, where each convolution stores its own switch and ignores the global one."""
    import torch

    frozen = torch.jit.freeze(module, optimize_numerics=False)
    graph = frozen.graph
    with graph.insert_point_guard(next(graph.nodes())):
        off = graph.insertConstant(False)
    for convolution in graph.findAllNodes("aten::_convolution"):
        if convolution.schema().endswith("allow_tf32) -> Tensor"):  # traces from before torch 1.7 lack it
            convolution.replaceInput(convolution.inputsSize() - 1, off)
    return frozen


def _tensors(result: Any) -> Iterator[Any]:
    if isinstance(result, list | tuple):
        for part in result:
            yield from _tensors(part)
    else:
        yield result
