"""Has cuDNN plan a network's convolutions for many input shapes side by side, before the first batch is loaded."""

from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import Any

import torch

from yolo_eval.backends.protocol import BatchShape
from yolo_eval.backends.torch_backend import without_tf32
from yolo_eval.core.threads import usable_cores
from yolo_eval.network import graph as ops
from yolo_eval.network.shapes import infer_shapes

MOST_THREADS = 8  # while it plans, each needs the memory of one layer


class CudnnPlans:
    """Each new shape takes cuDNN over 0.1 s, and its plans belong to the thread that made them.

    So the shapes are dealt to a few threads, and every call with a shape is made on that shape's thread.
    """

    def __init__(self, graph: ops.Graph, module: Any, device: torch.device, dtype: torch.dtype) -> None:
        self._graph, self._module, self._device, self._dtype = graph, module, device, dtype
        self._threads = [ThreadPoolExecutor(1, "yolo_eval") for _ in range(min(usable_cores(), MOST_THREADS))]
        self._thread_for: dict[BatchShape, ThreadPoolExecutor] = {}
        self._planning: list[Future[None]] = []

    def expect(self, shapes: Sequence[BatchShape]) -> None:
        for shape in shapes:
            if shape not in self._thread_for:
                self._thread_for[shape] = self._threads[len(self._thread_for) % len(self._threads)]
                self._planning.append(self._thread_for[shape].submit(self._plan, shape))

    def call(self, network: Callable[[torch.Tensor], Any], inputs: torch.Tensor) -> Any:
        """`network(inputs)` on the caller's CUDA stream. An error in planning is left for the real call to raise."""
        wait(self._planning)  # planning needs memory, and could break the recording of a CUDA graph
        self._planning = []
        stream, (count, _, height, width) = torch.cuda.current_stream(self._device), inputs.shape

        def on_stream() -> Any:
            with torch.cuda.device(self._device), torch.cuda.stream(stream):
                return network(inputs)

        return self._thread_for.get((count, height, width), self._threads[0]).submit(on_stream).result()

    def close(self) -> None:
        for planning in self._planning:
            planning.cancel()
        wait(each for each in self._planning if not each.cancelled())

    def _plan(self, shape: BatchShape) -> None:
        """Run each distinct convolution once, on whatever the memory holds."""
        shapes = infer_shapes(self._graph, *shape[1:])
        distinct = {
            (shapes[inputs[0]], operation.weight.shape, *operation[2:]): step
            for (_, operation, inputs), step in zip(self._graph.nodes, self._module.steps, strict=True)
            if isinstance(operation, ops.Conv | ops.ConvTranspose)
        }
        like: Any = {"dtype": self._dtype, "device": self._device, "memory_format": torch.channels_last}
        with torch.cuda.device(self._device), without_tf32:
            for (sizes, *_), step in distinct.items():
                step.forward(torch.empty((shape[0], *sizes), **like))
