"""From the records of detected objects to a `Result`, whether they come from a model, several ranks or a file."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from yolo_eval.core.console import warn
from yolo_eval.core.heap import release_free_memory
from yolo_eval.core.records import Floats, ImageRecord, Instances, Ints
from yolo_eval.core.result import Confusion, Result
from yolo_eval.core.settings import Settings
from yolo_eval.core.threads import Worker
from yolo_eval.metrics.detection.counts import COUNTS_IOU, confused_classes
from yolo_eval.metrics.detection.cut_curves import LOWEST_CUT, cut_finding, cut_of_listings, limit_finding
from yolo_eval.metrics.detection.overlaps import box_overlaps
from yolo_eval.metrics.detection.protocols import protocol_named
from yolo_eval.metrics.detection.ranking import narrowed
from yolo_eval.metrics.detection.shapes import ObjectShape, ScoredObjects, ScoringPoint, shape_overlaps
from yolo_eval.metrics.detection.yolo_ap import YOLO_IOUS
from yolo_eval.metrics.table import Table, object_tables
from yolo_eval.report.decisions.class_confidences import class_confidences
from yolo_eval.tasks.base import Scorer
from yolo_eval.tasks.coco_scoring import CocoScorer
from yolo_eval.tasks.dense_scenes import warn_of_cap
from yolo_eval.tasks.difficult import report_difficult, without_difficult

SINGLE_CLASS_NAME = "item"
MATRIX_IOU = 0.45
_DETECTIONS_SIDE_BY_SIDE = 1 << 22  # above this, the protocols finish in turn, since each then needs much memory
_IMAGES_AT_ONCE = 128  # enough to pay for NumPy's calls, and few enough to stay in the cache


def scored_names(names: Sequence[str], settings: Settings) -> list[str]:
    return [SINGLE_CLASS_NAME] if settings.single_cls and len(names) != 1 else list(names)


def _thresholds(settings: Settings) -> Floats:
    """Every IoU that a run matches at: the table's, those of --eval-ious, and last that of the counts."""
    return np.array([*YOLO_IOUS, *settings.eval_ious, COUNTS_IOU if settings.at_iou is None else settings.at_iou])


def least_iou(settings: Settings) -> float:
    """Below this, an overlap bears on no score."""
    return float(_thresholds(settings).min())


