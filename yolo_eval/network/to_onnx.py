"""Translates a graph to ONNX, using only operators that ONNX Runtime, OpenVINO, OpenCV and TensorRT all have."""

import functools
import importlib.machinery
import importlib.util
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from yolo_eval.network import graph as ops
from yolo_eval.network.graph import Graph, Node
from yolo_eval.network.shapes import PROBE_SIDE, Shape, infer_shapes

OPSET, IR_VERSION = 17, 8
FLOAT, INT64 = 1, 7  # TensorProto's codes
_MESSAGES_MODULE = "onnx.onnx_ml_pb2"


@functools.cache
def _model_class() -> Any:
    """Import `ModelProto` alone, since all of onnx takes 0.4 s longer. A later `import onnx` gets the same class."""
    try:
        package: Any = importlib.util.find_spec("onnx")
        spec: Any = importlib.machinery.PathFinder.find_spec(_MESSAGES_MODULE, package.submodule_search_locations)
        module = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
        return module.ModelProto
    except (AttributeError, ImportError):  # the module is private, so a release may move it
        from onnx import ModelProto

        return ModelProto


def empty_model() -> Any:
    model = _model_class()(ir_version=IR_VERSION, producer_name="yolo_eval")
    model.opset_import.add(domain="", version=OPSET)
    model.graph.name = "network"
    return model


def to_onnx(
    graph: Graph, shape: Sequence[int | None] = (None, 3, None, None), metadata: Mapping[str, str] | None = None
) -> bytes:
    """Return the serialised model. Tensors keep their names, and a None in the NCHW `shape` makes that axis dynamic."""
    model = empty_model()
    for key, value in (metadata or {}).items():
        model.metadata_props.add(key=key, value=value)

    batch, _, height, width = shape
    shapes = infer_shapes(graph, height or PROBE_SIDE, width or PROBE_SIDE)
    writer = _Writer(model.graph, shapes, fixed_size=bool(height and width))
    for node in graph.nodes:
        writer.write(node)

    declare(model.graph.input, graph.input, FLOAT, [batch or "batch", 3, height or "height", width or "width"])
    operations = {node.name: node.operation for node in graph.nodes}
    for name in graph.outputs:
        channels, *sides = shapes[name]
        per_cell = not (sides or isinstance(operations[name], ops.Flatten))
        sizes = [None if per_cell else batch or "batch", channels, *(s if writer.fixed_size else None for s in sides)]
        declare(model.graph.output, name, INT64 if isinstance(operations[name], ops.Cells) else FLOAT, sizes)
    return model.SerializeToString()


def declare(values: Any, name: str, element: int, sizes: Sequence[int | str | None]) -> None:
    """Add a tensor to a graph's inputs or outputs. A size that is a name, or None, is dynamic."""
    tensor = values.add(name=name).type.tensor_type
    tensor.elem_type = element
    for size in sizes:
        tensor.shape.dim.add(**({} if size is None else {"dim_param" if isinstance(size, str) else "dim_value": size}))


class NodeWriter:
    """Appends operators and constants to an ONNX graph, under names that start with `name`."""

    def __init__(self, target: Any, name: str = "") -> None:
        self.target, self.name = target, name

    def op(self, kind: str, *inputs: str, **attributes: Any) -> str:
        output = f"{self.name}/{kind}_{len(self.target.node)}"
        node = self.target.node.add(op_type=kind, name=output, input=inputs, output=[output])
        for name, value in attributes.items():
            if isinstance(value, str):
                node.attribute.add(name=name, type="STRING", s=value.encode())
            elif isinstance(value, float):
                node.attribute.add(name=name, type="FLOAT", f=value)
            elif isinstance(value, int):
                node.attribute.add(name=name, type="INT", i=value)
            else:
                node.attribute.add(name=name, type="INTS", ints=value)
        return output

    def floats(self, values: Any, role: str = "") -> str:
        """Add a float32 constant. A layer's weight and bias are named after their `role`, as in torch's export."""
        return self._constant(np.asarray(values, "<f4"), FLOAT, role)

    def ints(self, values: Any) -> str:
        return self._constant(np.asarray(values, "<i8"), INT64)

    def _constant(self, array: NDArray[Any], element: int, role: str = "") -> str:
        name = f"{self.name}.{role or f'constant_{len(self.target.initializer)}'}"
        self.target.initializer.add(name=name, data_type=element, dims=array.shape, raw_data=array.tobytes())
        return name


