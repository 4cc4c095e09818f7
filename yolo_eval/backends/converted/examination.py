"""What a converted model's outputs for real images show: how to read its boxes, whether they need NMS, and more.

The model is compared only with itself. No label is read, so an interpretation cannot win by scoring higher.
"""

import dataclasses
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress

import numpy as np

from yolo_eval.backends.converted.box_formats import ASK_FOR_FORMAT, CENTRES, TO_CENTRES, clear_winner, mirror_agreement
from yolo_eval.backends.converted.layouts import CellRows, Listed, Table, units_of
from yolo_eval.backends.converted.outputs import Outputs
from yolo_eval.backends.converted.table_recognition import warn_of_other_units
from yolo_eval.backends.metadata import Metadata
from yolo_eval.core.console import notice, warn
from yolo_eval.core.errors import InputError
from yolo_eval.core.records import Bools, Floats, Pixels
from yolo_eval.ops.boxes import box_iou, centres_to_corners
from yolo_eval.ops.heads import OBJECTNESS, Prediction, RawLevel, join_rows

CONFIDENT = 0.25
MOST_ROWS = 300  # the rows of one image that are compared, which limits the number of pairs
FEWEST_OBJECTS = 5
SAME_OBJECT_IOU = 0.7  # the highest threshold that NMS is commonly given
RARELY, MOSTLY = 0.25, 0.5  # shares of objects that are listed more than once
ENOUGH_IMAGES = 6
ENOUGH_PAIRS = 200
FEWEST_PAIRS = 30
WRONG_SIZE_FACTOR = 1.2


Run = Callable[[Pixels], Outputs]


def examined(layout: Table, canvases: Sequence[Pixels], run: Run, metadata: Metadata, has_nms: bool) -> Table:
    """Decide the column order, the box format and the need for NMS. `has_nms` says that the graph holds NMS."""
    if isinstance(layout, Listed):
        layout = _with_column_order(layout, canvases, run)
    if layout.box_format is None:
        layout = _with_box_format(layout, canvases, run)
    if layout.may_need_nms and (has_nms or metadata.end2end):
        return dataclasses.replace(layout, suppressed=True)
    if layout.may_need_nms and canvases:
        tables = [_best_classes(layout, run(canvas)) for canvas in canvases]
        return dataclasses.replace(layout, suppressed=_is_suppressed(tables, layout, metadata))
    return layout


def _with_column_order(layout: Listed, canvases: Sequence[Pixels], run: Run) -> Listed:
    """The first image with a confident box shows the order of the columns, and the units."""
    for outputs in map(run, canvases):
        layout = dataclasses.replace(layout, source=layout.source.narrowed(outputs))
        with suppress(InputError):  # several orders still fit
            rows = layout.stored_rows(outputs)[1]
            if rows[:, OBJECTNESS].max(initial=0) > CONFIDENT:
                warn_of_other_units(layout.box_units, units_of(rows))
                break
    return layout


def _with_box_format(layout: Table, canvases: Sequence[Pixels], run: Run) -> Table:
    readings = [dataclasses.replace(layout, box_format=name) for name in TO_CENTRES]
    best = _best_reading([(reading, run) for reading in readings], canvases)
    if best is None:
        raise InputError(
            f"the model's boxes on {len(canvases)} images do not show the order of their coordinates: "
            f"{ASK_FOR_FORMAT}. If it finds nothing, it may need another --mean, --scale or --pixel-format"
        )
    notice(f"The model's boxes are read as {readings[best].box_format}")
    return readings[best]


def confirmed_yolox(
    layout: CellRows, runs: Sequence[Run], canvases: Sequence[Pixels], declared: bool
) -> tuple[CellRows, int]:
    """Find whether offsets start from a cell's corner or its centre, and which of `runs` feeds the model correctly."""
    layout = dataclasses.replace(layout, box_format=CENTRES)
    origins = [dataclasses.replace(layout, source=dataclasses.replace(layout.source, origin=at)) for at in (0, 0.5)]
    best = _best_reading([(reading, run) for run in runs for reading in origins], canvases)
    if best is None and not (declared and len(runs) == 1):
        raise InputError(
            f"the outputs have the shape of YOLOX's undecoded rows, but {len(canvases)} images do not confirm that. If "
            "they are, pass --output-layout yolox with its feeding, which in YOLOX is --pixel-format bgr --scale 1"
        )
    run, origin = divmod(best or 0, len(origins))
    return origins[origin], run


def _best_reading(readings: Sequence[tuple[Table, Run]], canvases: Sequence[Pixels]) -> int | None:
    """Return the index of the reading under which a mirrored image gives mirrored boxes, if there is a clear one."""
    agreements = []
    for canvas in canvases:
        views = canvas, np.ascontiguousarray(canvas[:, :, ::-1])
        outputs = {run: [run(view) for view in views] for run in {run for _, run in readings}}
        agreements.append([_agreement(layout, *outputs[run]) for layout, run in readings])
        if len(agreements) >= ENOUGH_IMAGES and clear_winner(agreements) is not None:
            break
    return clear_winner(agreements) if agreements else None


def _agreement(layout: Table, plain: Outputs, mirrored: Outputs) -> float:
    layout = dataclasses.replace(layout, suppressed=False)
    try:
        return mirror_agreement(layout.read(plain), layout.read(mirrored), plain.canvas[1])
    except FloatingPointError:  # a model that is fed wrongly may overflow
        return 0


def _best_classes(layout: Table, outputs: Outputs) -> Floats:
    """One image's rows as corners, score and class."""
    rows = layout.rows_above(outputs, 0)[1]
    scores = rows[:, OBJECTNESS + 1 : OBJECTNESS + 1 + layout.class_count] * rows[:, OBJECTNESS, None]
    return np.column_stack([centres_to_corners(rows[:, :4]), scores.max(axis=1), scores.argmax(axis=1)])


def _is_suppressed(tables: Sequence[Floats], layout: Table, metadata: Metadata) -> bool:
    """Whether the model lists each object once, because it ran NMS or needs none. Each of `tables` is one image's."""
    declared = metadata.output_layout
    repeated = np.concatenate([_repeated_objects(table, CONFIDENT) for table in tables])
    telling = len(repeated) >= FEWEST_OBJECTS
    if layout.anchors_per_cell != 3:  # the three anchors of a cell always repeat its object
        if telling and repeated.mean() < RARELY:
            return True
        if not layout.anchors_per_cell and not (telling and repeated.mean() > MOSTLY):
            if declared or not any(_repeated_objects(table, 0).any() for table in tables):
                return True
            with_nms = "corners" if isinstance(layout, Listed) else "anchor-free"
            raise InputError(
                "some of the model's boxes overlap, but too few to tell whether they need NMS: pass --output-layout "
                f"{with_nms} if they do, or end-to-end if the model ran its own NMS or needs none"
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
