"""Finds the outputs that are feature maps: a detector's undecoded levels, and a segmenter's mask prototypes."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from numpy.typing import NDArray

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


def _readings(output: int, shape: Shape, canvas: tuple[int, int], channels_first: bool) -> list[FeatureMap]:
    """List every axis order and stride under which `shape` matches the canvas. The input's own order wins a tie."""
    orders = _ORDERS[len(shape)]
    return [
        FeatureMap(output, order, tuple(shape[axis] for axis in order[1:-2]), stride)
        for order in (orders if channels_first else (orders[1], orders[0], *orders[2:]))
        for stride in STRIDES
        if (shape[order[-2]] * stride, shape[order[-1]] * stride) == canvas
    ]


def find_maps(
    shapes: Mapping[int, Shape], canvas: tuple[int, int], channels_first: bool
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
