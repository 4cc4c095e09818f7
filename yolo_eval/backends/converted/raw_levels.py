"""The two ways to store undecoded detection levels: one output for each, or all joined into one table."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from yolo_eval.backends.converted.feature_maps import FeatureMap
from yolo_eval.backends.row_evidence import Canvas, grid_of
from yolo_eval.core.records import Floats

RealOutput = Callable[[int], Floats]  # returns the output with this index, as float32


@dataclass(frozen=True)
class SeparateLevels:
    maps: Sequence[FeatureMap]
    anchors: int  # in each cell

    @property
    def strides(self) -> Sequence[int]:
        return [level.stride for level in self.maps]

    def cells(self, real: RealOutput, canvas: Canvas) -> list[Floats]:
        """Each level as (B, anchors, ny, nx, columns), by rising stride."""
        views = (level.view(real(level.output)) for level in self.maps)
        return [np.moveaxis(view.reshape(len(view), self.anchors, -1, *view.shape[-2:]), 2, -1) for view in views]


@dataclass(frozen=True)
class JoinedLevels:
    output: int
    transposed: bool  # (B, columns, N)
    strides: Sequence[int]  # rising
    anchors: int  # in each cell
    finest_first: bool
    by_anchor: bool  # a level's rows are ordered by anchor and then by cell, and not the other way round

    def cells(self, real: RealOutput, canvas: Canvas) -> list[Floats]:
        """Each level as (B, anchors, ny, nx, columns), by rising stride."""
        table = real(self.output).swapaxes(1, 2) if self.transposed else real(self.output)
        direction = 1 if self.finest_first else -1
        grids = [grid_of(canvas, stride) for stride in self.strides[::direction]]
        parts = np.split(table, np.cumsum([self.anchors * math.prod(grid) for grid in grids[:-1]]), axis=1)
        return [
            part.reshape(len(part), self.anchors, *grid, -1)
            if self.by_anchor
            else np.moveaxis(part.reshape(len(part), *grid, self.anchors, -1), 3, 1)
            for part, grid in zip(parts, grids, strict=True)
        ][::direction]
