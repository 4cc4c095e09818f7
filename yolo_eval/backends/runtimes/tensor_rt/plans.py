"""The parts of building and inspecting a TensorRT plan (a serialised engine) that need neither TensorRT nor a GPU."""

import json
import re
from collections.abc import Mapping
from typing import Any

from yolo_eval.backends.metadata import MAX_METADATA_BYTES, declares_classifier, exported_with, parse_metadata
from yolo_eval.backends.options import ModelOptions
from yolo_eval.backends.protocol import whole_strides
from yolo_eval.backends.runtimes.onnx_file import OnnxHeader, load_with_weights
from yolo_eval.backends.runtimes.options import require_precision, wants_half
from yolo_eval.backends.runtimes.protocol import Source
from yolo_eval.backends.runtimes.tensor_rt.onnx_half import convert_to_half, weight_precision

UNKNOWN = "unknown"
# How the inspector spells each type: alone, or within a format such as "Row major linear FP16 format".
_SPELLINGS = {"fp16": "fp16|half", "bf16": "bf16|bfloat16", "fp32": "fp32|float", "int8": "int8"}


def model_to_build(source: Source, settings: ModelOptions) -> tuple[bytes, str]:
    """Return the serialised ONNX model and its precision. TensorRT 11 has no FP16 switch, so the model is converted."""
    model = load_with_weights(source)
    if wants_half(settings):
        convert_to_half(model)
    precision = weight_precision(model)
    require_precision(settings, "tensorrt", precision)
    return model.SerializeToString(), precision


def profile_shapes(header: OnnxHeader, settings: ModelOptions) -> list[list[int]]:
    """Return the smallest, the usual and the largest input shape. A canvas may be one stride larger than its image."""
    metadata = parse_metadata(header.metadata)
    if declares_classifier(metadata, [output.shape for output in header.outputs]):
        settings = settings.for_kind("classify")
    stride = metadata.largest_stride
    # A converted model's first call is at --imgsz, even in a study of other sizes.
    side = whole_strides(max([settings.imgsz, *(settings.study_sizes if settings.task == "study" else ())]), stride)
    bounds = ((1, stride), (settings.batch_size, side), (settings.batch_size, side + stride))
    return [
        [size or (pixels if axis else batch) for axis, size in enumerate(header.input.shape)]
        for batch, pixels in bounds
    ]


def split_metadata(content: bytes) -> tuple[Mapping[str, Any], bytes]:
    """Separate the plan from the JSON metadata that Ultralytics writes in front of it, after that JSON's length."""
    length = int.from_bytes(content[:4], "little")
    if length <= MAX_METADATA_BYTES and content[4:5] == b"{":
        return json.loads(content[4 : 4 + length]), content[4 + length :]
    return {}, content


def plan_precision(inspection: str, metadata: Mapping[str, Any], half_input: bool) -> tuple[str, bool]:
    """The narrowest floating-point type of a plan, and whether it also computes in INT8.

    `inspection` is the engine inspector's JSON, which has types only for a plan built with detailed profiling
    verbosity. A float32 input tells nothing, because most FP16 plans have one.
    """
    layers = [layer for layer in json.loads(inspection or "{}").get("Layers", ()) if isinstance(layer, dict)]
    tensors = [tensor for layer in layers for side in ("Inputs", "Outputs") for tensor in layer.get(side, ())]
    # TensorRT 11 splits the key "Format/Datatype" in two.
    stated = [value for tensor in tensors for key, value in tensor.items() if key.lower().endswith("datatype")]
    stated += [layer["Weights"].get("Type") for layer in layers if isinstance(layer.get("Weights"), dict)]
    types = [name for name, spelling in _SPELLINGS.items() if re.search(rf"\b({spelling})\b", str(stated), re.I)]
    if not types:
        hints = {"fp16": half_input or exported_with(metadata, "half"), "int8": exported_with(metadata, "int8")}
        types = [name for name, hinted in hints.items() if hinted]
    return next((name for name in types if name != "int8"), UNKNOWN), "int8" in types
