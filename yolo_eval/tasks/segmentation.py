"""The segmentation task: detection, and for each detection a mask that is compared with the true ones."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence

import numpy as np

from yolo_eval.backends.protocol import ModelInfo
from yolo_eval.core.errors import InputError
from yolo_eval.core.records import Floats, ImageRecord, Instances, Ints, Layout, Overlaps, Rle, Sample
from yolo_eval.core.settings import Settings
from yolo_eval.datasets.batches.batch import Batch
from yolo_eval.metrics.detection.protocols import protocol_named
from yolo_eval.metrics.detection.shapes import BOXES, MASKS
from yolo_eval.ops.arrays import to_host_in_bulk
from yolo_eval.ops.heads import Prediction, finite_float32
from yolo_eval.ops.masks.matching import TrueMasks, encoded_overlaps
from yolo_eval.ops.masks.predicted import canvas_to_original, predicted_masks
from yolo_eval.ops.masks.resample import Above, resized
from yolo_eval.ops.masks.rle import encode
from yolo_eval.ops.masks.runs import Runs, Size
from yolo_eval.report.plots.mosaics import PREVIEW_BATCHES
from yolo_eval.tasks.detection import DetectionTask, Selection
from yolo_eval.tasks.scoring import least_iou
from yolo_eval.tasks.true_masks import dataset_masks, loader_masks


@dataclasses.dataclass(frozen=True)
class MaskSelection(Selection):
    prototypes: Floats | None  # (coefficients, h, w); None where the model gave no output


class SegmentationTask(DetectionTask):
    name = outputs = "segment"
    shapes = (BOXES, MASKS)
    options = DetectionTask.options | {"mask_resolution", "overlap", "mask_downsample_ratio"}
    with_masks = has_costly_records = True

    def __init__(self, settings: Settings, info: ModelInfo, class_map: Ints | None) -> None:
        self._rules = protocol_named(settings.protocol).masks
        saves_masks = settings.save_json or (settings.save_txt and self._rules.saves_outlines)
        if settings.tile and settings.mask_resolution == "proto":
            raise InputError("--mask-resolution proto does not apply with --tile: tiles have no prototypes in common")
        resolution = settings.mask_resolution or ("input" if saves_masks or settings.tile else "proto")
        super().__init__(settings.replace(mask_resolution=resolution), info, class_map)

    def select(self, prediction: Prediction, batch: Batch) -> Sequence[MaskSelection]:
        prototypes = prediction.prototypes
        if prototypes is not None:
            prototypes = to_host_in_bulk(finite_float32(prototypes))
        return [
            MaskSelection(kept.detections, kept.hybrid, kept.listing, None if prototypes is None else prototypes[index])
            for index, kept in enumerate(super().select(prediction, batch))
        ]

    def record(self, batch: Batch, selected: Sequence[MaskSelection]) -> list[ImageRecord]:  # type: ignore[override]
        records = super().record(batch, selected)
        return [self._with_masks(record, selected[at], batch, at) for at, record in enumerate(records)]

    def record_in_own_pixels(self, sample: Sample, detections: Instances) -> ImageRecord:
        record, size = super().record_in_own_pixels(sample, detections), (sample.height, sample.width)
        outlines, points = sample.labels.columns["masks"], self._rules.outline_points
        truth = encode(dataset_masks(outlines, Layout.unchanged(*size), size, 1, self.settings.overlap, points))
        overlaps = encoded_overlaps(detections.columns["masks"], detections.classes, truth, record.labels.classes)
        return dataclasses.replace(record, overlaps={MASKS.name: overlaps})

    def _with_masks(self, record: ImageRecord, selected: MaskSelection, batch: Batch, index: int) -> ImageRecord:
        placement, canvas = batch.placements[index], (batch.images.shape[1], batch.images.shape[2])
        found, labels, truth = record.detections, record.labels, self._truth(batch, index, canvas)
        from_loader = record.sample.labels.masks is None
        in_mosaic = self.settings.plots and batch.number < PREVIEW_BATCHES
        if from_loader and in_mosaic:
            on_image = canvas_to_original(resized(truth, canvas, Above()), placement)
            labels = labels.replace(masks=encode(on_image))

        # A standalone run always has COCO figures. Most epochs of a training need only the masks that can match.
        keeps_masks = not from_loader or self.settings.save_json or in_mosaic
        needed = np.flatnonzero(np.isin(found.classes, labels.classes) | keeps_masks)
        overlaps: list[Overlaps] = []
        kept: list[Rle] = []
        if selected.prototypes is not None and len(needed):
            at_input = self.settings.mask_resolution == "input"
            scored_size = canvas if at_input else selected.prototypes.shape[1:]
            true_masks = TrueMasks(resized(truth, scored_size, Above()), labels.classes)
            coefficients, boxes = selected.detections.extras[needed], selected.detections.boxes[needed]
            growth = 1 / placement.gain_y if keeps_masks else 1
            for group, masks in predicted_masks(selected.prototypes, coefficients, boxes, canvas, growth, self._rules):
                own, scored = needed[group], masks.on_canvas if at_input else masks.on_prototypes
                pairs = true_masks.overlaps(scored, found.classes[own], least_iou(self.settings))
                overlaps.append(Overlaps(own[pairs.detections], pairs.labels, pairs.ious))
                if keeps_masks:
                    kept += encode(canvas_to_original(masks.on_canvas, placement, self._rules))
        found = found.replace(masks=kept if keeps_masks else None)
        return dataclasses.replace(
            record, detections=found, labels=labels, overlaps={MASKS.name: Overlaps.join(overlaps)}
        )

    def _truth(self, batch: Batch, index: int, canvas: Size) -> Runs:
        sample, layout, settings = batch.samples[index], batch.placements[index], self.settings
        if sample.labels.masks is not None:
            ratio, points = settings.mask_downsample_ratio, self._rules.outline_points
            return dataset_masks(sample.labels.masks, layout, canvas, ratio, settings.overlap, points)
        if (masks := getattr(batch, "masks", None)) is None:
            raise InputError("a live segmenter needs a `dataloader` of (images, targets, paths, shapes, masks)")
        return loader_masks(masks[index], len(sample.labels))
