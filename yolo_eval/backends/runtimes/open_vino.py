"""OpenVINO's own files, and ONNX files, on OpenVINO's CPU device."""

import functools
import io
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
from numpy.typing import NDArray

from yolo_eval.backends.options import ModelOptions
from yolo_eval.backends.runtimes.file_formats import SAVED_MODEL, format_of
from yolo_eval.backends.runtimes.options import only_input, require_cpu, require_precision
from yolo_eval.backends.runtimes.protocol import Runtime, Source, Target, TensorSpec
from yolo_eval.backends.runtimes.registry import importing
from yolo_eval.core.console import warn

TELEMETRY = "openvino_telemetry"
ELEMENT_TYPES = {"fp32": "f32", "fp16": "f16", "bf16": "bf16"}


def import_openvino() -> ModuleType:
    """Import OpenVINO without its telemetry. Always import it through this function.

    Unless the telemetry package is absent, a plain import sends a report and stores an identifier in the home folder.
    """
    telemetry = sys.modules.get(TELEMETRY)
    sys.modules[TELEMETRY] = None  # type: ignore[assignment]  # which makes importing it fail
    try:
        with importing("openvino"):
            import openvino
    finally:
        del sys.modules[TELEMETRY]
        if telemetry:
            sys.modules[TELEMETRY] = telemetry
    return openvino


def available_precisions() -> list[str]:
    """List the precisions in which this processor can compute."""
    openvino = import_openvino()
    with importing("openvino"):  # the CPU's plug-in is loaded here
        capabilities = openvino.Core().get_property("CPU", "OPTIMIZATION_CAPABILITIES")
    return [precision for precision in ELEMENT_TYPES if precision.upper() in capabilities]


@functools.cache
def int8_overflows() -> bool:
    """Whether this CPU's INT8 convolutions saturate, as on x86 without VNNI. OpenVINO does not say, so one is tried."""
    openvino = import_openvino()
    ops, shape = openvino.opset13, (16, 16, 1, 1)

    def quantised(values: Any, low: int, high: int) -> Any:
        return ops.fake_quantize(values, *np.array([low, high] * 2, np.float32), high - low + 1)

    pixels, weights = ops.parameter(shape, np.float32), ops.constant(np.full(shape, 127, np.float32))
    sums = ops.convolution(quantised(pixels, 0, 255), quantised(weights, -127, 127), [1, 1], [0, 0], [0, 0], [1, 1])
    trial = openvino.Core().compile_model(openvino.Model([sums], [pixels]), "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
    return bool(trial(np.full(shape, 255, np.float32))[0].max() < 0.99 * 16 * 255 * 127)


class OpenVino(Runtime):
    engine = "openvino"
    honoured_settings = ()

    def __init__(self, source: Source, settings: ModelOptions, threads: int) -> None:
        require_cpu(settings, self.engine)
        openvino = import_openvino()
        core = openvino.Core()
        self.precision = settings.precision or "fp32"
        require_precision(settings.replace(precision=self.precision), self.engine, *available_precisions())
        options = {
            # Left to itself, OpenVINO computes in bf16 wherever the processor can.
            "INFERENCE_PRECISION_HINT": ELEMENT_TYPES[self.precision],
            "EXECUTION_MODE_HINT": "ACCURACY" if self.precision == "fp32" else "PERFORMANCE",
            "INFERENCE_NUM_THREADS": threads,
            "NUM_STREAMS": "1",
            "ENABLE_CPU_PINNING": False,  # pinning would put all our instances on the first core
        }
        model = core.read_model(_readable(source))
        self.input = _spec(only_input(model.inputs))
        self.outputs = [_spec(output) for output in model.outputs]
        self.quantised = any(node.get_type_name() == "FakeQuantize" for node in model.get_ops())
        if self.quantised and int8_overflows():
            if settings.timed:
                warn("OpenVINO's INT8 kernels overflow on this CPU, and so lose accuracy", code="int8-overflow")
            else:
                options["LP_TRANSFORMS_MODE"] = "NO"  # the values are still rounded to INT8, but are summed as floats
        if isinstance(source, Path):
            self.metadata = format_of(source).metadata(source)
        self.versions = {"openvino": openvino.__version__}
        self._request = core.compile_model(model, "CPU", options).create_infer_request()

    def run(self, batch: NDArray[Any]) -> Sequence[NDArray[Any]]:
        return self._request.infer([batch], share_inputs=True, share_outputs=True).to_tuple()

    @classmethod
    def bench_targets(cls, model: Path, device: str, precisions: Sequence[str]) -> Iterator[Target]:
        possible = [*available_precisions(), "bf16"]  # if bf16 was asked for and the CPU lacks it, its row says so
        return (Target("cpu", {"precision": precision}) for precision in precisions if precision in possible)


def _readable(source: Source) -> Path | io.BytesIO:
    if isinstance(source, bytes):
        return io.BytesIO(source)
    return source.absolute().parent if SAVED_MODEL.recognises(source) else source


def _spec(port: Any) -> TensorSpec:
    axes = port.partial_shape if port.partial_shape.rank.is_static else ()
    shape = tuple(axis.get_length() if axis.is_static else None for axis in axes)
    return TensorSpec(min(port.names, default=""), shape, port.element_type.to_dtype())
