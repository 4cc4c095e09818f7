"""Heads for outputs that a converted model has decoded itself. Only rows above the threshold are dequantised."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from yolo_eval.backends.row_evidence import LARGEST_NORMALISED
from yolo_eval.backends.runtimes.protocol import TensorSpec
from yolo_eval.core.errors import InputError
from yolo_eval.core.records import Floats, Ints
from yolo_eval.ops.arrays import require_finite
from yolo_eval.ops.boxes import corners_to_centres
from yolo_eval.ops.heads import OBJECTNESS

FEWEST_TELLING_ROWS = 3


def real_values(stored: NDArray[Any], spec: TensorSpec) -> Floats:
    """Return a tensor, or a part of one, as float32, undoing its quantisation."""
    values = stored.astype(np.float32, copy=False)
    return (values - spec.zero_point) * np.float32(spec.scale) if spec.scale else values


def _to_pixels(boxes: Floats, canvas: tuple[int, int]) -> None:
    boxes *= np.array(canvas[::-1] * 2, np.float32)


@dataclass(frozen=True)
class DenseRows:
    """A row for every anchor or cell: cx, cy, w, h, objectness if there is one, class scores, mask coefficients."""

    stored: NDArray[Any]  # (B, N, columns), in any memory order
    spec: TensorSpec
    class_count: int
    has_objectness: bool
    normalised_to: tuple[int, int] | None  # the canvas's size if boxes are normalised, or None if they are in pixels
    corners: bool  # the box is x1, y1, x2, y2

    def rows_above(self, objectness: float) -> tuple[Ints, Floats]:
        # Without objectness, the best class score says which rows can yield a candidate.
        scores = self.stored[..., OBJECTNESS : OBJECTNESS + self.class_count]
        best = scores[..., 0] if self.has_objectness else scores.max(axis=-1)
        images, indices = np.nonzero(require_finite(real_values(best, self.spec)) > objectness)
        rows = require_finite(real_values(self.stored[images, indices], self.spec))
        if self.normalised_to:
            _to_pixels(rows[:, :4], self.normalised_to)
        if self.corners:
            rows[:, :4] = corners_to_centres(rows[:, :4])
        return images, rows if self.has_objectness else np.insert(rows, OBJECTNESS, 1, axis=1)


@dataclass(frozen=True)
class ListedBoxes:
    """Boxes of one class each: x1, y1, x2, y2, score, class, mask coefficients."""

    values: Floats  # (B, N, columns)
    class_count: int
    canvas: tuple[int, int]
    box_units: str | None  # if this is None, the size of each call's boxes decides

    def rows_above(self, objectness: float) -> tuple[Ints, Floats]:
        scores = require_finite(self.values[..., 4])
        images, indices = np.nonzero(scores > max(objectness, 0))  # rows of zeros are padding
        found = require_finite(self.values[images, indices])
        _require_corners_score_class(found)
        small = np.abs(found[:, :4]).max(initial=0) <= LARGEST_NORMALISED
        if self.box_units == "normalised" or (self.box_units is None and small):
            _to_pixels(found[:, :4], self.canvas)
        classes = np.rint(found[:, 5:6])
        if ((classes < 0) | (classes >= self.class_count)).any():
            raise InputError(f"the model predicts class {classes.max():g}, but {self.class_count} classes are known")
        class_scores = (classes == np.arange(self.class_count)) * found[:, 4:5]
        certain = np.ones_like(classes)
        return images, np.hstack([corners_to_centres(found[:, :4]), certain, class_scores, found[:, 6:]])


def _require_corners_score_class(rows: Floats) -> None:
    """Refuse another order of columns. A model with NMS lists nothing for a blank canvas, so this needs real boxes."""
    if len(rows) >= FEWEST_TELLING_ROWS and (rows[:, 2:4] < rows[:, :2]).any(axis=1).mean() > 0.5:
        raise InputError("the model's six columns must be x1, y1, x2, y2, score, class, but its boxes are not corners")
    whole = (rows[:, 4:6] == np.rint(rows[:, 4:6])).all(axis=0)
    if whole[0] and not whole[1]:
        raise InputError("the model's six columns must be x1, y1, x2, y2, score, class, but its class comes fifth")
