"""The suspects of a run whose objects have a place in the image. Masks and poses are judged by their boxes."""

from collections.abc import Iterator
from typing import cast

import numpy as np

from yolo_eval.core.records import Floats, ImageRecord, Instances, Ints, Overlaps
from yolo_eval.core.result import Result
from yolo_eval.metrics.detection.shapes import ScoredObjects
from yolo_eval.metrics.table import Table
from yolo_eval.ops.boxes import box_areas, box_intersections, centres_to_corners
from yolo_eval.ops.matching import best_labels, bounded_slices, overlapping
from yolo_eval.report.suspects.pairing import Suspicions, weigh
from yolo_eval.report.suspects.suspect import LEAST_SUSPICION, Suspect, SuspectKind

_DETECTIONS_AT_ONCE = 1 << 17
_LABEL_KINDS: tuple[SuspectKind, ...] = ("wrong_class", "badly_placed", "on_nothing")
_NO_REGIONS = Instances(np.zeros((0, 4), np.float32), np.zeros(0, int))
_SIZE_STEPS = 2.0 ** np.arange(-8, 0)  # of the image's longer side
_SIZE_PRIOR, _CLASS_PRIOR = 10, 3  # how many labels it takes for a size or a class to speak for itself


def object_suspects(result: Result) -> Iterator[Suspect]:
    records = result.records
    columns = [name for name in ("classes", "boxes", "rotated") if name in records[0].detections.columns]
    labels = Table.of([record.labels for record in records], *columns)
    miss_rates = _miss_rates(result, labels)
    crowds = result.coco_ids.crowds if result.coco_ids else {}
    for images in bounded_slices(np.array([len(record.detections) for record in records]), _DETECTIONS_AT_ONCE):
        detections = Table.of([record.detections for record in records[images]], "scores", *columns)
        unscored = Table.of([_unscored(record, crowds.get(record.sample.key)) for record in records[images]])
        doubts = weigh(detections, labels[images], miss_rates[labels.rows(images)], _outside(detections, unscored))
        yield from _listed(doubts, detections, labels[images], images.start)


def _miss_rates(result: Result, labels: Table) -> Floats:
    """For each label, how often this run misses one of its size and class. A small bird that is missed says little."""
    is_missed = cast(ScoredObjects, result.main).matches[:, 0] < 0
    sides = np.array([max(record.sample.height, record.sample.width, 1) for record in result.records])
    sizes = np.digitize(np.sqrt(box_areas(labels.objects.boxes).clip(0)) / sides[labels.owners], _SIZE_STEPS)
    overall = (is_missed.sum() + 0.5) / (len(is_missed) + 1)
    by_size = ((np.bincount(sizes, is_missed) + _SIZE_PRIOR * overall) / (np.bincount(sizes) + _SIZE_PRIOR))[sizes]

    def for_class(seen: Floats, expected: Floats) -> Floats:
        classes = labels.objects.classes
        return (
            expected
            * ((np.bincount(classes, seen) + _CLASS_PRIOR) / (np.bincount(classes, expected) + _CLASS_PRIOR))[classes]
        )

    missed, found = for_class(is_missed * 1.0, by_size), for_class(1.0 - is_missed, 1 - by_size)
    return missed / (missed + found)


def _unscored(record: ImageRecord, crowds: Instances | None) -> Instances:
    """What the user has labelled but the run does not score: difficult objects, crowds and dropped classes."""
    sample, parts = record.sample, [] if crowds is None else [crowds]
    if record.excusal:
        parts.append(record.excusal.whole.labels[~record.excusal.labels])
    if sample.left_out is not None:
        corners = centres_to_corners(sample.left_out) * np.array([sample.width, sample.height] * 2)
        parts.append(Instances(corners, np.full(len(corners), -1)))
    return Instances.join(parts, "boxes", "classes") if parts else _NO_REGIONS


def _outside(detections: Table, regions: Table) -> Floats:
    """0 for a detection that covers much the same as a region, or lies mostly inside one of its class, and else 1."""
    found, boxes = detections.objects, regions.objects.boxes.astype(np.float32)
    pairs = overlapping(found.boxes, detections.owners, boxes, regions.owners)
    own = found.boxes[pairs.detections]
    is_inside = box_intersections(own, boxes[pairs.labels]) > box_areas(own) / 2
    is_same = found.classes[pairs.detections] == regions.objects.classes[pairs.labels]
    outside = np.ones(len(found))
    outside[pairs.detections[(is_inside & is_same) | (pairs.ious > 0.5)]] = 0
    return outside


def _listed(doubts: Suspicions, detections: Table, labels: Table, first_record: int) -> Iterator[Suspect]:
    """A label is listed once, for its likeliest fault, with the detection that speaks most for that."""
    found, pairs, count = detections.objects, doubts.pairs, len(labels.objects)

    def suspect(image: int, row: int, label: int, kind: SuspectKind, suspicion: float) -> Suspect:
        own_label = -1 if label < 0 else label - int(labels.starts[image])
        if row < 0:
            return Suspect(first_record + image, -1, own_label, kind, suspicion, None, None)
        suggestion = int(found.classes[row]), tuple(found.boxes[row].tolist())
        return Suspect(
            first_record + image, row - int(detections.starts[image]), own_label, kind, suspicion, *suggestion
        )

    for row in np.flatnonzero(doubts.missing >= LEAST_SUSPICION).tolist():
        yield suspect(int(detections.owners[row]), row, -1, "missing", float(doubts.missing[row]))

    of_pairs = (doubts.wrong_class, doubts.badly_placed)
    suspicions = np.stack([*(np.bincount(pairs.labels, each, count) for each in of_pairs), doubts.on_nothing])
    witnesses = [*(_strongest(pairs, each, count) for each in of_pairs), np.full(count, -1)]
    for label in np.flatnonzero(suspicions.max(axis=0) >= LEAST_SUSPICION).tolist():
        at = int(suspicions[:, label].argmax())
        row, suspicion = int(witnesses[at][label]), min(float(suspicions[at, label]), 1)
        yield suspect(int(labels.owners[label]), row, label, _LABEL_KINDS[at], suspicion)


def _strongest(pairs: Overlaps, shares: Floats, label_count: int) -> Ints:
    """For each label, the detection of its pair that has the largest share."""
    by_label = Overlaps(pairs.labels, pairs.detections, shares)[np.argsort(pairs.labels, kind="stable")]
    return best_labels(by_label, label_count).labels
