"""The two kernels of NMS for torch tensors, each over a whole batch at once."""

from collections.abc import Sequence

from yolo_eval.core.records import Array
from yolo_eval.ops.boxes import box_iou

BLOCK = 768  # boxes per image and step; memory is images x block x (block + limit)
ROUNDS = 3  # between looks at the result, each of which waits for the device


def best_first(scores: Array, images: Array, image_count: int, most: int) -> tuple[Array, list[int]]:
    """As `nms_host.best_first`, but equal scores keep their order."""
    import torch

    order = scores.argsort(descending=True, stable=True)
    order = order[images[order].argsort(stable=True)]
    counts = images.bincount(minlength=image_count)
    ranks = torch.arange(len(order), device=order.device) - (counts.cumsum(0) - counts)[images[order]]
    return order[ranks < most], counts.clamp(max=most).tolist()


def survivors(boxes: Array, counts: Sequence[int], iou: float, limit: int) -> Array:
    """As `nms_host.survivors`. All images advance together, a block at a time, until each has enough."""
    import torch

    def overlapping(earlier: Array, later: Array) -> Array:
        return box_iou(earlier[:, :, None], later[:, None], epsilon=0) > iou

    votes = torch.float16 if boxes.is_cuda else torch.float32  # exact either way for counts up to a block
    limit = min(limit, max(counts))
    sizes = torch.tensor(counts, device=boxes.device)
    starts = sizes.cumsum(0) - sizes
    found = torch.zeros_like(sizes)
    kept = sizes.new_full((len(counts), limit + 1), -1)  # the spare last slot takes whatever is not kept
    padded = torch.cat([boxes, boxes.new_zeros(1, 4)])  # index -1 is an empty box, which overlaps nothing
    for offset in range(0, max(counts), BLOCK):
        (active,) = torch.nonzero((found < limit) & (sizes > offset), as_tuple=True)
        if not len(active):
            break
        ranks = torch.arange(offset, offset + BLOCK, device=boxes.device)
        indices = torch.where(ranks < sizes[active, None], starts[active, None] + ranks, -1)
        block = padded[indices]
        eligible = (indices >= 0) & ~overlapping(padded[kept[active, : min(offset, limit)]], block).any(1)
        threatens = overlapping(block, block).triu(1).to(votes)
        # Each round settles at least the best unsettled box, and the only fixed point is the greedy answer.
        alive, previous = eligible, None
        while previous is None or not torch.equal(alive, previous):
            for _ in range(ROUNDS):
                alive, previous = eligible & (torch.bmm(alive[:, None].to(votes), threatens)[:, 0] == 0), alive
        slots = torch.where(alive, found[active, None] + alive.cumsum(1) - 1, limit).clamp(max=limit)
        kept[active] = kept[active].scatter(1, slots, indices)
        found[active] += alive.sum(1)
    kept = kept[:, :limit]
    return kept[kept >= 0]
