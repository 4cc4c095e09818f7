"""The masks, keypoints and rotated boxes of saved predictions."""

from collections.abc import Callable, Collection, Sequence

import numpy as np

from yolo_eval.commands.score.columns import SavedColumns
from yolo_eval.commands.score.formats.mask_files import as_rle
from yolo_eval.core.console import notice, warn
from yolo_eval.core.records import Floats, Instances, Ints, Rle
from yolo_eval.datasets.files.reading import BadFile
from yolo_eval.datasets.outlines import box_polygon
from yolo_eval.metrics.detection.coco_inputs import coco_keypoints
from yolo_eval.ops.boxes import corners_around, corners_to_coco
from yolo_eval.ops.masks import rle
from yolo_eval.ops.rotated import smallest_rotated_boxes

BOXES_FROM_SHAPES = "boxes-from-shapes"


def held_shapes(saved: SavedColumns, asked: Collection[str]) -> list[str]:
    """What the predictions hold besides boxes, as values of --iou-type."""
    objects = saved.objects
    held = [name for name, column in (("segm", objects.masks), ("keypoints", objects.keypoints)) if column is not None]
    if objects.rotated is not None:
        return ["rotated"]
    if saved.form != "txt" or not objects.masks or any(mask is None or len(mask) != 4 for mask in objects.masks):
        return held
    # No segmenter traces every object as an exact, slanted parallelogram.
    first, second, third, fourth = np.stack(objects.masks, axis=1)
    are_rotated = np.abs(first + third - second - fourth).max() < 1e-4 and (first != second).all(axis=1).any()
    return ["rotated"] if "rotated" in asked or (are_rotated and "segm" not in asked) else held


def with_scored_shapes(
    objects: Instances, iou_types: Collection[str], sizes: Ints, counts: Ints, locate: Callable[[int], str]
) -> Instances:
    """`objects` with a box in every row, and with the shapes of `iou_types` and no others.

    The images have these widths and heights as `sizes`, and `counts` objects each. `locate` names a row in a message.
    """
    rotated, masks = objects.rotated, None
    if "rotated" in iou_types and rotated is None:
        polygons = np.reshape(objects.masks or (), (-1, 4, 2)) * np.repeat(sizes, counts, axis=0)[:, None]
        rotated = smallest_rotated_boxes(polygons.astype(np.float32))
    elif polygon_count := sum(isinstance(mask, np.ndarray) for mask in objects.masks or ()):  # a txt row has no box
        _report_boxes_from(polygon_count, "polygons")
    boxless = np.flatnonzero(np.isnan(objects.boxes[:, 0]))
    if "segm" in iou_types or (len(boxless) and objects.masks is not None):
        masks = _encoded_masks(objects, np.repeat(sizes, counts, axis=0), locate)
    return objects.replace(
        areas=_fill_boxes(objects.boxes, boxless, masks, objects.keypoints) if len(boxless) else None,
        masks=masks if "segm" in iou_types else None,
        keypoints=coco_keypoints(objects) if "keypoints" in iou_types else None,
        rotated=rotated if "rotated" in iou_types else None,
    )


def _encoded_masks(objects: Instances, sizes: Ints, locate: Callable[[int], str]) -> list[Rle]:
    """A prediction without a mask gets its box as its mask, as in COCOeval."""
    masks, boxes_as_masks = [], 0
    for row, (box, (width, height)) in enumerate(zip(objects.boxes.tolist(), sizes.tolist(), strict=True)):
        mask = objects.masks[row] if objects.masks else None
        if mask is None:
            mask, boxes_as_masks = [box_polygon(*box)], boxes_as_masks + 1
        try:
            masks.append(as_rle(mask, height, width))
        except ValueError as fault:
            raise BadFile(f"{locate(row)}: {fault}") from None
    if boxes_as_masks:
        warn(
            f"{boxes_as_masks} of the {len(masks)} predictions have no mask; their masks are their boxes",
            code="boxes-as-masks",
        )
    return masks


def _fill_boxes(boxes: Floats, boxless: Ints, masks: Sequence[Rle] | None, keypoints: Floats | None) -> Floats:
    """Give each row without a box the extent of its mask or keypoints. Returns the masks' areas for those rows."""
    areas = np.full(len(boxes), np.nan)
    if masks is None:
        assert keypoints is not None
        boxes[boxless] = corners_to_coco(corners_around(keypoints[boxless, :, :2]))
    else:
        boxes[boxless] = [rle.bounding_box(masks[row]) for row in boxless]
        areas[boxless] = [rle.area(masks[row]) for row in boxless]
    _report_boxes_from(len(boxless), "keypoints" if masks is None else "masks")
    return areas


def _report_boxes_from(count: int, shapes: str) -> None:
    notice(
        f"{count} predictions have no box; the box figures use the extent of their {shapes}, and so differ from the "
        "model's own.",
        code=BOXES_FROM_SHAPES,
    )
