"""Which label each detection claims, and which claims are true positives."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from yolo_eval.core.records import Bools, Claims, Floats, Instances, Ints
from yolo_eval.ops.boxes import box_iou

# The IoU of each (detection, label) pair, given their indices.
PairIou = Callable[[Ints, Ints], Floats]

_PAIRS_AT_ONCE = 1 << 14  # bounds memory, and keeps the temporaries in the cache
_COLUMNS = 1 << 12  # strips that the x axis is cut into when looking for neighbours


def claim_labels(detections: Instances, labels: Instances) -> Claims:
    """For each of one image's detections, the same-class label that it overlaps most; the first on a tie."""
    return best_overlaps(
        np.asarray(detections.boxes, np.float32),
        detections.classes,
        np.asarray(labels.boxes, np.float32),
        labels.classes,
    )


def true_positives(claims: Claims, ious: Sequence[float] | Floats) -> Bools:
    """(D, T): whether each detection is the first to claim its label with at least each IoU.

    Detections come by falling score. Thresholds are compared in the dtype of the claims.
    """
    thresholds = np.asarray(ious, claims.ious.dtype)
    hits = np.zeros((len(claims.labels), len(thresholds)), bool)
    claimants = np.flatnonzero((claims.ious >= thresholds.min()) & (claims.labels >= 0))
    claimants = claimants[np.argsort(claims.labels[claimants], kind="stable")]
    labels, overlaps = claims.labels[claimants], claims.ious[claimants]
    for column, threshold in enumerate(thresholds):
        enough = np.flatnonzero(overlaps >= threshold)
        hits[claimants[enough[run_starts(labels[enough])]], column] = True
    return hits


def best_overlaps(
    boxes: Floats, groups: Ints, label_boxes: Floats, label_groups: Ints, iou: PairIou | None = None
) -> Claims:
    """For each corner box, the label of its own group that it overlaps most: the first on a tie, -1 if it touches none.

    A group is a non-negative number for an image, or for a class of an image, so one call serves a whole dataset.
    `iou` replaces YOLOv5's box IoU for shapes that the boxes merely enclose.
    """
    claims = Claims(np.full(len(boxes), -1, np.int64), np.zeros(len(boxes), boxes.dtype))
    for detections, labels in neighbours(boxes, groups, label_boxes, label_groups):
        overlaps = iou(detections, labels) if iou else box_iou(boxes.take(detections, 0), label_boxes.take(labels, 0))
        touching = np.flatnonzero(overlaps > 0)
        detections, labels, overlaps = detections[touching], labels[touching], overlaps[touching].astype(boxes.dtype)
        starts = run_starts(detections)
        claims.ious[detections[starts]] = np.maximum.reduceat(overlaps, starts)
        best_labels = np.where(overlaps == claims.ious[detections], labels, len(label_boxes))
        claims.labels[detections[starts]] = np.minimum.reduceat(best_labels, starts)
    return claims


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


def joined_ranges(starts: Ints, lengths: Ints) -> Ints:
    """`arange(start, start + length)` for each pair, end to end."""
    return np.repeat(starts - (np.cumsum(lengths) - lengths), lengths) + np.arange(lengths.sum())
