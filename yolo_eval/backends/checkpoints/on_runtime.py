"""Runs a checkpoint's graph on a runtime that takes ONNX."""

import dataclasses
from typing import Any

from yolo_eval.backends.checkpoints.description import describe, preprocessing
from yolo_eval.backends.checkpoints.outputs import OutputReader
from yolo_eval.backends.feeding import Feeder, ImageInput
from yolo_eval.backends.options import ModelOptions
from yolo_eval.backends.protocol import Backend, Streams
from yolo_eval.backends.runtimes.pool import RuntimePool
from yolo_eval.backends.runtimes.registry import open_runtime, runtime_class
from yolo_eval.core.records import Array, Floats
from yolo_eval.network.graph import Network
from yolo_eval.network.optimise import for_cpu
from yolo_eval.network.to_onnx import to_onnx
from yolo_eval.ops.heads import Prediction

PIXELS_IN_A_ROW = 4 * 640 * 640  # more take memory, and gain nothing


class CheckpointOnRuntime(Backend):
    def __init__(self, network: Network, engine: str, settings: ModelOptions, streams: Streams) -> None:
        optimised, confidence = runtime_class(engine).takes_sparse_head(settings), settings.conf_thres or None
        graph = for_cpu(network, confidence) if optimised else network.graph
        sparse = optimised and confidence is not None
        self._read = OutputReader(network, sparse)
        if sparse and network.strides:  # such outputs are small enough to wait
            side = settings.side_for(network.kind, network.trained_with)
            self.calls_in_a_row = max(PIXELS_IN_A_ROW // side**2, 1)
        model = to_onnx(graph, metadata={"stride": str(network.stride)})
        self._pool = RuntimePool(lambda: open_runtime(engine, model, settings, streams.threads), streams)
        runtime = self._pool.first
        info = describe(network, engine, runtime.device, runtime.precision, runtime.versions)
        options = info.options.union(runtime.honoured_settings)
        self.info = dataclasses.replace(
            info, options=options, uses_opencv=runtime.uses_opencv, greedy_nms=runtime.greedy_nms
        )
        self.streams, self.images_per_call = self._pool.streams, self._pool.images_per_call(settings.batch_size)
        self._feeder = Feeder(ImageInput.of(runtime.input), preprocessing(network), network.kind)

    def prepare(self, images: Array) -> Floats:
        return self._feeder(images)

    def infer(self, inputs: Any) -> Prediction:
        return self._read(self._pool.run(inputs))

    def close(self) -> None:
        self._pool.close()
