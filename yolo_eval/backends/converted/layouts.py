"""The layouts that a converted model's outputs can have, and how each is read. `recognition.py` chooses one."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from yolo_eval.backends.converted.box_formats import ASK_FOR_FORMAT, CENTRES, TO_CENTRES
from yolo_eval.backends.converted.extras import NO_EXTRAS, Extras
from yolo_eval.backends.converted.feature_maps import JoinedLevels, SeparateLevels
from yolo_eval.backends.converted.outputs import Outputs, real_values
from yolo_eval.backends.converted.tables import CellOffsets, Source
from yolo_eval.backends.row_evidence import LARGEST_NORMALISED
from yolo_eval.core.errors import InputError
from yolo_eval.core.records import Floats, Ints
from yolo_eval.core.settings import Kind
from yolo_eval.ops.arrays import require_finite
from yolo_eval.ops.heads import OBJECTNESS, Prediction, RawLevel

FEWEST_TELLING_ROWS = 3


@dataclass(frozen=True, kw_only=True)
class Layout(ABC):
    honoured_settings: ClassVar[tuple[str, ...]] = ()  # those that only some layouts use

    class_count: int
    stride: int = 0  # the largest that the outputs show, or 0 if they show none
    extras: Extras = NO_EXTRAS

    @property
    def kind(self) -> Kind:
        return self.extras.kind

    @property
    def batchless(self) -> bool:
        return False

    @abstractmethod
    def read(self, outputs: Outputs) -> Prediction: ...


@dataclass(frozen=True, kw_only=True)
class ClassScores(Layout):
    probabilities: bool
    kind: Kind = "classify"

    def read(self, outputs: Outputs) -> Prediction:
        scores = outputs.real(0).reshape(-1, self.class_count)
        # Probabilities become logits by their logarithm, which a later softmax undoes.
        return Prediction(logits=np.log(scores.clip(np.finfo(np.float32).tiny)) if self.probabilities else scores)


@dataclass(frozen=True, kw_only=True)
class Table(Layout):
    """A detector whose rows form one (B, N, columns) table."""

    honoured_settings: ClassVar[tuple[str, ...]] = ("box_units", "box_format")
    settled_by: ClassVar[str] = ASK_FOR_FORMAT  # what the user can do if no real image shows `box_format`

    source: Source
    box_format: str | None  # None until real images have shown it
    suppressed: bool = False
    may_need_nms: bool = False  # `suppressed` is a guess until real images have shown it
    anchors_per_cell: int | None = None  # known only if `may_need_nms`, and if there is a row for every cell

    @property
    def batchless(self) -> bool:
        return self.source.batchless

    @property
    def is_open(self) -> bool:
        """Whether real images still have to show the box format, or whether the boxes need NMS."""
        return self.may_need_nms or self.box_format is None

    def read(self, outputs: Outputs) -> Prediction:
        return self.extras.prediction([TableHead(self, outputs)], outputs, self.suppressed)

    def _decode_boxes(self, rows: Floats, outputs: Outputs, normalised: bool) -> None:
        """Turn the boxes of `rows` into centre and size in pixels, in place."""
        if len(rows) and self.box_format is None:
            raise InputError(f"how to read the model's boxes is not known without a dataset: {self.settled_by}")
        rows[:, :4] = TO_CENTRES[self.box_format or CENTRES](rows[:, :4])
        if normalised:
            rows[:, :4] *= np.array(outputs.canvas[::-1] * 2, np.float32)
            self.extras.scale_keypoints(rows, outputs.canvas)

    @abstractmethod
    def rows_above(self, outputs: Outputs, objectness: float) -> tuple[Ints, Floats]:
        """As `Head.rows_above`, for the outputs of one call."""


@dataclass(frozen=True)
class TableHead:
    layout: Table
    outputs: Outputs

    def rows_above(self, objectness: float) -> tuple[Ints, Floats]:
        return self.layout.rows_above(self.outputs, objectness)


@dataclass(frozen=True, kw_only=True)
class Decoded(Table):
    """A row for every anchor, cell or query: a box, objectness if there is one, class scores, extras."""

    has_objectness: bool
    normalised: bool
    columns: Sequence[int] | None = None  # the columns to keep, if the rows also hold landmarks

    def rows_above(self, outputs: Outputs, objectness: float) -> tuple[Ints, Floats]:
        """Only the rows above the threshold are dequantised."""
        stored, spec = self.source.stored(outputs)[..., self.columns or slice(None)], self.source.spec(outputs)
        # Without objectness, the best class score says which rows can yield a candidate.
        scores = stored[..., OBJECTNESS : OBJECTNESS + self.class_count]
        best = scores[..., 0] if self.has_objectness else scores.max(axis=-1)
        images, indices = np.nonzero(require_finite(real_values(best, spec)) > objectness)
        rows = require_finite(real_values(stored[images, indices], spec))
        self._decode_boxes(rows, outputs, self.normalised)
        if self.has_objectness and self.extras.columns and not self.extras.prototypes:
            # NMS multiplies every later column by objectness, which is right only for scores and mask coefficients.
            rows[:, OBJECTNESS + 1 : -self.extras.columns] *= rows[:, OBJECTNESS, None]
            rows[:, OBJECTNESS] = 1
        return images, rows if self.has_objectness else np.insert(rows, OBJECTNESS, 1, axis=1)


@dataclass(frozen=True, kw_only=True)
class CellRows(Decoded):
    """YOLOX's rows, which their source decodes."""

    honoured_settings = ()
    settled_by = "pass --output-layout yolox if they are YOLOX's undecoded rows, with the --scale of its input"

    source: CellOffsets


