"""Recognises detectors whose rows are spread over several outputs, or listed without an axis for the images."""

import dataclasses
import math

import numpy as np

from yolo_eval.backends import row_evidence as evidence
from yolo_eval.backends.converted.conventions import is_detr
from yolo_eval.backends.converted.extras import NO_EXTRAS
from yolo_eval.backends.converted.layouts import Decoded, Layout
from yolo_eval.backends.converted.outputs import Probe
from yolo_eval.backends.converted.table_recognition import LISTED_LAYOUTS, is_normalised, listed_layout
from yolo_eval.backends.converted.tables import BOX_ANYWHERE, BOX_FIRST, INDEXED_COLUMNS, BoxesAndScores, Lists, Part
from yolo_eval.core.records import Floats
from yolo_eval.ops.arrays import softmax

DETR_ACTIVATIONS = {"detr": "softmax", "detr-sigmoid": "sigmoid"}
UNLIKELY = 0.1  # on a blank canvas, the typical row's best score is below this


def recognise_parts(probe: Probe) -> Layout | None:
    """Recognise boxes in one output with their scores in others. Return None if the outputs are something else."""
    found = _boxes(probe)
    if found is None:
        return None
    boxes, rows = found
    others = [index for index in range(len(probe.stored)) if index != boxes.output]
    # Beside a single row, a count looks like a class index, unless it has fewer axes or is one output too many.
    counts = [index for index in others if probe.stored[index].size == probe.batch and _is_count(probe, index, rows)]
    count = min(
        counts, key=lambda index: (probe.stored[index].ndim, "num" not in probe.specs[index].name), default=None
    )
    if rows == 1 and boxes.columns + len(others) <= evidence.LISTED_COLUMNS:
        count = None
    parts = [part for index in others if index != count and (part := _part(probe, index, rows, boxes.batchless))]
    if len(parts) + (count is not None) != len(others) or (boxes.batchless and probe.batch > 1):
        return None
    parts.sort(key=lambda part: part.columns)
    columns = [part.columns for part in parts]
    if columns == [1] * (evidence.LISTED_COLUMNS - boxes.columns) and not _are_two_scores(probe, parts, count):
        probe.declared(*LISTED_LAYOUTS)
        source = Lists([boxes, *parts], BOX_FIRST, count)
        cells = None if count is not None else evidence.anchors_per_cell(rows, probe.canvas)
        layout = listed_layout(probe, source.narrowed(probe), NO_EXTRAS, cells, probe.metadata.box_format)
        return dataclasses.replace(layout, may_need_nms=layout.may_need_nms and count is None)  # a count comes from NMS
    if boxes.columns == 4 and count is None and columns[:-1] in ([], [1]):
        return _scored_boxes(probe, BoxesAndScores(boxes, parts[-1], next(iter(parts[:-1]), None)), rows)
    return None


def recognise_list(probe: Probe) -> Layout | None:
    """Recognise listed boxes as (N, 6) for one image, or as (N, 7) or (1, 1, N, 7) with the image's index first."""
    *leading, columns = shape = probe.stored[0].shape or (0,)
    indexed = columns == INDEXED_COLUMNS
    if not (len(shape) == 2 or (indexed and leading[:-1] == [1, 1])) or probe.metadata.is_classifier:
        return None
    if not (indexed or (columns == evidence.LISTED_COLUMNS and probe.batch == 1)):
        return None
    if len(shape) == 2 and shape[0] == probe.batch and _may_be_class_scores(probe):
        return None
    probe.declared(*LISTED_LAYOUTS)
    source = Lists([Part(0, columns, batchless=True)], BOX_ANYWHERE)
    return listed_layout(probe, source.narrowed(probe), NO_EXTRAS, None, probe.metadata.box_format)


def _may_be_class_scores(probe: Probe) -> bool:
    """Scores for six or seven classes have the shape of one listed box per image, but hold no whole class index."""
    if declared := probe.metadata.output_layout:
        return declared not in LISTED_LAYOUTS
    values = probe.real(0)
    rows, varies_in_length = values[:, -evidence.LISTED_COLUMNS :], probe.specs[0].shape[:1] == (None,)
    # A classifier's values are whole only if they are quantised, or are probabilities that have reached 0.
    if probe.stored[0].dtype.kind != "f" or evidence.within(values.sum(axis=1), 0.98, 1.02):
        return True
    return not (varies_in_length and any(order.fits(rows) for order in BOX_ANYWHERE))


def _boxes(probe: Probe) -> tuple[Part, int] | None:
    """Find the output of boxes and its number of rows. The scores of four classes have that shape, but are lower."""
    found = []
    for index, output in enumerate(probe.stored):
        batchless = output.ndim == 2 and max(other.ndim for other in probe.stored) == 2
        shape = output.shape if batchless else output.shape[1:] if output.shape[:1] == (probe.batch,) else ()
        shape = (shape[0], shape[2]) if len(shape) == 3 and shape[1] == 1 else shape
        if len(shape) == 2 and (4 in shape or shape[1] == 5):
            transposed = shape[1] not in (4, 5)
            typical = np.median(probe.real(index)) if output.size else 0
            rank = (shape[not transposed] == 4, "box" in probe.specs[index].name.lower(), typical)
            found.append((rank, Part(index, shape[not transposed], transposed, batchless), shape[transposed]))
    return max(found, key=lambda each: each[0])[1:] if found else None


