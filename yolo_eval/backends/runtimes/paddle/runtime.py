"""The folders of Paddle 2 and 3. Paddle holds the interpreter lock while it computes, so each stream gets a process."""

import os
import sys
from pathlib import Path

from yolo_eval.backends.options import ModelOptions
from yolo_eval.backends.runtimes.file_formats import format_of
from yolo_eval.backends.runtimes.isolated.runtime import IsolatedRuntime
from yolo_eval.backends.runtimes.onnx_file import mentions
from yolo_eval.backends.runtimes.options import require_cpu, require_precision


class Paddle(IsolatedRuntime):
    engine = "paddle"

    def __init__(self, source: Path, settings: ModelOptions, threads: int) -> None:
        require_cpu(settings, self.engine)
        require_precision(settings, self.engine, self.precision)
        format = format_of(source)
        self.metadata = format.metadata(source)
        self.quantised = mentions(source, b"quantize_linear")
        graph, weights = map(os.path.abspath, [source, *format.weight_files(source)])
        environment = {"OMP_NUM_THREADS": str(threads), "PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))}
        arguments = {"graph": graph, "weights": weights, "threads": threads}
        self._start([sys.executable], Path(__file__).with_name("worker.py"), arguments, environment)
