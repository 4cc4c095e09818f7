"""How likely each label is to be wrong, and in which way, given the detections around it.

A detection belongs to one label or to none, and each choice has its explanations. A pair is a sound label, one of the
wrong class, or a badly placed one. A label alone was overlooked by the model, or lies on nothing. A detection alone is
a false alarm, or its label is missing. A suspicion is one explanation's share of the weight of all. So a detection
that another label explains accuses nobody, and one mistake is listed once.
"""

from dataclasses import dataclass

import numpy as np

from yolo_eval.core.records import Bools, Floats, Instances, Ints, Overlaps
from yolo_eval.metrics.table import Table
from yolo_eval.ops.boxes import box_areas, box_intersections
from yolo_eval.ops.matching import overlapping
from yolo_eval.ops.rotated import rotated_iou
from yolo_eval.report.suspects.suspect import LEAST_SUSPICION
from yolo_eval.report.suspects.trust import CREDIBLE, odds_of

# Each explanation's weight for a detection of confidence 0.5, where a false alarm has 1. These and the curves below
# were fitted to mistakes that were planted in the sets that benchmarks/label_repair.py marks as tuned on.
_SOUND, _WRONG_CLASS, _BADLY_PLACED, _MISSING, _ON_NOTHING = 750, 30, 15, 0.45, 0.08
_GOOD_IOU, _POOR_IOUS = 0.8, (0.35, 0.6)
_LEAST_IOU = 0.05
_TRACE = 0.01  # a detection below this confidence only shows that something of its class is there
_CLOSE_IOU, _FAIR_IOU = 0.6, 0.5  # at which a label has no more need of weak detections, and of traces
_ROUNDS = 4


@dataclass(frozen=True)
class Suspicions:
    pairs: Overlaps
    wrong_class: Floats  # for each pair
    badly_placed: Floats
    on_nothing: Floats  # for each label
    missing: Floats  # for each detection


def telling_pairs(detections: Table, labels: Table) -> tuple[Ints, Overlaps]:
    """The ascending rows of the detections that bear on any suspicion, and the pairs among those and the labels.

    Most detections are far from credible. They matter only to a label that no better detection has found.
    """
    found, truth = detections.objects, labels.objects
    scores = found.columns["scores"]

    def is_same(pairs: Overlaps) -> Bools:
        return found.classes[pairs.detections] == truth.classes[pairs.labels]

    def unfound(pairs: Overlaps, iou: float) -> Ints:
        return np.delete(np.arange(len(truth)), pairs.labels[is_same(pairs) & (pairs.ious >= iou)])

    def among(is_asked: Bools, label_rows: Ints, groups: Ints, label_groups: Ints) -> Overlaps:
        return _pairs_among(found, groups, np.flatnonzero(is_asked), truth, label_groups, label_rows)

    is_telling, is_trace = scores >= CREDIBLE, scores < _TRACE
    pairs = among(is_telling, np.arange(len(truth)), detections.owners, labels.owners)
    weak = among(~(is_telling | is_trace), unfound(pairs, _CLOSE_IOU), detections.owners, labels.owners)
    pairs = Overlaps.join([pairs, weak[np.flatnonzero(is_same(weak) | (weak.ious >= _POOR_IOUS[0]))]])

    class_count = int(max(found.classes.max(initial=0), truth.classes.max(initial=0))) + 1
    keys, label_keys = (side.owners * class_count + side.objects.classes for side in (detections, labels))
    left = unfound(pairs, _FAIR_IOU)
    pairs = Overlaps.join([pairs, among(is_trace & np.isin(keys, label_keys[left]), left, keys, label_keys)])
    is_telling[pairs.detections] = True
    rows, places = np.flatnonzero(is_telling), np.zeros(len(found), int)
    places[rows] = np.arange(len(rows))
    return rows, Overlaps(places[pairs.detections], pairs.labels, pairs.ious)


