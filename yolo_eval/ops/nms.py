"""YOLOv5's non-maximum suppression for a whole batch, on the host or on the model's device."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from yolo_eval.core.records import Bools, Instances, Ints
from yolo_eval.ops import nms_device, nms_host
from yolo_eval.ops.arrays import namespace, to_host
from yolo_eval.ops.boxes import centres_to_corners
from yolo_eval.ops.heads import OBJECTNESS, Prediction, join_rows
from yolo_eval.ops.matching import joined_ranges

MAX_CANDIDATES = 30_000
FEW_ROWS = 3000
CLASS_OFFSET = 7680  # added per class in float32; the rounding changes which boxes survive, so it is reproduced


@dataclass(frozen=True)
class NmsRules:
    confidence: float = 0.001
    iou: float = 0.6
    max_det: int = 300
    across_classes: bool = False
    best_class_only: bool = False  # in the rows of a model that needs no NMS
    rotated: bool = False  # the first extra column is the box's angle
    stable: bool = False  # equal scores keep the order of their rows; a quantised model has many
    allowed: Bools | None = None  # by class; the other classes are dropped before `max_det`
    merged_into: Ints | None = None  # by class, the class that it is given and is suppressed with
    greedy: nms_host.Greedy | None = None  # takes the place of our own kernel on the host


def non_max_suppression(prediction: Prediction, image_count: int, rules: NmsRules) -> list[Instances]:
    """Each image's survivors by falling score: float32 corners on the canvas, in the model's own classes.

    Their column `extras` holds what follows the scores in a row, multiplied by objectness. A device is waited for
    a few times per batch, never per image.
    """
    # Launching a device's hundred small kernels pays only for a batch with many rows.
    heads = [_on_host(head) for head in prediction.heads] if image_count == 1 else prediction.heads
    row_images, rows = join_rows(heads, rules.confidence)
    if len(rows) <= FEW_ROWS and _on_accelerator(rows):
        row_images, rows = to_host(row_images), to_host(rows)
    xp = namespace(rows)
    weighted = rows[:, OBJECTNESS + 1 :] * rows[:, OBJECTNESS : OBJECTNESS + 1]
    trailing = prediction.extra_columns if prediction.prototypes is None else prediction.prototypes.shape[1]
    class_count = weighted.shape[1] - trailing
    class_scores, extras = weighted[:, :class_count], weighted[:, class_count:]
    passing = class_scores > rules.confidence
    if rules.allowed is not None:
        passing &= _beside(rows, rules.allowed)

    if prediction.suppressed and rules.best_class_only and len(rows):
        passing &= class_scores == xp.max(class_scores * passing, axis=1, keepdims=True)

    # A candidate is a (row, class) pair, so one box may yield several classes.
    (flat,) = xp.nonzero(xp.reshape(passing, (-1,)))
    row, classes = flat // class_count, flat % class_count
    scores = class_scores[row, classes]
    kernels = nms_host if isinstance(rows, np.ndarray) else nms_device
    order, counts = kernels.best_first(scores, row_images[row], image_count, MAX_CANDIDATES, rules.stable)
    row, classes, scores = row[order], classes[order], scores[order]

    corners = centres_to_corners(rows[:, :4])
    if rules.merged_into is not None:
        classes = _beside(rows, rules.merged_into)[classes]

    def survivors(limit: int) -> Any:
        offsets = xp.astype(classes, xp.float32)[:, None] * (0 if rules.across_classes else CLASS_OFFSET)
        if rules.rotated:
            moved = xp.concat([rows[row, :2] + offsets, rows[row, 2:4], extras[row, :1]], axis=1)
            return nms_host.rotated_survivors(to_host(moved), counts, rules.iou, limit)
        arguments = corners[row] + offsets, counts, _float32_at_most(rules.iou), limit
        return nms_host.survivors(*arguments, rules.greedy) if kernels is nms_host else nms_device.survivors(*arguments)

    if not prediction.suppressed:
        kept = survivors(rules.max_det)
    elif rules.merged_into is None:
        kept = joined_ranges(np.cumsum(counts) - counts, np.minimum(counts, rules.max_det))
    else:  # the model has settled each of its classes, but not between those that are merged
        is_alone = np.bincount(rules.merged_into)[to_host(classes)] == 1
        kept = np.union1d(np.flatnonzero(is_alone), to_host(survivors(MAX_CANDIDATES)))
        starts, ends = np.searchsorted(kept, [np.cumsum(counts) - counts, np.cumsum(counts)])
        kept = kept[joined_ranges(starts, np.minimum(ends - starts, rules.max_det))]

    row = row[kept]
    boxes, classes, scores = (to_host(column) for column in (corners[row], classes[kept], scores[kept]))
    ends = np.searchsorted(to_host(kept), np.cumsum(counts))
    return Instances(boxes, classes, scores, extras=to_host(extras[row])).split(np.diff(ends, prepend=0))


def _beside(rows: Any, table: Any) -> Any:
    return table if isinstance(rows, np.ndarray) else namespace(rows).asarray(table, device=rows.device)


def _on_accelerator(value: Any) -> bool:
    return str(getattr(value, "device", "cpu")) != "cpu"


def _on_host(head: Any) -> Any:
    moved = {name: to_host(value) for name, value in vars(head).items() if _on_accelerator(value)}
    return replace(head, **moved) if moved else head


def _float32_at_most(threshold: float) -> float:
    """torchvision tests a float32 IoU against a float64 threshold, so an IoU of exactly 3/5 is above 0.6."""
    nearest = np.float32(threshold)
    return float(nearest if float(nearest) <= threshold else np.nextafter(nearest, np.float32(0)))
