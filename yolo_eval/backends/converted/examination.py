"""Checks that need a converted model's outputs for real images: whether its boxes need NMS and its anchors fit.

The model is compared only with itself. No label is read, so an interpretation cannot win by scoring higher.
"""

import dataclasses
from collections.abc import Iterable, Sequence

import numpy as np

from yolo_eval.backends.converted.layouts import Listed
from yolo_eval.backends.converted.table_recognition import warn_of_other_units
from yolo_eval.backends.metadata import Metadata
from yolo_eval.backends.row_evidence import LARGEST_NORMALISED
from yolo_eval.core.console import notice, warn
from yolo_eval.core.errors import InputError
from yolo_eval.core.records import Bools, Floats
from yolo_eval.ops.boxes import box_iou
from yolo_eval.ops.heads import OBJECTNESS, Prediction, RawLevel, join_rows

CONFIDENT = 0.25
MOST_ROWS = 300  # the rows of one image that are compared, which limits the number of pairs
FEWEST_OBJECTS = 5
SAME_OBJECT_IOU = 0.7  # the highest threshold that NMS is commonly given
RARELY, MOSTLY = 0.25, 0.5  # shares of objects that are listed more than once
ENOUGH_PAIRS = 200
FEWEST_PAIRS = 30
WRONG_SIZE_FACTOR = 1.2


def is_suppressed(tables: Sequence[Floats], layout: Listed, metadata: Metadata) -> bool:
    """Whether the model lists each object once, because it ran NMS or needs none. Each of `tables` is one image's."""
    declared = metadata.output_layout
    if declared == "corners" or not tables:
        return layout.suppressed
    repeated = np.concatenate([_repeated_objects(table, CONFIDENT) for table in tables])
    telling = len(repeated) >= FEWEST_OBJECTS
    if layout.anchors_per_cell != 3:  # the three anchors of a cell always repeat its object
        if telling and repeated.mean() < RARELY:
            return True
        if not layout.anchors_per_cell and not (telling and repeated.mean() > MOSTLY):
            if declared or not any(_repeated_objects(table, 0).any() for table in tables):
                return True
            raise InputError(
                "some of the model's boxes overlap, but too few to tell whether they need NMS: pass --output-layout "
                "corners if they do, or end-to-end if the model ran its own NMS or needs none"
            )
    if declared:
        warn("the outputs are called `end-to-end`, but list objects several times, so they get NMS", code="nms-added")
    else:
        notice("The model lists boxes before NMS, so they get NMS")
    return False


def _repeated_objects(table: Floats, confidence: float) -> Bools:
    """For the best box of each object, whether a box of the same class with a similar score overlaps it closely."""
    best_first = table[np.argsort(-table[:, OBJECTNESS], kind="stable")[:MOST_ROWS]]
    rows = best_first[best_first[:, OBJECTNESS] > confidence / 2]
    boxes, scores, classes = rows[:, :4], rows[:, OBJECTNESS], np.rint(rows[:, OBJECTNESS + 1])
    with np.errstate(all="ignore"):  # the run itself will report an overflow
        overlaps = np.triu(box_iou(boxes[:, None], boxes) * (classes[:, None] == classes), 1)
    leads = (scores > confidence) & ~(overlaps > 0.5).any(axis=0)
    return ((overlaps > SAME_OBJECT_IOU) & (scores > scores[:, None] / 2)).any(axis=1)[leads]


def check_listed_units(tables: Sequence[Floats], declared: str | None) -> None:
    sizes = [np.abs(table[table[:, OBJECTNESS] > 0, :4]).max(initial=0) for table in tables]
    if largest := max(sizes, default=0):
        warn_of_other_units(declared, "normalised" if largest <= LARGEST_NORMALISED else "pixels")


def check_anchors(predictions: Iterable[Prediction]) -> None:
    """Warn of wrong anchors. Several anchors find each object, and the right ones all give it the same size."""
    ratios: list[float] = []
    for prediction in predictions:
        ratios += _size_ratios([head for head in prediction.heads if isinstance(head, RawLevel)]).tolist()
        if len(ratios) >= ENOUGH_PAIRS:
            break
    if len(ratios) >= FEWEST_PAIRS and (factor := np.median(ratios)) > WRONG_SIZE_FACTOR:
        warn(
            f"these are not the anchors that the model was trained with: they give one object sizes that differ by a "
            f"factor of {factor:.2f}, so the score is too low. `--anchors MODEL.pt` takes the model's own",
            code="doubtful-anchors",
        )


def _size_ratios(levels: Sequence[RawLevel]) -> Floats:
    """For each confident box whose centre another anchor also predicts, the factor by which the two sizes differ."""
    by_anchor = [
        join_rows([dataclasses.replace(level, values=level.values[:, [index]], anchors=size[None])], CONFIDENT)[1]
        for level in levels
        for index, size in enumerate(level.anchors)
    ]
    anchor = np.repeat(np.arange(len(by_anchor)), [len(rows) for rows in by_anchor])
    rows = np.concatenate(by_anchor)
    best = np.argsort(-rows[:, OBJECTNESS], kind="stable")[:MOST_ROWS]
    anchor, centres, sizes = anchor[best], rows[best, :2], rows[best, 2:4] + 1
    together = (np.abs(centres[:, None] - centres) < 0.1 * np.minimum(sizes[:, None], sizes)).all(axis=2)
    pairs = together & (anchor[:, None] != anchor)
    factors = np.exp(np.abs(np.log(sizes[:, None] / sizes)).max(axis=2))
    return (factors * pairs).sum(axis=1)[pairs.any(axis=1)] / pairs.sum(axis=1)[pairs.any(axis=1)]
