"""The detection task: NMS on the canvas, then boxes and labels back on the original image."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import ClassVar

import numpy as np

from yolo_eval.backends.protocol import ModelInfo
from yolo_eval.core.records import ImageRecord, Instances, Ints, Layout, Listing, Sample
from yolo_eval.core.settings import Kind, Settings
from yolo_eval.datasets.batches.batch import Batch
from yolo_eval.datasets.classes import map_classes, within_classes
from yolo_eval.datasets.coco.truth import CocoTruth, coco_truth
from yolo_eval.datasets.dataset import Dataset
from yolo_eval.datasets.load import load_dataset
from yolo_eval.datasets.options import DataOptions
from yolo_eval.metrics.detection.cut_curves import LOWEST_CUT, listing_of
from yolo_eval.metrics.detection.protocols import protocol_named
from yolo_eval.metrics.detection.shapes import BOXES, ObjectShape
from yolo_eval.metrics.table import Table
from yolo_eval.ops.arrays import to_host
from yolo_eval.ops.boxes import canvas_to_image, centres_to_corners, corners_to_centres
from yolo_eval.ops.heads import OBJECTNESS, ListedRows, Prediction, join_rows
from yolo_eval.ops.nms import NmsRules, non_max_suppression
from yolo_eval.tasks.base import Scorer, Task
from yolo_eval.tasks.coco_scoring import CocoOptions, CocoScorer
from yolo_eval.tasks.dense_scenes import with_cap_for_tiles, with_caps_for
from yolo_eval.tasks.scoring import ObjectScorer

COCO_OPTIONS = frozenset({"coco_engine", "coco_max_det"})


@dataclasses.dataclass(frozen=True)
class Selection:
    """What NMS kept of one image."""

    detections: Instances
    hybrid: Instances | None  # with the labels among the candidates
    listing: Listing | None


class DetectionTask(Task):
    name: ClassVar[str] = "detect"
    outputs: ClassVar[Kind] = "detect"
    shapes: ClassVar[Sequence[ObjectShape]] = (BOXES,)
    options = frozenset(
        {"annotations", "count_difficult", "rect", "agnostic_nms", "at_conf", "at_iou", "eval_ious", "study_sizes"}
        | {"verbose", "tile", *COCO_OPTIONS}
    )
    with_masks: ClassVar[bool] = False  # the labels' outlines are read too

    def __init__(self, settings: Settings, info: ModelInfo, class_map: Ints | None) -> None:
        super().__init__(settings, info, class_map)
        self.rules = NmsRules(
            settings.conf_thres,
            settings.iou_thres,
            settings.max_det,
            stable=protocol_named(settings.protocol).keeps_tie_order,
            across_classes=settings.single_cls or settings.agnostic_nms,
            best_class_only=settings.agnostic_nms,
            allowed=None if class_map is None or class_map.min() >= 0 else class_map >= 0,
            merged_into=None if class_map is None or settings.single_cls else _first_of_each(class_map),
            greedy=info.greedy_nms,
        )

    @classmethod
    def open_dataset(cls, settings: Settings, info: ModelInfo) -> tuple[Dataset, Ints, CocoTruth | None]:
        options, iou_types = settings.part(DataOptions), {shape.iou_type for shape in cls.shapes}
        dataset = load_dataset(options, outlines=cls.with_masks, keypoints=info.keypoint_shape, model_names=info.names)
        predicted = dataclasses.replace(dataset, selected=None) if settings.as_yolo_val else dataset
        class_map = map_classes(info.names, info.class_count, predicted, options)
        if protocol_named(settings.protocol).skips_unknown_classes and settings.match_classes == "index":
            dataset = within_classes(dataset, info.class_count, options)
        truth = coco_truth(dataset, masks="segm" in iou_types, keypoints="keypoints" in iou_types)
        return dataset, class_map, truth

    @classmethod
    def for_dataset(cls, settings: Settings, dataset: Dataset) -> Settings:
        if protocol_named(settings.protocol).implies_json(dataset.sources):
            settings = settings.switched_on(["save_json"])
        settings = with_cap_for_tiles(dataset.samples, settings)
        return with_caps_for(dataset.samples, settings, coco=cls.options >= COCO_OPTIONS)

    def select(self, prediction: Prediction, batch: Batch) -> Sequence[Selection]:
        count = len(batch.samples)
        kept = non_max_suppression(prediction, count, self.rules)
        hybrid: Sequence[Instances | None] = [None] * count
        if self.settings.save_hybrid:
            hybrid = non_max_suppression(self._with_labels(prediction, batch), count, self.rules)
        listings = (
            _listings(prediction, kept, self.info.class_count) if self.info.selects_detections else [None] * count
        )
        return list(map(Selection, kept, hybrid, listings))

    def record(self, batch: Batch, selected: Sequence[Selection]) -> list[ImageRecord]:
        placed = self.place_labels(batch)
        labels = self.on_images(placed, batch).split(placed.counts)
        found = self._as_scored([each.detections for each in selected], batch)
        hybrids = [each.hybrid for each in selected if each.hybrid is not None]
        hybrids = self._as_scored(hybrids, batch) if hybrids else []
        return [
            ImageRecord(
                sample, found[at], labels[at], hybrid=hybrids[at] if hybrids else None, listing=selected[at].listing
            )
            for at, sample in enumerate(batch.samples)
        ]

    def record_in_own_pixels(self, sample: Sample, detections: Instances) -> ImageRecord:
        """The record of detections that were merged from several canvases, so that the image stands for the canvas."""
        blank = np.broadcast_to(np.uint8(0), (1, sample.height, sample.width, 3))
        batch = Batch(0, [sample], blank, [Layout.unchanged(sample.height, sample.width)], [sample.labels.boxes], [])
        labels = self.on_images(self.place_labels(batch), batch)
        on_canvas = None if labels.on_canvas is None else detections.columns.get("rotated", detections.boxes)
        return ImageRecord(sample, detections.replace(on_canvas=on_canvas), labels)

    def scorer(self, truth: CocoTruth | None) -> Scorer:
        iou_types = [shape.iou_type for shape in self.shapes if shape.iou_type]
        coco = CocoScorer(truth, iou_types, self.settings.part(CocoOptions)) if truth else None
        return ObjectScorer(self.name, self.shapes, self.settings, coco)

    def place_labels(self, batch: Batch) -> Table:
        """The labels on the canvas, in the columns that NMS gives to detections."""
        classes = Table.of([sample.labels for sample in batch.samples], "classes")
        height, width = batch.images.shape[1:3]
        centres = np.concatenate(batch.targets) * np.array([width, height] * 2, np.float32)
        return Table(classes.counts, classes.objects.replace(boxes=centres_to_corners(centres)))

    def on_images(self, objects: Table, batch: Batch) -> Instances:
        """Detections or labels, moved from the canvas into their images' own pixels."""
        boxes = objects.objects.boxes
        moved = canvas_to_image(boxes, batch.placements, objects.counts)
        on_canvas = boxes if self.fit.letterbox.exact else None
        return Instances(moved, objects.objects.classes, objects.objects.scores, on_canvas=on_canvas)

    def _as_scored(self, detections: Sequence[Instances], batch: Batch) -> list[Instances]:
        """Each image's detections in its own pixels and in the dataset's classes."""
        table = Table.of(detections)
        classes = table.objects.classes if self.class_map is None else self.class_map[table.objects.classes]
        classes = np.zeros(len(classes), np.int32) if self.settings.single_cls else classes.astype(np.int32)
        return self.on_images(table, batch).replace(classes=classes).split(table.counts)

    def _with_labels(self, prediction: Prediction, batch: Batch) -> Prediction:
        """The model's rows, and a row of confidence 1 for each label."""
        images, rows = map(to_host, join_rows(prediction.heads, self.rules.confidence))
        placed = self.place_labels(batch)
        model_classes = placed.objects.classes
        if self.class_map is not None:
            scored_as = np.minimum(self.class_map, 0) if self.settings.single_cls else self.class_map
            model_classes = (scored_as == model_classes[:, None]).argmax(axis=1)
        labels = np.zeros((len(model_classes), rows.shape[1]), np.float32)
        labels[:, :4], labels[:, OBJECTNESS] = corners_to_centres(placed.objects.boxes), 1
        labels[np.arange(len(labels)), OBJECTNESS + 1 + model_classes] = 1
        if prediction.extra_columns:
            labels[:, -prediction.extra_columns :] = placed.objects.extras
        return dataclasses.replace(prediction, heads=[ListedRows(images, rows), ListedRows(placed.owners, labels)])


def _first_of_each(class_map: Ints) -> Ints | None:
    """For each of the model's classes, the first that is scored as the same class; None if none are merged."""
    _, firsts, groups = np.unique(class_map, return_index=True, return_inverse=True)
    own = np.arange(len(class_map))
    merged_into = np.where(class_map < 0, own, firsts[groups])
    return None if (merged_into == own).all() else merged_into


def _listings(prediction: Prediction, kept: Sequence[Instances], class_count: int) -> list[Listing]:
    """An unconfident detection shows that an image's list is whole. Otherwise, look at what our thresholds dropped."""
    if all(each.columns["scores"].min(initial=1) < LOWEST_CUT for each in kept):
        return [listing_of(each.columns["scores"]) for each in kept]
    images, rows = map(to_host, join_rows(prediction.heads, 0))
    scores = rows[:, OBJECTNESS] * rows[:, OBJECTNESS + 1 : OBJECTNESS + 1 + class_count].max(axis=1)
    return [listing_of(scores[images == index]) for index in range(len(kept))]
