"""The two kernels of NMS, sorting and greedy suppression, for NumPy arrays. OpenCV leaves the interpreter free."""

from collections.abc import Callable, Sequence

import cv2
import numpy as np

from yolo_eval.core.records import Floats, Ints
from yolo_eval.ops.rotated import prob_overlaps

FIRST_TRY = 9  # candidates per wanted survivor; yolov5n on COCO needs 6 at the median and rarely over 9
BAND = 64  # fewer boxes than this are not worth a call of their own

# Given (N, 4) float32 corners, best first, an IoU and a limit: the ascending indices of the survivors. A box is
# suppressed by an earlier survivor whose IoU with it is above that. A kernel may stop once it has `limit` of them.
Greedy = Callable[[Floats, float, int], Ints]


def best_first(scores: Floats, images: Ints, image_count: int, most: int, stable: bool) -> tuple[Ints, list[int]]:
    """The indices of each image's `most` best scores, image after image, and how many each has."""
    each = [_best(scores, np.flatnonzero(images == image), most, stable) for image in range(image_count)]
    return np.concatenate(each), [len(order) for order in each]


def _best(scores: Floats, own: Ints, most: int, stable: bool) -> Ints:
    if len(own) > 4 * most:  # an untrained model passes millions, which are not worth sorting
        own = own[scores[own] >= np.partition(scores[own], -most)[-most]]
    values = scores[own]
    order = np.argsort(-values)
    if not np.diff(values[order]).all():  # only ties need a particular sort, and this one is several times as fast
        order = np.argsort(-values, kind="stable") if stable else falling_order(values[None])[0]
    return own[order[:most]]


def falling_order(scores: Floats) -> Ints:
    """Each row's indices, best first, with ties where YOLOv5 has them: a quantised model's scores tie all the time.

    On float64 this is C++'s `std::sort`, as is the unstable `argsort` of torch.
    """
    return np.asarray(cv2.sortIdx(-scores.astype(np.float64), cv2.SORT_EVERY_ROW), np.intp)


def survivors(boxes: Floats, counts: Sequence[int], iou: float, limit: int, greedy: Greedy | None = None) -> Ints:
    """The ascending indices of each image's first `limit` survivors, among (N, 4) corners in `best_first` order."""
    return _first_survivors(boxes, counts, limit, lambda part: (greedy or _greedy)(part, iou, limit))


def rotated_survivors(boxes: Floats, counts: Sequence[int], iou: float, limit: int) -> Ints:
    """The same among (N, 5) rotated boxes. As in Ultralytics, even a box that is suppressed suppresses later ones."""

    def unthreatened(part: Floats) -> Ints:
        together = np.zeros(len(part), np.int8)
        pairs = prob_overlaps(part, together, part, together, iou, earlier_only=True)
        return np.delete(np.arange(len(part)), pairs.detections[pairs.ious > np.float32(iou)])

    return _first_survivors(boxes, counts, limit, unthreatened)


def _first_survivors(boxes: Floats, counts: Sequence[int], limit: int, suppress: Callable[[Floats], Ints]) -> Ints:
    """The survivors among an image's first n boxes do not depend on later ones, so a short prefix is tried first."""
    kept, start = [], 0
    for count in counts:
        considered = FIRST_TRY * limit
        while True:
            found = suppress(boxes[start : start + min(considered, count)])
            if len(found) >= limit or considered >= count:
                break
            considered *= 3
        kept.append(found[:limit] + start)
        start += count
    return np.concatenate(kept)


def _greedy(boxes: Floats, iou: float, limit: int) -> Ints:
    """OpenCV has no limit, and compares each box with every survivor. So it gets bands that cannot overlap."""
    rectangles = boxes.astype(np.float64)
    rectangles[:, 2:] -= rectangles[:, :2]
    survives = rectangles[:, 2] * rectangles[:, 3] <= 0  # empty boxes overlap nothing; OpenCV would call two identical
    for band in _bands(boxes, np.flatnonzero(~survives)):
        # OpenCV reads lists faster than it does the rows of an array.
        found = cv2.dnn.NMSBoxes(rectangles[band].tolist(), (len(boxes) - band).astype(float).tolist(), 0.0, iou)
        survives[band[np.asarray(found, np.intp)]] = True
    return np.flatnonzero(survives)


def _bands(boxes: Floats, members: Ints) -> list[Ints]:
    """`members`, split at vertical lines that no box crosses. The class offset puts one between any two classes."""
    members = members[np.argsort(boxes[members, 0])]
    gaps = np.flatnonzero(boxes[members[1:], 0] >= np.maximum.accumulate(boxes[members[:-1], 2])) + 1
    return np.split(members, gaps[np.diff(gaps // BAND, prepend=0) > 0])
