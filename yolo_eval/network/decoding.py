"""The outputs of YOLOv5's ONNX export, added to a model that gives a network's raw ones."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from onnx import ModelProto, TensorProto, helper, numpy_helper

from yolo_eval.network.graph import Level, Network
from yolo_eval.network.shapes import PROBE_SIDE, infer_shapes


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
        model.graph.node.append(helper.make_node("Identity", [tensor], [name], name))
        model.graph.output.append(helper.make_tensor_value_info(name, TensorProto.FLOAT, [batch or "batch", *axes]))


class _Decoder:
    def __init__(self, graph: Any, network: Network) -> None:
        self.graph, self.network = graph, network
        self.columns = 5 + network.class_count + network.coefficients
        self.written = 0

    def rows(self, raw: str, level: Level, sides: Sequence[int] | None) -> str:
        """A level's (B, anchors * columns, ny, nx) convolution as (B, anchors * ny * nx, columns) rows."""
        op, floats, ints = self.op, self.floats, self.ints
        by_anchor = op("Reshape", raw, ints([0, len(level.anchors), self.columns, -1]))
        cells = op("Transpose", by_anchor, perm=[0, 1, 3, 2])
        widths = [width for width in (2, 2, 1 + self.network.class_count, self.network.coefficients) if width]
        parts = self.ops("Split", len(widths), cells, ints(widths), axis=3)
        offset, size, scores = (op("Sigmoid", part) for part in parts[:3])
        corners = self._free_corners(raw) if sides is None else self._fixed_corners(*sides)
        centre = op("Mul", op("Add", op("Add", offset, offset), corners), floats(level.stride))
        size = op("Mul", op("Mul", size, size), floats(4 * level.anchors[None, :, None]))
        return op("Reshape", op("Concat", centre, size, scores, *parts[3:], axis=3), ints([0, -1, self.columns]))

    def _fixed_corners(self, height: int, width: int) -> str:
        """Each cell's x and y, less a half. A constant spares an NPU's converter the operators below."""
        return self.floats(np.indices((height, width))[::-1].reshape(2, -1).T[None, None] - 0.5)

    def _free_corners(self, raw: str) -> str:
        op, ints = self.op, self.ints
        shape = op("Shape", raw)
        height, width = (op("Gather", shape, ints(axis)) for axis in (2, 3))
        cell = op("Unsqueeze", op("Range", ints(0), op("Mul", height, width), ints(1)), ints([1]))
        y = op("Div", cell, width)
        x = op("Sub", cell, op("Mul", y, width))
        return op("Sub", op("Cast", op("Concat", x, y, axis=1), to=TensorProto.FLOAT), self.floats(0.5))

    def op(self, kind: str, *inputs: str, **attributes: Any) -> str:
        return self.ops(kind, 1, *inputs, **attributes)[0]

    def ops(self, kind: str, output_count: int, *inputs: str, **attributes: Any) -> list[str]:
        outputs = [self._new_name(kind) for _ in range(output_count)]
        self.graph.node.append(helper.make_node(kind, inputs, outputs, outputs[0], **attributes))
        return outputs

    def floats(self, values: Any) -> str:
        return self._constant(np.asarray(values, np.float32))

    def ints(self, values: Any) -> str:
        return self._constant(np.asarray(values, np.int64))

    def _constant(self, values: Any) -> str:
        self.graph.initializer.append(numpy_helper.from_array(values, self._new_name("constant")))
        return self.graph.initializer[-1].name

    def _new_name(self, kind: str) -> str:
        self.written += 1
        return f"decoding/{kind}_{self.written}"
