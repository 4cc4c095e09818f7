"""Recognises a (B, N, columns) output or its transpose as listed boxes, decoded rows or joined raw heads."""

import dataclasses

import numpy as np

from yolo_eval.backends import row_evidence as evidence
from yolo_eval.backends.converted.box_formats import ASK_FOR_FORMAT, CENTRES, CORNERS, TO_CENTRES
from yolo_eval.backends.converted.extras import Extras
from yolo_eval.backends.converted.layouts import Decoded, Layout, Listed
from yolo_eval.backends.converted.outputs import Probe
from yolo_eval.backends.converted.raw_recognition import RAW_LAYOUTS, recognise_cell_offsets, recognise_joined
from yolo_eval.backends.converted.tables import Part, Source
from yolo_eval.core.console import notice, warn
from yolo_eval.core.records import Bools, Floats
from yolo_eval.ops.heads import OBJECTNESS

BOX_COLUMNS = {"rows": 5, "anchor-free": 4}  # the number of columns before the class scores
FEW_CLASSES = 3
LISTED_LAYOUTS = ("corners", "end-to-end")


def recognise_table(probe: Probe, output: int, extras: Extras) -> Layout:
    declared = probe.declared(*BOX_COLUMNS, *LISTED_LAYOUTS, *RAW_LAYOUTS, "yolox")
    table = probe.real(output)[0]
    if declared in (None, *LISTED_LAYOUTS) and (listed := _listed(probe, output, extras)):
        return listed
    grids = [bool(evidence.pyramids_of(size, probe.canvas, (1, 3))) for size in table.shape]
    transposed = grids[1] if grids[0] != grids[1] else table.shape[1] > table.shape[0]
    table = table.T if transposed else table
    part = Part(output, table.shape[1], transposed)
    table = table[:, : part.columns - extras.columns]
    if table.shape[1] <= OBJECTNESS:
        raise probe.refusal("that leaves no column for a score beside the box")
    if declared == "yolox":
        return recognise_cell_offsets(probe, part, extras)
    box_format = probe.metadata.box_format or (CORNERS if evidence.has_corners(table) else CENTRES)
    boxes = TO_CENTRES[box_format](table[:, :4])
    centres = boxes[:, :2]
    if evidence.pyramids_of(len(table), probe.canvas) and not evidence.covers_canvas(centres, probe.canvas):
        if declared not in BOX_COLUMNS or not _is_decoded_but_broken(centres, probe.canvas):
            return recognise_joined(probe, part, extras)
        warn(f"the outputs are read as `{declared}`, but their boxes do not cover the canvas", code="doubtful-units")
    if declared in RAW_LAYOUTS:
        raise probe.refusal(f"--output-layout {declared} does not fit: those are not the rows of undecoded heads")

    scores = evidence.score_like(table, centres)
    kept = _columns_beside_landmarks(probe, scores, transposed, len(table))
    # Many negative sizes mean undecoded logarithms, except from YOLO26, which may give them on the background.
    undecoded = (boxes[:, 2:] < 0).mean() >= 0.25 and not probe.metadata.is_ultralytics
    if not (kept or scores.all()) or undecoded:
        doubt = (
            "those are not decoded boxes with scores in 0-1: they are undecoded, or hold landmarks or an angle that "
            "its metadata (`names`, `task`, `kpt_shape`) does not tell from the scores"
        )
        if not declared:
            raise probe.refusal(f"{doubt}; export it with its decoding and its metadata, or as separate raw heads")
        warn(f"the outputs are read as `{declared}`, but {doubt}", code="doubtful-layout")
    read = table[:, kept] if kept else table
    layout = _dense_layout(probe, read, transposed, angle_is_known=extras.rotated)
    return Decoded(
        class_count=read.shape[1] - BOX_COLUMNS[layout],
        extras=extras,
        source=part,
        has_objectness=layout == "rows",
        normalised=is_normalised(centres, probe.metadata.box_units),
        box_format=box_format,
        columns=[*kept, *range(table.shape[1], part.columns)] if kept else None,
    )


def _is_decoded_but_broken(centres: Floats, canvas: evidence.Canvas) -> bool:
    """Whether all boxes lie on one point or have an unknown unit. That is scored, and `compare` says why it fails."""
    extent = 2 * np.median(centres, axis=0)
    on_one_point = bool((centres == centres[0]).all())
    return on_one_point or (extent.min() > 0 and evidence.covers_canvas(centres / extent, canvas))


def _listed(probe: Probe, output: int, extras: Extras) -> Listed | None:
    """Recognise rows of corners, score and class. Whether they need NMS is a guess until `examination` checks it."""
    declared, stored = probe.metadata.output_layout, probe.real(output)[0]
    stated = probe.metadata.box_format or (CENTRES if extras.rotated else None)
    width = evidence.LISTED_COLUMNS + extras.columns
    transposed = stored.shape[1] != width
    table = stored.T if transposed else stored
    if table.shape[1] != width or not (declared or evidence.lists_classes(table, any_box=stated is not None)):
        if declared:
            raise probe.refusal(f"--output-layout {declared} needs {width} columns, starting with box, score and class")
        return None
    # A list of selected boxes may by chance have one row for every cell, but it is sorted by score or padded.
    selection = (np.diff(table[:, OBJECTNESS]) <= 0).all() and not (table[:, OBJECTNESS] == 0).all()
    padded = (table[:, :4] == table[:, :1]).all(axis=1).any()
    anchors = None if selection or padded else evidence.anchors_per_cell(len(table), probe.canvas)
    if anchors and not (stated or evidence.has_corners(table)):
        raise probe.refusal(f"those are a box, a score and a class, but the boxes are not corners: {ASK_FOR_FORMAT}")
    layout = listed_layout(probe, Part(output, width, transposed), extras, anchors, stated or CORNERS)
    return dataclasses.replace(layout, assumes_order=not stated)


