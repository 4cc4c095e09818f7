"""Checking whether confident predictions hit the labels, which can show that their file has been misread.

Callers use it to keep or to refuse the reading that the file itself suggests, and never to choose another.
"""

import itertools
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from yolo_eval.commands.score.columns import NOT_SCORED, SavedColumns
from yolo_eval.commands.score.formats.mask_files import as_rle
from yolo_eval.commands.score.layout import BoxLayout
from yolo_eval.core.records import Bools, Floats, Ints, Sample
from yolo_eval.datasets.dataset import Dataset
from yolo_eval.ops.boxes import box_iou, centres_to_corners, coco_to_corners, corners_around
from yolo_eval.ops.masks import rle

_IMAGES_EXAMINED = 64
_HIT_IOU = 0.5
_CLEARLY_CLOSER = 0.05  # a smaller gain in IoU is within a model's own error
_RESIZE_RULES, _USUAL_SIDES = ("resized", "letterboxed", "stretched"), (256, 300, 320, 416, 512, 640, 1024, 1280)
_ROWS_ON_CANVASES = 10  # of each image
_FAR_CLOSER, _FEWEST_ON_CANVAS = 0.2, 5  # among so many canvases, one fits a few rows a little better by chance
_MAJORITY = 2  # a reading is ruled out by this many times as many votes for its rival


@dataclass(frozen=True)
class LabelHits:
    """How the examined rows overlap the labels. In each image, as many top-scoring rows are tried as it has labels."""

    rows: Ints
    boxes: Floats  # corners, normalised to the image
    tried: Bools
    overlaps: Floats  # the IoU with the label that a tried row hits, else 0
    classes: Ints  # that label's class, for the most confident row that hits it, else -1
    images: list[tuple[Sample, Ints]]  # each image with the places of its tried rows

    def closer_than(self, other: "LabelHits") -> int:
        """How many rows fit a label clearly better here than under another reading."""
        return int(np.count_nonzero(self.overlaps > other.overlaps + _CLEARLY_CLOSER))


def is_outvoted(votes: int, opposing: int) -> bool:
    """Whether the labels rule a reading out. A reading without votes is ruled out, as it would score zero."""
    return _MAJORITY * votes <= opposing or not votes


def rows_to_examine(saved: SavedColumns, eligible: Bools) -> dict[int, Ints]:
    """The rows of a few images, by image code. They are spread evenly over the codes that are `eligible`."""
    codes = np.flatnonzero(eligible)
    chosen = np.zeros(len(eligible), bool)
    chosen[codes[:: len(codes) // _IMAGES_EXAMINED + 1]] = True
    rows = np.flatnonzero(chosen[saved.images.codes])
    owners = saved.images.codes[rows]
    return {code: rows[owners == code] for code in np.unique(owners).tolist()}


@np.errstate(all="ignore")  # under a wrong reading, any number may stand in a box
def find_label_hits(
    saved: SavedColumns, examined: dict[int, Ints], sample_indices: Ints, layout: BoxLayout, dataset: Dataset
) -> LabelHits:
    """`sample_indices` holds each image code's index among the dataset's samples."""
    rows = np.concatenate([np.zeros(0, np.int64), *examined.values()])
    boxes, scores = layout.read(saved, rows)
    boxes[:, 2:] += boxes[:, :2]
    found = LabelHits(rows, boxes, np.zeros(len(rows), bool), np.zeros(len(rows)), np.full(len(rows), -1), [])
    end = 0
    for code, own_rows in examined.items():
        start, end = end, end + len(own_rows)
        if sample_indices[code] == NOT_SCORED:
            continue
        sample = dataset.samples[sample_indices[code]]
        size = np.array([sample.width, sample.height] * 2, np.float64)
        if not layout.normalised:
            boxes[start:end] /= size
        tried = start + np.argsort(-scores[start:end], kind="stable")[: len(sample.labels)]
        if not len(tried):
            continue
        for at in tried[np.isnan(boxes[tried, 0])]:
            boxes[at] = _extent(saved, rows[at], sample) / size
        # IoU does not change with the scale, but its epsilon assumes pixels.
        overlaps = box_iou((boxes[tried] * size)[:, None], centres_to_corners(sample.labels.boxes * size))
        hits = overlaps.max(axis=1) >= _HIT_IOU
        labels, first = np.unique(overlaps[hits].argmax(axis=1), return_index=True)
        found.images.append((sample, tried))
        found.tried[tried] = True
        found.overlaps[tried[hits]] = overlaps[hits].max(axis=1)
        found.classes[tried[hits][first]] = sample.labels.classes[labels]
    return found


def fitting_canvas(usual: LabelHits, normalised: bool) -> str | None:
    """The network's input on which the boxes hit the labels far better, as they do if nobody scaled them back."""
    canvases = [("letterboxed", 1)] if normalised else list(itertools.product(_RESIZE_RULES, _USUAL_SIDES))
    rules, sides = (np.array(column)[:, None] for column in zip(*canvases, strict=True))
    gains, losses = np.zeros((2, len(canvases)), int)
    for sample, tried in usual.images:
        size, tried = np.array([sample.width, sample.height] * 2, np.float64), tried[:_ROWS_ON_CANVASES]
        extent = sides * np.where(rules == "stretched", 1, size / size.max())
        pad = np.where(rules == "letterboxed", (sides - extent) / 2, 0)
        boxes = (usual.boxes[tried] * (1 if normalised else size) - pad[:, None]) / extent[:, None] * size
        overlaps = box_iou(boxes[..., None, :], centres_to_corners(sample.labels.boxes * size)).max(axis=-1)
        gains += ((overlaps >= _HIT_IOU) & (overlaps > usual.overlaps[tried] + _FAR_CLOSER)).sum(axis=1)
        losses += (overlaps < usual.overlaps[tried] - _CLEARLY_CLOSER).sum(axis=1)
    rule, side = canvases[best := int((gains - losses).argmax())]
    if gains[best] < max(_FEWEST_ON_CANVAS, 0.05 * usual.tried.sum(), 2 * _MAJORITY * losses[best]):
        return None
    return f"images {rule} to a square" if normalised else f"images {rule} to {side} pixels"


def _extent(saved: SavedColumns, row: int, sample: Sample) -> Floats:
    """The corners around a row's mask or keypoints, in pixels. They are zero if the mask does not fit the image."""
    if saved.objects.masks and saved.objects.masks[row] is not None:
        with suppress(ValueError):
            return coco_to_corners(rle.bounding_box(as_rle(saved.objects.masks[row], sample.height, sample.width)))
    elif saved.objects.keypoints is not None:
        return corners_around(saved.objects.keypoints[row, :, :2])
    return np.zeros(4)
