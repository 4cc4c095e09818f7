"""A network as a list of primitive operations on NCHW float32 tensors."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, TypeAlias

from yolo_eval.core.records import Floats
from yolo_eval.core.settings import Kind
from yolo_eval.ops.anchor_free import Angle, Keypoints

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

    @property
    def is_plain_3x3(self) -> bool:
        """Whether it reads each pixel's 3x3 window in all channels, and keeps the size."""
        return (self.weight.shape[2:], *self[2:]) == ((3, 3), (1, 1), (1, 1), (1, 1), 1)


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


class Channels(NamedTuple):
    """Cuts the channels into `groups` equal runs, and keeps those from `start` to `stop` of each."""

    start: int
    stop: int
    groups: int = 1

    def indices(self, channels: int) -> list[int]:
        runs = range(0, channels, channels // self.groups)
        return [first + offset for first in runs for offset in range(self.start, self.stop)]


class AveragePool(NamedTuple):
    """At stride 1, without padding."""

    kernel: Pair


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
    """Scaled dot-product attention among the pixels of the query, key and value maps.

    The pixels, row by row, are cut into `areas` equal runs, and each attends only within its own.
    """

    heads: int
    areas: int = 1


# The operations below work on a list of cells, and on (K, C) rows that hold the channels of each listed cell.


class Passing(NamedTuple):
    """A (B, 1, H, W) mask of the cells where some channel is at least `threshold`, or the channels are not finite."""

    threshold: float


class Cells(NamedTuple):
    """Lists the cells of a mask, as sorted (K, 3) int64 image, y, x."""


class RowsAt(NamedTuple):
    """The rows of a feature map at the cells that its second input lists."""


class Neighbours(NamedTuple):
    """For each of K listed cells, the (K, 9) positions of its 3x3 window among the cells of a mask.

    The inputs are the mask and the list. A cell beyond the edge has the position -1.
    """


class Windows(NamedTuple):
    """Joins the rows that its second input, from `Neighbours`, names into (K, 9 * C). Position -1 gives zeros."""


class Linear(NamedTuple):
    """A linear layer on rows."""

    weight: Floats  # (out, in)
    bias: Floats


Operation: TypeAlias = (
    Conv
    | ConvTranspose
    | Activation
    | Add
    | Concat
    | Channels
    | AveragePool
    | MaxPool
    | Upsample
    | Pad
    | SpaceToDepth
    | DepthToSpace
    | GlobalAverage
    | Flatten
    | Attention
    | Passing
    | Cells
    | RowsAt
    | Neighbours
    | Windows
    | Linear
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
class AnchorFree:
    """How a head without anchor boxes is decoded."""

    strides: tuple[float, ...]
    bins: Floats | None  # the distance that each channel of a box's side stands for; None if a side has one channel
    extras: int = 0  # the channels of a third branch
    meaning: Keypoints | Angle | None = None  # what the extras are; None for mask coefficients
    one_to_one: bool = False  # these branches were trained to need no NMS
    has_one_to_one: bool = False  # the checkpoint holds such branches
    augments: bool = False  # Ultralytics gives it test-time augmentation

    @property
    def branches(self) -> int:
        """Each level gives its class logits, its boxes' sides and, if there are any, its extras."""
        return 3 if self.extras else 2

    def by_level(self, outputs: Sequence[str]) -> list[Sequence[str]]:
        return [outputs[self.branches * level :][: self.branches] for level in range(len(self.strides))]


class Conventions(NamedTuple):
    """How a family's own tools treat its models. The last three fields concern only a classifier."""

    protocol: str
    remembers_size: bool  # a model is validated at the size that it states, unless the user gives another
    imagenet_input: bool  # it is normalised with ImageNet's statistics, and not just divided by 255
    interpolation: str | None  # the filter that resizes its images, if that is not the usual one
    gives_probabilities: bool  # its export ends in a softmax


YOLOV5_CONVENTIONS = Conventions(
    "yolov5", remembers_size=False, imagenet_input=True, interpolation=None, gives_probabilities=False
)


@dataclass(frozen=True, eq=False)
class Network:
    """A checkpoint's model.

    The input is RGB in 0-1, normalised as `conventions` say. A detector's outputs are each level's raw
    (B, anchors * columns, ny, nx) convolution, or the branches of each `anchor_free` level, and then, for a segmenter,
    the prototypes. A classifier's are its logits.
    """

    kind: Kind
    graph: Graph
    names: list[str]
    class_count: int
    stride: int  # the largest, at least 32
    levels: tuple[Level, ...] = ()  # of a head with anchor boxes
    coefficients: int = 0  # mask columns in each row
    anchor_free: AnchorFree | None = None
    conventions: Conventions = YOLOV5_CONVENTIONS
    trained_with: Mapping[str, Any] = field(default_factory=dict)

    @property
    def strides(self) -> tuple[float, ...]:
        return self.anchor_free.strides if self.anchor_free else tuple(level.stride for level in self.levels)

    @property
    def level_outputs(self) -> tuple[str, ...]:
        """The outputs that are decoded into rows."""
        outputs = self.graph.outputs if self.strides else ()
        return outputs[:-1] if self.coefficients else outputs

    @property
    def one_to_one(self) -> bool:
        return bool(self.anchor_free and self.anchor_free.one_to_one)

    @property
    def augments(self) -> bool:
        return self.anchor_free is None or self.anchor_free.augments

    @property
    def keypoint_shape(self) -> tuple[int, int] | None:
        meaning = self.anchor_free and self.anchor_free.meaning
        return meaning.shape if isinstance(meaning, Keypoints) else None