def listed_layout(probe: Probe, source: Source, extras: Extras, anchors: int | None, box_format: str | None) -> Listed:
    """`anchors` is how many rows each cell has, or None if the model lists only selected boxes."""
    if not (class_count := probe.named_classes or probe.dataset_classes()):
        raise probe.refusal("boxes with a class index need class names in the model or the dataset")
    return Listed(
        class_count=class_count,
        extras=extras,
        source=source,
        box_format=box_format,
        box_units=probe.metadata.box_units,
        anchors_per_cell=anchors,
        suppressed=probe.metadata.output_layout != "corners" and not anchors,
        may_need_nms=probe.metadata.output_layout != "corners",
    )


def _usual_layout(probe: Probe, rows: int, transposed: bool) -> str | None:
    anchors = evidence.anchors_per_cell(rows, probe.canvas) or 0
    return {(3, False): "rows", (1, True): "anchor-free"}.get((anchors, transposed))


def _columns_beside_landmarks(probe: Probe, scores: Bools, transposed: bool, rows: int) -> list[int] | None:
    """Return the columns of box, objectness and classes, if the class names and the values show extra columns."""
    stated = probe.metadata.output_layout or _usual_layout(probe, rows, transposed)
    for layout in [stated] if stated else BOX_COLUMNS:
        first, count = BOX_COLUMNS[layout], probe.named_classes
        if count and scores[: first - OBJECTNESS].all():
            start = evidence.class_scores_among_landmarks(scores[first - OBJECTNESS :], count)
            if start is not None:
                notice(extra_columns_message(len(scores) + OBJECTNESS - first - count, count), code="extra-columns")
                return [*range(first), *range(first + start, first + start + count)]
    return None


def extra_columns_message(extra: int, class_count: int) -> str:
    return (
        f"The model's rows hold {extra} more columns than a box and its {class_count} classes need, such as keypoints "
        "or an angle. They are left out: only upright boxes are scored."
    )


def _dense_layout(probe: Probe, table: Floats, transposed: bool, angle_is_known: bool) -> str:
    """Return `rows` if the fifth column is objectness, or `anchor-free` if it is the first class score."""
    columns, usual = table.shape[1], _usual_layout(probe, len(table), transposed)
    if declared := probe.metadata.output_layout:
        if usual not in (None, declared) and not probe.named_classes:
            warn(f"the outputs are read as `{declared}`, but have the shape of `{usual}`", code="doubtful-layout")
        return declared
    count = probe.named_classes or (None if usual else probe.dataset_classes())
    counted = next((layout for layout, first in BOX_COLUMNS.items() if columns - first == count), None)
    # One column too many for an anchor-free head is objectness before the classes, or an angle after them.
    # With objectness and few classes, the last class alone may be likely on a blank canvas, and look like an angle.
    may_hold_angle = usual == "anchor-free" or columns > OBJECTNESS + FEW_CLASSES + 1
    may_hold_angle &= not (angle_is_known or (probe.named_classes and counted == "anchor-free"))
    if may_hold_angle and (_ends_in_an_angle(table) or (usual, counted) == ("anchor-free", "rows")):
        raise probe.refusal(
            f"its last column may be the angle of a rotated box, which needs `task: obb` in its metadata; otherwise "
            f"pass --output-layout rows if that is a box, objectness and {columns - 5} classes, or anchor-free if a "
            f"box and {columns - 4} classes"
        )
    if layout := counted or usual:
        return layout  # `recognise` checks its class count against the names
    raise probe.refusal(
        f"pass --output-layout rows if that is a box, objectness and {columns - 5} classes, "
        f"anchor-free if it is a box and {columns - 4} classes, or end-to-end if the model ran its own NMS"
    )


def _ends_in_an_angle(table: Floats) -> bool:
    """On a blank canvas the class scores of a head without objectness are all near zero, but an angle is not."""
    *others, last = np.median(np.abs(table[:, OBJECTNESS:]), axis=0)
    return bool(others) and bool(max(others) < 0.005 and last > 0.02)


def is_normalised(centres: Floats, declared: str | None) -> bool:
    seen = "normalised" if evidence.looks_normalised(centres) else "pixels"
    warn_of_other_units(declared, seen)
    return (declared or seen) == "normalised"


def warn_of_other_units(declared: str | None, seen: str) -> None:
    if declared not in (None, seen):
        remedy = f"--box-units {seen} reads them so"
        warn(f"boxes are read as {declared}, but look like {seen}; {remedy}", code="doubtful-units")
