"""Runs a checkpoint's graph on torch, with CUDA, MPS or the CPU."""

import threading
from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import Any

import torch

from yolo_eval.backends.checkpoints.cuda_graphs import CudaGraphs
from yolo_eval.backends.checkpoints.cudnn_plans import CudnnPlans
from yolo_eval.backends.checkpoints.description import describe, takes_imagenet_input
from yolo_eval.backends.checkpoints.outputs import OutputReader
from yolo_eval.backends.options import ModelOptions
from yolo_eval.backends.protocol import BatchShape, Streams
from yolo_eval.backends.torch_backend import TORCH_VERSIONS, WHOLE_BATCH, TorchBackend, without_tf32
from yolo_eval.core.records import Array
from yolo_eval.network.graph import Network
from yolo_eval.network.optimise import for_cpu
from yolo_eval.network.to_torch import to_torch
from yolo_eval.ops.heads import Prediction

_SMALL_BATCH = (1, 128, 128)


class CheckpointOnTorch(TorchBackend):
    """Runs whole batches and leaves the outputs on the device. It is meant for a GPU, but works anywhere."""

    def __init__(self, network: Network, device: str, precision: str, followers: int = 0) -> None:
        super().__init__(describe(network, "torch", device, precision, TORCH_VERSIONS), takes_imagenet_input(network))
        self.images_per_call, self.followers = WHOLE_BATCH, followers
        self._read = OutputReader(network, sparse=False, place=lambda array: torch.tensor(array, device=self.device))
        self._module = self.placed(to_torch(network.graph))

    def infer(self, inputs: torch.Tensor) -> Prediction:
        with torch.no_grad():
            return self._read(self._module(inputs))


class CheckpointOnCuda(CheckpointOnTorch):
    """Spares the host most of what a call costs it, since on a fast GPU that is more than the network's own time."""

    def __init__(self, network: Network, device: str, precision: str, followers: int = 0) -> None:
        super().__init__(network, device, precision, followers)
        self._threads = threading.local()
        self._graphs = CudaGraphs(self._module)
        self._plans = CudnnPlans(network.graph, self._module, self.device, self.dtype)
        if followers:  # the first plan loads cuDNN, for up to a second, which need not wait for the dataset
            self.expect([_SMALL_BATCH])

    def expect(self, shapes: Sequence[BatchShape]) -> None:
        self._plans.expect(shapes)

    def infer(self, inputs: torch.Tensor) -> Prediction:
        return self._read(self._plans.call(self._outputs, inputs))

    def _outputs(self, inputs: torch.Tensor) -> Sequence[torch.Tensor]:
        with torch.no_grad(), without_tf32:
            return self._graphs(inputs)

    def beside_model(self) -> AbstractContextManager[Any]:
        """Each thread has its own CUDA stream. The outputs are complete, and stay referenced, while it reads them."""
        if not self.followers:
            return super().beside_model()
        if not hasattr(self._threads, "stream"):
            self._threads.stream = torch.cuda.Stream(self.device, priority=-1)
        return torch.cuda.stream(self._threads.stream)

    def close(self) -> None:
        self._plans.close()


class CheckpointOnTorchCpu(TorchBackend):
    """Runs one image per call on several threads at once, with the graph that is optimised for a CPU."""

    def __init__(self, network: Network, precision: str, settings: ModelOptions, streams: Streams) -> None:
        super().__init__(describe(network, "torch", "cpu", precision, TORCH_VERSIONS), takes_imagenet_input(network))
        self.streams = streams.count
        confidence = settings.conf_thres or None
        self._read = OutputReader(network, sparse=confidence is not None)
        self._module = to_torch(for_cpu(network, confidence), packed=precision == "fp32").to(self.dtype)
        self._sets_threads = not settings.alone
        self._threads = streams.threads
        self._callers_threads = torch.get_num_threads()

    def prepare(self, images: Array) -> torch.Tensor:
        if self._sets_threads and torch.get_num_threads() != self._threads:
            torch.set_num_threads(self._threads)  # this applies to this thread and to those that start later
        return super().prepare(images)

    def infer(self, inputs: torch.Tensor) -> Prediction:
        with torch.no_grad():
            outputs = [self.for_nms(output) for output in self._module(inputs)]
        return self._read(outputs)

    def close(self) -> None:
        torch.set_num_threads(self._callers_threads)
