"""Box formats and overlaps, for NumPy arrays and torch tensors alike."""

from collections.abc import Sequence

import numpy as np

from yolo_eval.core.records import Array, Floats, Ints, Placement
from yolo_eval.ops.arrays import namespace

IOU_EPSILON = 1e-7  # what YOLOv5 adds to the union


def centres_to_corners(boxes: Array) -> Array:
    """(..., 4) cx, cy, w, h to x1, y1, x2, y2."""
    centre, half = boxes[..., :2], boxes[..., 2:4] / 2
    return namespace(boxes).concat([centre - half, centre + half], axis=-1)


def corners_to_centres(boxes: Array) -> Array:
    """(..., 4) x1, y1, x2, y2 to cx, cy, w, h."""
    low, high = boxes[..., :2], boxes[..., 2:4]
    return namespace(boxes).concat([(low + high) / 2, high - low], axis=-1)


def coco_to_corners(boxes: Floats) -> Floats:
    """(..., 4) left, top, w, h to x1, y1, x2, y2."""
    return np.concatenate([boxes[..., :2], boxes[..., :2] + boxes[..., 2:]], axis=-1)


def corners_to_coco(boxes: Floats) -> Floats:
    """(..., 4) x1, y1, x2, y2 to left, top, w, h."""
    return np.concatenate([boxes[..., :2], boxes[..., 2:] - boxes[..., :2]], axis=-1)


def corners_around(points: Floats) -> Floats:
    """(..., K, 2) points to the (..., 4) corners of the box around them."""
    return np.concatenate([points.min(axis=-2), points.max(axis=-2)], axis=-1)


def box_areas(boxes: Array) -> Array:
    """(..., 4) corners to (...) areas."""
    return (boxes[..., 2] - boxes[..., 0]) * (boxes[..., 3] - boxes[..., 1])


def box_intersections(first: Array, second: Array) -> Array:
    """The areas that corner boxes share. Leading axes broadcast."""
    xp = namespace(first)
    width = xp.minimum(first[..., 2], second[..., 2]) - xp.maximum(first[..., 0], second[..., 0])
    height = xp.minimum(first[..., 3], second[..., 3]) - xp.maximum(first[..., 1], second[..., 1])
    return width.clip(min=0) * height.clip(min=0)


def box_iou(first: Array, second: Array, epsilon: float = IOU_EPSILON) -> Array:
    """IoU of corner boxes, in their own dtype. Leading axes broadcast: `box_iou(a[:, None], b)` gives all pairs."""
    return iou_from_areas(box_intersections(first, second), box_areas(first) + box_areas(second), epsilon)


def iou_from_areas(shared: Array, both_areas: Array, epsilon: float = IOU_EPSILON) -> Array:
    """Intersection over union of any two shapes, from the area that they share and the sum of their areas.

    YOLOv5 adds `epsilon` to the union; COCO, VOC and NMS add nothing. Without it, two empty shapes have an IoU of 0 in
    NumPy. In torch they have NaN, which passes no threshold either and saves a pass over many pairs.
    """
    union = both_areas - shared
    if isinstance(shared, np.ndarray):
        if shared.dtype.kind == "i":  # counts of pixels are subtracted exactly, and then divided in float32
            shared, union = shared.astype(np.float32), union.astype(np.float32)
        if not epsilon:
            return np.divide(shared, union, out=np.zeros_like(shared), where=union > 0)
    return shared / (union + epsilon if epsilon else union)


def _per_box(placements: Sequence[Placement], counts: Ints | int) -> Floats:
    """(3, N, 4): the gain, the padding and the image's size, for each coordinate of each image's `counts` boxes."""
    values = [
        [(each.gain_x, each.gain_y) * 2, (each.pad_x, each.pad_y) * 2, (each.width, each.height) * 2]
        for each in placements
    ]
    return np.repeat(np.array(values, np.float32).swapaxes(0, 1), counts, axis=1)


def canvas_to_image(boxes: Floats, placements: Sequence[Placement], counts: Ints) -> Floats:
    """(N, 4) float32 corners on the canvas to the original images, clipped to them. Each image has `counts` boxes."""
    gain, pad, size = _per_box(placements, counts)
    return np.minimum(np.maximum((boxes - pad) / gain, 0), size)


def points_to_image(points: Floats, placements: Sequence[Placement], counts: Ints, clip: bool) -> Floats:
    """The same for the (N, K, 2) points of each object."""
    gain, pad, size = _per_box(placements, counts)[:, :, None, :2]
    return ((points - pad) / gain).clip(0, size) if clip else (points - pad) / gain


def image_to_canvas(boxes: Floats, placement: Placement) -> Floats:
    """(N, 4) corners on the original image to the canvas."""
    gain, pad, _ = _per_box([placement], 1)
    return boxes * gain + pad
