"""Replaying a network's kernels as one CUDA graph, where an input shape repeats."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass

import torch

# Recording costs about two calls, so a shape must have come this often in a row to be worth it.
CALLS_BEFORE_RECORDING = 2

Network = Callable[[torch.Tensor], Sequence[torch.Tensor]]


@dataclass(frozen=True)
class _Recording:
    graph: torch.cuda.CUDAGraph
    input: torch.Tensor
    outputs: Sequence[torch.Tensor]


class CudaGraphs:
    """Calls `network`. Batches are sorted by shape, so only the latest recording is kept, which bounds the memory."""

    def __init__(self, network: Network) -> None:
        self._network = network
        self._shape: torch.Size | None = None
        self._calls = 0
        self._recording: _Recording | None = None

    def __call__(self, inputs: torch.Tensor) -> Sequence[torch.Tensor]:
        if inputs.shape != self._shape:
            self._shape, self._calls, self._recording = inputs.shape, 0, None
        self._calls += 1
        if inputs.is_cuda and self._calls == CALLS_BEFORE_RECORDING + 1:
            with torch.cuda.device(inputs.device), suppress(torch.cuda.OutOfMemoryError):  # plain calls still fit
                self._recording = self._record(inputs.clone())
        if self._recording is None:
            return self._network(inputs)  # also lets cuDNN make its plans, which it cannot while being recorded
        with torch.cuda.device(inputs.device):
            self._recording.input.copy_(inputs)
            self._recording.graph.replay()
        return self._recording.outputs

    def _record(self, inputs: torch.Tensor) -> _Recording:
        graph = torch.cuda.CUDAGraph()
        # Loader threads go on pinning and uploading meanwhile, which the default mode would forbid.
        with torch.cuda.graph(graph, stream=torch.cuda.Stream(inputs.device), capture_error_mode="thread_local"):
            outputs = self._network(inputs)
        return _Recording(graph, inputs, outputs)
