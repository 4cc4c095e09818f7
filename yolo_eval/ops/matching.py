"""Finding the detections and labels that overlap, without comparing every pair."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from yolo_eval.core.records import BestLabels, Bools, Floats, Ints, Overlaps
from yolo_eval.ops.boxes import box_iou

# The IoU of each (detection, label) pair, given their indices.
PairIou = Callable[[Ints, Ints], Floats]

_PAIRS_AT_ONCE = 1 << 14  # bounds memory, and keeps the temporaries in the cache
_COLUMNS = 1 << 12  # strips that the x axis is cut into when looking for neighbours


def overlapping(
    boxes: Floats, groups: Ints, label_boxes: Floats, label_groups: Ints, iou: PairIou | None = None, least: float = 0
) -> Overlaps:
    """The pairs of a corner box and a label of its own group whose IoU is above 0, and at least `least`.

    A group is a non-negative number for an image, or for a class of an image, so one call serves many images.
    `iou` replaces YOLOv5's box IoU for shapes that the boxes merely enclose.
    """
    return Overlaps.join(list(_overlapping(boxes, groups, label_boxes, label_groups, iou, least)))


def best_overlaps(
    boxes: Floats, groups: Ints, label_boxes: Floats, label_groups: Ints, iou: PairIou | None = None
) -> BestLabels:
    """For each box, the label that it overlaps most. Unlike all pairs, these always fit in memory."""
    parts = _overlapping(boxes, groups, label_boxes, label_groups, iou, 0)
    return best_labels(Overlaps.join([best_pairs(part) for part in parts]), len(boxes))


def best_labels(overlaps: Overlaps, detection_count: int) -> BestLabels:
    best = best_pairs(overlaps)
    found = BestLabels(np.full(detection_count, -1, np.int64), np.zeros(detection_count, best.ious.dtype))
    found.labels[best.detections], found.ious[best.detections] = best.labels, best.ious
    return found


def _overlapping(
    boxes: Floats, groups: Ints, label_boxes: Floats, label_groups: Ints, iou: PairIou | None, least: float
) -> Iterator[Overlaps]:
    for rows, labels in neighbours(boxes, groups, label_boxes, label_groups):
        ious = iou(rows, labels) if iou else box_iou(boxes.take(rows, 0), label_boxes.take(labels, 0))
        pairs = Overlaps(rows, labels, ious.astype(boxes.dtype, copy=False))
        yield pairs[np.flatnonzero((ious > 0) & (pairs.ious >= boxes.dtype.type(least)))]


def best_pairs(overlaps: Overlaps) -> Overlaps:
    """Each detection's pair with the label that it overlaps most; the first label on a tie."""
    starts = run_starts(overlaps.detections)
    highest = np.maximum.reduceat(overlaps.ious, starts)
    is_best = overlaps.ious == np.repeat(highest, np.diff(starts, append=len(overlaps.ious)))
    labels = np.minimum.reduceat(np.where(is_best, overlaps.labels, np.iinfo(overlaps.labels.dtype).max), starts)
    return Overlaps(overlaps.detections[starts], labels, highest)


def pairs_of(best: BestLabels) -> Overlaps:
    detections = np.flatnonzero(best.labels >= 0)
    return Overlaps(detections, best.labels[detections], best.ious[detections])


def match_best_labels(overlaps: Overlaps, label_count: int, ious: Sequence[float] | Floats) -> Ints:
    """(labels, T): the detection that finds each label at each IoU threshold, or -1, as YOLOv5 and VOC match.

    A detection may only take the label that it overlaps most. Of those that overlap a label enough, the first takes it,
    so detections must come by falling score. Thresholds are compared in the dtype of the overlaps.
    """
    best = best_pairs(overlaps)
    best = best[np.argsort(best.labels, kind="stable")]
    starts, nobody = run_starts(best.labels), np.iinfo(np.int64).max
    enough = best.ious[:, None] >= np.asarray(ious, best.ious.dtype)
    first = np.minimum.reduceat(np.where(enough, best.detections[:, None].astype(np.int64), nobody), starts)
    found_by = np.full((label_count, len(ious)), -1, np.int64)
    found_by[best.labels[starts]] = np.where(first == nobody, -1, first)
    return found_by


