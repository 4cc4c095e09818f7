"""The overlaps of rotated boxes. Unlike YOLOv5's IoU, theirs adds nothing to the denominator."""

import numpy as np

from yolo_eval.core.records import Floats
from yolo_eval.ops.boxes import iou_from_areas

_UNIT_CORNERS = np.array([[-1, -1], [1, -1], [1, 1], [-1, 1]]) / 2


def rotated_iou(first: Floats, second: Floats) -> Floats:
    """Of (N, 5) boxes (cx, cy, w, h, radians), pair by pair.

    In the second box's own axes, press the first's outline onto the second by clamping its points. What the pressed
    outline encloses is the intersection, and coinciding edges need no special case.
    """
    centres = _turn((first[:, :2] - second[:, :2])[:, None], -second[:, 4])
    starts = centres + _turn(first[:, None, 2:4] * _UNIT_CORNERS, first[:, 4] - second[:, 4])
    steps = np.roll(starts, -1, axis=1) - starts
    half = second[:, None, 2:4] / 2
    safe_steps = np.where(steps == 0, 1, steps)
    # The clamped outline bends only at the corners and where an edge crosses a side's line.
    bends = np.concatenate(
        [np.zeros_like(starts[..., :1]), (-half - starts) / safe_steps, (half - starts) / safe_steps], -1
    )
    points = starts[:, :, None] + np.sort(bends.clip(0, 1))[..., None] * steps[:, :, None]
    x, y = points.reshape(len(first), 20, 2).clip(-half, half).transpose(2, 0, 1)
    shared = ((x - np.roll(x, -1, axis=1)) * (y + np.roll(y, -1, axis=1))).sum(axis=1) / 2
    return iou_from_areas(shared.clip(0), first[:, 2] * first[:, 3] + second[:, 2] * second[:, 3], epsilon=0)


def enclosing_boxes(rotated: Floats) -> Floats:
    """The (N, 4) upright corner boxes around (N, 5) rotated ones."""
    reach = _turn(rotated[:, None, 2:4] * _UNIT_CORNERS, rotated[:, 4]).max(axis=1)
    return np.hstack([rotated[:, :2] - reach, rotated[:, :2] + reach])


def _turn(points: Floats, angles: Floats) -> Floats:
    """(N, M, 2) points about the origin, from the x axis towards the y axis."""
    cos, sin = np.cos(angles)[:, None], np.sin(angles)[:, None]
    return np.stack([points[..., 0] * cos - points[..., 1] * sin, points[..., 0] * sin + points[..., 1] * cos], axis=-1)
