"""A `Result` as the tuples that YOLOv5's `run()` functions return."""

from typing import TypeAlias

import numpy as np

from yolo_eval.core.errors import InputError
from yolo_eval.core.records import Floats
from yolo_eval.core.result import ClassAP, Result

RunTuple: TypeAlias = tuple[tuple[float, ...], Floats, tuple[float, float, float]]
OFFICIAL_ANNOTATIONS = ("annotations", "instances_val2017.json")


def detection_tuple(result: Result) -> RunTuple:
    """`((P, R, mAP50, mAP50-95, three losses), maps, times)`; a segmenter's masks are left out."""
    if result.boxes is None:
        raise InputError(f"{result.settings.weights[0]} is a classifier: use yolo_eval.classify.run or evaluate")
    scores, maps = _scores_and_maps(result, result.boxes, "", "bbox")
    return (*scores, *(result.losses or (0.0,) * 3)), maps, _times(result)


def segmentation_tuple(result: Result) -> RunTuple:
    """`((four box scores, four mask scores, four losses), box maps + mask maps, times)`."""
    if result.boxes is None or result.masks is None:
        raise InputError(f"{result.settings.weights[0]} predicts no masks: use yolo_eval.run or evaluate")
    box_scores, box_maps = _scores_and_maps(result, result.boxes, "", "bbox")
    mask_scores, mask_maps = _scores_and_maps(result, result.masks, "mask_", "segm")
    return (*box_scores, *mask_scores, *(result.losses or (0.0,) * 4)), box_maps + mask_maps, _times(result)


def _scores_and_maps(result: Result, classes: ClassAP, prefix: str, iou_type: str) -> tuple[list[float], Floats]:
    scores = [float(result.metrics[prefix + name]) for name in ("precision", "recall", "map50", "map50_95")]
    annotations = result.coco_ids.annotations if result.coco_ids else None
    if result.settings.save_json and annotations and annotations.parts[-2:] == OFFICIAL_ANNOTATIONS:
        scores[2:] = [result.coco[iou_type].figures[name] or 0.0 for name in ("ap50", "ap")]
    maps = np.full(len(result.names), scores[3])
    maps[classes.classes] = classes.ap.mean(axis=1)
    return scores, maps


def _times(result: Result) -> tuple[float, float, float]:
    assert result.speed is not None
    return result.speed.preprocess_ms, result.speed.inference_ms, result.speed.nms_ms