class ObjectScorer(Scorer):
    """Matches each image once, and keeps the match for every figure. Equal scores fall by the order of the records.

    `coco` scores the COCO protocol too. `cut` is the confidence at which a file has cut its detections; a model's cut
    shows in the records.
    """

    def __init__(
        self,
        task: str,
        shapes: Sequence[ObjectShape],
        settings: Settings,
        coco: CocoScorer | None,
        cut: float | None = None,
    ) -> None:
        self._task, self._shapes, self._settings, self._coco, self._cut = task, shapes, settings, coco, cut
        self._protocol, self._ious = protocol_named(settings.protocol), _thresholds(settings)
        self._table_worker, self._coco_worker = Worker(most_waiting=1), Worker(most_waiting=1)
        self._waiting: list[ImageRecord] = []
        self._image_count = self._detection_count = 0
        self._matches: dict[str, list[Ints]] = {shape.name: [] for shape in shapes}
        # All that the ranking needs of the detections and the labels, so that it leaves the records on the disk.
        self._ranked_columns: list[tuple[Table, Table]] = []
        self._confused: list[Ints] = []
        # With --at-iou alone, the matrix is read at the confidence where F1 peaks, which is known only at the end.
        chosen = None if settings.at_conf is None else (settings.at_conf, float(self._ious[-1]))
        usual = self._protocol.matrix_confidence(settings.conf_thres, task), MATRIX_IOU
        self._matrix_point = chosen or (usual if settings.at_iou is None else None)

    def add(self, records: Sequence[ImageRecord]) -> Sequence[ImageRecord]:
        self._waiting += (scored := self._scored(records))
        self._image_count += len(records)
        if len(self._waiting) >= _IMAGES_AT_ONCE:
            self._start_waiting()
        return scored

    def _scored(self, records: Sequence[ImageRecord]) -> list[ImageRecord]:
        return [without_difficult(record, self._shapes[0].measure or box_overlaps) for record in records]

    def _start_waiting(self) -> None:
        """Each protocol has a thread, and both spend most of their time outside the interpreter lock."""
        records, self._waiting = self._waiting, []
        for part in _in_parts(records):
            self._table_worker.submit(self._match, part)
            if self._coco:
                self._coco_worker.submit(self._coco.add, part)

    def _match(self, records: Sequence[ImageRecord]) -> None:
        detections, labels = object_tables(records)
        for shape in self._shapes:
            overlaps = shape_overlaps(shape, records, detections, labels, self._ious.min())
            found_by = self._protocol.match(overlaps, len(labels.objects), self._ious)
            self._matches[shape.name].append(
                np.where(found_by < 0, -1, found_by + self._detection_count).astype(np.int32)
            )
        if self._matrix_point and not self._settings.thresholds:  # those need the names of the classes
            self._confused.append(self._confuse(detections, labels, *self._matrix_point))
        self._detection_count += len(detections.objects)
        columns = Instances(classes=narrowed(detections.objects.classes), scores=detections.objects.scores)
        self._ranked_columns.append((Table(detections.counts, columns), labels.only("classes")))

    def _confuse(
        self, detections: Table, labels: Table, conf: float, iou: float, class_conf: Floats | None = None
    ) -> Ints:
        measure = self._shapes[0].measure or box_overlaps
        return confused_classes(detections, labels, conf, iou, self._protocol, measure, class_conf)

    def result(self, records: Sequence[ImageRecord], names: Sequence[str]) -> Result:
        settings, names, cut = self._settings, scored_names(names, self._settings), self._cut
        records = self._scored(records)
        report_difficult(records)
        self._waiting += records[self._image_count :]
        self._start_waiting()
        if not any(len(record.labels) for record in records):
            warn("the scored images have no labels, so every score is zero", code="no-labels")
        warn_of_cap(records, settings.max_det)
        if listings := [record.listing for record in records if record.listing]:
            cut = cut_of_listings(listings, settings.conf_thres)
        credits = self._protocol.credits_unreached_recall
        finding = None if cut is None else cut_finding(cut, settings.credit_cut_curves, credits)
        if cut is None and credits and settings.conf_thres < LOWEST_CUT:
            finding = limit_finding(records, settings.max_det)
        self._table_worker.wait()
        is_cut = cut is not None and not settings.credit_cut_curves
        is_long = self._detection_count > _DETECTIONS_SIDE_BY_SIDE
        if is_long:
            self._coco_worker.wait()
            release_free_memory()
        class_conf = class_confidences(settings, names)
        scoring_point = ScoringPoint(self._ious, len(names), is_cut, settings.at_conf, class_conf)
        shapes_done = self._table_worker.submit(self._score_shapes, scoring_point)
        if is_long:
            self._table_worker.wait()
            release_free_memory()
        self._coco_worker.wait()
        coco, shapes = self._coco.scores(len(names)) if self._coco else {}, shapes_done.result()
        if is_long:
            release_free_memory()
        point = self._matrix_point or (shapes[self._shapes[0].name].counts.conf, float(self._ious[-1]))
        confused = self._confused or [
            self._confuse(*object_tables(part), *point, class_conf) for part in _in_parts(records)
        ]
        return Result(
            self._task,
            settings,
            names,
            shapes,
            Confusion.of_pairs(np.hstack(confused), len(names), *point),
            records,
            coco=coco,
            coco_ids=self._coco.truth.ids if self._coco else None,
            findings=[finding] if finding else [],
        )

    def _score_shapes(self, point: ScoringPoint) -> dict[str, ScoredObjects]:
        (detections, labels), self._ranked_columns = map(Table.join, zip(*self._ranked_columns, strict=True)), []
        return {
            shape.name: ScoredObjects.of(
                shape, self._protocol, point, detections, labels, np.concatenate(self._matches[shape.name])
            )
            for shape in self._shapes
        }


def _in_parts(records: Sequence[ImageRecord]) -> Iterator[Sequence[ImageRecord]]:
    return (records[start : start + 2 * _IMAGES_AT_ONCE] for start in range(0, len(records), 2 * _IMAGES_AT_ONCE))
