"""The ONNX helpers that the decoders of all heads share."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from yolo_eval.network.graph import Network
from yolo_eval.network.shapes import PROBE_SIDE, infer_shapes
from yolo_eval.network.to_onnx import FLOAT, NodeWriter


class Output(NamedTuple):
    tensor: str
    axes: Sequence[int | str]  # after the batch's; a name where the size is free


class DecodingWriter(NodeWriter):
    """`height` and `width` are the input's, or None where they are free."""

    def __init__(self, graph: Any, network: Network, height: int | None, width: int | None) -> None:
        super().__init__(graph, "decoding")
        self.network, self.fixed = network, bool(height and width)
        self.sizes = infer_shapes(network.graph, height or PROBE_SIDE, width or PROBE_SIDE)

    def cell_count(self, maps: Sequence[str]) -> int:
        return sum(math.prod(self.sizes[name][1:]) for name in maps)

    def grid(self, name: str, shift: float, shape: Sequence[int]) -> str:
        """The x and y of each cell of a feature map, plus `shift`. `shape` ends in (-1, 2) or in (2, -1)."""
        axis = 1 if shape[-1] == 2 else 0
        if self.fixed:  # a constant, because an NPU's converter may lack the operators that compute it
            y, x = np.indices(self.sizes[name][1:]).reshape(2, -1)
            return self.floats(np.stack([x, y], axis).reshape(shape) + shift)
        op, ints = self.op, self.ints
        sizes = op("Shape", name)
        height, width = (op("Gather", sizes, ints(side)) for side in (2, 3))
        cell = op("Unsqueeze", op("Range", ints(0), op("Mul", height, width), ints(1)), ints([axis]))
        row = op("Div", cell, width)
        pairs = op("Reshape", op("Concat", op("Sub", cell, op("Mul", row, width)), row, axis=axis), ints(shape))
        return op("Add", op("Cast", pairs, to=FLOAT), self.floats(shift))

    def split(self, tensor: str, widths: Sequence[int], axis: int) -> list[str]:
        """Cut `tensor` into parts. There is none for a width of 0."""
        widths = [width for width in widths if width]
        name = self.op("Split", tensor, self.ints(widths), axis=axis)
        parts = self.target.node[-1].output[:] = [f"{name}_{index}" for index in range(len(widths))]
        return parts

    def reshape(self, tensor: str, *axes: int) -> str:
        """`axes` are those after the batch's."""
        return self.op("Reshape", tensor, self.ints([0, *axes]))
