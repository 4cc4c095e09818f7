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
    """Calls `network` on the current GPU. Batches are sorted by shape, so only the latest recording is kept."""

    def __init__(self, network: Network) -> None:
        self._network = network
        self._shape: torch.Size | None = None
        self._calls = 0
        self._recording: _Recording | None = None
        self._stream: torch.cuda.Stream | None = None

    def __call__(self, inputs: torch.Tensor) -> Sequence[torch.Tensor]:
        if inputs.shape != self._shape:
            self._shape, self._calls, self._recording = inputs.shape, 0, None
        self._calls += 1
        if self._calls == CALLS_BEFORE_RECORDING + 1:
            # If the recording does not fit in memory, ordinary calls go on, which need less.
            with suppress(torch.cuda.OutOfMemoryError):
                self._recording = self._record(inputs.clone())
        if self._recording is None:
            return self._network(inputs)  # this also lets cuDNN choose kernels, which it cannot do while recording
        self._recording.input.copy_(inputs)
        self._recording.graph.replay()
        return [output.clone() for output in self._recording.outputs]  # the next replay may start before they are read

    def _record(self, inputs: torch.Tensor) -> _Recording:
        """`torch.cuda.graph` would take several times as long: it waits for the GPU, and frees all pinned memory."""
        graph, self._stream = torch.cuda.CUDAGraph(), self._stream or torch.cuda.Stream()
        torch.cuda.empty_cache()  # of the last recording's memory, which nothing else can use
        with torch.cuda.stream(self._stream):
            # Loader threads keep pinning and uploading during the recording, which the default mode forbids.
            graph.capture_begin(capture_error_mode="thread_local")
            try:
                outputs = self._network(inputs)
            finally:
                graph.capture_end()
        return _Recording(graph, inputs, outputs)
