"""TFLite files on LiteRT."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from ai_edge_litert import __version__
from ai_edge_litert.interpreter import Interpreter
from numpy.typing import NDArray

from yolo_eval.backends.metadata import zipped_metadata
from yolo_eval.backends.options import ModelOptions
from yolo_eval.backends.runtimes.options import only_input, require_cpu, require_precision
from yolo_eval.backends.runtimes.protocol import CpuRuntime, TensorSpec


class LiteRt(CpuRuntime):
    engine = "litert"

    def __init__(self, source: Path, settings: ModelOptions, threads: int) -> None:
        require_cpu(settings, self.engine)
        require_precision(settings, self.engine, self.precision)
        # The file is passed as bytes, because on Windows the library cannot open every Unicode path.
        self._interpreter = Interpreter(model_content=source.read_bytes(), num_threads=threads)
        self._interpreter.allocate_tensors()
        image, outputs = only_input(self._interpreter.get_input_details()), self._interpreter.get_output_details()
        self.input, self.outputs = _spec(image), [_spec(output) for output in outputs]
        tensors = self._interpreter.get_tensor_details()
        self.quantised = any(tensor["quantization_parameters"]["scales"].size for tensor in tensors)
        self.metadata = zipped_metadata(source, (".txt", ".json"))
        self.versions = {"ai-edge-litert": __version__}
        self._input_index, self._shape = image["index"], tuple(image["shape"])
        self._output_indices = [output["index"] for output in outputs]

    def run(self, batch: NDArray[Any]) -> Sequence[NDArray[Any]]:
        if batch.shape != self._shape:
            self._interpreter.resize_tensor_input(self._input_index, batch.shape, strict=True)
            self._interpreter.allocate_tensors()
            self._shape = batch.shape
        self._interpreter.set_tensor(self._input_index, batch)
        self._interpreter.invoke()
        return [self._interpreter.get_tensor(index) for index in self._output_indices]


def _spec(details: Mapping[str, Any]) -> TensorSpec:
    shape = tuple(int(size) if size > 0 else None for size in details["shape_signature"])
    return TensorSpec(details["name"], shape, details["dtype"], *details["quantization"])
