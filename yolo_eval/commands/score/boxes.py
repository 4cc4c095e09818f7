"""Checking saved boxes and confidences, and refusing a file whose boxes seem to be in another layout."""

import numpy as np

from yolo_eval.commands.score.columns import FARTHEST, NOT_SCORED, SavedColumns
from yolo_eval.commands.score.evidence import LabelHits, find_label_hits, fitting_canvas, is_outvoted, rows_to_examine
from yolo_eval.commands.score.layout import BoxLayout, usual_layouts
from yolo_eval.core.console import warn
from yolo_eval.core.records import Bools, Floats, Instances, Ints
from yolo_eval.core.settings import Settings
from yolo_eval.datasets.dataset import Dataset
from yolo_eval.datasets.files.reading import BadFile

_LARGEST = 1e9  # pixels; a box's area must stay finite in float32
_OVERHANG = 0.1  # of the image's side; boxes that were never clipped stay within it
_SIGNIFICANT_SHARE = 0.1  # of the rows; a smaller share may be chance
_FEWEST_HITS, _FEWEST_ROWS = 2, 10


def checked_boxes(saved: SavedColumns, layout: BoxLayout, settings: Settings) -> Instances:
    """The saved objects, with boxes as left, top, width and height, and with a confidence in every row."""
    if not np.isnan(saved.scores).all():
        saved.refuse(np.isnan(saved.scores), "has no confidence, unlike other predictions")
    boxes, scores = layout.read(saved, slice(None))
    saved.refuse((boxes > _LARGEST) | (boxes < -_LARGEST), "the box is far larger than any image")
    if layout.normalised:
        saved.refuse(
            np.abs(np.hstack([boxes[:, :2] + boxes[:, 2:] / 2, boxes[:, 2:]])) > FARTHEST,
            "a coordinate is far outside [0, 1]; for pixels give --box-units pixels, and for another order --columns",
        )
    saved.refuse((boxes[:, 2] < 0) | (boxes[:, 3] < 0), "the box has a negative width or height")
    if saved.objects.keypoints is not None:
        saved.refuse(~(np.abs(saved.objects.keypoints) <= _LARGEST), "a keypoint is NaN or infinite")
    if len(saved) and np.isnan(scores).all():
        if settings.at_conf is not None or settings.want:
            flag = "--want" if settings.want else "--at-conf"
            raise BadFile(f"{saved.source} holds no confidences for {flag} to choose by; save them with --save-conf")
        warn(
            "the predictions have no confidences, so each counts as 1: P and R hold, but mAP and the curves need a "
            "ranking. Save them with --save-conf",
            code="no-confidences",
        )
        scores = np.ones(len(saved))
    saved.refuse(np.abs(scores) > np.finfo(np.float32).max, "the confidence is too large a number")
    if len(saved) and not 0 <= scores.min() <= scores.max() <= 1:
        warn(
            "some confidences are outside [0, 1]: mAP holds, but P, R and the curves are read within that range",
            code="confidences-out-of-range",
        )
    return saved.objects.replace(boxes=boxes, scores=scores)


def refuse_other_layouts(
    saved: SavedColumns, sample_indices: Ints, layout: BoxLayout, dataset: Dataset, settings: Settings
) -> None:
    """Boxes that are read in the wrong layout are usually still valid, and would just get a believable low score."""
    if not saved.has_layout:
        return
    examined = rows_to_examine(saved, sample_indices != NOT_SCORED)
    if not examined:
        return
    numbers = saved.objects.boxes[np.concatenate(list(examined.values()))]
    if np.isnan(numbers).all():
        return
    if not (layout.normalised or settings.box_units) and np.nanmax(numbers) <= FARTHEST and (numbers % 1 > 0).any():
        raise BadFile(
            f"{saved.source}: the boxes seem to be normalised, but COCO's `bbox` is in pixels. "
            "Give --box-units normalised, or --box-units pixels if they are that small"
        )
    if settings.columns:
        return
    layouts = usual_layouts(saved, layout.normalised)
    hits = {each: find_label_hits(saved, examined, sample_indices, each, dataset) for each in layouts}
    usual = hits.pop(layout)
    if rivals := [each for each, found in hits.items() if _shows_wrong(usual, found)]:
        likeliest = max(rivals, key=lambda each: hits[each].overlaps.sum())
        raise BadFile(
            f"{saved.source}: the boxes do not seem to be {layout.spelled(saved)}. Say what they are: "
            f"--columns {likeliest.spelled(saved)} would fit, and --columns {layout.spelled(saved)} keeps that reading"
        )
    if not settings.box_units and (canvas := fitting_canvas(usual, layout.normalised)):
        raise BadFile(
            f"{saved.source}: the boxes fit the labels only if they are read on {canvas}. Save them on the original "
            f"images, or give --box-units {'normalised' if layout.normalised else 'pixels'} if that is where they are"
        )


def _shows_wrong(usual: LabelHits, rival: LabelHits) -> bool:
    """Whether the rival layout puts the boxes on the labels, or inside the images, where the usual one does not."""
    gains, losses = rival.closer_than(usual), usual.closer_than(rival)
    if gains >= max(_FEWEST_HITS, _SIGNIFICANT_SHARE * rival.tried.sum()) and is_outvoted(losses, gains):
        return True
    are_outside = len(usual.rows) >= _FEWEST_ROWS and _is_outside_image(usual.boxes).mean() > _SIGNIFICANT_SHARE
    return bool(are_outside and gains >= losses and not _is_outside_image(rival.boxes).any())


def _is_outside_image(corners: Floats) -> Bools:
    faults = [corners < -_OVERHANG, corners > 1 + _OVERHANG, corners[:, 2:] < corners[:, :2]]
    return np.asarray(np.hstack(faults).any(axis=1))