def match_free_labels(overlaps: Overlaps, label_count: int, ious: Sequence[float] | Floats) -> Ints:
    """As `match_best_labels`, but each detection in turn takes the label that it overlaps most of those still free."""
    thresholds = np.asarray(ious, overlaps.ious.dtype)
    rising = np.argsort(thresholds)
    pairs = overlaps[np.flatnonzero(overlaps.ious >= thresholds.min())]
    pairs = pairs[np.lexsort((pairs.labels, -pairs.ious, pairs.detections))]
    reached = np.searchsorted(thresholds[rising], pairs.ious, "right")

    # One pass serves all thresholds: bit t of each number stands for the t-th lowest.
    taken, matches = [0] * label_count, []
    current, used = -1, 0
    for detection, label, count in zip(pairs.detections.tolist(), pairs.labels.tolist(), reached.tolist(), strict=True):
        if detection != current:
            current, used = detection, 0
        if won := ((1 << count) - 1) & ~(used | taken[label]):
            used |= won
            taken[label] |= won
            matches.append((detection, label, won))

    found_by = np.full((label_count, len(thresholds)), -1, np.int64)
    table = np.array(matches, np.int64 if len(thresholds) < 63 else object).reshape(-1, 3)
    rows, columns = np.nonzero(table[:, 2:] >> np.arange(len(thresholds)) & 1)
    found_by[table[rows, 1].astype(np.intp), rising[columns]] = table[rows, 0]
    return found_by


def pair_closest(nearest: BestLabels) -> tuple[Ints, Ints]:
    """Pair each label with the detection that overlaps it most, at every confidence. Detections come by falling score.

    As the confidence falls, a label passes to each detection that overlaps it more than all before. Returns each
    detection's label, and the detection that takes it over, or -1.
    """
    rivals = np.flatnonzero(nearest.labels >= 0)
    rivals = rivals[np.argsort(nearest.labels[rivals], kind="stable")]
    ious: Floats = nearest.ious[rivals].astype(np.float32)
    merit = nearest.labels[rivals] << 32 | ious.view(np.uint32)  # positive floats sort as their bits do
    leaders = rivals[np.diff(np.maximum.accumulate(merit), prepend=-1) > 0]
    partners, successors = np.full((2, len(nearest.labels)), -1, np.int64)
    partners[leaders] = nearest.labels[leaders]
    overtaken = partners[leaders[1:]] == partners[leaders[:-1]]
    successors[leaders[:-1][overtaken]] = leaders[1:][overtaken]
    return partners, successors


def true_positives(found_by: Ints, detection_count: int) -> Bools:
    """(detections, T): whether each detection found a label at each threshold."""
    hits = np.zeros((detection_count, found_by.shape[1]), bool)
    labels, thresholds = np.nonzero(found_by >= 0)
    hits[found_by[labels, thresholds], thresholds] = True
    return hits


def neighbours(boxes: Floats, groups: Ints, label_boxes: Floats, label_groups: Ints) -> Iterator[tuple[Ints, Ints]]:
    """Indices of (box, label) pairs of one group, in bounded chunks that keep a box's pairs together.

    Every pair that overlaps is among them. Most that lie apart along x are not, which keeps dense scenes cheap.
    """
    if not len(boxes) or not len(label_boxes):
        return
    origin = float(label_boxes[:, 0].min())
    scale = _COLUMNS / max(float(label_boxes[:, 2].max()) - origin, 1e-9)

    def position(group: Ints, x: Floats) -> Ints:
        column = ((x.astype(np.float64) - origin) * scale).clip(0, _COLUMNS - 1)
        return group.astype(np.int64) * _COLUMNS + column.astype(np.int64)

    left_edges = position(label_groups, label_boxes[:, 0])
    by_left_edge = np.argsort(left_edges)
    reach = np.maximum.accumulate(position(label_groups, label_boxes[:, 2])[by_left_edge])
    asking = np.flatnonzero(np.isin(groups, label_groups))
    groups = groups[asking]
    first = np.searchsorted(reach, position(groups, boxes[:, 0][asking]))
    counts = np.searchsorted(left_edges[by_left_edge], position(groups, boxes[:, 2][asking]), "right") - first
    counts = np.maximum(counts, 0)
    for chunk in bounded_slices(counts, _PAIRS_AT_ONCE):
        yield np.repeat(asking[chunk], counts[chunk]), by_left_edge[joined_ranges(first[chunk], counts[chunk])]


def bounded_slices(costs: Ints, budget: int) -> Iterator[slice]:
    """Cut items into consecutive runs, each costing under `budget` beyond its first item."""
    starts = run_starts(np.cumsum(costs) // budget).tolist()
    return map(slice, starts, [*starts[1:], None])


def run_starts(values: Ints | Bools) -> Ints:
    """Where each run of equal values begins."""
    changes = np.ones(len(values), bool)
    np.not_equal(values[1:], values[:-1], out=changes[1:])
    return np.flatnonzero(changes)


def distinct(values: Ints) -> Ints:
    """What `np.unique` gives. NumPy 2.3 hashes for that, which takes ten times as long as sorting."""
    ordered = np.sort(values)
    return ordered[run_starts(ordered)]


def joined_ranges(starts: Ints, lengths: Ints) -> Ints:
    """`arange(start, start + length)` for each pair, end to end."""
    return np.repeat(starts - (np.cumsum(lengths) - lengths), lengths) + np.arange(lengths.sum())
