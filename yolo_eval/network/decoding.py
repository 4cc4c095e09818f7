"""Adds box decoding to an ONNX model with raw outputs, so that its outputs are those of YOLOv5's own export."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from onnx import ModelProto

from yolo_eval.network.graph import Level, Network
from yolo_eval.network.shapes import PROBE_SIDE, infer_shapes
from yolo_eval.network.to_onnx import FLOAT, NodeWriter, declare


def add_export_outputs(model: ModelProto, network: Network, shape: Sequence[int | None]) -> None:
    """Make `output0` the decoded rows, or a classifier's logits, and `output1` a segmenter's prototypes.

    `shape` is the NCHW input's, with None where a size is free. What is added is float32, also in a quantised model.
    """
    batch, _, height, width = shape
    fixed = bool(height and width)
    sizes = infer_shapes(network.graph, height or PROBE_SIDE, width or PROBE_SIDE)
    writer, raw = _Decoder(model.graph, network), network.graph.outputs
    outputs: list[tuple[str, Sequence[int | str]]] = []
    if network.levels:
        levels = list(zip(raw, network.levels, strict=False))
        rows = [writer.rows(name, level, sizes[name][1:] if fixed else None) for name, level in levels]
        count = sum(int(np.prod(sizes[name])) for name, _ in levels) // writer.columns
        outputs.append((writer.op("Concat", *rows, axis=1), (count if fixed else "anchors", writer.columns)))
    for name in raw[len(network.levels) :]:
        channels, *sides = sizes[name]
        outputs.append((name, (channels, *(sides if fixed or not sides else ("mask_height", "mask_width")))))

    del model.graph.output[:]
    for number, (tensor, axes) in enumerate(outputs):
        name = f"output{number}"
        model.graph.node.add(op_type="Identity", name=name, input=[tensor], output=[name])
        declare(model.graph.output, name, FLOAT, [batch or "batch", *axes])


class _Decoder(NodeWriter):
    def __init__(self, graph: Any, network: Network) -> None:
        super().__init__(graph, "decoding")
        self.network, self.columns = network, 5 + network.class_count + network.coefficients

    def rows(self, raw: str, level: Level, sides: Sequence[int] | None) -> str:
        """Decode a level's (B, anchors * columns, ny, nx) convolution into (B, anchors * ny * nx, columns) rows."""
        op, floats, ints = self.op, self.floats, self.ints
        by_anchor = op("Reshape", raw, ints([0, len(level.anchors), self.columns, -1]))
        cells = op("Transpose", by_anchor, perm=[0, 1, 3, 2])
        widths = [width for width in (2, 2, 1 + self.network.class_count, self.network.coefficients) if width]
        split = op("Split", cells, ints(widths), axis=3)
        parts = self.target.node[-1].output[:] = [f"{split}_{index}" for index in range(len(widths))]
        offset, size, scores = (op("Sigmoid", part) for part in parts[:3])
        corners = self._free_corners(raw) if sides is None else self._fixed_corners(*sides)
        centre = op("Mul", op("Add", op("Add", offset, offset), corners), floats(level.stride))
        size = op("Mul", op("Mul", size, size), floats(4 * level.anchors[None, :, None]))
        return op("Reshape", op("Concat", centre, size, scores, *parts[3:], axis=3), ints([0, -1, self.columns]))

    def _fixed_corners(self, height: int, width: int) -> str:
        """Each cell's x and y minus 0.5, as a constant. An NPU's converter may lack the operators that compute it."""
        return self.floats(np.indices((height, width))[::-1].reshape(2, -1).T[None, None] - 0.5)

    def _free_corners(self, raw: str) -> str:
        op, ints = self.op, self.ints
        shape = op("Shape", raw)
        height, width = (op("Gather", shape, ints(axis)) for axis in (2, 3))
        cell = op("Unsqueeze", op("Range", ints(0), op("Mul", height, width), ints(1)), ints([1]))
        y = op("Div", cell, width)
        x = op("Sub", cell, op("Mul", y, width))
        return op("Sub", op("Cast", op("Concat", x, y, axis=1), to=FLOAT), self.floats(0.5))

    def floats(self, values: Any) -> str:
        return self.constant(f"constant_{len(self.target.initializer)}", values)

    def ints(self, values: Any) -> str:
        return self.constant(f"constant_{len(self.target.initializer)}", values, "<i8")
