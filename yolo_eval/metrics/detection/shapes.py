"""The shapes by which detections are compared with labels, and what a run reports of each."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from yolo_eval.core.records import Floats, ImageRecord, Ints, Overlaps
from yolo_eval.core.result import ClassAP, Counts, Result, ScoredShape, Shape
from yolo_eval.metrics import objects
from yolo_eval.metrics.detection.counts import count_outcomes
from yolo_eval.metrics.detection.overlaps import Measure, box_overlaps, rotated_overlaps
from yolo_eval.metrics.detection.protocols import Protocol
from yolo_eval.metrics.detection.ranking import Ranking, rank_by_class
from yolo_eval.metrics.detection.yolo_ap import YOLO_IOUS
from yolo_eval.metrics.table import Table
from yolo_eval.ops.matching import distinct, joined_ranges

_USUAL_IOUS, _OTHER_IOUS = slice(len(YOLO_IOUS)), slice(len(YOLO_IOUS), -1)
_SIZES = ("small", "medium", "large")
_TABLE = {"precision": "P", "recall": "R", "map50": "mAP50", "map50_95": "mAP50-95"}


@dataclass(frozen=True)
class ObjectShape(Shape):
    measure: Measure | None  # None: the task measures each image's overlaps itself, and keeps them in its record


def object_shape(
    name: str, prefix: str, title: str, measure: Measure | None, iou_type: str | None = None
) -> ObjectShape:
    """A shape that is scored by precision, recall and AP."""
    class_figures = ("best_f1", *(f"ap_{size}" for size in _SIZES if iou_type))
    headline, more = ("map50_95", "ap50_95"), ("f1", "map75")
    return ObjectShape(name, prefix, title, iou_type, True, _TABLE, headline, more, class_figures, measure)


BOXES = object_shape("boxes", "", "Box", box_overlaps, "bbox")
MASKS = object_shape("masks", "mask_", "Mask", None, "segm")
POSES = object_shape("poses", "pose_", "Pose", None, "keypoints")
ROTATED_BOXES = object_shape("boxes", "", "Box", rotated_overlaps)


def iou_suffix(iou: float) -> str:
    """How a threshold appears in a figure's name: 0.75 in `map75`, 0.125 in `map12.5`."""
    return f"{iou * 100:.5g}"


def shape_overlaps(
    shape: ObjectShape, records: Sequence[ImageRecord], detections: Table, labels: Table, least: float
) -> Overlaps:
    """The same-class pairs of `records`, whose `object_tables` are given."""
    if shape.measure:
        return shape.measure(detections, labels, least)
    own = [(record.overlaps or {})[shape.name] for record in records]
    joined, counts = Overlaps.join(own), [len(pairs.ious) for pairs in own]
    rows = joined.detections + np.repeat(detections.starts, counts)
    return Overlaps(rows, joined.labels + np.repeat(labels.starts, counts), joined.ious)


def hits_of(found_by: Ints) -> tuple[Ints, Any]:
    """The detections that find a label at any threshold, ascending, and at which thresholds each does."""
    places = np.flatnonzero(found_by >= 0)
    finders = found_by.take(places)
    rows = distinct(finders)
    hits = np.zeros((len(rows), found_by.shape[1]), bool)
    hits[np.searchsorted(rows, finders), places % found_by.shape[1]] = True
    return rows, hits


@dataclass(frozen=True)
class ScoringPoint:
    """Where a run's figures are read."""

    ious: Floats  # the table's, those of --eval-ious, and last that of the counts
    class_count: int
    cut: bool  # as in `ClassAP`
    conf: float | None  # of the counts; None: where F1 peaks
    class_conf: Floats | None  # as in `Counts`


