"""Objects as the COCO protocol wants them: x, y, w, h boxes, areas, and run-length masks."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from yolo_eval.core.errors import InputError
from yolo_eval.core.records import Floats, Instances, Ints, Rle
from yolo_eval.metrics.arrays import as_numpy
from yolo_eval.metrics.detection.inputs import BatchReader
from yolo_eval.metrics.table import Table
from yolo_eval.ops.boxes import corners_to_centres
from yolo_eval.ops.masks import rle

SCORE_DECIMALS = 5  # in a saved JSON


@dataclass(frozen=True)
class CocoReader:
    iou_type: str
    box_format: str
    class_count: int | None
    keypoint_count: int

    def detections(self, objects: BatchReader, sizes: Ints) -> Table:
        """Boxes, classes and scores, with masks or keypoints where `iou_type` needs them.

        A detection's area is its box's unless it is stated. Masks and keypoints have no other use for the box, so they
        get a stand-in with the stated area or, without a box, with that of the mask or of the keypoints' extent.
        """
        columns = self._shapes(objects, sizes, needs_boxes=self.iou_type == "bbox")
        boxes, areas = columns["boxes"], _stated_areas(objects)
        if self.iou_type != "bbox":
            unknown = np.isnan(areas) & np.isnan(boxes[:, 0])
            if self.iou_type == "segm":
                areas[unknown] = _mask_areas(columns["masks"][unknown])
            else:
                areas[unknown] = np.ptp(columns["keypoints"][unknown, :, :2], axis=1).prod(axis=1)
            replaced = ~np.isnan(areas)
            boxes[replaced] = (0, 0, 0, 1)
            boxes[replaced, 2] = areas[replaced]
        else:
            columns["areas"] = areas
        return Table(objects.counts, Instances(**columns, scores=objects.numbers("scores", dtype=np.float64)))

    def labels(self, objects: BatchReader, sizes: Ints) -> Table:
        """The same with crowd flags and areas: as stated, else the mask's as in COCO's annotations, else the box's."""
        columns, areas = self._shapes(objects, sizes, needs_boxes=self.iou_type != "segm"), _stated_areas(objects)
        if (columns["boxes"][:, 2:] < 0).any():
            raise InputError(f"labels hold `boxes` with a negative width or height: is box_format {self.box_format!r}?")
        unknown = np.isnan(areas)
        if self.iou_type == "segm":
            areas[unknown] = _mask_areas(columns["masks"][unknown])
            columns["boxes"] = np.nan_to_num(columns["boxes"])
        else:
            areas[unknown] = columns["boxes"][unknown, 2:].prod(axis=1)
        if self.iou_type == "keypoints":
            columns["ignored"] = objects.flags("difficult")
        return Table(objects.counts, Instances(**columns, areas=areas, crowd=objects.flags("crowd")))

    def _shapes(self, objects: BatchReader, sizes: Ints, needs_boxes: bool) -> dict[str, NDArray[Any]]:
        """Classes, x y w h boxes (NaN where there is none), and masks or keypoints."""
        if needs_boxes:
            boxes = objects.numbers("boxes", (4,), np.float64)
        else:
            boxes = objects.column("boxes", (4,), default=np.nan).astype(np.float64)
            boxes[~np.isfinite(boxes).all(axis=1)] = np.nan
        if self.box_format == "xyxy":
            for axis in (0, 1):  # a column at a time is several times as fast
                boxes[:, axis + 2] -= boxes[:, axis]
        columns: dict[str, NDArray[Any]] = {"classes": objects.classes(self.class_count), "boxes": boxes}
        if self.iou_type == "segm":
            columns["masks"] = _run_length_masks(objects, sizes)
        if self.iou_type == "keypoints":
            columns["keypoints"] = objects.numbers("keypoints", (self.keypoint_count, 3), np.float64)
        return columns


def image_sizes(sizes: Any, *batches: BatchReader) -> Ints:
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


def _stated_areas(objects: BatchReader) -> Floats:
    return objects.column("areas", default=np.nan).astype(np.float64)


def _mask_areas(masks: NDArray[np.object_]) -> list[int]:
    return [rle.area(mask) for mask in masks]


def _each(masks: Any) -> Any:
    return masks if isinstance(masks, Sequence) else as_numpy(masks)


def _own_size(mask: Any) -> list[int] | None:
    if isinstance(mask, Mapping):
        return rle.stated_size(mask)
    return None if isinstance(mask, Sequence) else list(as_numpy(mask).shape[-2:])


def _run_length_masks(objects: BatchReader, sizes: Ints) -> NDArray[np.object_]:
    encoded: list[Rle] = []
    for index, (masks, count, size) in enumerate(
        zip(objects.field("masks"), objects.counts, sizes.tolist(), strict=True)
    ):
        masks = () if masks is None else _each(masks)
        if len(masks) != count:
            raise InputError(f"{objects.what}[{index}] has {len(masks)} `masks` for {count} objects")
        try:
            encoded += [mask.copy() if rle.is_compressed(mask, size) else encode_mask(mask, size) for mask in masks]
        except (InputError, ValueError) as error:
            raise InputError(f"{objects.what}[{index}]: {error}") from None
    return np.fromiter(encoded, object, len(encoded))


def encode_mask(mask: Any, size: list[int]) -> Rle:
    """COCO's compressed form of a run-length mask, polygons, or a binary array."""
    if (own_size := _own_size(mask)) not in (None, size):
        raise InputError(f"a mask of size {own_size} does not fit an image of size {size}")
    if isinstance(mask, Mapping):
        return rle.compressed(mask, size)
    if isinstance(mask, Sequence):
        if not all(size):
            raise InputError("polygons need the image's (height, width): give `sizes`")
        outlines = [as_numpy(polygon).astype(np.float64) for polygon in mask]
        if not all(outline.ndim and outline.size % 2 == 0 and np.isfinite(outline).all() for outline in outlines):
            raise InputError("a mask's polygons must be a list of lists of finite x, y pairs")
        return rle.from_polygons(outlines, size)
    pixels = as_numpy(mask)
    if pixels.shape == (1, *size):  # as torchvision's models give them
        pixels = pixels[0]
    if pixels.shape != tuple(size) or not _is_binary(pixels):
        raise InputError("mask arrays must be (height, width) and binary: threshold them first")
    return rle.from_pixels(pixels != 0)


def _is_binary(pixels: NDArray[Any]) -> bool:
    """Integers may mark the object with any one value, such as 255. Several values are a soft mask, or many objects."""
    if pixels.dtype == bool:
        return True
    inside = 1 if pixels.dtype.kind == "f" else pixels.max(initial=1)
    return np.count_nonzero(pixels) == np.count_nonzero(pixels == inside)


def coco_boxes(detections: Instances) -> tuple[Floats, Floats]:
    """Left, top, width and height to 3 decimals, and scores to 5: what the JSON holds and the COCO protocol scores."""
    assert detections.scores is not None
    boxes = corners_to_centres(detections.boxes)
    boxes[:, :2] -= boxes[:, 2:] / 2  # by way of the centre, because YOLOv5's float32 rounding shows in the decimals
    return boxes.astype(np.float64).round(3), detections.scores.astype(np.float64).round(SCORE_DECIMALS)


def coco_keypoints(detections: Instances) -> Floats | None:
    """(N, K, 3) float64. Where the model predicts no visibility, every point counts as visible."""
    if detections.keypoints is None:
        return None
    points = np.ones((*detections.keypoints.shape[:2], 3))
    points[..., : detections.keypoints.shape[2]] = detections.keypoints
    return points
