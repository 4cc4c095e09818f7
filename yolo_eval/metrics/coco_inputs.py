"""Objects as the COCO protocol wants them: x, y, w, h boxes, areas, and run-length masks."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from yolo_eval.core.errors import InputError
from yolo_eval.core.records import Floats, Ints, Rle
from yolo_eval.metrics.arrays import as_numpy
from yolo_eval.metrics.instances import Objects
from yolo_eval.metrics.table import Table


def coco_table(
    objects: Objects, iou_type: str, box_format: str, class_count: int | None, sizes: Ints, keypoint_count: int
) -> Table:
    """Boxes, classes and areas (NaN where it is the box's), with masks or keypoints where `iou_type` needs them.

    Unless stated, an area is what pycocotools gives a result: its box's if it has one, else its mask's, else that of
    its keypoints' extent. A label's mask comes before its box, as in COCO's annotations.
    """
    columns: dict[str, NDArray[Any]] = {"classes": objects.classes(class_count)}
    areas = objects.column("areas", default=np.nan).astype(np.float64)
    if iou_type == "bbox":
        boxes = objects.numbers("boxes", (4,), np.float64)
    else:
        boxes = objects.column("boxes", (4,), default=np.nan).astype(np.float64)
    if box_format == "xyxy":
        boxes[:, 2:] -= boxes[:, :2]
    if iou_type == "segm":
        from pycocotools import mask as rle

        masks = columns["masks"] = _run_length_masks(objects, sizes)
        boxless = np.isnan(boxes[:, 0])
        unmeasured = np.isnan(areas) & (boxless | (objects.what == "labels"))
        areas[unmeasured] = [rle.area(mask) for mask in masks[unmeasured]]
        boxes[boxless] = np.reshape([rle.toBbox(mask) for mask in masks[boxless]], (-1, 4))
    if iou_type == "keypoints":
        columns["keypoints"] = objects.numbers("keypoints", (keypoint_count, 3), np.float64)
        if objects.what == "labels" and np.isnan(boxes).any():
            raise InputError("labels need `boxes` beside their keypoints: COCO's similarity depends on them")
        boxes = np.where(np.isnan(boxes), _extents(columns["keypoints"][..., :2]), boxes)
    if iou_type != "bbox" and not np.isfinite(boxes).all():
        raise InputError(f"{objects.what} hold `boxes` that are NaN or infinite")
    return Table(objects.counts, {**columns, "boxes": boxes, "areas": areas})


def image_sizes(sizes: Any, *batches: Objects) -> Ints:
    """(images, 2) heights and widths: as given, else those of an image's first mask that has one, else zeros."""
    if sizes is not None:
        given = as_numpy(sizes).astype(np.int64)
        if given.shape[1:] != (2,):
            raise InputError(f"`sizes` must hold a (height, width) for each image, not shape {given.shape}")
        return given
    found = np.zeros((len(batches[0].counts), 2), np.int64)
    for index, groups in enumerate(zip(*(objects.field("masks") for objects in batches), strict=True)):
        masks = (mask for group in groups if group is not None for mask in _each(group))
        found[index] = next(filter(None, map(_own_size, masks)), 0)
    return found


def _extents(points: Floats) -> Floats:
    low, high = points.min(axis=1), points.max(axis=1)
    return np.hstack([low, high - low])


def _each(masks: Any) -> Any:
    return masks if isinstance(masks, Sequence) else as_numpy(masks)


def _own_size(mask: Any) -> list[int] | None:
    if isinstance(mask, Mapping):
        return list(mask["size"])
    return None if isinstance(mask, Sequence) else list(as_numpy(mask).shape[-2:])


def _run_length_masks(objects: Objects, sizes: Ints) -> NDArray[np.object_]:
    encoded: list[Rle] = []
    for index, (masks, count, size) in enumerate(
        zip(objects.field("masks"), objects.counts, sizes.tolist(), strict=True)
    ):
        masks = () if masks is None else _each(masks)
        if len(masks) != count:
            raise InputError(f"{objects.what}[{index}] has {len(masks)} `masks` for {count} objects")
        try:
            encoded.extend(_encode(mask, size) for mask in masks)
        except InputError as error:
            raise InputError(f"{objects.what}[{index}]: {error}") from None
    return np.fromiter(encoded, object, len(encoded))


def _encode(mask: Any, size: list[int]) -> Rle:
    """COCO's compressed form of a run-length mask, polygons, or a binary array."""
    if isinstance(mask, Mapping) and list(mask["size"]) == size and isinstance(mask["counts"], str | bytes):
        return {"size": size, "counts": mask["counts"]}

    from pycocotools import mask as rle

    if (own_size := _own_size(mask)) not in (None, size):
        raise InputError(f"a mask of size {own_size} does not fit an image of size {size}")
    if isinstance(mask, Mapping):
        return rle.frPyObjects(dict(mask), *size)
    if isinstance(mask, Sequence):
        if not all(size):
            raise InputError("polygons need the image's (height, width): give `sizes`")
        # pycocotools would read a two-point polygon as a box, and fails on none.
        polygons = [np.ravel(polygon).tolist() for polygon in mask if np.size(polygon) >= 6]
        return rle.merge(rle.frPyObjects(polygons or [[0.0] * 6], *size))
    pixels = as_numpy(mask)
    if pixels.shape != tuple(size) or (pixels.dtype.kind == "f" and ((pixels != 0) & (pixels != 1)).any()):
        raise InputError("mask arrays must be (height, width) and binary: threshold them first")
    return rle.encode(np.asfortranarray(pixels != 0).view(np.uint8))
