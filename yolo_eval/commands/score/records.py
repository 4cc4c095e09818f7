"""Per-image records from saved predictions."""

import dataclasses
from collections.abc import Sequence
from typing import cast

import numpy as np

from yolo_eval.backends.protocol import Fit
from yolo_eval.commands.score.formats.mask_files import as_rle
from yolo_eval.core.records import Floats, ImageRecord, Instances, Ints, Layout, Overlaps, Rle, Sample
from yolo_eval.core.settings import Default, Settings
from yolo_eval.core.threads import ordered_map, usable_cores
from yolo_eval.datasets.batches.batch import load_batch
from yolo_eval.datasets.batches.letterbox import letterbox_layout
from yolo_eval.datasets.batches.plans import plan_batches
from yolo_eval.metrics.detection.overlaps import keypoint_overlaps
from yolo_eval.metrics.detection.protocols import Protocol, protocol_named
from yolo_eval.metrics.detection.shapes import MASKS, POSES
from yolo_eval.ops.boxes import centres_to_corners
from yolo_eval.ops.masks.matching import encoded_overlaps
from yolo_eval.ops.masks.predicted import canvas_to_original
from yolo_eval.ops.masks.rle import encode
from yolo_eval.report.plots.mosaics import PREVIEW_BATCHES, PREVIEW_IMAGES, make_preview
from yolo_eval.tasks.rotated import rotated_labels
from yolo_eval.tasks.scoring import least_iou
from yolo_eval.tasks.true_masks import dataset_masks

_STRIDE = 32


def saved_records(samples: Sequence[Sample], counts: Ints, rows: Instances, settings: Settings) -> list[ImageRecord]:
    """`rows` have COCO's float64 boxes; the table takes float32 corners, clipped to the image like a live run's.

    With --imgsz, labels lie where a run at that size has them.
    """
    assert rows.scores is not None
    imgsz, protocol = chosen_imgsz(settings), protocol_named(settings.protocol)
    limits = np.array([(sample.width, sample.height) * 2 for sample in samples], np.float32)
    corners = rows.boxes.astype(np.float32)
    for axis in (0, 1):  # a column at a time, which NumPy does several times faster
        corners[:, axis + 2] = rows.boxes[:, axis] + rows.boxes[:, axis + 2]
    np.clip(corners, 0, np.repeat(limits, counts, axis=0), out=corners)
    found = rows.replace(boxes=corners, scores=rows.scores.astype(np.float32), areas=None)

    label_counts = np.array([len(sample.labels) for sample in samples])
    normalised = centres_to_corners(np.concatenate([sample.labels.boxes for sample in samples]))
    classes = np.concatenate([sample.labels.classes for sample in samples])
    if imgsz:
        stretches = _stretches(samples, imgsz, Fit(letterbox=protocol.letterbox))
        normalised[:, ::2] *= np.repeat(stretches, label_counts)[:, None]
    labels = Instances(normalised.clip(0, 1) * np.repeat(limits, label_counts, axis=0), classes)

    if rows.rotated is not None:
        labels.rotated = rotated_labels(samples, [Layout.unchanged(each.height, each.width) for each in samples])
    if rows.keypoints is not None:
        scales = np.repeat(np.column_stack([limits[:, :2], np.ones(len(limits))]), label_counts, axis=0)
        labels.keypoints = Instances.join([each.labels for each in samples], "keypoints").keypoints * scales[:, None]

    def with_overlaps(record: ImageRecord) -> ImageRecord:
        overlaps = {MASKS.name: _mask_overlaps(record, imgsz, protocol)} if rows.masks is not None else {}
        if rows.keypoints is not None:
            sigmas, least = np.array(settings.sigmas), least_iou(settings)
            overlaps[POSES.name] = keypoint_overlaps(record.detections, record.labels, sigmas, least)
        return dataclasses.replace(record, overlaps=overlaps)

    records = list(map(ImageRecord, samples, found.split(counts), labels.split(label_counts)))
    return records if rows.masks is None and rows.keypoints is None else list(map(with_overlaps, records))


def chosen_imgsz(settings: Settings) -> int | None:
    return None if isinstance(settings.imgsz, Default) else settings.imgsz


def _stretches(samples: Sequence[Sample], imgsz: int, fit: Fit) -> Floats:
    """YOLOv5 rounds both sides of a resized image up, but undoes the height's gain on both, which stretches x."""
    sizes = [(sample.height, sample.width) for sample in samples]
    layouts = {size: letterbox_layout(*size, (imgsz, imgsz), imgsz, fit) for size in set(sizes)}
    return np.array([layouts[size].width_ratio / layouts[size].gain_x for size in sizes])


def _mask_overlaps(record: ImageRecord, imgsz: int | None, protocol: Protocol) -> Overlaps:
    """The IoU of the predicted and the true masks, both whole and at the image's own size."""
    sample, found = record.sample, record.detections
    assert sample.labels.masks is not None and found.masks is not None
    if imgsz and len(sample.labels.masks):
        # Drawn on the run's canvas, and brought back from it the way its predicted masks were.
        canvas = plan_batches([sample], imgsz, 1, _STRIDE)[0].canvas
        layout = letterbox_layout(sample.height, sample.width, canvas, imgsz, Fit(letterbox=protocol.letterbox))
        drawn = dataset_masks(sample.labels.masks, layout, canvas, 1, False, protocol.masks.outline_points)
        truth = encode(canvas_to_original(drawn, layout, protocol.masks))
    else:
        truth = [as_rle(outline, sample.height, sample.width) for outline in sample.labels.masks]
    return encoded_overlaps(cast(Sequence[Rle], found.masks), found.classes, truth, sample.labels.classes)


def with_previews(records: Sequence[ImageRecord], samples: Sequence[Sample], settings: Settings) -> list[ImageRecord]:
    """The records, with pictures for the mosaics that a live run on `samples` would show."""
    plans = plan_batches(samples, settings.imgsz, settings.batch_size, _STRIDE)[:PREVIEW_BATCHES]
    shown = [dataclasses.replace(plan, samples=plan.samples[:PREVIEW_IMAGES]) for plan in plans]
    previews = {
        sample.key: make_preview(batch.number, pixels, placement)
        for batch in ordered_map(lambda plan: load_batch(plan, settings.imgsz), shown, usable_cores())
        for sample, pixels, placement in zip(batch.samples, batch.images, batch.placements, strict=True)
    }
    return [dataclasses.replace(record, preview=previews.get(record.sample.key)) for record in records]
