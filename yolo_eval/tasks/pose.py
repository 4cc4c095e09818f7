"""The pose task: detection, and for each detection keypoints that are compared with the true ones by OKS."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from yolo_eval.core.errors import InputError
from yolo_eval.core.records import Floats, ImageRecord, Instances, Sample
from yolo_eval.core.settings import Settings
from yolo_eval.datasets.batches.batch import Batch
from yolo_eval.datasets.batches.letterbox import place_points
from yolo_eval.datasets.batches.plans import BatchPlan
from yolo_eval.datasets.dataset import Dataset
from yolo_eval.metrics.detection.coco_ap import PERSON_SIGMAS
from yolo_eval.metrics.detection.overlaps import keypoint_overlaps
from yolo_eval.metrics.detection.shapes import BOXES, POSES
from yolo_eval.metrics.table import Table
from yolo_eval.ops.boxes import points_to_image
from yolo_eval.tasks.detection import DetectionTask, Selection
from yolo_eval.tasks.scoring import least_iou


class PoseTask(DetectionTask):
    name = outputs = "pose"
    shapes = (BOXES, POSES)
    options = DetectionTask.options | {"sigmas"}

    @classmethod
    def for_dataset(cls, settings: Settings, dataset: Dataset) -> Settings:
        return with_sigmas(super().for_dataset(settings, dataset), dataset)

    def plan(self, dataset: Dataset) -> list[BatchPlan]:
        assert self.info.keypoint_shape
        require_as_many_keypoints(self.info.keypoint_shape[0], len(self.settings.sigmas))
        return super().plan(dataset)

    def record(self, batch: Batch, selected: Sequence[Selection]) -> list[ImageRecord]:
        placed, sigmas, least = self.place_labels(batch), np.array(self.settings.sigmas), least_iou(self.settings)
        records = []
        for record, kept, labels in zip(
            super().record(batch, selected), selected, placed.objects.split(placed.counts), strict=True
        ):
            found = kept.detections.replace(classes=record.detections.classes, keypoints=self._points(kept.detections))
            overlaps = keypoint_overlaps(found, labels, sigmas, least)
            records.append(dataclasses.replace(record, overlaps={POSES.name: overlaps}))
        return records

    def record_in_own_pixels(self, sample: Sample, detections: Instances) -> ImageRecord:
        record, sigmas = super().record_in_own_pixels(sample, detections), np.array(self.settings.sigmas)
        overlaps = keypoint_overlaps(detections, record.labels, sigmas, least_iou(self.settings))
        return dataclasses.replace(record, overlaps={POSES.name: overlaps})

    def place_labels(self, batch: Batch) -> Table:
        placed, parts = super().place_labels(batch), []
        for sample, layout in zip(batch.samples, batch.placements, strict=True):
            points = sample.labels.columns["keypoints"]
            parts.append(np.concatenate([place_points(points[..., :2], layout), points[..., 2:]], axis=2))
        keypoints, (count, values) = np.concatenate(parts), self.info.keypoint_shape or (0, 0)
        as_predicted = keypoints[..., :values].reshape(len(keypoints), count * values)
        return Table(placed.counts, placed.objects.replace(keypoints=keypoints, extras=as_predicted))

    def on_images(self, objects: Table, batch: Batch) -> Instances:
        keypoints = self._points(objects.objects).copy()
        keypoints[..., :2] = points_to_image(keypoints[..., :2], batch.placements, objects.counts, clip=True)
        return super().on_images(objects, batch).replace(keypoints=keypoints)

    def _points(self, objects: Instances) -> Floats:
        """The keypoints on the canvas: a label's own, or the extra columns of a detection's row."""
        if objects.keypoints is not None:
            return objects.keypoints
        return objects.extras.reshape(len(objects), *self.info.keypoint_shape or ())


def with_sigmas(settings: Settings, dataset: Dataset, *, assume: bool = True) -> Settings:
    """`settings` with each keypoint's spread: the user's, the YAML's, or COCO's for a person.

    For another skeleton, Ultralytics assumes one over the number of points. Other tools have no such rule.
    """
    count = max(sample.labels.columns["keypoints"].shape[1] for sample in dataset.samples)
    shape = (dataset.reader and dataset.reader.request.keypoint_shape) or (count, 3)
    usual = PERSON_SIGMAS.tolist() if shape == (len(PERSON_SIGMAS), 3) else [1 / count] * count if assume else []
    sigmas = np.array(settings.sigmas or dataset.sigmas or usual)
    if not len(sigmas):
        raise InputError(
            f"objects have {count} keypoints, and COCO's sigmas are for a person's 17: give --sigmas with one for "
            f"each. Ultralytics takes {1 / count:.6g} for all"
        )
    if len(sigmas) != count or not (np.isfinite(sigmas) & (sigmas > 0)).all():
        source = "--sigmas" if settings.sigmas else "the YAML's `kpt_oks_sigmas`"
        raise InputError(f"{source} must be positive numbers, one for each of the labels' {count} keypoints")
    return settings.replace(sigmas=sigmas)


def require_as_many_keypoints(predicted: int, labelled: int) -> None:
    if predicted != labelled:
        raise InputError(f"the predictions have {predicted} keypoints for each object, but the labels have {labelled}")
