"""The two kernels of NMS, sorting and greedy suppression, for NumPy arrays."""

import itertools
from collections.abc import Callable, Sequence

import cv2
import numpy as np

from yolo_eval.core.records import Array, Floats, Ints
from yolo_eval.ops.boxes import box_iou
from yolo_eval.ops.matching import bounded_slices, joined_ranges
from yolo_eval.ops.rotated import prob_overlaps

FIRST_TRY = 9  # candidates per wanted survivor; yolov5n on COCO needs 6 at the median and rarely over 9
BLOCK = 256  # boxes that are compared with each other, and with the survivors so far
PAIRS_AT_ONCE = 1 << 14

# Given (N, 4) float32 corners, best first, an IoU and a limit: the ascending indices of the survivors. A box is
# suppressed by an earlier survivor whose IoU with it is above that. The IoU must be computed in float32, as
# torchvision does. A kernel may stop once it has `limit` survivors.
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
    return _in_each_image(greedy or _greedy, boxes, counts, iou, limit)


def rotated_survivors(boxes: Floats, counts: Sequence[int], iou: float, limit: int) -> Ints:
    """The same among (N, 5) rotated boxes. As in Ultralytics, even a box that is suppressed suppresses later ones."""
    return _in_each_image(_unthreatened, boxes, counts, iou, limit)


def _in_each_image(kernel: Greedy, boxes: Floats, counts: Sequence[int], iou: float, limit: int) -> Ints:
    spans = itertools.pairwise([0, *itertools.accumulate(counts)])
    return np.concatenate([kernel(boxes[start:end], iou, limit)[:limit] + start for start, end in spans])


def _unthreatened(boxes: Floats, iou: float, limit: int) -> Ints:
    """The survivors among the first n boxes do not depend on later ones, so a short prefix is tried first."""
    considered = FIRST_TRY * limit
    while True:
        part = boxes[:considered]
        together = np.zeros(len(part), np.int8)
        pairs = prob_overlaps(part, together, part, together, iou, earlier_only=True)
        found = np.delete(np.arange(len(part)), pairs.detections[pairs.ious > np.float32(iou)])
        if len(found) >= limit or considered >= len(boxes):
            return found
        considered *= 3


def _greedy(boxes: Floats, iou: float, limit: int) -> Ints:
    """OpenCV's NMS would not do: its IoU is float64, and a quantised model's often lies right on the threshold."""
    kept = np.empty(0, np.intp)
    for start in range(0, len(boxes), BLOCK):
        # The earlier survivors go in front of the block. No box before them overlaps them, so they survive again.
        block = np.append(kept, np.arange(start, min(start + BLOCK, len(boxes))))
        better, worse = _threats(boxes.take(block, 0), iou)
        alive = np.ones(len(block), bool)
        while len(better):  # a box that nothing threatens survives, and suppresses those that it threatens
            threatened = np.zeros(len(block), bool)
            threatened[worse] = True
            alive[worse[~threatened[better]]] = False
            undecided = alive[better] & alive[worse]
            better, worse = better[undecided], worse[undecided]
        if len(kept := block[alive]) >= limit:
            break
    return kept


def _threats(boxes: Floats, iou: float) -> tuple[Ints, Ints]:
    """The earlier and the later box of each pair whose IoU is above `iou`."""
    order = np.argsort(boxes[:, 0])
    boxes, next_places = boxes.take(order, 0), np.arange(1, len(boxes) + 1)
    partners = np.maximum(np.searchsorted(boxes[:, 0], reach(boxes, iou), "right") - next_places, 0)
    found = []
    for part in bounded_slices(partners, PAIRS_AT_ONCE):
        firsts = np.repeat(next_places[part] - 1, partners[part])
        seconds = joined_ranges(next_places[part], partners[part])
        above = box_iou(boxes.take(firsts, 0), boxes.take(seconds, 0), epsilon=0) > iou
        found.append((order[firsts[above]], order[seconds[above]]))
    lefts, rights = map(np.concatenate, zip(*found, strict=True))
    return np.minimum(lefts, rights), np.maximum(lefts, rights)


def reach(boxes: Array, iou: float) -> Array:
    """For each box, the furthest to the right that another can start if their IoU is to be above `iou`.

    The class offset keeps classes apart, so this leaves a few pairs in a hundred.
    """
    lefts, rights = boxes[..., 0], boxes[..., 2]
    return rights - (rights - lefts) * (0.999 * iou)  # a little further, since the IoU is rounded
