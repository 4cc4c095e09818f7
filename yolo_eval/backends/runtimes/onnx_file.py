"""What an ONNX file declares, for the runtimes that cannot tell; and where its weights may lie."""

from __future__ import annotations

import mmap
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from yolo_eval.backends.runtimes.options import only_input
from yolo_eval.backends.runtimes.protocol import Source, TensorSpec
from yolo_eval.core.errors import InputError


@dataclass(frozen=True)
class OnnxHeader:
    input: TensorSpec
    outputs: list[TensorSpec]
    metadata: dict[str, str]


def load_onnx(source: Source) -> Any:
    """The `ModelProto`, without the weights that other files hold."""
    import onnx
    from google.protobuf.message import DecodeError

    try:
        return onnx.load_model_from_string(source.read_bytes() if isinstance(source, Path) else source)
    except DecodeError:
        raise InputError(f"{source!s} is truncated, damaged or not an ONNX model. Copy or export it again.") from None


def load_at_shape(source: Source, name: str, shape: tuple[int, ...]) -> Any:
    """The `ModelProto` with the input `name` fixed at `shape`."""
    model = load_onnx(source)
    (image,) = (value for value in model.graph.input if value.name == name)
    for axis, size in zip(image.type.tensor_type.shape.dim, shape, strict=True):
        axis.dim_value = size
    del model.graph.value_info[:]
    return model


def read_header(source: Source) -> OnnxHeader:
    model = load_onnx(source)
    weights = {tensor.name for tensor in model.graph.initializer}  # old exporters list them as inputs
    return OnnxHeader(
        _spec(only_input([value for value in model.graph.input if value.name not in weights])),
        [_spec(value) for value in model.graph.output],
        {entry.key: entry.value for entry in model.metadata_props},
    )


def require_local_weights(path: Path) -> None:
    """Refuse a model whose external data is outside its folder. Not every runtime does."""
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        if content.find(b"location") < 0:  # the key of external data; most files are spared the import of `onnx`
            return
    folders = (path.parent.resolve(), path.resolve().parent)  # a download cache links both files into one store
    for location in _locations(load_onnx(path)):
        if not any((path.parent / location).resolve().is_relative_to(folder) for folder in folders):
            raise InputError(f"{path} takes weights from {location!r}, which is outside its folder")


def _locations(message: Any) -> Iterator[str]:
    """Of every tensor, in subgraphs, attributes and functions too."""
    for field, value in message.ListFields():
        if field.name == "external_data":
            yield from (entry.value for entry in value if entry.key == "location")
        elif field.message_type is not None:
            for child in [value] if hasattr(value, "ListFields") else value:
                yield from _locations(child)


def _spec(value: Any) -> TensorSpec:
    from onnx.helper import tensor_dtype_to_np_dtype

    tensor = value.type.tensor_type
    shape = tuple(axis.dim_value if axis.dim_value > 0 else None for axis in tensor.shape.dim)
    return TensorSpec(value.name, shape, tensor_dtype_to_np_dtype(tensor.elem_type))