@dataclass(frozen=True, kw_only=True)
class Listed(Table):
    """Boxes of one class each: box, score, class, extras."""

    box_units: str | None  # if this is None, the size of each call's boxes decides
    assumes_order: bool = False  # nothing has said or shown that the columns are x1, y1, x2, y2, score, class

    def stored_rows(self, outputs: Outputs) -> tuple[Ints, Floats]:
        """The rows that are not padding, as the model wrote them."""
        rows = self.source.read(outputs)
        images, indices = np.nonzero(require_finite(rows[..., 4]) > 0)
        return images, rows[images, indices]

    def rows_above(self, outputs: Outputs, objectness: float) -> tuple[Ints, Floats]:
        images, found = self.stored_rows(outputs)
        images, found = images[found[:, 4] > objectness], require_finite(found[found[:, 4] > objectness])
        if self.assumes_order:
            _require_corners_score_class(found)
        self._decode_boxes(found, outputs, (self.box_units or units_of(found)) == "normalised")
        classes = np.rint(found[:, 5])
        if ((classes < 0) | (classes >= self.class_count)).any():
            raise InputError(f"the model predicts class {classes.max():g}, but {self.class_count} classes are known")
        rows = rows_of_one_class(found[:, :4], found[:, 4], classes, self.class_count)
        return images, np.hstack([rows, found[:, 6:]])


def rows_of_one_class(centres: Floats, scores: Floats, classes: Floats, class_count: int) -> Floats:
    """Finished detections as a head's rows: objectness is 1, and every class but one scores 0."""
    class_scores = (classes[:, None] == np.arange(class_count)) * scores[:, None]
    return np.column_stack([centres, np.ones_like(scores), class_scores])


def units_of(listed: Floats) -> str:
    return "normalised" if np.abs(listed[:, :4]).max(initial=0) <= LARGEST_NORMALISED else "pixels"


def _require_corners_score_class(rows: Floats) -> None:
    """Refuse another order of columns. A model with NMS lists nothing for a blank canvas, so this needs real boxes."""
    if len(rows) >= FEWEST_TELLING_ROWS and (rows[:, 2:4] < rows[:, :2]).any(axis=1).mean() > 0.5:
        raise InputError(f"the model's six columns are a box, score and class, but not corners: {ASK_FOR_FORMAT}")
    whole = (rows[:, 4:6] == np.rint(rows[:, 4:6])).all(axis=0)
    if whole[0] and not whole[1]:
        raise InputError("the model's six columns must be x1, y1, x2, y2, score, class, but its class comes fifth")


@dataclass(frozen=True, kw_only=True)
class Raw(Layout):
    """YOLOv5's detection levels before decoding."""

    honoured_settings = ("anchors",)

    levels: SeparateLevels | JoinedLevels
    anchors: Floats  # (levels, anchors, 2)
    squashed: bool

    def read(self, outputs: Outputs) -> Prediction:
        levels = self.levels.cells(outputs)
        heads = [
            RawLevel(cells, anchors, stride, self.extras.columns, self.squashed)
            for cells, anchors, stride in zip(levels, self.anchors, self.levels.strides, strict=True)
        ]
        return self.extras.prediction(heads, outputs)
