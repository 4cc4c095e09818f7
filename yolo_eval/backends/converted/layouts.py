"""The layouts that a converted model's outputs can have, and how each is read. `recognition.py` chooses one."""

import dataclasses
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from yolo_eval.backends.converted.feature_maps import FeatureMap
from yolo_eval.backends.converted.heads import DenseRows, ListedBoxes, real_values
from yolo_eval.backends.converted.raw_levels import JoinedLevels, SeparateLevels
from yolo_eval.backends.row_evidence import Canvas
from yolo_eval.backends.runtimes.protocol import TensorSpec
from yolo_eval.core.records import Floats
from yolo_eval.core.settings import Kind
from yolo_eval.ops.heads import Head, Prediction, RawLevel

Outputs = Sequence[NDArray[Any]]


@dataclass(frozen=True, kw_only=True)
class Layout(ABC):
    honoured_settings: ClassVar[tuple[str, ...]] = ()  # those that only some layouts use

    specs: Sequence[TensorSpec]
    class_count: int

    @property
    @abstractmethod
    def kind(self) -> Kind: ...

    @property
    def stride(self) -> int:
        """The largest stride that the outputs show, or 0 if they show none."""
        return 0

    @abstractmethod
    def read(self, outputs: Outputs, canvas: Canvas) -> Prediction: ...

    def _real(self, outputs: Outputs, index: int) -> Floats:
        return real_values(outputs[index], self.specs[index])


@dataclass(frozen=True, kw_only=True)
class ClassScores(Layout):
    probabilities: bool

    @property
    def kind(self) -> Kind:
        return "classify"

    def read(self, outputs: Outputs, canvas: Canvas) -> Prediction:
        scores = self._real(outputs, 0).reshape(-1, self.class_count)
        # Probabilities become logits by their logarithm, which a later softmax undoes.
        return Prediction(logits=np.log(scores.clip(np.finfo(np.float32).tiny)) if self.probabilities else scores)


@dataclass(frozen=True, kw_only=True)
class Detector(Layout):
    prototypes: FeatureMap | None

    @property
    def kind(self) -> Kind:
        return "segment" if self.prototypes else "detect"

    def read(self, outputs: Outputs, canvas: Canvas) -> Prediction:
        prototypes = self.prototypes.view(self._real(outputs, self.prototypes.output)) if self.prototypes else None
        return Prediction(self._heads(outputs, canvas), prototypes)

    @abstractmethod
    def _heads(self, outputs: Outputs, canvas: Canvas) -> list[Head]: ...


@dataclass(frozen=True, kw_only=True)
class Table(Detector):
    """A detector whose boxes are in one (B, N, columns) output."""

    honoured_settings = ("box_units",)

    output: int
    transposed: bool  # (B, columns, N)

    def _stored(self, outputs: Outputs) -> NDArray[Any]:
        return outputs[self.output].swapaxes(1, 2) if self.transposed else outputs[self.output]


@dataclass(frozen=True, kw_only=True)
class Decoded(Table):
    """Rows of a decoded box and a score for every class."""

    has_objectness: bool
    normalised: bool
    corners: bool
    columns: Sequence[int] | None  # the columns to keep, if the rows also hold landmarks

    def _heads(self, outputs: Outputs, canvas: Canvas) -> list[Head]:
        stored = self._stored(outputs)[..., self.columns or slice(None)]
        units = canvas if self.normalised else None
        return [DenseRows(stored, self.specs[self.output], self.class_count, self.has_objectness, units, self.corners)]


@dataclass(frozen=True, kw_only=True)
class Listed(Table):
    """Rows of two corners, one score and a class index."""

    box_units: str | None
    anchors_per_cell: int | None  # None if the model lists only selected boxes, and not one for every cell
    suppressed: bool

    def read(self, outputs: Outputs, canvas: Canvas) -> Prediction:
        return dataclasses.replace(super().read(outputs, canvas), suppressed=self.suppressed)

    def rows(self, outputs: Outputs) -> Floats:
        return real_values(self._stored(outputs), self.specs[self.output])

    def _heads(self, outputs: Outputs, canvas: Canvas) -> list[Head]:
        return [ListedBoxes(self.rows(outputs), self.class_count, canvas, self.box_units)]


@dataclass(frozen=True, kw_only=True)
class Raw(Detector):
    """YOLOv5's detection levels before decoding."""

    honoured_settings = ("anchors",)

    levels: SeparateLevels | JoinedLevels
    anchors: Floats  # (levels, anchors, 2)
    squashed: bool

    @property
    def stride(self) -> int:
        return self.levels.strides[-1]

    def _heads(self, outputs: Outputs, canvas: Canvas) -> list[Head]:
        coefficients = self.prototypes.channels[0] if self.prototypes else 0
        levels = self.levels.cells(lambda output: self._real(outputs, output), canvas)
        return [
            RawLevel(cells, anchors, stride, coefficients, self.squashed)
            for cells, anchors, stride in zip(levels, self.anchors, self.levels.strides, strict=True)
        ]
