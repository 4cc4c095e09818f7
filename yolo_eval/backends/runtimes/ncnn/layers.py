"""The layers of a `.param` file, and whether each can take the tensors that reach it.

A converter writes the sizes of one input into the layers, but not that input's size. Given another, ncnn reads beyond
its tensors and returns numbers without complaint.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from yolo_eval.core.errors import InputError
from yolo_eval.core.text import decode_text

MAGIC = "7767517"
SIZED_KINDS = ("Reshape", "InnerProduct", "BinaryOp", "Eltwise", "Concat")  # those that can be given a wrong size
_SIZE_KEYS = ("2", "11", "1", "0")  # the parameters that hold channels, depth, height and width
_NO_AXIS = -233

Shape = tuple[int, ...]


@dataclass(frozen=True)
class Layer:
    kind: str
    name: str
    inputs: Sequence[str]
    outputs: Sequence[str]
    parameters: Mapping[str, str]  # by their numbers

    def number(self, key: str, default: int = 0) -> int:
        return int(self.parameters.get(key, default))

    @property
    def fixed_shape(self) -> Shape | None:
        """The shape that an Input or a Reshape states, if it states every axis."""
        sizes = tuple(size for key in _SIZE_KEYS if (size := self.number(key, _NO_AXIS)) != _NO_AXIS)
        return sizes if sizes and min(sizes) > 0 else None

    @property
    def is_quantised(self) -> bool:
        return self.kind.startswith(("Convolution", "InnerProduct")) and self.number("8") > 0

    @property
    def input_channels(self) -> int:
        """The input channels of a Convolution: its number of weights over its outputs and its kernel's area."""
        return self.number("6") // (self.number("0") * self.number("1") * self.number("11", self.number("1")))

    def takes(self, shapes: Sequence[Shape]) -> bool:
        first = shapes[0]
        if self.kind == "Reshape":
            return self.fixed_shape is None or math.prod(self.fixed_shape) == math.prod(first)
        if self.kind == "InnerProduct":  # a matrix is taken row by row, and anything else whole
            return self.number("2") // self.number("0") in (math.prod(first), first[-1] if len(first) == 2 else 0)
        axes = [set(sizes) for sizes in zip(*shapes, strict=True)] if len(set(map(len, shapes))) == 1 else []
        if self.kind == "Concat":
            return all(len(sizes) == 1 for axis, sizes in enumerate(axes) if axis != self.number("0") % len(axes))
        return all(len(sizes - {1}) <= 1 for sizes in axes)


def read_layers(path: Path) -> list[Layer]:
    """ncnn trusts the counts in the second line, so they are checked."""
    try:
        (magic,), counts, *rows = filter(None, map(str.split, decode_text(path.read_bytes()).splitlines()))
        layers = [_layer(*row) for row in rows]
        layer_count, blob_count = map(int, counts)
        if magic == MAGIC and layer_count == len(layers) and blob_count >= sum(len(each.outputs) for each in layers):
            return layers
    except (ValueError, TypeError):
        pass
    raise InputError(f"{path} is truncated, damaged or not the text of an ncnn model")


def _layer(kind: str, name: str, input_count: str, output_count: str, *rest: str) -> Layer:
    inputs, blobs = int(input_count), int(input_count) + int(output_count)
    if len(rest) < blobs:
        raise ValueError
    return Layer(kind, name, rest[:inputs], rest[inputs:blobs], dict(word.partition("=")[::2] for word in rest[blobs:]))
