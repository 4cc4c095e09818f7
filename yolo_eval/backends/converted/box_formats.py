"""The ways to write a box as four numbers, and a test that tells them apart without any label."""

from collections.abc import Callable, Sequence

import numpy as np

from yolo_eval.core.records import Floats
from yolo_eval.ops.boxes import box_iou, corners_to_centres
from yolo_eval.ops.heads import Prediction
from yolo_eval.ops.nms import NmsRules, non_max_suppression

CORNERS, CENTRES = "xyxy", "cxcywh"
TO_CENTRES: dict[str, Callable[[Floats], Floats]] = {
    CORNERS: corners_to_centres,
    "yxyx": lambda boxes: corners_to_centres(boxes[:, [1, 0, 3, 2]]),
    CENTRES: lambda boxes: boxes,
    "xywh": lambda boxes: np.hstack([boxes[:, :2] + boxes[:, 2:] / 2, boxes[:, 2:]]),
}
ASK_FOR_FORMAT = f"pass --box-format with one of {', '.join(TO_CENTRES)}"

_BEST_OBJECTS = NmsRules(confidence=0.05, iou=0.5, max_det=10, across_classes=True)
LEAST_CONFIDENCE = 0.25  # an image whose boxes' scores sum to less than this counts for less
LEAST_AGREEMENT = 0.5  # yolov5n has 0.84 on COCO, and at most 0.43 in a wrong format
CLEAR_LEAD, SLIGHT_LEAD = 0.25, 0.01
FEWEST_WINS, WINS_PER_LOSS = 5, 4


def mirror_agreement(plain: Prediction, mirrored: Prediction, width: int) -> float:
    """From 0 to 1: how well the best boxes of an image match those of its mirror image, once mirrored back.

    Read in a wrong format, a box does not move as its object does.
    """
    (first,), (second,) = (non_max_suppression(each, 1, _BEST_OBJECTS) for each in (plain, mirrored))
    back = second.boxes.copy()
    back[:, [0, 2]] = width - second.boxes[:, [2, 0]]
    with np.errstate(all="ignore"):
        overlaps = np.nan_to_num(box_iou(first.boxes[:, None], back)).max(axis=1, initial=0)
    scores = first.columns["scores"]
    return float(overlaps @ scores / max(scores.sum(), LEAST_CONFIDENCE))


def clear_winner(agreements: Sequence[Sequence[float]]) -> int | None:
    """From the (images, readings) agreements, return the reading that fits and clearly beats all others, if any."""
    table = np.array(agreements)
    table = table[table.any(axis=1)]  # an image on which the model finds nothing says nothing
    if not len(table):
        return None
    best = int(table.mean(axis=0).argmax())
    leads = table[:, [best]] - np.delete(table, best, axis=1)
    wins, losses = (leads > SLIGHT_LEAD).sum(axis=0), (leads < -SLIGHT_LEAD).sum(axis=0)
    beaten = (leads.mean(axis=0) > CLEAR_LEAD) | (wins >= np.maximum(FEWEST_WINS, WINS_PER_LOSS * losses))
    return best if beaten.all() and table[:, best].mean() > LEAST_AGREEMENT else None
