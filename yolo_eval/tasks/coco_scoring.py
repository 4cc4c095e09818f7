"""The COCO protocol's figures for a run's records."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from yolo_eval.core.records import ImageRecord, Instances
from yolo_eval.core.result import CocoScores
from yolo_eval.datasets.coco.truth import CocoTruth
from yolo_eval.metrics.detection.coco_ap import PERSON_SIGMAS, CocoAP, CocoEvaluation
from yolo_eval.metrics.detection.coco_inputs import coco_boxes, coco_keypoints
from yolo_eval.metrics.table import Table


@dataclass(frozen=True)
class CocoOptions:
    """Made by `settings.part(CocoOptions)`."""

    coco_engine: str
    coco_max_det: int
    sigmas: tuple[float, ...]


class CocoScorer:
    """Scores detections rounded as a saved JSON would have them, or else the `saved` ones, by their sample's key."""

    def __init__(
        self,
        truth: CocoTruth,
        iou_types: Sequence[str],
        options: CocoOptions,
        saved: Mapping[str, Instances] | None = None,
    ) -> None:
        self.truth, self._saved = truth, saved
        # COCOeval takes images by ascending id, which settles ties between their detections.
        ids = truth.ids.images
        self._places = {
            key: at for at, key in enumerate(sorted(ids, key=lambda key: (isinstance(ids[key], str), ids[key])))
        }
        self._evaluations: list[tuple[CocoAP, CocoEvaluation]] = []
        classes, sigmas = truth.classes(), options.sigmas or PERSON_SIGMAS
        for iou_type in iou_types:
            max_det = None if iou_type == "keypoints" else options.coco_max_det
            metric = CocoAP(iou_type, box_format="xywh", max_det=max_det, engine=options.coco_engine, sigmas=sigmas)
            states_areas = iou_type == "bbox" and any(each.areas is not None for each in (saved or {}).values())
            self._evaluations.append((metric, CocoEvaluation(metric, classes, len(ids), states_areas)))

    def add(self, records: Sequence[ImageRecord]) -> None:
        if not self._evaluations:
            return
        samples = [record.sample for record in records]
        predictions = [self._saved[sample.key] for sample in samples] if self._saved else _as_in_json(records)
        labels = [self.truth.instances[sample.key] for sample in samples]
        for at, record in enumerate(records):
            if counted := record.excusal:
                labels[at] = labels[at] if labels[at].difficult is None else labels[at][counted.labels]
                predictions[at] = predictions[at][counted.detections] if self._saved else predictions[at]
        ids = np.array([self._places[sample.key] for sample in samples]) + 1
        for metric, evaluation in self._evaluations:
            evaluation.add(metric.read(ids, predictions, labels, [(each.height, each.width) for each in samples]))

    def scores(self, class_count: int) -> dict[str, CocoScores]:
        return {metric.iou_type: evaluation.scores(class_count) for metric, evaluation in self._evaluations}


def _as_in_json(records: Sequence[ImageRecord]) -> list[Instances]:
    table = Table.of([record.detections for record in records])
    boxes, scores = coco_boxes(table.objects)
    keypoints = None if (points := coco_keypoints(table.objects)) is None else points.round(3)
    return table.objects.replace(boxes=boxes, scores=scores, keypoints=keypoints).split(table.counts)
