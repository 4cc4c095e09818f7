"""Records a network's kernels as one CUDA graph, and replays it while the input shape stays the same."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass

import torch

# Recording costs about two calls, so it pays only for a shape that has already come this many times in a row.
CALLS_BEFORE_RECORDING = 2

Network = Callable[[torch.Tensor], Sequence[torch.Tensor]]


@dataclass(frozen=True)
class _Recording:
    graph: torch.cuda.CUDAGraph
    input: torch.Tensor
    outputs: Sequence[torch.Tensor]


class CudaGraphs:
    """Calls `network`. Batches are sorted by shape, so only the latest recording is kept, which limits the memory."""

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
            # If the recording does not fit in memory, ordinary calls go on, which need less.
            with torch.cuda.device(inputs.device), suppress(torch.cuda.OutOfMemoryError):
                self._recording = self._record(inputs.clone())
        if self._recording is None:
            return self._network(inputs)  # this also lets cuDNN choose kernels, which it cannot do while recording
        with torch.cuda.device(inputs.device):
            self._recording.input.copy_(inputs)
            self._recording.graph.replay()
        return [output.clone() for output in self._recording.outputs]  # the next replay may start before they are read

    def _record(self, inputs: torch.Tensor) -> _Recording:
        graph = torch.cuda.CUDAGraph()
        # Loader threads keep pinning and uploading during the recording, which the default mode forbids.
        with torch.cuda.graph(graph, stream=torch.cuda.Stream(inputs.device), capture_error_mode="thread_local"):
            outputs = self._network(inputs)
        return _Recording(graph, inputs, outputs)
