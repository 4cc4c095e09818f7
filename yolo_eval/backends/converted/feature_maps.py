"""The outputs that are feature maps: a detector's undecoded levels, and a segmenter's mask prototypes."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from yolo_eval.backends.converted.outputs import Outputs
from yolo_eval.backends.converted.tables import Part
from yolo_eval.backends.row_evidence import Canvas, grid_of
from yolo_eval.core.records import Floats

STRIDES = (1, 2, 4, 8, 16, 32, 64, 128)
# The transpositions that lead to (B, channels ..., ny, nx), by number of axes. The channels-first one is first.
_ORDERS = {4: ((0, 1, 2, 3), (0, 3, 1, 2)), 5: ((0, 1, 4, 2, 3), (0, 3, 4, 1, 2), (0, 1, 2, 3, 4))}

Shape = tuple[int, ...]


@dataclass(frozen=True)
class FeatureMap:
    output: int  # its index among the outputs
    order: Shape
    channels: Shape  # (anchors, columns), or one number where they are merged
    stride: int

    def view(self, values: NDArray[Any]) -> NDArray[Any]:
        """Return the output as (B, channels, ny, nx) or (B, anchors, columns, ny, nx)."""
        return values.transpose(self.order)


def _readings(output: int, shape: Shape, canvas: Canvas, channels_first: bool) -> list[FeatureMap]:
    """List every axis order and stride under which `shape` matches the canvas. The input's own order wins a tie."""
    orders = _ORDERS[len(shape)]
    return [
        FeatureMap(output, order, tuple(shape[axis] for axis in order[1:-2]), stride)
        for order in (orders if channels_first else (orders[1], orders[0], *orders[2:]))
        for stride in STRIDES
        if (shape[order[-2]] * stride, shape[order[-1]] * stride) == canvas
    ]


def find_maps(
    shapes: Mapping[int, Shape], canvas: Canvas, channels_first: bool
) -> tuple[list[FeatureMap], list[FeatureMap]] | None:
    """Return the detection levels by rising stride, and the other maps; or None if a shape is not a feature map.

    The levels are the largest group of outputs, at least two, with the same channels and axis order at different
    strides.
    """
    readings = [_readings(output, shape, canvas, channels_first) for output, shape in shapes.items()]
    if not all(readings):
        return None
    groups: dict[tuple[Shape, Shape], dict[int, FeatureMap]] = {}
    for reading in (reading for options in readings for reading in options):
        groups.setdefault((reading.order, reading.channels), {})[reading.stride] = reading
    largest = max(groups.values(), key=len, default={})
    levels = [largest[stride] for stride in sorted(largest)] if len(largest) > 1 else []
    return levels, [options[0] for options in readings if not set(options) & set(levels)]


@dataclass(frozen=True)
class SeparateLevels:
    """Undecoded detection levels with an output for each."""

    maps: Sequence[FeatureMap]
    anchors: int  # in each cell

    @property
    def strides(self) -> Sequence[int]:
        return [level.stride for level in self.maps]

    def cells(self, outputs: Outputs) -> list[Floats]:
        """Each level as (B, anchors, ny, nx, columns), by rising stride."""
        views = (level.view(outputs.real(level.output)) for level in self.maps)
        return [np.moveaxis(view.reshape(len(view), self.anchors, -1, *view.shape[-2:]), 2, -1) for view in views]


@dataclass(frozen=True)
class JoinedLevels:
    """Undecoded detection levels, all in one table."""

    table: Part
    strides: Sequence[int]  # rising
    anchors: int  # in each cell
    finest_first: bool
    by_anchor: bool  # a level's rows are ordered by anchor and then by cell, and not the other way round

    def cells(self, outputs: Outputs) -> list[Floats]:
        """Each level as (B, anchors, ny, nx, columns), by rising stride."""
        table = self.table.read(outputs)
        direction = 1 if self.finest_first else -1
        grids = [grid_of(outputs.canvas, stride) for stride in self.strides[::direction]]
        parts = np.split(table, np.cumsum([self.anchors * math.prod(grid) for grid in grids[:-1]]), axis=1)
        return [
            part.reshape(len(part), self.anchors, *grid, -1)
            if self.by_anchor
            else np.moveaxis(part.reshape(len(part), *grid, self.anchors, -1), 3, 1)
            for part, grid in zip(parts, grids, strict=True)
        ][::direction]
