"""Runs a checkpoint's graph on a runtime that takes ONNX. Also reads the graph's outputs, for torch too."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

from yolo_eval.backends.feeding import Feeder, ImageInput, fit_of
from yolo_eval.backends.metadata import Metadata
from yolo_eval.backends.options import ModelOptions
from yolo_eval.backends.protocol import ENGINE_SETTINGS, Backend, ModelInfo, Streams
from yolo_eval.backends.runtimes.pool import RuntimePool
from yolo_eval.backends.runtimes.registry import open_runtime, runtime_class
from yolo_eval.core.records import Array, Floats
from yolo_eval.network.graph import Network
from yolo_eval.network.optimise import for_cpu
from yolo_eval.network.to_onnx import to_onnx
from yolo_eval.ops.arrays import namespace
from yolo_eval.ops.heads import Prediction, RawLevel


def describe(network: Network, engine: str, device: str, precision: str, versions: Mapping[str, str]) -> ModelInfo:
    return ModelInfo(
        network.kind,
        network.class_count,
        network.names,
        format="pt",
        engine=engine,
        device=device,
        precision=precision,
        stride=network.stride,
        fit=fit_of(Metadata(), network.kind),
        versions=versions,
        options=ENGINE_SETTINGS,
    )


def read_outputs(network: Network, outputs: Sequence[Array], anchors: Sequence[Array], sparse: bool) -> Prediction:
    """Read the outputs of the network's graph or, if `sparse`, of the graph that `for_cpu` makes of it.

    `anchors` must be on the same device as the outputs.
    """
    if not network.levels:
        return Prediction(logits=outputs[0])
    xp, remaining, heads = namespace(outputs[0]), iter(outputs), []
    columns = 5 + network.class_count + network.coefficients
    for level, sizes in zip(network.levels, anchors, strict=True):
        cells = next(remaining) if sparse else None
        raw = next(remaining)
        by_anchor = xp.reshape(raw, (raw.shape[0], len(sizes), columns, *raw.shape[2:]))
        values = xp.permute_dims(by_anchor, (1, 0, 2) if sparse else (0, 1, 3, 4, 2))
        heads.append(RawLevel(values, sizes, level.stride, network.coefficients, cells=cells))
    return Prediction(heads, prototypes=next(remaining, None))


class CheckpointOnRuntime(Backend):
    def __init__(self, network: Network, engine: str, settings: ModelOptions, streams: Streams) -> None:
        self._network = network
        self._sparse = runtime_class(engine).takes_sparse_head(settings)
        graph = for_cpu(network, settings.conf_thres) if self._sparse else network.graph
        model = to_onnx(graph, metadata={"stride": str(network.stride)})
        self._pool = RuntimePool(lambda: open_runtime(engine, model, settings, streams.threads), streams)
        runtime = self._pool.first
        info = describe(network, engine, runtime.device, runtime.precision, runtime.versions)
        self.info = dataclasses.replace(info, options=info.options.union(runtime.honoured_settings))
        self.streams, self.images_per_call = self._pool.streams, self._pool.images_per_call(settings.batch_size)
        self._feeder = Feeder(ImageInput.of(runtime.input), Metadata(), network.kind)

    def prepare(self, images: Array) -> Floats:
        return self._feeder(images)

    def infer(self, inputs: Any) -> Prediction:
        anchors = [level.anchors for level in self._network.levels]
        return read_outputs(self._network, self._pool.run(inputs), anchors, self._sparse)

    def close(self) -> None:
        self._pool.close()
