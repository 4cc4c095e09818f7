"""Where confident predictions land on the labels, which can show that a reading of their file is wrong.

Callers use it to keep or to refuse the reading that the file itself suggests, and never to choose another.
"""

from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from yolo_eval.commands.score.columns import NOT_SCORED, SavedColumns
from yolo_eval.commands.score.layout import Layout
from yolo_eval.commands.score.mask_files import as_rle
from yolo_eval.core.records import Bools, Floats, Ints, Sample
from yolo_eval.datasets.dataset import Dataset
from yolo_eval.ops.boxes import box_iou, centres_to_corners
from yolo_eval.ops.masks import rle

_IMAGES_EXAMINED = 64
_HIT_IOU = 0.5
_CLEARLY_CLOSER = 0.05  # a smaller gain in IoU is within a model's own error
_MAJORITY = 2  # votes for one reading against each for the other


@dataclass(frozen=True)
class Landings:
    """A value for each row examined. An image's most confident rows are tried, as many as it has labels."""

    rows: Ints
    boxes: Floats  # corners, normalised to the image
    tried: Bools
    overlaps: Floats  # the IoU with the label that a tried row hits, else 0
    classes: Ints  # that label's class, for the most confident row that hits it, else -1

    def closer_than(self, other: "Landings") -> int:
        """How many rows fit a label clearly better here than under another reading."""
        return int(np.count_nonzero(self.overlaps > other.overlaps + _CLEARLY_CLOSER))


def is_outvoted(votes: int, opposing: int) -> bool:
    """Whether the labels rule a reading out. One that nothing supports would only score zero."""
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
def find_landings(
    saved: SavedColumns, examined: dict[int, Ints], places: Ints, layout: Layout, dataset: Dataset
) -> Landings:
    """`places` holds the place among the dataset's samples for each image code."""
    rows = np.concatenate([np.zeros(0, np.int64), *examined.values()])
    boxes, scores = layout.read(saved, rows)
    boxes[:, 2:] += boxes[:, :2]
    found = Landings(rows, boxes, np.zeros(len(rows), bool), np.zeros(len(rows)), np.full(len(rows), -1))
    end = 0
    for code, own_rows in examined.items():
        start, end = end, end + len(own_rows)
        if places[code] == NOT_SCORED:
            continue
        sample = dataset.samples[places[code]]
        if not layout.normalised:
            boxes[start:end] /= [sample.width, sample.height] * 2
        tried = start + np.argsort(-scores[start:end], kind="stable")[: len(sample.labels)]
        if not len(tried):
            continue
        for at in tried[np.isnan(boxes[tried, 0])]:
            boxes[at] = _extent(saved, rows[at], sample)
        # IoU does not change with the scale, but its epsilon assumes pixels.
        size = np.array([sample.width, sample.height] * 2, np.float64)
        overlaps = box_iou((boxes[tried] * size)[:, None], centres_to_corners(sample.labels.boxes * size))
        hits = overlaps.max(axis=1) >= _HIT_IOU
        labels, first = np.unique(overlaps[hits].argmax(axis=1), return_index=True)
        found.tried[tried] = True
        found.overlaps[tried[hits]] = overlaps[hits].max(axis=1)
        found.classes[tried[hits][first]] = sample.labels.classes[labels]
    return found


def _extent(saved: SavedColumns, row: int, sample: Sample) -> Floats:
    """The normalised corners of a row's mask or keypoints. A mask that does not fit the image has none."""
    size = [sample.width, sample.height] * 2
    if saved.masks and saved.masks[row] is not None:
        with suppress(ValueError):
            left, top, width, height = rle.bounding_box(as_rle(saved.masks[row], sample.height, sample.width))
            return np.array([left, top, left + width, top + height]) / size
    elif saved.keypoints is not None:
        points = saved.keypoints[row, :, :2]
        return np.hstack([points.min(axis=0), points.max(axis=0)]) / size
    return np.zeros(4)
