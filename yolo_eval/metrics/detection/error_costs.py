"""What each kind of error costs in box AP50, as TIDE defines it.

A cost is the AP gained by mending that kind alone. The matching and the AP are TIDE's, not YOLOv5's: a detection takes
the best label still free, and the mean covers every class that has labels or detections.
"""

from dataclasses import dataclass

import numpy as np

from yolo_eval.core.records import Bools, Floats, Ints
from yolo_eval.metrics.detection.inputs import Images, by_falling_score, read_boxes
from yolo_eval.metrics.detection.ranking import envelope, rank_by_class
from yolo_eval.metrics.table import Table
from yolo_eval.ops.boxes import box_iou
from yolo_eval.ops.matching import neighbours, run_starts

MATCH_IOU, BACKGROUND_IOU = 0.5, 0.1
_RECALLS = np.arange(101) / 100


@dataclass(frozen=True)
class ErrorCosts:
    """Both mappings have the keys class, location, both, duplicate, background and missed."""

    ap50: float
    costs: dict[str, float]
    counts: dict[str, int]  # at any confidence


@dataclass(frozen=True)
class _Pairs:
    """Detections and labels that overlap, ordered by detection, then by falling IoU."""

    detections: Ints
    labels: Ints
    ious: Floats

    def __getitem__(self, kept: Bools | Ints) -> "_Pairs":
        return _Pairs(self.detections[kept], self.labels[kept], self.ious[kept])

    def best(self, detection_count: int) -> tuple[Ints, Floats]:
        """Each detection's best label (-1 without one) and their IoU."""
        labels, ious = np.full(detection_count, -1), np.zeros(detection_count)
        first = self[run_starts(self.detections)]
        labels[first.detections], ious[first.detections] = first.labels, first.ious
        return labels, ious


def error_costs(predictions: Images, labels: Images) -> ErrorCosts:
    """Sort every false positive and miss into a kind, and score each kind's mending."""
    detections, targets = read_boxes(predictions, labels, dtype=np.float64)
    detections = by_falling_score(detections)
    classes, label_classes = detections.columns["classes"], targets.columns["classes"]
    pairs = _overlapping(detections, targets)
    alike = classes[pairs.detections] == label_classes[pairs.labels]
    hits, taken = _match(pairs[alike & (pairs.ious >= MATCH_IOU)], len(classes), len(label_classes))
    own_label, own_iou = pairs[alike].best(len(classes))
    other_label, other_iou = pairs[~alike].best(len(classes))

    kinds, unexplained = {}, ~hits
    for kind, fits in (
        ("location", (own_iou >= BACKGROUND_IOU) & (own_iou <= MATCH_IOU)),
        ("class", other_iou >= MATCH_IOU),
        ("duplicate", own_iou >= MATCH_IOU),
        ("background", np.maximum(own_iou, other_iou) <= BACKGROUND_IOU),
        ("both", True),
    ):
        kinds[kind] = unexplained & fits
        unexplained = unexplained & ~kinds[kind]

    # Of the detections that could be mended into a hit on a free label, the most confident is; the others go.
    aims = np.where(kinds["location"], own_label, other_label)
    menders = np.flatnonzero(kinds["location"] | kinds["class"])
    menders = menders[~taken[aims[menders]]]
    menders = menders[np.unique(aims[menders], return_index=True)[1]]
    missed = ~taken
    missed[aims[menders]] = False

    ranking = np.argsort(-detections.columns["scores"], kind="stable")
    ap50 = _mean_ap(ranking, classes, hits, label_classes)
    mended_ap = {"missed": _mean_ap(ranking, classes, hits, label_classes[~missed])}
    for kind, members in kinds.items():
        mended = menders[members[menders]]
        kept, new_classes, new_hits = ~members, classes.copy(), hits.copy()
        kept[mended], new_classes[mended], new_hits[mended] = True, label_classes[aims[mended]], True
        mended_ap[kind] = _mean_ap(ranking[kept[ranking]], new_classes, new_hits, label_classes)
    order, members_by_kind = (
        ("class", "location", "both", "duplicate", "background", "missed"),
        kinds | {"missed": missed},
    )
    costs = {kind: max(mended_ap[kind] - ap50, 0.0) for kind in order}
    return ErrorCosts(ap50, costs, {kind: int(members_by_kind[kind].sum()) for kind in order})


def _overlapping(detections: Table, targets: Table) -> _Pairs:
    boxes, label_boxes = detections.columns["boxes"], targets.columns["boxes"]
    parts = [(np.zeros(0, int), np.zeros(0, int), np.zeros(0))]
    for rows, labels in neighbours(boxes, detections.owners, label_boxes, targets.owners):
        ious = box_iou(boxes[rows], label_boxes[labels], epsilon=0)
        near = np.flatnonzero(ious >= BACKGROUND_IOU)
        near = near[np.lexsort((labels[near], -ious[near], rows[near]))]
        parts.append((rows[near], labels[near], ious[near]))
    return _Pairs(*(np.concatenate(column) for column in zip(*parts, strict=True)))


def _match(pairs: _Pairs, detection_count: int, label_count: int) -> tuple[Bools, Bools]:
    """Which detections are hits, and which labels are taken."""
    hits, taken = bytearray(detection_count), bytearray(label_count)
    for detection, label in zip(pairs.detections.tolist(), pairs.labels.tolist(), strict=True):
        if not (hits[detection] or taken[label]):
            hits[detection] = taken[label] = True
    return np.array(hits, bool), np.array(taken, bool)


def _mean_ap(ranking: Ints, classes: Ints, hits: Bools, label_classes: Ints) -> float:
    present = np.union1d(np.flatnonzero(np.bincount(classes[ranking])), label_classes)
    label_counts = np.bincount(label_classes, minlength=present.max(initial=0) + 1)[present]
    total = 0.0
    for ranked, label_count in zip(rank_by_class(ranking, classes, present), label_counts, strict=True):
        ranks = np.flatnonzero(hits[ranked])
        found = np.arange(1, len(ranks) + 1)
        precision = np.append(envelope(found / (ranks + 1)), 0)
        total += precision[np.searchsorted(found / max(label_count, 1), _RECALLS)].mean()
    return float(total / max(len(present), 1))
