"""Reads an ONNX file without running it: its tensors, its metadata, and weights that are stored in other files."""

import mmap
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from yolo_eval.backends.runtimes.options import only_input
from yolo_eval.backends.runtimes.protocol import Source, TensorSpec
from yolo_eval.core.errors import InputError

MOVING = ("Identity", "Transpose", "Reshape", "Flatten", "Squeeze", "Unsqueeze")  # these operators change no value
# For each operator, the index of the input that holds its output's scale. The zero point comes next.
OUTPUT_SCALE = {"QuantizeLinear": 1, "QLinearSigmoid": 3, "QLinearConv": 6}


@dataclass(frozen=True)
class OnnxHeader:
    input: TensorSpec
    outputs: list[TensorSpec]
    metadata: dict[str, str]


def load_onnx(source: Source) -> Any:
    """Return the `ModelProto`, without the weights that are stored in other files."""
    import onnx
    from google.protobuf.message import DecodeError

    try:
        return onnx.load_model_from_string(source.read_bytes() if isinstance(source, Path) else source)
    except DecodeError:
        raise InputError(f"{source!s} is truncated, damaged or not an ONNX model. Copy or export it again.") from None


def load_with_weights(source: Source) -> Any:
    """Return the `ModelProto` with its external data. `onnx.load` would refuse the symlinks of a download cache."""
    model = load_onnx(source)
    if isinstance(source, Path) and mentions(source, b"location"):
        for tensor in list(_external_tensors(model)):
            place = {entry.key: entry.value for entry in tensor.external_data}
            with (source.parent / place["location"]).open("rb") as file:
                file.seek(int(place.get("offset", 0)))
                tensor.raw_data = file.read(int(place.get("length", 0)) or -1)
            tensor.ClearField("external_data")
            tensor.ClearField("data_location")
    return model


def at_shape(model: Any, name: str, shape: Sequence[int]) -> Any:
    """Fix the input `name` of the `ModelProto` at `shape`, in place."""
    (image,) = (value for value in model.graph.input if value.name == name)
    for axis, size in zip(image.type.tensor_type.shape.dim, shape, strict=True):
        axis.dim_value = size
    del model.graph.value_info[:]
    return model


def inferred_shapes(model: Any) -> dict[str, list[int]]:
    """Return the shape of every tensor that ONNX can infer, with 0 for an unknown axis."""
    import onnx

    graph = onnx.shape_inference.infer_shapes(model, data_prop=True).graph
    values = (*graph.input, *graph.value_info, *graph.output)
    return {value.name: [axis.dim_value for axis in value.type.tensor_type.shape.dim] for value in values}


def read_header(source: Source) -> OnnxHeader:
    model = load_onnx(source)
    graph = model.graph
    weights = {tensor.name for tensor in graph.initializer}  # old exporters list them as inputs
    return OnnxHeader(
        _spec(only_input([value for value in graph.input if value.name not in weights]), graph),
        [_spec(value, graph) for value in graph.output],
        {entry.key: entry.value for entry in model.metadata_props},
    )


def mentions(path: Path, word: bytes) -> bool:
    """Whether `word` occurs anywhere in the file. This quick test saves importing `onnx` for most models."""
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        return content.find(word) >= 0


def external_files(path: Path) -> list[Path]:
    """Return the other files that hold the model's weights. Refuse any that is outside its folder."""
    tensors = _external_tensors(load_onnx(path)) if mentions(path, b"location") else ()
    locations = {entry.value for tensor in tensors for entry in tensor.external_data if entry.key == "location"}
    folders = (path.parent.resolve(), path.resolve().parent)  # in a download cache, both files are symlinks
    for location in locations:  # not every runtime checks this
        if not any((path.parent / location).resolve().is_relative_to(folder) for folder in folders):
            raise InputError(f"{path} takes weights from {location!r}, which is outside its folder")
    return [path.parent / location for location in locations]


def _external_tensors(message: Any) -> Iterator[Any]:
    """Every tensor whose values another file holds, in subgraphs, attributes and functions too."""
    for field, value in message.ListFields():
        if field.name == "external_data":
            yield message
        elif field.message_type is not None:
            for child in [value] if hasattr(value, "ListFields") else value:
                yield from _external_tensors(child)


def _spec(value: Any, graph: Any) -> TensorSpec:
    from onnx.helper import tensor_dtype_to_np_dtype

    tensor = value.type.tensor_type
    shape = tuple(axis.dim_value if axis.dim_value > 0 else None for axis in tensor.shape.dim)
    dtype = tensor_dtype_to_np_dtype(tensor.elem_type)
    return TensorSpec(value.name, shape, dtype, *(_quantisation(value.name, graph) if dtype.kind in "iu" else ()))


def _quantisation(tensor: str, graph: Any) -> tuple[float, int]:
    """Find the scale and zero point of an integer input or output, which ONNX keeps in the nearest quantised node."""
    from onnx.numpy_helper import to_array

    names, found = {tensor}, []
    for node in (*graph.node, *reversed(graph.node)):  # forwards from an input, then backwards from an output
        if node.op_type in MOVING and (node.input[0] in names or node.output[0] in names):
            names |= {node.input[0], node.output[0]}
        elif node.op_type in ("DequantizeLinear", "QLinearConv") and node.input[0] in names:
            found = node.input[1:3]
        elif node.op_type in OUTPUT_SCALE and node.output[0] in names:
            found = node.input[OUTPUT_SCALE[node.op_type] :][:2]
    stored = {each.name: each for each in graph.initializer if not each.external_data}
    stored |= {node.output[0]: node.attribute[0].t for node in graph.node if node.op_type == "Constant"}
    values = [to_array(stored[name]) for name in found if name in stored]
    if not values or len(values) < len(found) or values[0].size != 1:
        return 0.0, 0
    scale, zero_point = values[0].item(), values[1].item() if values[1:] else 0
    return (0.0, 0) if (scale, zero_point) == (1, 0) else (scale, zero_point)  # (1, 0) is only a cast
