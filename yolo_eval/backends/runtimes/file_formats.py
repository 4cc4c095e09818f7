"""What can be known about a model's files without the library that runs them. Several runtimes may share a format."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from yolo_eval.backends.metadata import MAX_METADATA_BYTES
from yolo_eval.backends.runtimes.onnx_file import external_files, mentions, read_header
from yolo_eval.backends.runtimes.protocol import Runtime, TensorSpec
from yolo_eval.backends.runtimes.tpu_mlir_files import Mlir
from yolo_eval.core.errors import InputError
from yolo_eval.core.text import decode_text

_ConcretePath = Path if TYPE_CHECKING else type(Path())  # before Python 3.12, `Path` itself takes no subclass


class Address(_ConcretePath):  # type: ignore[misc, valid-type]
    """A server's URL, which stands where a model's path does."""

    def __str__(self) -> str:
        """A path drops one of the scheme's two slashes, and on Windows turns the others into backslashes."""
        return super().__str__().replace("\\", "/").replace(":/", "://", 1)


@dataclass(frozen=True)
class Format:
    name: str  # YOLOv5's name for the format, where it has one
    endings: tuple[str, ...] = ()  # of the file that holds the graph, in lower case
    in_folder: tuple[str, ...] = ()  # the patterns that find that file in an exported folder
    weights_suffix: str = ""  # of the file beside it that holds the weights
    metadata_files: tuple[str, ...] = ()  # the names of the YAML files beside it that may describe it, the best first
    markup: bytes = b""  # what tells a file that starts with "<" from a web page
    nms_operation: bytes = b""  # occurs in a graph that does its own NMS
    truncates_input: bool = False  # YOLOv5 does not round when it quantises the input
    shows_layers: bool = False  # the `onnx` package reads the graph, so its layers can be counted and compared
    model_eval_protocol: str = ""  # what `model-eval` scores it by, if TPU-MLIR's own model_eval takes such files
    refusal: str = ""  # why no built-in runtime opens it, and what to do instead

    def recognises(self, path: Path) -> bool:
        return path.name.lower().endswith(self.endings)

    def weight_files(self, path: Path) -> list[Path]:
        """The other files that belong to the model. Raise `InputError` if it names one that it may not read."""
        return [path.with_suffix(self.weights_suffix)] if self.weights_suffix else []

    def metadata(self, path: Path) -> Mapping[str, Any]:
        """Read the YAML file that YOLOv5 or Ultralytics writes beside the model."""
        return read_metadata_yaml([path.with_name(name.format(stem=path.stem)) for name in self.metadata_files])

    def tensors(self, path: Path, runtime: Runtime) -> tuple[TensorSpec, Sequence[TensorSpec]]:
        """Describe the model's input and its outputs."""
        return runtime.input, runtime.outputs

    def is_quantised(self, path: Path) -> bool:
        return False

    def has_nms(self, path: Path) -> bool:
        return bool(self.nms_operation) and mentions(path, self.nms_operation)


class _Onnx(Format):
    def weight_files(self, path: Path) -> list[Path]:
        return external_files(path)

    def metadata(self, path: Path) -> Mapping[str, Any]:
        return read_header(path).metadata

    def tensors(self, path: Path, runtime: Runtime) -> tuple[TensorSpec, Sequence[TensorSpec]]:
        """No runtime gives the scales of integer tensors, so the file is read."""
        if any(np.dtype(spec.dtype).kind in "iu" for spec in (runtime.input, *runtime.outputs)):
            header = read_header(path)
            return header.input, header.outputs
        return super().tensors(path, runtime)

    def is_quantised(self, path: Path) -> bool:
        return mentions(path, b"uantizeLinear")  # as in QuantizeLinear, DequantizeLinear and DynamicQuantizeLinear


class _EdgeTpu(Format):
    def recognises(self, path: Path) -> bool:
        """A file that has been renamed is recognised by its custom operator."""
        is_tflite = TFLITE.recognises(path) and os.access(path, os.R_OK) and path.is_file() and path.stat().st_size > 0
        return super().recognises(path) or (is_tflite and mentions(path, b"edgetpu-custom-op"))


class _SavedModel(Format):
    def recognises(self, path: Path) -> bool:
        return path.name in self.in_folder

    def weight_files(self, path: Path) -> list[Path]:
        return sorted(file for file in path.parent.glob("variables/variables.*") if file.stat().st_size)


