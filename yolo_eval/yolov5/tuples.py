"""A `Result` as the tuples that YOLOv5's `run()` functions return."""

import math
from collections.abc import Sequence
from typing import TypeAlias

import numpy as np

from yolo_eval.core.errors import InputError
from yolo_eval.core.records import Floats
from yolo_eval.core.result import Result

RunTuple: TypeAlias = tuple[tuple[float, ...], Floats, tuple[float, float, float]]
OFFICIAL_ANNOTATIONS = ("annotations", "instances_val2017.json")


class DivergedError(Exception):
    """A live model gave NaN or infinity in FP32. Its epoch scores zero, and the training goes on."""

    def __init__(self, class_count: int) -> None:
        self.class_count = class_count

    def as_tuple(self, shapes: Sequence[str], with_loss: bool) -> RunTuple:
        losses = [math.nan if with_loss else 0.0] * (2 + len(shapes))
        return (*[0.0] * 4 * len(shapes), *losses), np.zeros(self.class_count), (0.0, 0.0, 0.0)


def as_tuple(result: Result, shapes: Sequence[str] = ("boxes",)) -> RunTuple:
    """`((P, R, mAP50 and mAP50-95 of each shape, losses), the shapes' summed AP by class, times)`."""
    figures: list[float] = []
    maps = np.zeros(len(result.names))
    annotations = result.coco_ids.annotations if result.coco_ids else None
    for name in shapes:
        if name not in result.shapes or (by_class := result.shapes[name].curves) is None:
            own_run = "yolo_eval.run" if result.boxes else "yolo_eval.classify.run"
            raise InputError(f"{result.settings.weights[0]} predicts no {name}: use {own_run} or evaluate")
        shape = result.shapes[name].shape
        figures += [result.metrics[shape.prefix + figure] for figure in shape.table]
        if result.settings.save_json and annotations and annotations.parts[-2:] == OFFICIAL_ANNOTATIONS:
            figures[-2:] = [result.coco[shape.iou_type or ""].figures[figure] or 0.0 for figure in ("ap50", "ap")]
        own = np.full(len(maps), figures[-1])
        own[by_class.classes] = by_class.ap.mean(axis=1)
        maps += own
    assert result.speed is not None
    times = result.speed.preprocess_ms, result.speed.inference_ms, result.speed.nms_ms
    return (*figures, *(result.losses or [0.0] * (2 + len(shapes)))), maps, times