class _Writer(NodeWriter):
    """Writes each node as one or more operators. Only the last has the node's name."""

    def __init__(self, target: Any, shapes: Mapping[str, Shape], fixed_size: bool) -> None:
        super().__init__(target)
        self.shapes, self.fixed_size = shapes, fixed_size

    def write(self, node: Node) -> None:
        self.name = node.name
        self._operators(node.operation, *node.inputs)
        last = self.target.node[-1]
        last.name = last.output[0] = node.name

    def _operators(self, operation: ops.Operation, x: str, *others: str) -> None:
        op, floats, ints = self.op, self.floats, self.ints
        match operation:
            case ops.Conv():
                self._convolution("Conv", operation, x)
            case ops.ConvTranspose():
                self._convolution("ConvTranspose", operation, x, output_padding=operation.output_padding)
            case ops.Activation("silu"):
                op("Mul", x, op("Sigmoid", x))
            case ops.Activation("hardswish"):
                op("Mul", x, op("HardSigmoid", x, alpha=1 / 6, beta=0.5))
            case ops.Activation("mish"):
                op("Mul", x, op("Tanh", op("Softplus", x)))
            case ops.Activation("leaky_relu", slope):
                op("LeakyRelu", x, alpha=slope)
            case ops.Activation("relu"):
                op("Relu", x)
            case ops.Activation("relu6"):
                op("Clip", x, floats(0), floats(6))
            case ops.Add():
                op("Add", x, *others)
            case ops.Concat():
                op("Concat", x, *others, axis=1)
            case ops.MaxPool(kernel, stride, padding):
                op("MaxPool", x, kernel_shape=kernel, strides=stride, pads=padding * 2)
            case ops.Upsample(scale, "nearest"):
                rule = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
                op("Resize", x, "", floats((1, 1, *scale)), mode="nearest", **rule)
            case ops.Upsample(scale, _, align_corners):
                rule = {"coordinate_transformation_mode": "align_corners" if align_corners else "half_pixel"}
                op("Resize", x, "", floats((1, 1, *scale)), mode="linear", **rule)
            case ops.Pad(left, right, top, bottom):
                op("Pad", x, ints((0, 0, top, left, 0, 0, bottom, right)), mode="constant")
            case ops.SpaceToDepth(block):
                self._space_to_depth(block, x)
            case ops.DepthToSpace(block):
                op("DepthToSpace", x, blocksize=block, mode="DCR")
            case ops.GlobalAverage():
                op("GlobalAveragePool", x)
            case ops.Flatten():
                op("Flatten", x, axis=1)
            case ops.Channels(start, stop, 1):
                op("Slice", x, ints([start]), ints([stop]), ints([1]))
            case ops.Channels() as kept:
                op("Gather", x, ints(kept.indices(self.shapes[x][0])), axis=1)
            case ops.AveragePool(kernel):
                op("AveragePool", x, kernel_shape=kernel, strides=(1, 1))
            case ops.Attention(heads, areas):
                self._attention(heads, areas, x, *others)
            case ops.Passing(threshold):
                self._passing(threshold, x)
            case ops.Cells():
                op("Transpose", op("NonZero", op("Squeeze", x, ints([1]))), perm=[1, 0])
            case ops.RowsAt():
                op("GatherND", op("Transpose", x, perm=[0, 2, 3, 1]), *others)
            case ops.Neighbours():
                self._neighbours(x, *others)
            case ops.Windows():
                rows = op("Concat", x, floats(np.zeros((1, *self.shapes[x]))), axis=0)
                op("Flatten", op("Gather", rows, *others), axis=1)
            case ops.Linear(weight, bias):
                op("Gemm", x, floats(weight, "weight"), floats(bias, "bias"), transB=1)

    def _passing(self, threshold: float, x: str) -> None:
        """ReduceMax may drop a NaN, so `first - first` is added to the maximum, which is NaN unless `first` is finite.

        One channel is enough for that, because all channels are sums of the same inputs.
        """
        op, ints = self.op, self.ints
        pixels = op("Transpose", x, perm=[0, 2, 3, 1])  # `RowsAt` needs this too
        first = op("Gather", pixels, ints(0), axis=3)
        best = op("Add", op("ReduceMax", pixels, axes=[3], keepdims=0), op("Sub", first, first))
        passes = op("Not", op("Less", best, self.floats(threshold)))
        op("Unsqueeze", op("Cast", passes, to=FLOAT), ints([1]))

    def _neighbours(self, mask: str, cells: str) -> None:
        """A running count over the mask numbers its cells from 1. The border of zeros thus gives the position -1."""
        op, ints = self.op, self.ints
        planes = op("Squeeze", op("Cast", mask, to=INT64), ints([1]))
        counts = op("CumSum", op("Reshape", planes, ints([-1])), ints(0))
        padded = op("Pad", op("Reshape", counts, op("Shape", planes)), ints((0, 1, 1) * 2))
        steps = ints(list(np.ndindex(1, 3, 3)))
        places = op("Add", op("Unsqueeze", cells, ints([1])), steps)
        op("Sub", op("GatherND", padded, places), ints(1))

    def _convolution(self, kind: str, conv: ops.Conv | ops.ConvTranspose, x: str, **more: Any) -> None:
        inputs = [x, self.floats(conv.weight, "weight")]
        if conv.bias is not None:
            inputs.append(self.floats(conv.bias, "bias"))
        window = {"kernel_shape": conv.weight.shape[2:], "strides": conv.stride, "dilations": conv.dilation}
        self.op(kind, *inputs, pads=conv.padding * 2, group=conv.groups, **window, **more)

    def _space_to_depth(self, block: int, x: str) -> None:
        """Write it as slices, because OpenVINO cannot compile the operator of this name for a dynamic input size."""
        ends, axes, steps = self.ints((2**31 - 1,) * 2), self.ints((2, 3)), self.ints((block, block))
        slices = [self.op("Slice", x, self.ints(start), ends, axes, steps) for start in np.ndindex(block, block)]
        self.op("Concat", *slices, axis=1)

    def _attention(self, heads: int, areas: int, *maps: str) -> None:
        op, ints = self.op, self.ints

        def by_head(part: str) -> str:
            """(B, heads, depth, pixels), with an axis of areas before the depth if there are several."""
            sizes = (0, heads, self.shapes[part][0] // heads, *([areas] if areas > 1 else []), -1)
            reshaped = op("Reshape", part, ints(sizes))
            return swapped(reshaped, 2) if areas > 1 else reshaped

        def swapped(x: str, axis: int) -> str:
            return op("Transpose", x, perm=[*range(axis), axis + 1, axis, *range(axis + 2, last + 1)])

        last = 4 if areas > 1 else 3
        query, key, value = map(by_head, maps)
        query = op("Mul", swapped(query, last - 1), self.floats((self.shapes[maps[0]][0] // heads) ** -0.5))
        shares = op("Softmax", op("MatMul", query, key), axis=last)
        mixed = op("MatMul", value, swapped(shares, last - 1))
        mixed = swapped(mixed, 2) if areas > 1 else mixed
        shape = ints((0, *self.shapes[maps[2]])) if self.fixed_size else op("Shape", maps[2])
        op("Reshape", mixed, shape)
