"""Where a detector's rows come from. Each source turns some of the outputs into one (B, N, columns) table."""

import dataclasses
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from yolo_eval.backends.converted.outputs import Outputs, real_values
from yolo_eval.backends.row_evidence import LISTED_COLUMNS, grid_of, within
from yolo_eval.backends.runtimes.protocol import TensorSpec
from yolo_eval.core.errors import InputError
from yolo_eval.core.records import Floats
from yolo_eval.ops.arrays import require_finite, sigmoid, softmax

INDEXED_COLUMNS = LISTED_COLUMNS + 1  # each row starts with the index of its image
_REAL = TensorSpec("", (), np.float32)


class Source(ABC):
    @property
    def batchless(self) -> bool:
        """Whether the outputs have no axis for the images of a call."""
        return False

    @abstractmethod
    def stored(self, outputs: Outputs) -> NDArray[Any]: ...

    def spec(self, outputs: Outputs) -> TensorSpec:
        """How the values of `stored` are quantised."""
        return _REAL

    def read(self, outputs: Outputs) -> Floats:
        """Return the whole table in float32."""
        return real_values(self.stored(outputs), self.spec(outputs))

    def narrowed(self, outputs: Outputs) -> "Source":
        """Return this source without the column orders that `outputs` rule out."""
        return self


@dataclass(frozen=True)
class Part(Source):
    """One output, which holds some or all of the table's columns."""

    output: int
    columns: int
    transposed: bool = False  # (B, columns, N)
    batchless: bool = False

    def stored(self, outputs: Outputs) -> NDArray[Any]:
        values = outputs.stored[self.output]
        images = 1 if self.batchless else len(values)
        if self.transposed:
            return values.reshape(images, self.columns, -1).swapaxes(1, 2)
        return values.reshape(images, -1, self.columns)

    def spec(self, outputs: Outputs) -> TensorSpec:
        return outputs.specs[self.output]


@dataclass(frozen=True)
class CellOffsets(Source):
    """YOLOX's rows, level by level: the centre's offset from its cell and the size's logarithm, both in cells."""

    table: Part
    strides: Sequence[int]
    origin: float = 0  # where in its cell an offset starts: YOLOX uses the corner, and some of its relatives 0.5

    def stored(self, outputs: Outputs) -> Floats:
        grids = [np.indices(grid_of(outputs.canvas, stride), np.float32)[::-1] for stride in self.strides]
        cells = np.concatenate([grid.reshape(2, -1).T for grid in grids]) + self.origin
        strides = np.repeat(np.array(self.strides, np.float32), [grid[0].size for grid in grids])[:, None]
        table = self.table.read(outputs)
        with np.errstate(over="ignore"):  # the run reports it, if the row passes
            boxes = (table[..., :2] + cells) * strides, np.exp(table[..., 2:4]) * strides
        return np.concatenate([*boxes, table[..., 4:]], axis=-1)


@dataclass(frozen=True)
class BoxesAndScores(Source):
    """Boxes in one output, a score for each class in another, and perhaps objectness in a third."""

    boxes: Part
    scores: Part
    objectness: Part | None = None
    activation: str | None = None  # `sigmoid` or `softmax`, if the scores are logits
    background: int | None = None  # the column of the class "no object", 0 or -1
    best_class_only: bool = False

    @property
    def batchless(self) -> bool:
        return self.boxes.batchless

    def stored(self, outputs: Outputs) -> Floats:
        scores = self.scores.read(outputs)
        if self.activation:
            scores = (softmax if self.activation == "softmax" else sigmoid)(require_finite(scores))
        if self.background is not None:
            scores = np.delete(scores, self.background, axis=-1)
        if self.best_class_only:
            scores = scores * (scores.argmax(axis=-1)[..., None] == np.arange(scores.shape[-1]))
        objectness = [self.objectness.read(outputs)] if self.objectness else []
        return np.concatenate([self.boxes.read(outputs), *objectness, scores], axis=-1)


class ColumnOrder(NamedTuple):
    box: int  # its first column
    score: int
    class_index: int

    def fits(self, rows: Floats) -> bool:
        classes = rows[:, self.class_index]
        return within(classes - np.rint(classes), -1e-4, 1e-4) and within(rows[:, self.score], -1, 1.05)  # -1 pads


BOX_FIRST = (ColumnOrder(0, 4, 5), ColumnOrder(0, 5, 4))
BOX_ANYWHERE = (*BOX_FIRST, ColumnOrder(2, 1, 0), ColumnOrder(2, 0, 1))


@dataclass(frozen=True)
class Lists(Source):
    """Boxes with one score and one class each, as rows of box, score and class. Exporters order those in many ways.

    A blank canvas may give no row, so the order is told from real ones: a class is whole, and a score lies in 0-1.
    """

    parts: Sequence[Part]
    orders: Sequence[ColumnOrder]
    count: int | None = None  # the output that says how many of each image's rows are real

    @property
    def batchless(self) -> bool:
        return self.parts[0].batchless

    def stored(self, outputs: Outputs) -> Floats:
        table = self._joined(outputs)
        orders = self._fitting(table)
        box, score, class_index = orders[0]
        if len(orders) > 1 and (table[..., [order.score for order in orders]] > 0).any():
            raise InputError(
                "the model's values do not show which column is the score and which the class; export it with rows of "
                "(B, N, 6): box, score, class"
            )
        return table[..., [*range(box, box + 4), score, class_index]]

    def narrowed(self, outputs: Outputs) -> Source:
        return dataclasses.replace(self, orders=self._fitting(self._joined(outputs)))

    def _fitting(self, table: Floats) -> Sequence[ColumnOrder]:
        if len(self.orders) == 1:
            return self.orders
        rows = require_finite(table).reshape(-1, LISTED_COLUMNS)
        if not (fitting := [order for order in self.orders if order.fits(rows)]):
            raise InputError("the model lists boxes, but not with a score in 0-1 and a whole class index for each")
        return fitting

    def _joined(self, outputs: Outputs) -> Floats:
        table = np.concatenate([part.read(outputs) for part in self.parts], axis=-1)
        if self.count is not None:  # the other rows may hold anything
            table[np.arange(table.shape[1]) >= np.rint(outputs.real(self.count)).reshape(-1, 1)] = 0
        if table.shape[2] != INDEXED_COLUMNS:
            return table
        images = table[0, :, 0]
        real = np.logical_and.accumulate(images >= 0)  # OpenVINO's list ends at an index of -1
        if (images[real] != np.rint(images[real])).any():
            raise InputError("the first of the model's seven columns must be the index of the image")
        own = real & (images == np.arange(outputs.batch)[:, None])
        return np.where(own[..., None], table[:, :, 1:], np.float32(0))
