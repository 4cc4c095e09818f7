"""Tests on one image's (N, columns) output rows that show what the columns mean.

NaN passes every test, so that the run can go on to report the overflow as the real cause.
"""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from yolo_eval.core.records import Bools, Floats
from yolo_eval.ops.heads import OBJECTNESS

Canvas = tuple[int, int]  # height, width

PYRAMID = (4, 8, 16, 32, 64, 128)
ANCHOR_COUNTS = (1, 3, 2, 4, 5, 6)  # anchors per cell, with the usual counts first
LARGEST_NORMALISED = 2.0  # above 1, because a box may reach beyond the canvas
# Coarse quantisation can round a score up to twice its value. Such a model deserves its low mAP, not a refusal.
SCORE_RANGE = (-0.5, 2.0)
LISTED_COLUMNS = 6  # corners, score, class


class Pyramid(NamedTuple):
    strides: Sequence[int]
    anchors: int  # the number in each cell


def grid_of(canvas: Canvas, stride: int) -> tuple[int, int]:
    return math.ceil(canvas[0] / stride), math.ceil(canvas[1] / stride)


def pyramids_of(rows: int, canvas: Canvas, anchor_counts: Iterable[int] = ANCHOR_COUNTS) -> list[Pyramid]:
    """List the feature pyramids that would give this many rows for `canvas`."""
    runs = [PYRAMID[first:last] for first in range(3) for last in range(max(first + 2, 4), len(PYRAMID) + 1)]
    return [
        Pyramid(strides, anchors)
        for anchors in anchor_counts
        for strides in runs
        if rows == anchors * sum(math.prod(grid_of(canvas, stride)) for stride in strides)
    ]


def anchors_per_cell(rows: int, canvas: Canvas) -> int | None:
    """Return 1 or 3 if a feature pyramid with that many anchors per cell gives `rows` rows, or else None."""
    return next((pyramid.anchors for pyramid in pyramids_of(rows, canvas, (1, 3))), None)


def within(values: Floats, low: float, high: float) -> bool:
    return not ((values < low) | (values > high)).any()


def lists_classes(table: Floats, any_box: bool = False) -> bool:
    """Whether the rows are two corners, a score and a class index. In centres and sizes, x2 >= x1 does not hold."""
    classes, in_order = table[:, 5], table[:, 2:4] >= table[:, :2]
    return bool((classes == np.rint(classes)).all() and (any_box or in_order.sum() >= 0.9 * in_order.size))


def _correlation(first: Floats, second: Floats) -> Floats:
    """Return the correlation of each column of `first` with that of `second`. It is NaN for a constant column."""
    with np.errstate(all="ignore"):
        first, second = first - first.mean(axis=0), second - second.mean(axis=0)
        return (first * second).mean(axis=0) / (first.std(axis=0) * second.std(axis=0))


def has_corners(table: Floats) -> bool:
    """Whether boxes are corners. A second corner moves across the canvas with the first, whereas a size does not."""
    first, second = table[:, :2], table[:, 2:4]
    return len(table) > 1 and bool((second >= first).mean() > 0.75 and (_correlation(first, second) > 0.3).all())


def looks_normalised(centres: Floats) -> bool:
    """Whether centres are in 0-1. They cover the whole canvas, so in pixels their median is about half its size."""
    return bool(np.median(centres) <= LARGEST_NORMALISED)


def covers_canvas(centres: Floats, canvas: Canvas) -> bool:
    """Whether the centres are decoded positions on the canvas, and not offsets or distances from each row's cell."""
    if not np.isfinite(centres).all():
        return True
    normalised = looks_normalised(centres)
    low, middle, high = np.percentile(centres / (1 if normalised else np.array(canvas[::-1])), (25, 50, 75), axis=0)
    spread = bool((high - low > np.maximum(middle / 2, 0.2)).all() and low.min() > 0)
    if not normalised:  # on a small canvas an anchor-free head draws all its boxes towards the middle
        return spread or within(middle, 0.35, 0.65)
    # Offsets in a cell may spread over 0-1 too, but they do not advance over the canvas from one row to the next.
    stretches = np.stack([part.mean(axis=0) for part in np.array_split(centres, min(64, len(centres)))])
    return spread and bool((stretches.std(axis=0) > 0.7 * centres.std(axis=0)).any())


def score_like(table: Floats, centres: Floats) -> Bools:
    """Whether each column after the box can be a score. A landmark cannot, because it moves with its box's centre."""
    values = table[:, OBJECTNESS:]
    fits = np.asarray(~((values < SCORE_RANGE[0]) | (values > SCORE_RANGE[1])).any(axis=0))
    for axis in centres.T[..., None] if looks_normalised(centres) else ():
        fits &= ~((_correlation(values, axis) > 0.9) & (values.std(axis=0) > axis.std() / 2))
    return fits


def class_scores_among_landmarks(scores: Bools, class_count: int) -> int | None:
    """Find the first class score among the columns after objectness, given which of them are `score_like`.

    Pose models put keypoints after the classes, and face models put landmarks before them.
    """
    extra = len(scores) - class_count
    if extra > 1 and scores[:class_count].all() and not scores[class_count : class_count + 2].any():
        return 0
    return extra if extra > 1 and scores[extra:].all() and not scores[:extra].any() else None
