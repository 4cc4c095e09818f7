"""A plug-in for `.ort` files, ONNX Runtime's format for phones. One for an NPU differs only in the library calls."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from yolo_eval.backends.options import ModelOptions
from yolo_eval.backends.runtimes.onnx_runtime import import_onnxruntime
from yolo_eval.backends.runtimes.options import require_cpu
from yolo_eval.backends.runtimes.protocol import Runtime, Source, TensorSpec


class OrtFormat(Runtime):
    engine = "ort-format"  # the entry point's name
    suffixes = (".ort",)

    def __init__(self, source: Source, settings: ModelOptions, threads: int) -> None:
        require_cpu(settings, self.engine)
        library = import_onnxruntime()
        options = library.SessionOptions()
        options.intra_op_num_threads = threads
        self._session = library.InferenceSession(str(source), options, providers=["CPUExecutionProvider"])
        (image,) = self._session.get_inputs()
        shape = tuple(size if isinstance(size, int) else None for size in image.shape)
        self.input = TensorSpec(image.name, shape, np.float32)
        self.metadata = self._session.get_modelmeta().custom_metadata_map
        self.versions = {"onnxruntime": library.__version__}

    def run(self, batch: NDArray[Any]) -> Sequence[NDArray[Any]]:
        return self._session.run(None, {self.input.name: batch})
