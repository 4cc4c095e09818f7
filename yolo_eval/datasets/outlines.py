"""Objects' outlines: a label file's polygons, and COCO's polygons and run-length masks."""

from typing import Any

import numpy as np

from yolo_eval.core.records import Rle, Segmentation
from yolo_eval.datasets.files.headers import MAX_PIXELS
from yolo_eval.ops.boxes import corners_around, corners_to_coco
from yolo_eval.ops.masks import rle

_FARTHEST = 4  # times the image's size; drawing a polygon takes memory in proportion to its length
_UNKNOWN_SIDE = 1 << 14


def box_polygon(x: float, y: float, width: float, height: float) -> list[float]:
    """A box as a flat polygon."""
    return [x, y, x + width, y, x + width, y + height, x, y + height]


def polygon_area(polygon: list[float]) -> float:
    """The area inside a flat polygon."""
    x, y = np.reshape(polygon, (-1, 2)).T
    return float(abs(x @ np.roll(y, 1) - y @ np.roll(x, 1)) / 2)


def segmentation_area(segmentation: Segmentation) -> float:
    return rle.area(segmentation) if isinstance(segmentation, dict) else sum(map(polygon_area, segmentation))


def segmentation_box(segmentation: Segmentation) -> list[float]:
    """The x, y, w, h around a checked segmentation."""
    if isinstance(segmentation, dict):
        return list(rle.bounding_box(segmentation).tolist())
    return list(corners_to_coco(corners_around(np.concatenate(segmentation).reshape(-1, 2))).tolist())


def checked_segmentation(given: Any, height: int, width: int) -> Segmentation:
    """COCO's `segmentation` in a form that is safe to hand to its C code: polygons, or a compressed RLE.

    `height` and `width` are the image's, or 0 where unknown. Raises `ValueError` with the cause.
    """
    try:
        return _checked_rle(given, height, width) if isinstance(given, dict) else _polygons(given, max(height, width))
    except (TypeError, KeyError, IndexError, OverflowError):
        raise ValueError("`segmentation` must be a list of polygons, or an RLE with `size` and `counts`") from None


def _polygons(given: Any, side: int) -> list[list[float]]:
    polygons = []
    for part in given if isinstance(given[0], list) else [given]:
        if not isinstance(part, list):
            raise TypeError(part)
        points = np.array(part, np.float64).ravel()
        if len(points) % 2 or not (np.abs(points) <= _FARTHEST * (side or _UNKNOWN_SIDE)).all():
            raise ValueError("a polygon must be x, y pairs in or near the image")
        if len(points):
            polygons.append(np.resize(points, max(len(points), 6)).tolist())  # COCO takes four numbers for a box
    if not polygons:
        raise ValueError("its polygons have no points")
    return polygons


def _checked_rle(given: dict[str, Any], height: int, width: int) -> Rle:
    mask_h, mask_w = map(int, given["size"])
    if (height and width and (mask_h, mask_w) != (height, width)) or not 0 < mask_h * mask_w <= MAX_PIXELS:
        raise ValueError(f"its mask is {mask_w} x {mask_h} pixels and its image {width} x {height}")
    return rle.compressed(given, [mask_h, mask_w], check_text=True)
