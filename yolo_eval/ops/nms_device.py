"""The two kernels of NMS for torch tensors, each over a whole batch at once."""

import math
from collections.abc import Sequence

import numpy as np

from yolo_eval.core.records import Array, Bools
from yolo_eval.ops.arrays import to_host
from yolo_eval.ops.boxes import box_iou
from yolo_eval.ops.nms_host import FIRST_TRY, reach

LEAST_BLOCK = 256  # boxes per image and step
MOST_PAIRS = 1 << 23  # that a step compares, at about 70 bytes each; a step with more takes a smaller block
ROUNDS = 6  # between looks at the result, each of which waits for the device
_PADDING = [[1e30, 0, 0, 0]]  # a box that starts to the right of all others and has no area


def best_first(scores: Array, images: Array, image_count: int, most: int, stable: bool) -> tuple[Array, list[int]]:
    """As `nms_host.best_first`, but equal scores always keep their order."""
    import torch

    order = scores.argsort(descending=True, stable=True)
    order = order[images[order].argsort(stable=True)]
    counts = images.bincount(minlength=image_count)
    ranks = torch.arange(len(order), device=order.device) - (counts.cumsum(0) - counts)[images[order]]
    return order[ranks < most], counts.clamp(max=most).tolist()


def survivors(boxes: Array, counts: Sequence[int], iou: float, limit: int) -> Array:
    """As `nms_host.survivors`. All images advance together, a block at a time, until each has enough.

    Every call of torch gives up the interpreter lock and must win it back, so this makes as few calls as it can.
    """
    import torch

    limit, sizes = min(limit, max(counts)), np.array(counts)
    starts, found = np.cumsum(sizes) - sizes, np.zeros_like(sizes)
    kept = np.full((len(counts), limit), -1)
    padded = torch.cat([boxes, boxes.new_tensor(_PADDING)])  # so it has index -1
    offset, length = 0, max(FIRST_TRY * limit, LEAST_BLOCK)
    while len(active := np.flatnonzero((found < limit) & (sizes > offset))):
        # The earlier survivors go in front of the block. No box before them overlaps them, so they survive again.
        earlier, ranks = kept[active, : found[active].max()], np.arange(offset, min(offset + length, max(counts)))
        indices = np.hstack([earlier, np.where(ranks < sizes[active, None], starts[active, None] + ranks, -1)])
        block = padded[torch.as_tensor(indices, device=boxes.device)]
        pairs = _close_pairs(block, iou, MOST_PAIRS if length > LEAST_BLOCK else math.inf)
        if pairs is None:
            length = max(len(ranks) // 2, LEAST_BLOCK)
            continue
        survives = _greedy(block.view(-1, 4), *pairs, iou).reshape(indices.shape) & (indices >= 0)
        slots = survives.cumsum(axis=1) - 1
        images, places = np.nonzero(survives & (slots < limit))
        kept[active[images], slots[images, places]] = indices[images, places]
        found[active] = np.minimum(slots[:, -1] + 1, limit)
        offset += length
    return torch.as_tensor(kept[kept >= 0], device=boxes.device)


def _close_pairs(block: Array, iou: float, most: float) -> tuple[Array, Array] | None:
    """The pairs in each image of `block` that may overlap enough, as flat indices; None if there are over `most`."""
    import torch

    lefts, order = block[..., 0].contiguous().sort()
    places = torch.arange(order.numel(), device=block.device).view(order.shape)
    reached = torch.searchsorted(lefts, reach(block, iou).gather(1, order), right=True)
    partners = (reached - places[:1] - 1).clamp_(min=0).view(-1)
    ends = partners.cumsum(0)
    if (count := int(ends[-1])) > most:
        return None
    firsts = torch.repeat_interleave(partners, output_size=count)
    seconds = torch.arange(count, device=block.device) + (places.view(-1) + 1 + partners - ends)[firsts]
    unsorted = (order + places[:, :1]).view(-1)
    return unsorted[firsts], unsorted[seconds]


def _greedy(boxes: Array, firsts: Array, seconds: Array, iou: float) -> Bools:
    """Which `boxes` survive, if only these pairs can overlap. Of a pair, the earlier box is the better one."""
    import torch

    (threats,) = (box_iou(boxes[firsts], boxes[seconds], epsilon=0) > iou).nonzero(as_tuple=True)
    firsts, seconds = firsts[threats], seconds[threats]
    better, worse = torch.minimum(firsts, seconds), torch.maximum(firsts, seconds)
    # Each round settles at least the best unsettled box, and the only fixed point is the greedy answer.
    alive = everyone = boxes.new_ones(len(boxes))
    previous = None
    while previous is None or not torch.equal(alive, previous):
        for _ in range(ROUNDS):
            alive, previous = everyone.index_add(0, worse, alive[better], alpha=-1).relu_(), alive
    return to_host(alive) > 0
