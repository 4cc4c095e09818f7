"""The COCO protocol's figures for a run's records."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from yolo_eval.core.records import Floats, ImageRecord, Instances
from yolo_eval.core.result import CocoScores
from yolo_eval.core.settings import Settings
from yolo_eval.datasets.coco.truth import CocoTruth
from yolo_eval.metrics.detection.coco_ap import PERSON_SIGMAS, CocoAP
from yolo_eval.metrics.detection.coco_inputs import coco_boxes
from yolo_eval.metrics.distributed import SingleProcess


class CocoScorer:
    """Scores detections rounded as a saved JSON would have them, or else the `saved` ones, by their sample's key."""

    def __init__(
        self,
        truth: CocoTruth,
        iou_types: Sequence[str],
        settings: Settings,
        saved: Mapping[str, Instances] | None = None,
        sigmas: Floats = PERSON_SIGMAS,
    ) -> None:
        self.truth, self._saved = truth, saved
        # COCOeval takes images by ascending id, which settles ties between their detections.
        ids = truth.ids.images
        self._places = {
            key: at for at, key in enumerate(sorted(ids, key=lambda key: (isinstance(ids[key], str), ids[key])))
        }
        self._metrics = [
            CocoAP(
                iou_type,
                box_format="xywh",
                max_det=None if iou_type == "keypoints" else settings.coco_max_det,
                engine=settings.coco_engine,
                sigmas=sigmas,
                communicator=SingleProcess(),  # the ranks' records have been gathered already
            )
            for iou_type in iou_types
        ]

    def add(self, records: Sequence[ImageRecord]) -> None:
        if not records:
            return
        samples = [record.sample for record in records]
        predictions = [
            self._saved[each.sample.key] if self._saved else _as_in_json(each.detections) for each in records
        ]
        labels = [self.truth.instances[sample.key] for sample in samples]
        places = [self._places[sample.key] for sample in samples]
        for metric in self._metrics:
            metric.add(predictions, labels, indices=places, sizes=[(each.height, each.width) for each in samples])

    def scores(self, last_records: Sequence[ImageRecord], class_count: int) -> dict[str, CocoScores]:
        self.add(last_records)
        for metric in self._metrics:
            metric.class_count = class_count
        return {metric.iou_type: metric.scores() for metric in self._metrics}


def _as_in_json(detections: Instances) -> Instances:
    boxes, scores = coco_boxes(detections)
    return detections.replace(boxes=boxes, scores=scores)
