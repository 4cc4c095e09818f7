"""The greedy kernel of NMS, once for the host and once for a device.

Both take the (N, 4) float32 corners of a batch, image after image and best first, with the number that each image
has. They return the ascending indices of each image's first `limit` survivors. A box is suppressed by an earlier
survivor whose IoU with it is above `iou`. Survivors among the first n boxes do not depend on later ones, so both
stop once they have enough.
"""

from collections.abc import Sequence

import numpy as np

from yolo_eval.core.records import Array, Floats, Ints
from yolo_eval.ops.boxes import box_areas, box_intersections

DEVICE_BLOCK = 512  # boxes per image and step; memory is images x block x (block + limit)


def survivors_on_host(boxes: Floats, counts: Sequence[int], iou: float, limit: int) -> Ints:
    kept, start = [], 0
    for count in counts:
        considered = 4 * limit
        while True:
            found = _greedy(boxes[start : start + min(considered, count)], iou)
            if len(found) >= limit or considered >= count:
                break
            considered *= 3
        kept.append(found[:limit] + start)
        start += count
    return np.concatenate(kept)


def _greedy(boxes: Floats, iou: float) -> Ints:
    import cv2

    rectangles = boxes.astype(np.float64)
    rectangles[:, 2:] -= rectangles[:, :2]
    ranks = np.arange(len(boxes), 0, -1, dtype=np.float32)
    survives = rectangles[:, 2] * rectangles[:, 3] <= 0  # empty boxes overlap nothing; OpenCV would call two identical
    (solid,) = np.nonzero(~survives)
    survives[solid[np.asarray(cv2.dnn.NMSBoxes(rectangles[solid], ranks[solid], 0.0, iou), np.intp)]] = True
    return np.flatnonzero(survives)


def survivors_on_device(boxes: Array, counts: Sequence[int], iou: float, limit: int) -> Array:
    """All images advance together, a block at a time, on torch tensors."""
    import torch

    def overlapping(earlier: Array, later: Array) -> Array:
        earlier, later = earlier[:, :, None], later[:, None]
        shared = box_intersections(earlier, later)
        return shared / (box_areas(earlier) + box_areas(later) - shared) > iou

    limit = min(limit, max(counts))
    sizes = torch.tensor(counts, device=boxes.device)
    starts = sizes.cumsum(0) - sizes
    found = torch.zeros_like(sizes)
    kept = sizes.new_full((len(counts), limit + 1), -1)  # the spare last slot takes whatever is not kept
    padded = torch.cat([boxes, boxes.new_zeros(1, 4)])  # index -1 is an empty box, which overlaps nothing
    for offset in range(0, max(counts), DEVICE_BLOCK):
        (active,) = torch.nonzero((found < limit) & (sizes > offset), as_tuple=True)
        if not len(active):
            break
        ranks = torch.arange(offset, offset + DEVICE_BLOCK, device=boxes.device)
        indices = torch.where(ranks < sizes[active, None], starts[active, None] + ranks, -1)
        block = padded[indices]
        eligible = (indices >= 0) & ~overlapping(padded[kept[active, : min(offset, limit)]], block).any(1)
        threatens = overlapping(block, block).triu(1)
        # Each round settles at least the best unsettled box, and the only fixed point is the greedy answer.
        alive, previous = eligible, None
        while previous is None or not torch.equal(alive, previous):
            alive, previous = eligible & ~(threatens & alive[:, :, None]).any(1), alive
        slots = torch.where(alive, found[active, None] + alive.cumsum(1) - 1, limit).clamp(max=limit)
        kept[active] = kept[active].scatter(1, slots, indices)
        found[active] += alive.sum(1)
    kept = kept[:, :limit]
    return kept[kept >= 0]
