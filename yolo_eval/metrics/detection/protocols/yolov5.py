"""The rules of YOLOv5's val.py."""

import math

import numpy as np

from yolo_eval.core.records import Floats, Ints, Overlaps
from yolo_eval.metrics.detection.protocols.base import Curves, Protocol
from yolo_eval.ops.matching import match_best_labels

_RECALLS = np.linspace(0, 1, 101)


class Yolov5(Protocol):
    """Past the last hit, a curve runs in a straight line from its last precision down to 0 at recall 1."""

    def round_side(self, side: float) -> int:
        return math.ceil(side)

    def match(self, overlaps: Overlaps, label_count: int, ious: Floats) -> Ints:
        return match_best_labels(overlaps, label_count, ious)

    def average_precision(self, curves: Curves) -> Floats:
        # Rare classes often score exactly 0.2985 or the like, so the order of these operations decides a printed digit.
        sampled = self.precision_at(curves, _RECALLS)
        return (np.diff(_RECALLS) * (sampled[:, 1:] + sampled[:, :-1]) / 2).sum(axis=1)

    def precision_at(self, curves: Curves, recalls: Floats) -> Floats:
        reached, last = curves.recall[:, -1:], curves.last_precision[:, None]
        slope = np.divide(-last, 1 - reached, out=np.zeros_like(reached), where=reached < 1)
        sampled = np.where(recalls < reached, curves.best_precision_past(recalls), slope * (recalls - reached) + last)
        sampled[:, -1] = 0
        return sampled
