"""Saved boxes and confidences, read by their layout and checked. A file that seems to have another is refused."""

import dataclasses

import numpy as np

from yolo_eval.commands.score.columns import FARTHEST, NOT_SCORED, SavedColumns
from yolo_eval.commands.score.evidence import Landings, find_landings, is_outvoted, rows_to_examine
from yolo_eval.commands.score.layout import Layout, usual_layouts
from yolo_eval.commands.score.options import PredictionOptions
from yolo_eval.core.console import warn
from yolo_eval.core.records import Bools, Floats, Ints
from yolo_eval.datasets.dataset import Dataset
from yolo_eval.datasets.files.reading import BadFile

_LARGEST = 1e9  # pixels; a box's area must stay finite in float32
_OVERHANG = 0.1  # of the image's side; boxes that were never clipped stay within it
_TELLING_SHARE = 0.1  # of the rows; chance explains fewer
_FEWEST_HITS, _FEWEST_ROWS = 2, 10


def checked_boxes(saved: SavedColumns, layout: Layout) -> SavedColumns:
    """`saved` with left, top, width and height for boxes, and a confidence in every row."""
    if saved.form == "txt" and not np.isnan(saved.scores).all():
        saved.refuse(np.isnan(saved.scores), "has no confidence, unlike other predictions")
    boxes, scores = layout.read(saved, slice(None))
    saved.refuse((boxes > _LARGEST) | (boxes < -_LARGEST), "the box is far larger than any image")
    if layout.normalised:
        saved.refuse(
            np.abs(np.hstack([boxes[:, :2] + boxes[:, 2:] / 2, boxes[:, 2:]])) > FARTHEST,
            "a coordinate is far outside [0, 1]; for pixels give --box-units pixels, and for another order --columns",
        )
    saved.refuse((boxes[:, 2] < 0) | (boxes[:, 3] < 0), "the box has a negative width or height")
    if saved.keypoints is not None:
        saved.refuse(~(np.abs(saved.keypoints) <= _LARGEST), "a keypoint is NaN or infinite")
    if len(saved) and np.isnan(scores).all():
        warn(
            "the predictions have no confidences, so each counts as 1: P and R hold, but mAP and the curves need a "
            "ranking. Save them with --save-conf",
            code="no-confidences",
        )
        scores = np.ones(len(saved))
    saved.refuse(np.isnan(scores), "has no confidence, unlike other predictions")
    saved.refuse(np.abs(scores) > np.finfo(np.float32).max, "the confidence is too large a number")
    if len(saved) and not 0 <= scores.min() <= scores.max() <= 1:
        warn(
            "some confidences are outside [0, 1]: mAP holds, but P, R and the curves are read within that range",
            code="confidences-out-of-range",
        )
    return dataclasses.replace(saved, boxes=boxes, scores=scores)


def refuse_other_layouts(
    saved: SavedColumns, places: Ints, layout: Layout, dataset: Dataset, options: PredictionOptions
) -> None:
    """Corners, centres and fractions are valid boxes in any format, and would only score badly."""
    if saved.form != "json" and (saved.masks is not None or saved.keypoints is not None):
        return
    examined = rows_to_examine(saved, places != NOT_SCORED)
    if not examined:
        return
    numbers = saved.boxes[np.concatenate(list(examined.values()))]
    if np.isnan(numbers).all():
        return
    if not (layout.normalised or options.box_units) and np.nanmax(numbers) <= FARTHEST and (numbers % 1 > 0).any():
        raise BadFile(
            f"{saved.source}: the boxes seem to be normalised, but COCO's `bbox` is in pixels. "
            "Give --box-units normalised, or --box-units pixels if they are that small"
        )
    if options.columns:
        return
    landings = {
        each: find_landings(saved, examined, places, each, dataset) for each in usual_layouts(saved, layout.normalised)
    }
    usual = landings.pop(layout)
    if rivals := [each for each, found in landings.items() if _shows_wrong(usual, found)]:
        likeliest = max(rivals, key=lambda each: landings[each].overlaps.sum())
        raise BadFile(
            f"{saved.source}: the boxes do not seem to be {layout.spelled(saved)}. Say what they are: "
            f"--columns {likeliest.spelled(saved)} would fit, and --columns {layout.spelled(saved)} keeps that reading"
        )


def _shows_wrong(usual: Landings, rival: Landings) -> bool:
    """Whether the rival's boxes lie on the labels where the usual ones do not, or else inside the images."""
    gains, losses = rival.closer_than(usual), usual.closer_than(rival)
    if gains >= max(_FEWEST_HITS, _TELLING_SHARE * rival.tried.sum()) and is_outvoted(losses, gains):
        return True
    has_strays = len(usual.rows) >= _FEWEST_ROWS and _is_astray(usual.boxes).mean() > _TELLING_SHARE
    return bool(has_strays and gains >= losses and not _is_astray(rival.boxes).any())


def _is_astray(corners: Floats) -> Bools:
    faults = [corners < -_OVERHANG, corners > 1 + _OVERHANG, corners[:, 2:] < corners[:, :2]]
    return np.asarray(np.hstack(faults).any(axis=1))
