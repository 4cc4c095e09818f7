"""What a protocol must decide."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from yolo_eval.core.records import Floats, Ints, Overlaps


@dataclass(frozen=True)
class Curves:
    """Precision-recall curves of one class, a row for each IoU threshold or resample. Each is a step for each hit."""

    recall: Floats  # (curves, steps) where each step ends
    precision: Floats  # (curves, steps) the precision there
    last_precision: Floats  # (curves,) after the last detection; 0 where nothing may be credited past its recall

    def best_precision_past(self, recalls: Floats) -> Floats:
        """(curves, recalls): the best precision at any greater recall, or 0 where the curve does not reach one."""
        rows, steps = self.recall.shape
        if steps < 3 * len(recalls):
            passed = np.searchsorted(recalls, self.recall)  # how many of `recalls` lie before each step's end
            heights = np.hstack([envelope(self.precision), np.zeros((rows, 1))])
            widths = np.diff(passed, axis=1, prepend=0, append=len(recalls))
            return np.repeat(heights, widths.ravel()).reshape(rows, -1)
        # A long curve is first cut down to the best of each stretch between two of `recalls`.
        best = np.zeros((rows, len(recalls)))
        for row, recall, precision in zip(best, self.recall, self.precision, strict=True):
            starts = np.searchsorted(recall, recalls, "right")
            starts = starts[starts < steps]
            row[: len(starts)] = np.maximum.reduceat(precision, starts)
        return envelope(best)


def envelope(precision: Floats) -> Floats:
    """The best precision at each rank or any later one, along the last axis."""
    return np.maximum.accumulate(precision[..., ::-1], axis=-1)[..., ::-1]


class Protocol(ABC):
    defaults: ClassVar[Mapping[str, Any]] = {}  # the settings whose defaults differ from those of `Settings`

    @abstractmethod
    def round_side(self, side: float) -> int:
        """The whole pixels of a resized image's side."""

    @abstractmethod
    def match(self, overlaps: Overlaps, label_count: int, ious: Floats) -> Ints:
        """(labels, T): the detection that finds each label at each IoU threshold, or -1.

        An image's detections come by falling score, and none may take a label from an earlier one.
        """

    @abstractmethod
    def average_precision(self, curves: Curves) -> Floats:
        """The AP of each curve."""

    @abstractmethod
    def precision_at(self, curves: Curves, recalls: Floats) -> Floats:
        """Each curve at even `recalls` from 0 to 1, as it is plotted."""
