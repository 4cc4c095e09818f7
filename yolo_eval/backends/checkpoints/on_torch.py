"""Runs a checkpoint's graph on torch, with CUDA, MPS or the CPU."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import torch

from yolo_eval.backends.checkpoints.cuda_graphs import CudaGraphs
from yolo_eval.backends.checkpoints.cudnn_plans import CudnnPlans
from yolo_eval.backends.checkpoints.description import describe, takes_imagenet_input
from yolo_eval.backends.checkpoints.outputs import OutputReader
from yolo_eval.backends.checkpoints.tensor_cores import use_tensor_cores
from yolo_eval.backends.options import ModelOptions
from yolo_eval.backends.protocol import BatchShape, Streams
from yolo_eval.backends.torch_backend import TORCH_VERSIONS, WHOLE_BATCH, TorchBackend, without_tf32
from yolo_eval.core.records import Array
from yolo_eval.network.graph import Network
from yolo_eval.network.optimise import for_cpu
from yolo_eval.network.to_torch import to_torch
from yolo_eval.ops.heads import DecodedRows, Prediction
from yolo_eval.ops.nms import FEW_ROWS, NmsRules, non_max_suppression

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
        if precision == "fp32":
            use_tensor_cores(network.graph, self._module, self.device)
        self._graphs = CudaGraphs(self._module)
        self._plans = CudnnPlans(network.graph, self._module, self.device, self.dtype)
        self._side_stream, self._side_turn = torch.cuda.Stream(self.device, priority=-1), threading.Lock()
        if followers:  # loading cuDNN and the kernels of NMS takes a second, which need not wait for the dataset
            self.expect([_SMALL_BATCH])
            self._plans.meanwhile(self._load_nms_kernels)

    def expect(self, shapes: Sequence[BatchShape]) -> None:
        self._plans.expect(shapes)

    def infer(self, inputs: torch.Tensor) -> Prediction:
        return self._read(self._plans.call(self._outputs, inputs))

    def _outputs(self, inputs: torch.Tensor) -> Sequence[torch.Tensor]:
        with torch.no_grad(), without_tf32:
            return self._graphs(inputs)

    def _load_nms_kernels(self) -> None:
        rows = torch.linspace(0, 1, 2 * FEW_ROWS * 8, dtype=self.dtype, device=self.device).view(2, FEW_ROWS, 8)
        non_max_suppression(Prediction([DecodedRows(rows.sigmoid())]), 2, NmsRules(iou=1))

    @contextmanager
    def beside_model(self) -> Iterator[None]:
        """The outputs are complete, and stay referenced, while the second stream reads them.

        Threads take turns here, since two that make many small calls of torch mostly pass the interpreter lock around.
        """
        with self._side_turn, torch.cuda.stream(self._side_stream if self.followers else None):
            yield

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
