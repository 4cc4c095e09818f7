"""The suspects of a run whose objects have a place in the image. Masks and poses are judged by their boxes."""

from collections.abc import Iterator, Mapping, Sequence
from typing import cast

import numpy as np

from yolo_eval.core.records import Bools, Floats, ImageRecord, Instances, Ints, Overlaps
from yolo_eval.core.result import Result
from yolo_eval.metrics.detection.shapes import ScoredObjects
from yolo_eval.metrics.table import Table
from yolo_eval.ops.boxes import box_areas, box_intersections, centres_to_corners
from yolo_eval.ops.matching import best_labels, bounded_slices, overlapping
from yolo_eval.report.suspects.pairing import Suspicions, telling_pairs, weigh
from yolo_eval.report.suspects.suspect import LEAST_SUSPICION, Suspect, SuspectKind
from yolo_eval.report.suspects.trust import Trust, size_steps

_DETECTIONS_AT_ONCE = 1 << 17
_LABEL_KINDS: tuple[SuspectKind, ...] = ("wrong_class", "badly_placed", "on_nothing")
_SIZE_PRIOR, _CLASS_PRIOR = 10, 3  # how many labels it takes for a size or a class to speak for itself


def object_suspects(result: Result) -> Iterator[Suspect]:
    records = result.records
    columns = [name for name in ("classes", "boxes", "rotated") if name in records[0].detections.columns]
    all_labels = Table.of([record.labels for record in records], *columns)
    sides = np.array([max(record.sample.height, record.sample.width, 1) for record in records])
    counts = np.array([len(record.detections) for record in records])
    is_missed = cast(ScoredObjects, result.main).matches[:, 0] < 0
    miss_rates, trust = _miss_rates(is_missed, all_labels, sides), Trust.of(result, sides, counts)
    crowds = result.coco_ids.crowds if result.coco_ids else {}
    for images in bounded_slices(counts, _DETECTIONS_AT_ONCE):
        everything = Table.of([record.detections for record in records[images]], "scores", *columns)
        labels = all_labels[images]
        rows, pairs = telling_pairs(everything, labels)
        detections = everything.where(rows)
        belief = trust.factors(detections, sides[images], labels.counts)
        belief[_on_unscored(detections, records[images], crowds)] = 0
        label_rows = all_labels.rows(images)
        doubts = weigh(detections, labels, pairs, is_missed[label_rows], miss_rates[label_rows], belief)
        yield from _listed(doubts, detections, rows - everything.starts[detections.owners], labels, images.start)


def _miss_rates(is_missed: Bools, labels: Table, sides: Ints) -> Floats:
    """For each label, how often this run misses one of its size and class. A small bird that is missed says little."""
    sizes = size_steps(labels, sides)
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


def _unscored(record: ImageRecord, crowds: Instances | None) -> Iterator[Instances]:
    """What the user has labelled but the run does not score: crowds, difficult objects and dropped classes."""
    if crowds is not None:
        yield crowds
    if record.excusal:
        yield record.excusal.whole.labels[~record.excusal.labels]
    if (sample := record.sample).left_out is not None:
        corners = centres_to_corners(sample.left_out) * np.array([sample.width, sample.height] * 2)
        yield Instances(corners, np.full(len(corners), -1))


def _on_unscored(detections: Table, records: Sequence[ImageRecord], crowds: Mapping[str, Instances]) -> Ints:
    """The detections that cover much the same as an unscored region, or lie mostly inside one of their class."""
    parts = [(at, part) for at, each in enumerate(records) for part in _unscored(each, crowds.get(each.sample.key))]
    if not parts:
        return np.zeros(0, int)
    images, regions = np.array([at for at, _ in parts]), Table.of([part for _, part in parts], "boxes", "classes")
    found, boxes = detections.objects, regions.objects.boxes.astype(np.float32)
    pairs = overlapping(found.boxes, detections.owners, boxes, images[regions.owners])
    own = found.boxes[pairs.detections]
    is_inside = box_intersections(own, boxes[pairs.labels]) > box_areas(own) / 2
    is_same = found.classes[pairs.detections] == regions.objects.classes[pairs.labels]
    return pairs.detections[(is_inside & is_same) | (pairs.ious > 0.5)]


def _listed(doubts: Suspicions, detections: Table, own_rows: Ints, labels: Table, first: int) -> Iterator[Suspect]:
    """A label is listed once, for its likeliest fault, with the detection that speaks most for that.

    `own_rows` has each detection's row in its record, and `first` is the record of the first image.
    """
    found, pairs, count = detections.objects, doubts.pairs, len(labels.objects)

    def suspects(
        kind: SuspectKind, images: Ints, rows: Ints | None, own_labels: Ints, shares: Floats
    ) -> Iterator[Suspect]:
        nothing = [None] * len(images)
        return map(
            Suspect,
            (first + images).tolist(),
            [-1] * len(images) if rows is None else own_rows[rows].tolist(),
            own_labels.tolist(),
            [kind] * len(images),
            np.minimum(shares, 1).tolist(),
            nothing if rows is None else found.classes[rows].tolist(),
            nothing if rows is None else map(tuple, found.boxes[rows].tolist()),
        )

    rows = np.flatnonzero(doubts.missing >= LEAST_SUSPICION)
    yield from suspects("missing", detections.owners[rows], rows, np.full(len(rows), -1), doubts.missing[rows])

    of_pairs = (doubts.wrong_class, doubts.badly_placed)
    suspicions = np.stack([*(np.bincount(pairs.labels, each, count) for each in of_pairs), doubts.on_nothing])
    likeliest = np.where(suspicions.max(axis=0) >= LEAST_SUSPICION, suspicions.argmax(axis=0), -1)
    for at, (kind, shares) in enumerate(zip(_LABEL_KINDS, (*of_pairs, None), strict=True)):
        is_listed = likeliest == at
        listed = np.flatnonzero(is_listed)
        images, witnesses = labels.owners[listed], None if shares is None else _strongest(pairs, shares, is_listed)
        yield from suspects(kind, images, witnesses, listed - labels.starts[images], suspicions[at, listed])


def _strongest(pairs: Overlaps, shares: Floats, is_listed: Bools) -> Ints:
    """For each label that is listed, the detection of its pair that has the largest share."""
    by_label = Overlaps(pairs.labels, pairs.detections, shares)[is_listed[pairs.labels]]
    return best_labels(by_label[np.argsort(by_label.detections, kind="stable")], len(is_listed)).labels[is_listed]
