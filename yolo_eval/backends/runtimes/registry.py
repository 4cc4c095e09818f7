"""Which runtimes exist, which are installed, and how one is opened."""

from __future__ import annotations

import importlib.util
import pkgutil
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from yolo_eval.backends.options import ModelOptions
from yolo_eval.backends.runtimes import file_formats as formats
from yolo_eval.backends.runtimes.file_formats import Format
from yolo_eval.backends.runtimes.protocol import Runtime, Source
from yolo_eval.core.errors import InputError

if TYPE_CHECKING:
    from importlib.metadata import EntryPoint

PLUGIN_GROUP = "yolo_eval.runtimes"
# The messages with which operating systems, ONNX Runtime and OpenVINO report a missing native library.
_MISSING_LIBRARY = re.compile(
    "cannot open shared object|LoadLibrary failed|Library not loaded|(Failed to|Cannot) load (shared )?library"
    "|install TensorRT libraries|CUDA wasnt able to be loaded"
)


class BuiltIn(NamedTuple):
    runtime: str  # the module in this package and its class, as `module:Class`
    library: str | None  # the library that it imports; with None, it reports what is missing itself
    package: str | None  # the name of that library for pip
    formats: tuple[Format, ...]
    preferred_if_trusted: bool = False  # --trust-code makes it the default for its formats


_TENSORFLOW = (formats.SAVED_MODEL, formats.FROZEN_GRAPH)
_OPENVINO = (formats.OPENVINO, formats.ONNX, formats.PADDLE_2, *_TENSORFLOW)
# The first engine that lists a format is its default.
BUILT_IN = {
    "onnxruntime": BuiltIn("onnx_runtime:OnnxRuntime", "onnxruntime", "onnxruntime", (formats.ONNX,)),
    "opencv": BuiltIn("opencv.runtime:OpenCvDnn", "cv2", "opencv-python-headless", (formats.ONNX,)),
    "litert": BuiltIn("litert:LiteRt", "ai_edge_litert", "ai-edge-litert", (formats.TFLITE,)),
    "paddle": BuiltIn("paddle.runtime:Paddle", "paddle", "paddlepaddle", (formats.PADDLE_2, formats.PADDLE_3)),
    "openvino": BuiltIn("open_vino:OpenVino", "openvino", "openvino", _OPENVINO),
    "tensorflow": BuiltIn("tensor_flow:TensorFlow", "tensorflow", "tensorflow", _TENSORFLOW, preferred_if_trusted=True),
    "tensorrt": BuiltIn("tensor_rt.runtime:TensorRt", "tensorrt", "tensorrt", (formats.TENSORRT, formats.ONNX)),
    "torch": BuiltIn("torchscript:TorchScript", "torch", "torch", (formats.TORCHSCRIPT,)),
    "ncnn": BuiltIn("ncnn.runtime:Ncnn", "ncnn", "ncnn", (formats.NCNN,)),
    "triton": BuiltIn("triton.runtime:Triton", None, None, (formats.SERVED,)),
    "tpu-mlir": BuiltIn("tpu_mlir.runtime:TpuMlir", None, None, (formats.MLIR, formats.BMODEL)),
}
DNN_ENGINE = "opencv"  # what YOLOv5's --dnn asks for
TORCH_ENGINE = "torch"  # the only one that runs a checkpoint without turning it into ONNX


def plugins() -> dict[str, EntryPoint]:
    """Return the runtimes that other packages provide, by engine name. A plug-in cannot replace a built-in engine."""
    from importlib.metadata import entry_points

    return {point.name: point for point in entry_points(group=PLUGIN_GROUP) if point.name not in BUILT_IN}


def is_installed(engine: str) -> bool:
    """Whether a built-in engine's library is there, without importing it."""
    library = BUILT_IN[engine].library
    return library is None or importlib.util.find_spec(library) is not None


def installed_engines() -> list[str]:
    """List the built-in engines whose library is installed, and then the plug-ins."""
    return [*filter(is_installed, BUILT_IN), *plugins()]


def runtime_class(engine: str) -> type[Runtime]:
    """Import an engine's class. If its library is missing, the error gives the install command."""
    if built_in := BUILT_IN.get(engine):
        if not is_installed(engine):
            raise InputError(f"the {engine} engine is not installed: pip install {built_in.package}")
        with importing(engine):
            return pkgutil.resolve_name(f"{__package__}.{built_in.runtime}")
    points = plugins()
    if engine not in points:
        raise InputError(f"--engine must be one of auto, {', '.join([*BUILT_IN, *points])}, not {engine!r}")
    try:
        return points[engine].load()
    except (ImportError, OSError) as error:
        raise InputError(f"the {engine} plug-in cannot be imported: {error}") from error


@contextmanager
def importing(engine: str) -> Iterator[None]:
    """Report a package that is installed but cannot be imported, usually because a native library is missing."""
    try:
        yield
    except (ImportError, OSError, RuntimeError) as error:
        raise _broken_installation(engine, error) from error


def _broken_installation(engine: str, error: Exception) -> InputError:
    return InputError(
        f"the {engine} engine cannot load its libraries: {one_line(error)}. "
        "Repair its installation, or choose another --engine"
    )


def engines_of(format: Format) -> list[str]:
    """List the built-in engines that open a format."""
    return [engine for engine, built_in in BUILT_IN.items() if format in built_in.formats]


def open_runtime(engine: str, source: Source, settings: ModelOptions, threads: int) -> Runtime:
    """Open `source` on `engine`, never falling back to another. If the library fails, raise an `InputError`."""
    runtime = runtime_class(engine)
    try:
        return runtime(source, settings, threads)
    except (InputError, MemoryError):
        raise
    except Exception as error:  # the runtimes' exceptions have no narrower base class in common
        if isinstance(error, ImportError) or _MISSING_LIBRARY.search(str(error)):
            raise _broken_installation(engine, error) from error
        causes = "it is truncated, damaged, or beyond this engine"
        what = f"{source} ({causes})" if isinstance(source, Path) else "the network"
        raise InputError(f"{engine} cannot load {what}: {one_line(error)}{_with_trust(engine, source)}") from error


def _with_trust(engine: str, source: Source) -> str:
    """Point to the engine that runs such a file only when it is trusted."""
    others = engines_of(formats.format_of(source)) if isinstance(source, Path) else []
    trusting = [other for other in others if other != engine and BUILT_IN[other].preferred_if_trusted]
    return f". If you trust its author, --trust-code runs it on {trusting[0]}" if trusting else ""


def one_line(error: Exception, limit: int = 500) -> str:
    """Shorten a library's error, which may be pages long, to one line."""
    text = " ".join(str(error).split()) or type(error).__name__
    return text if len(text) <= limit else f"{text[: limit // 2]} ... {text[-limit // 2 :]}"
