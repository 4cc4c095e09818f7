"""A network as a list of primitive operations on NCHW float32 tensors."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal, NamedTuple, TypeAlias

from yolo_eval.core.records import Floats
from yolo_eval.core.settings import Kind

Pair: TypeAlias = tuple[int, int]  # vertical, horizontal


class Conv(NamedTuple):
    """A convolution. A linear layer is a 1x1 one, and a batch norm on its own is a depthwise 1x1 one."""

    weight: Floats  # (out, in / groups, height, width)
    bias: Floats | None
    stride: Pair = (1, 1)
    padding: Pair = (0, 0)
    dilation: Pair = (1, 1)
    groups: int = 1

    @property
    def is_pointwise(self) -> bool:
        """Whether it is one linear layer applied at every pixel."""
        return (self.weight.shape[2:], self.stride, self.padding, self.groups) == ((1, 1), (1, 1), (0, 0), 1)


class ConvTranspose(NamedTuple):
    weight: Floats  # (in, out / groups, height, width)
    bias: Floats | None
    stride: Pair
    padding: Pair
    dilation: Pair
    groups: int
    output_padding: Pair


class Activation(NamedTuple):
    function: Literal["silu", "hardswish", "leaky_relu", "relu", "relu6", "mish"]
    slope: float = 0.0  # of leaky_relu


class Add(NamedTuple):
    """The sum of two tensors of one shape."""


class Concat(NamedTuple):
    """Joins its inputs along the channels."""


class MaxPool(NamedTuple):
    kernel: Pair
    stride: Pair
    padding: Pair


class Upsample(NamedTuple):
    scale: Pair
    mode: Literal["nearest", "bilinear"] = "nearest"
    align_corners: bool = False


class Pad(NamedTuple):
    """A border of zeros. A negative side crops."""

    left: int
    right: int
    top: int
    bottom: int


class SpaceToDepth(NamedTuple):
    """Moves each block of pixels into channels, as the ONNX operator of this name does."""

    block: int


class DepthToSpace(NamedTuple):
    """The inverse of `SpaceToDepth`: the ONNX operator of this name in its DCR mode."""

    block: int


class GlobalAverage(NamedTuple):
    """(B, C, H, W) to (B, C, 1, 1)."""


class Flatten(NamedTuple):
    """(B, C, 1, 1) to (B, C)."""


class Attention(NamedTuple):
    """Scaled dot-product attention among the pixels of the query, key and value maps."""

    heads: int


class PassingCells(NamedTuple):
    """Lists the cells where some channel is at least `threshold` or not finite, as sorted (K, 3) int64 image, y, x."""

    threshold: float


class LinearAtCells(NamedTuple):
    """A 1x1 convolution of its first input, only at the K cells that its second input lists. It gives (K, out)."""

    weight: Floats  # (out, in)
    bias: Floats


Operation: TypeAlias = (
    Conv
    | ConvTranspose
    | Activation
    | Add
    | Concat
    | MaxPool
    | Upsample
    | Pad
    | SpaceToDepth
    | DepthToSpace
    | GlobalAverage
    | Flatten
    | Attention
    | PassingCells
    | LinearAtCells
)


class Node(NamedTuple):
    """An operation with its inputs. The node and its output are named after the layer, as in `model.2.cv1.conv`."""

    name: str
    operation: Operation
    inputs: tuple[str, ...]


@dataclass(frozen=True, eq=False)
class Graph:
    """A list of nodes, in which each comes after those that it reads."""

    input: str
    nodes: tuple[Node, ...]
    outputs: tuple[str, ...]

    def with_outputs(self, names: Iterable[str]) -> Graph:
        """Return a graph whose outputs are these nodes, without the nodes that they do not need."""
        outputs = tuple(names)
        needed = set(outputs)
        kept = []
        for node in reversed(self.nodes):
            if node.name in needed:
                needed.update(node.inputs)
                kept.append(node)
        return Graph(self.input, tuple(reversed(kept)), outputs)


@dataclass(frozen=True, eq=False)
class Level:
    """The anchors and the stride with which one of a detector's outputs is decoded."""

    anchors: Floats  # (anchors, 2) float32 width and height in pixels
    stride: float


@dataclass(frozen=True, eq=False)
class Network:
    """A checkpoint's model.

    The input is RGB in 0-1, normalised for a classifier. A detector's outputs are each level's raw
    (B, anchors * columns, ny, nx) convolution and then, for a segmenter, the prototypes. A classifier's are its logits.
    """

    kind: Kind
    graph: Graph
    names: list[str]
    class_count: int
    stride: int  # the largest, at least 32
    levels: tuple[Level, ...] = ()
    coefficients: int = 0  # mask columns in each row