class _Paddle(Format):
    def recognises(self, path: Path) -> bool:
        """Paddle 3's graph is JSON, which only the weights beside it tell from any other."""
        is_json = path.suffix.lower() == ".json"
        return super().recognises(path) and (not is_json or path.with_suffix(self.weights_suffix).exists())

    def metadata(self, path: Path) -> Mapping[str, Any]:
        """YOLOv5 names the YAML file after the checkpoint, and puts it one folder up."""
        folder = path.absolute().parent
        folder = folder.parent if folder.name == "inference_model" else folder
        own = sorted(folder.glob("[!.]*.yaml")) if folder.name.endswith("_paddle_model") else []
        named = folder / f"{folder.name.removesuffix('_paddle_model')}.yaml"
        return read_metadata_yaml([folder / "metadata.yaml", *(own if len(own) == 1 else {named} & set(own))])


class _Mlir(Format):
    def weight_files(self, path: Path) -> list[Path]:
        return [Mlir.read(path).weight_file]


class _Served(Format):
    def recognises(self, path: Path) -> bool:
        return isinstance(path, Address)


_NMS = b"NonMaxSuppression"
_YAML = "metadata.yaml"
ONNX = _Onnx("onnx", (".onnx",), nms_operation=_NMS, shows_layers=True)
OPENVINO = Format("xml", (".xml",), ("*.xml",), ".bin", ("{stem}.yaml", _YAML), markup=b"<net", nms_operation=_NMS)
TFLITE = Format("tflite", (".tflite",), truncates_input=True)
TENSORRT = Format("engine", (".engine",))
TORCHSCRIPT = Format("jit", (".torchscript",))
SAVED_MODEL = _SavedModel("saved_model", (), ("saved_model.pb",), metadata_files=(_YAML,), nms_operation=_NMS)
FROZEN_GRAPH = Format("pb", (".pb",), nms_operation=_NMS)
PADDLE_2 = _Paddle("paddle", (".pdmodel",), ("*.pdmodel", "inference_model/*.pdmodel"), ".pdiparams")
PADDLE_3 = _Paddle("paddle", (".json",), ("*.json", "inference_model/*.json"), ".pdiparams")
NCNN = Format("ncnn", (".param",), ("*.param",), ".bin", (_YAML,))
MLIR = _Mlir("mlir", (".mlir",), model_eval_protocol="tpu-mlir")
BMODEL = Format("bmodel", (".bmodel",), model_eval_protocol="tpu-mlir")
SERVED = _Served("triton")

_REFUSED = (
    Format(
        "coreml",
        (".mlmodel", ".mlpackage", ".mlmodelc"),
        refusal="is a CoreML model, which only Apple's own systems can run. Validate the .pt file that it was made "
        "from, or save its detections on a Mac and pass them to `yolo-eval score`",
    ),
    _EdgeTpu(
        "tflite",
        ("_edgetpu.tflite",),
        truncates_input=True,
        refusal="is an Edge TPU model, which runs only on a Coral device. Validate the INT8 .tflite file that it was "
        "compiled from, which has the same weights",
    ),
    Format(
        "rknn",
        (".rknn",),
        refusal="is a Rockchip model, which runs only on its NPU. Validate the ONNX file that it was made from, or "
        "save its detections on the board and pass them to `yolo-eval score`",
    ),
    Format(
        "tfjs",
        ("_web_model",),
        refusal="is a TensorFlow.js model, which needs JavaScript. Validate the .pb file that it was made from",
    ),
)
# The first that recognises a file is its format.
FORMATS = (
    *(SERVED, *_REFUSED, ONNX, OPENVINO, TFLITE, TENSORRT, TORCHSCRIPT),
    *(SAVED_MODEL, FROZEN_GRAPH, PADDLE_2, PADDLE_3, NCNN, MLIR, BMODEL),
)


def format_of(path: Path) -> Format:
    """An unknown format, which a plug-in may open, is named after its suffix."""
    known = (each for each in FORMATS if each.recognises(path))
    return next(known, None) or Format(path.suffix.lower().removeprefix("."))


def read_metadata_yaml(candidates: Sequence[Path]) -> Mapping[str, Any]:
    """Read the first of these files that exists."""
    path = next(filter(Path.is_file, candidates), None)
    if path is None:
        return {}
    import yaml

    if path.stat().st_size <= MAX_METADATA_BYTES:
        text = decode_text(path.read_bytes())
        try:
            # Aliases can expand a small file enormously. The base loader keeps a class named `no` or `1.0` as text.
            if not any(isinstance(event, yaml.AliasEvent) for event in yaml.parse(text, yaml.BaseLoader)):
                stored = yaml.load(text, yaml.BaseLoader) or {}
                if isinstance(stored, Mapping):
                    return stored
        except yaml.YAMLError as error:
            raise InputError(f"{path} is not valid YAML: {' '.join(str(error).split())}") from None
    raise InputError(f"{path} must be a YAML mapping without aliases, of at most {MAX_METADATA_BYTES >> 20} MB")