def weigh(
    detections: Table, labels: Table, pairs: Overlaps, is_missed: Bools, miss_rates: Floats, belief: Floats
) -> Suspicions:
    """`miss_rates` say how often the model misses labels like each one. Detections come by falling score.

    `belief` multiplies each detection's odds of being an object without a label. Only a label that the run missed can
    lie on nothing, so of two labels on one object, one stays.
    """
    found, truth = detections.objects, labels.objects
    scores, odds = found.columns["scores"], odds_of(found.columns["scores"])
    rows, label_rows, ious = pairs.detections, pairs.labels, pairs.ious.astype(np.float64)
    is_same = found.classes[rows] == truth.classes[label_rows]
    boxes, label_boxes = found.boxes.take(rows, 0), truth.boxes.take(label_rows, 0)
    areas, label_areas, shared = box_areas(boxes), box_areas(label_boxes), box_intersections(boxes, label_boxes)
    pair_odds, shortfall = odds[rows], np.maximum(_GOOD_IOU - ious, 0)

    sound = _SOUND * is_same * pair_odds * np.exp(-11 * shortfall)
    wrong_class = _WRONG_CLASS * ~is_same * pair_odds * np.exp(-10 * shortfall)
    is_poor = np.minimum(ious / _POOR_IOUS[0], 1) ** 2 / (1 + np.exp(25 * (ious - _POOR_IOUS[1])))
    alike = np.minimum(areas, label_areas) / np.maximum(areas, label_areas)
    badly_placed = _BADLY_PLACED * is_same * pair_odds * is_poor * alike

    trace = _largest(label_rows, scores[rows] ** 0.25 * ious * np.where(is_same, 1, 0.05), len(truth))
    on_nothing = np.where(is_missed, _ON_NOTHING / (1 + 100 * trace), 0)

    # A detection is seldom a new object if it repeats a label or a better detection, or is a part or a group.
    double, part, group = (
        _largest(rows, share, len(found)) for share in (ious, is_same * shared / areas, is_same * shared / label_areas)
    )
    missing = _MISSING * odds * belief * (1 - double**2).clip(0) ** 3 * (1 - 0.7 * part**2) * (1 - 0.4 * group**2)
    candidates = np.flatnonzero(missing >= LEAST_SUSPICION / 2)
    missing[candidates] *= (1 - _rivalry(detections, candidates) ** 2).clip(0) ** 3

    weights = sound + wrong_class + badly_placed
    shares, unpaired_labels, unpaired = _shares(pairs, weights, miss_rates**2.5 + on_nothing, 1 + missing)
    return Suspicions(
        pairs, wrong_class * shares, badly_placed * shares, on_nothing * unpaired_labels, missing * unpaired
    )


def _pairs_among(
    first: Instances, groups: Ints, rows: Ints, second: Instances, second_groups: Ints, second_rows: Ints
) -> Overlaps:
    """The pairs of one group among some rows of each side, by the true IoU of their boxes or their rotated boxes."""

    def turned(some: Ints, others: Ints) -> Floats:
        return rotated_iou(first.columns["rotated"][rows[some]], second.columns["rotated"][second_rows[others]])

    boxes, second_boxes = first.boxes.take(rows, 0), second.boxes.take(second_rows, 0)
    iou = None if first.rotated is None else turned
    pairs = overlapping(boxes, groups[rows], second_boxes, second_groups[second_rows], iou, _LEAST_IOU)
    return Overlaps(rows[pairs.detections], second_rows[pairs.labels], pairs.ious)


def _rivalry(detections: Table, rows: Ints) -> Floats:
    """For some credible detections, the greatest IoU with a more confident one."""
    found, owners = detections.objects, detections.owners
    pairs = _pairs_among(found, owners, rows, found, owners, np.flatnonzero(found.columns["scores"] >= CREDIBLE))
    return _largest(pairs.detections, pairs.ious * (pairs.labels < pairs.detections), len(found))[rows]


def _largest(rows: Ints, values: Floats, count: int) -> Floats:
    largest = np.zeros(count)
    np.maximum.at(largest, rows, values.astype(np.float64))
    return largest


def _shares(pairs: Overlaps, weights: Floats, label_alone: Floats, alone: Floats) -> tuple[Floats, Floats, Floats]:
    """What turns a weight into a probability: for each pair, each label alone and each detection alone.

    This is belief propagation over the one-to-one pairings. Each side offers a pair what its other choices leave.
    """
    rows, label_rows = pairs.detections, pairs.labels
    offers = 1 / alone[rows]
    for _ in range(_ROUNDS):
        label_totals = label_alone + np.bincount(label_rows, weights * offers, len(label_alone))
        replies = weights / np.maximum(label_totals[label_rows] - weights * offers, label_alone[label_rows])
        totals = alone + np.bincount(rows, replies, len(alone))
        offers = 1 / np.maximum(totals[rows] - replies, alone[rows])
    label_totals = label_alone + np.bincount(label_rows, weights * offers, len(label_alone))
    return offers / label_totals[label_rows], 1 / label_totals, 1 / totals
