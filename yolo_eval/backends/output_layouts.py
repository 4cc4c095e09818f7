"""How each layout of outputs becomes a `Prediction`. `recognition.py` chooses among them."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from yolo_eval.backends.exported_heads import DenseRows, FinalDetections, real_values
from yolo_eval.backends.feature_maps import FeatureMap
from yolo_eval.backends.runtimes.protocol import TensorSpec
from yolo_eval.core.records import Floats
from yolo_eval.core.settings import Kind
from yolo_eval.ops.heads import Head, Prediction, RawLevel

Outputs = Sequence[NDArray[Any]]
Canvas = tuple[int, int]  # height, width


@dataclass(frozen=True, kw_only=True)
class Layout(ABC):
    specs: Sequence[TensorSpec]
    class_count: int

    @property
    @abstractmethod
    def kind(self) -> Kind: ...

    @property
    def stride(self) -> int:
        """The largest that the outputs show."""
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
        # The softmax of a probability's logarithm is the probability.
        return Prediction(logits=np.log(scores.clip(np.finfo(np.float32).tiny)) if self.probabilities else scores)


@dataclass(frozen=True, kw_only=True)
class Detector(Layout):
    prototypes: FeatureMap | None

    @property
    def kind(self) -> Kind:
        return "segment" if self.prototypes else "detect"

    def read(self, outputs: Outputs, canvas: Canvas) -> Prediction:
        prototypes = self.prototypes.view(self._real(outputs, self.prototypes.output)) if self.prototypes else None
        return Prediction(self._heads(outputs, canvas), prototypes, suppressed=isinstance(self, EndToEnd))

    @abstractmethod
    def _heads(self, outputs: Outputs, canvas: Canvas) -> list[Head]: ...


@dataclass(frozen=True, kw_only=True)
class Decoded(Detector):
    output: int
    transposed: bool  # (B, columns, N)
    has_objectness: bool
    normalised: bool

    def _heads(self, outputs: Outputs, canvas: Canvas) -> list[Head]:
        stored = outputs[self.output].swapaxes(1, 2) if self.transposed else outputs[self.output]
        units = canvas if self.normalised else None
        return [DenseRows(stored, self.specs[self.output], self.class_count, self.has_objectness, units)]


@dataclass(frozen=True, kw_only=True)
class EndToEnd(Detector):
    output: int
    box_units: str | None

    def _heads(self, outputs: Outputs, canvas: Canvas) -> list[Head]:
        return [FinalDetections(self._real(outputs, self.output), self.class_count, canvas, self.box_units)]


@dataclass(frozen=True, kw_only=True)
class Raw(Detector):
    levels: Sequence[FeatureMap]
    anchors: Floats  # (levels, anchors, 2)
    squashed: bool

    @property
    def stride(self) -> int:
        return self.levels[-1].stride

    def _heads(self, outputs: Outputs, canvas: Canvas) -> list[Head]:
        coefficients = self.prototypes.channels[0] if self.prototypes else 0
        return [
            RawLevel(self.cells(outputs, level), anchors, level.stride, coefficients, self.squashed)
            for level, anchors in zip(self.levels, self.anchors, strict=True)
        ]

    def cells(self, outputs: Outputs, level: FeatureMap) -> Floats:
        """One level as (B, anchors, ny, nx, columns)."""
        values = level.view(self._real(outputs, level.output))
        return np.moveaxis(values.reshape(len(values), self.anchors.shape[1], -1, *values.shape[-2:]), 2, -1)