def _part(probe: Probe, output: int, rows: int, batchless: bool) -> Part | None:
    shape = probe.stored[output].shape
    if not batchless:
        shape = shape[1:] if shape[:1] == (probe.batch,) else ()
    if not 1 <= len(shape) <= 2 or rows not in shape:
        return None
    transposed = shape[0] != rows
    return Part(output, shape[0] if transposed else math.prod(shape[1:]), transposed, batchless)


def _is_count(probe: Probe, output: int, rows: int) -> bool:
    values = probe.real(output)
    return bool((values == np.rint(values)).all()) and evidence.within(values, 0, rows)


def _are_two_scores(probe: Probe, parts: list[Part], count: int | None) -> bool:
    """A model of one class may give objectness and that class's score, of which neither is whole."""
    values = [part.read(probe) for part in parts]
    return count is None and len(parts) == 2 and all((each != np.rint(each)).any() for each in values)


def _scored_boxes(probe: Probe, source: BoxesAndScores, rows: int) -> Layout:
    declared = probe.declared("rows", "anchor-free", "end-to-end", *DETR_ACTIVATIONS)
    if not rows:
        raise probe.refusal("it gives no row for a blank canvas, which leaves the meaning of its scores unknown")
    boxes, scores = source.boxes.read(probe)[0], source.scores.read(probe)[0]
    cells = evidence.anchors_per_cell(rows, probe.canvas)
    if cells and not (evidence.covers_canvas(boxes[:, :2], probe.canvas) or evidence.has_corners(boxes)):
        raise probe.refusal("its boxes are offsets from cells or anchors; export it with its decoding")
    has_objectness = source.objectness is not None
    are_logits = declared in DETR_ACTIVATIONS or not evidence.within(scores, *evidence.SCORE_RANGE)
    if are_logits and has_objectness:
        raise probe.refusal("class scores beside objectness must lie in 0-1; export it with their sigmoid")
    queries = declared in DETR_ACTIVATIONS or (is_detr(probe.specs) and not declared)
    if are_logits:
        activation = DETR_ACTIVATIONS.get(declared or "") or _activation(probe, scores)
        # DETR's class "no object" is the last one, and SSD's is the first.
        background = None if activation == "sigmoid" else 0 if not queries and _background(scores) == 0 else -1
        best_only = background == -1 and not cells
        source = dataclasses.replace(source, activation=activation, background=background, best_class_only=best_only)
    elif not has_objectness:
        sums_to_one = evidence.within(scores.sum(axis=1), 0.98, 1.02)
        source = dataclasses.replace(source, background=_background(scores) if sums_to_one else None)
        has_objectness = source.background is None and _starts_with_objectness(probe, scores)
    if (queries or (are_logits and not cells)) and not probe.metadata.scale:
        raise probe.refusal(
            "models of DETR's kind normalise their input in different ways, and this file does not say how. Keep its "
            "preprocessor_config.json beside it, or pass --mean 123.675,116.28,103.53 "
            "--scale 1/58.395,1/57.12,1/57.375 for ImageNet's statistics (DETR), or --scale 1/255 (RT-DETR)"
        )
    return Decoded(
        class_count=source.stored(probe).shape[2] - 4 - has_objectness,
        source=source,
        box_format=probe.metadata.box_format,
        has_objectness=has_objectness,
        normalised=is_normalised(np.abs(boxes), probe.metadata.box_units),
        suppressed=queries or declared == "end-to-end",
        may_need_nms=not (queries or declared or cells),
    )


def _background(scores: Floats) -> int | None:
    """The first or the last column, if nearly every row of the blank canvas has its highest score there."""
    best = scores.argmax(axis=1)
    return next((column for column in (0, -1) if (best == column % scores.shape[1]).mean() > 0.9), None)


def _activation(probe: Probe, logits: Floats) -> str:
    """A softmax has one more column than there are classes. On a blank canvas that one wins, with a positive logit."""
    background, columns = _background(logits), logits.shape[1]
    wins = background is not None and columns > 1 and np.median(softmax(logits)[:, background]) > 0.5
    all_low = bool((np.median(logits, axis=0) < 0).all())
    if not probe.named_classes and wins != all_low:
        return "softmax" if wins else "sigmoid"
    count = probe.named_classes or probe.dataset_classes() or 0
    if activation := {count + 1: "softmax" if wins else None, count: "sigmoid"}.get(columns):
        return activation
    raise probe.refusal(
        f"pass --output-layout detr if those are logits for a softmax over {columns - 1} classes and `no object`, or "
        f"detr-sigmoid if each of {columns} classes takes a sigmoid"
    )


def _starts_with_objectness(probe: Probe, scores: Floats) -> bool:
    """On a blank canvas final scores are all low, whereas class scores that still need objectness may be high."""
    if declared := probe.metadata.output_layout:
        return declared == "rows"
    columns = scores.shape[1]
    if probe.named_classes == columns:
        return False
    if not np.median(scores.max(axis=1)) > UNLIKELY:
        if columns - 1 != (probe.named_classes or probe.dataset_classes()):
            return False
    elif np.median(scores[:, 0]) < UNLIKELY / 10 and columns - 1 == (probe.named_classes or probe.dataset_classes()):
        return True
    raise probe.refusal(
        f"pass --output-layout rows if its scores are objectness and {columns - 1} classes, or anchor-free if they are "
        f"{columns} classes"
    )