@dataclass(frozen=True)
class ScoredObjects(ScoredShape):
    shape: ObjectShape
    protocol: Protocol
    scores: ClassAP
    class_images: Ints  # for each class of `scores`, the count in its row of the table
    all_matches: Ints  # (labels, T): the detection that found each label at each of `point.ious`, or -1
    found_by: Ints
    point: ScoringPoint
    starts: tuple[Ints, Ints]  # each image's first detection, and its first label
    counts: Counts
    other_ious: ClassAP | None

    @staticmethod
    def of(
        shape: ObjectShape, protocol: Protocol, point: ScoringPoint, detections: Table, labels: Table, matches: Ints
    ) -> ScoredObjects:
        """From the detections' scores and classes, the labels' classes, and their match at each of `point.ious`."""
        hit_rows, hits = hits_of(matches)
        ranking = Ranking(detections.columns["scores"], detections.objects.classes, labels.objects.classes, hit_rows)
        table, other = (
            ranking.class_ap(hits[:, part], point.ious[part], protocol, point.cut) if len(point.ious[part]) else None
            for part in (_USUAL_IOUS, _OTHER_IOUS)
        )
        assert table is not None
        if point.conf is None:  # rounded as it is printed, so that --at-conf and the report's slider agree
            point = replace(point, conf=round(table.confidence, 3))
        assert point.conf is not None
        found_by, class_count = matches[:, -1], point.class_count
        counts = count_outcomes(
            detections, labels, found_by, class_count, point.conf, float(point.ious[-1]), point.class_conf
        )
        pairs = distinct(labels.owners * class_count + labels.objects.classes)
        class_images = np.unique(pairs % max(class_count, 1), return_counts=True)[1]
        if not protocol.counts_class_images:
            class_images[:] = len(labels)
        starts = detections.starts, labels.starts
        return ScoredObjects(shape, protocol, table, class_images, matches, found_by, point, starts, counts, other)

    def restricted_to(self, records: Sequence[ImageRecord], images: Ints) -> ScoredObjects:
        own = [records[image] for image in images.tolist()]
        detections = Table.of([record.detections for record in own], "scores", "classes")
        labels = Table.of([record.labels for record in own], "classes")
        first_detections, first_labels = (starts[images] for starts in self.starts)
        matches = self.all_matches[joined_ranges(first_labels, labels.counts)]
        shifts = np.repeat(first_detections - detections.starts, labels.counts)[:, None]
        matches = np.where(matches < 0, -1, matches - shifts)
        return self.of(self.shape, self.protocol, self.point, detections, labels, matches)

    def object_parts(self, result: Result) -> Iterator[objects.Columns]:
        return objects.object_parts(result, ScoredObjects._explain)

    def _explain(self, part: objects.Part, matches: objects.Matches) -> objects.Columns:
        iou = float(self.point.ious[-1])
        if self.shape.measure:
            return objects.explain_errors(self.shape.measure, iou, part, matches)
        return objects.explain_hits(
            shape_overlaps(self.shape, part.records, part.detections, part.labels, iou), matches
        )

    @property
    def matches(self) -> Ints:
        """Those at `scores.ious`."""
        return self.all_matches[:, _USUAL_IOUS]

    @property
    def curves(self) -> ClassAP:  # type: ignore[override]
        return self.scores

    @property
    def always_titled(self) -> bool:  # type: ignore[override]
        return self.protocol.titles_one_shape

    def _by_class(self) -> dict[str, Floats]:
        """The figures of each class that has labels, under the names of their means."""
        scores = self.scores
        ap = dict(zip(map(iou_suffix, scores.ious), scores.ap.T, strict=True))
        figures = {"precision": scores.precision, "recall": scores.recall, "f1": scores.f1}
        figures |= {"map50": ap["50"], "map75": ap["75"], "map50_95": scores.ap.mean(axis=1)}
        if other := self.other_ious:
            figures |= {f"map{iou_suffix(iou)}": column for iou, column in zip(other.ious, other.ap.T, strict=True)}
        return figures

    def figures(self) -> dict[str, float]:
        means = {name: float(column.mean()) if len(column) else 0.0 for name, column in self._by_class().items()}
        return {name: means[name] for name in self.shape.table} | means

    def table_columns(self, image_count: int) -> dict[str, tuple[float, Any]]:
        labels, overall, by_class = self.scores.labels, self.figures(), self._by_class()
        counts = {"Images": (image_count, self.class_images), "Instances": (int(labels.sum()), labels)}
        return counts | {name: (overall[name], by_class[name]) for name in self.shape.table}

    def class_columns(self, result: Result) -> dict[str, Any]:
        f1_curves = self.scores.f1_curve
        best_f1, best_confidence = f1_curves.max(axis=1), f1_curves.argmax(axis=1) / (f1_curves.shape[1] - 1)
        labelled = {name.replace("map", "ap"): column for name, column in self._by_class().items()}
        labelled |= {"best_f1": best_f1, "best_f1_confidence": np.where(best_f1 > 0, best_confidence, np.nan)}
        columns = dict(zip(("tp", "fp", "fn"), self.counts.per_class.T, strict=True))
        for name, values in labelled.items():
            columns[name] = np.full(len(result.names), np.nan)
            columns[name][self.scores.classes] = values
        if coco := result.coco.get(self.shape.iou_type or ""):
            columns |= {f"ap_{size}": coco.class_ap[size] for size in _SIZES}
        return columns

    def image_columns(self, result: Result) -> dict[str, list[Any]]:
        counts = zip(("tp", "fp", "fn"), self.counts.per_image.T.tolist(), strict=True)
        labels = [len(record.labels) for record in result.records]
        return {"labels": labels} | {self.shape.prefix + name: column for name, column in counts}

    def resampled(self, records: Sequence[ImageRecord], weights: Ints) -> dict[str, Floats]:
        detections = Table.of([record.detections for record in records], "scores", "classes")
        labels = Table.of([record.labels for record in records], "classes")
        hit_rows, hits = hits_of(self.matches)
        ranking = Ranking(detections.columns["scores"], detections.objects.classes, labels.objects.classes, hit_rows)
        by_class = rank_by_class(np.arange(len(labels.owners)), labels.objects.classes, ranking.classes)
        label_images = [labels.owners[rows] for rows in by_class]
        images = np.repeat(np.arange(len(records), dtype=np.int32), detections.counts)
        del detections
        figures = ranking.resampled(hits, self.scores, self.protocol, images, label_images, weights)
        return dict(zip(self.shape.table, figures, strict=True))
