"""What a protocol must decide."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

from yolo_eval.core.records import Floats, Ints, Overlaps


@dataclass(frozen=True)
class Curves:
    """Precision-recall curves of one class, a row for each IoU threshold or resample. Each is a step for each hit."""

    recall: Floats  # (curves, steps) where each step ends
    precision: Floats  # (curves, steps) its height, which is the best precision at that recall or beyond
    last_precision: Floats  # (curves,) after the last detection; 0 where nothing may be credited past its recall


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
