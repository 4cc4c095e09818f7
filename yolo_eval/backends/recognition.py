"""What a converted model's outputs hold, told from its metadata and from its answer to a blank canvas.

Shapes alone do not settle it: (1, N, 6) may be one class's rows or final detections, and raw heads look the same with
and without their sigmoid. Where the evidence fits no layout, or several, the error names the flag that decides.
"""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from yolo_eval.backends.exported_heads import LARGEST_NORMALISED, real_values
from yolo_eval.backends.feature_maps import FeatureMap, find_maps
from yolo_eval.backends.feeding import describe_shape
from yolo_eval.backends.metadata import Metadata
from yolo_eval.backends.output_layouts import Canvas, ClassScores, Decoded, EndToEnd, Layout, Outputs, Raw
from yolo_eval.backends.runtimes.protocol import TensorSpec
from yolo_eval.core.console import warn
from yolo_eval.core.errors import InputError
from yolo_eval.core.records import Floats
from yolo_eval.ops.heads import OBJECTNESS

PYRAMID = (4, 8, 16, 32, 64, 128)
BOX_COLUMNS = {"rows": 5, "anchor-free": 4}  # before the class scores
FINAL_COLUMNS = 6
# Coarse quantisation can round a score up to twice its value. Such a model deserves its low mAP, not a refusal.
SCORE_RANGE = (-0.5, 2.0)


@dataclass(frozen=True)
class Probe:
    """One call of the model, and what is known beside it."""

    outputs: Outputs
    specs: Sequence[TensorSpec]
    batch: int
    canvas: Canvas
    channels_first: bool
    metadata: Metadata
    dataset_classes: Callable[[], int | None]  # a last resort: the data's classes need not be the model's

    def real(self, output: int) -> Floats:
        return real_values(self.outputs[output], self.specs[output])

    @property
    def named_classes(self) -> int | None:
        return len(self.metadata.names) if self.metadata.names else None

    def refusal(self, reason: str) -> InputError:
        shapes = ", ".join(describe_shape(output.shape) for output in self.outputs)
        return InputError(f"the model gives {shapes} for a {self.canvas[0]}x{self.canvas[1]} input: {reason}")

    def declared(self, *fitting: str) -> str | None:
        """The layout that the metadata or the flag gives, which must be one that fits these shapes."""
        layout = self.metadata.output_layout
        if layout not in (None, *fitting):
            raise self.refusal(f"--output-layout can be {' or '.join(fitting)}, not {layout}")
        return layout


def recognise(probe: Probe) -> Layout:
    layout = _layout(probe)
    if probe.metadata.task not in (None, layout.kind):
        raise probe.refusal(f"those are outputs of the task {layout.kind}, but its metadata says {probe.metadata.task}")
    if layout.class_count < 1 or probe.named_classes not in (None, layout.class_count):
        named = f", but its metadata names {probe.named_classes}" if probe.named_classes else ""
        raise probe.refusal(f"that leaves {layout.class_count} classes{named}")
    return layout


def _layout(probe: Probe) -> Layout:
    shapes = dict(enumerate(output.shape for output in probe.outputs))
    if shapes and all(len(shape) > 1 and shape[0] == probe.batch for shape in shapes.values()):
        if len(shapes) == 1 and math.prod(shapes[0][1:]) == max(shapes[0][1:]):
            return _classifier(probe)  # whose ranking needs no scale
        tables = [index for index, shape in shapes.items() if len(shape) == 3]
        maps = {index: shape for index, shape in shapes.items() if len(shape) in (4, 5)}
        found = find_maps(maps, probe.canvas, probe.channels_first) if len(tables) + len(maps) == len(shapes) else None
        if found and [len(other.channels) for other in found[1]] in ([], [1]):
            if any(np.dtype(spec.dtype).kind in "iu" and not spec.scale for spec in probe.specs):
                raise probe.refusal("some are integers without a scale and zero point; export it with float outputs")
            levels, prototypes = found[0], next(iter(found[1]), None)
            # Some exports carry their raw levels along with the decoded rows.
            if len(tables) == 1 and not (levels and probe.metadata.output_layout in ("raw", "raw-sigmoid")):
                return _table(probe, tables[0], prototypes)
            if levels and len(tables) <= 1:
                return _raw(probe, levels, prototypes)
    raise probe.refusal("that is not decoded rows, raw heads, final detections or class scores (see docs/models.md)")


def _within(values: Floats, low: float, high: float) -> bool:
    """NaN passes: a model that overflows is reported as such by the run."""
    return not ((values < low) | (values > high)).any()


def _classifier(probe: Probe) -> Layout:
    scores, step = probe.real(0)[0].ravel(), probe.specs[0].scale
    sums_to_one = _within(scores, 0, 1 + step) and abs(scores.sum() - 1) <= 0.01 + step * len(scores) / 2
    layout = probe.declared("logits", "probabilities") or ("probabilities" if sums_to_one else "logits")
    return ClassScores(specs=probe.specs, class_count=len(scores), probabilities=layout == "probabilities")


def _raw(probe: Probe, levels: Sequence[FeatureMap], prototypes: FeatureMap | None) -> Layout:
    declared = probe.declared("raw", "raw-sigmoid")
    anchors = _anchors(probe, levels)
    squashable = math.prod(levels[0].channels) // anchors.shape[1] - (prototypes.channels[0] if prototypes else 0)
    layout = Raw(
        specs=probe.specs,
        class_count=squashable - BOX_COLUMNS["rows"],
        prototypes=prototypes,
        levels=levels,
        anchors=anchors,
        squashed=declared == "raw-sigmoid",
    )
    if declared:
        return layout

    def squashed(start: int, stop: int | None) -> bool:
        return all(_within(layout.cells(probe.outputs, level)[..., start:stop], -0.05, 1.05) for level in levels)

    if not squashed(OBJECTNESS, OBJECTNESS + 1):  # on a blank canvas most of those logits are far below zero
        return layout
    if not squashed(0, squashable) or (prototypes and squashed(squashable, None)):
        raise probe.refusal(
            "raw heads hold logits, or their sigmoid in all but the mask columns, and these hold neither; "
            "cut the graph at the head's convolutions, or insist with --output-layout"
        )
    return dataclasses.replace(layout, squashed=True)


def _anchors(probe: Probe, levels: Sequence[FeatureMap]) -> Floats:
    """(levels, anchors, 2). They are never assumed, because training often refits them."""
    if not probe.metadata.anchors:
        raise probe.refusal(
            "raw heads need --anchors: the .pt file that they came from, `yolov5` for YOLOv5's defaults, "
            "or width,height pairs in pixels by rising stride"
        )
    channels, pairs = levels[0].channels, len(probe.metadata.anchors) // 2
    per_level = pairs // len(levels)
    if pairs % len(levels) or math.prod(channels) % per_level or channels[:-1] not in ((), (per_level,)):
        raise probe.refusal(f"the {pairs} pairs of --anchors do not fit its {len(levels)} levels")
    anchors = np.array(probe.metadata.anchors, np.float32).reshape(len(levels), per_level, 2)
    if anchors[0].prod(axis=1).mean() > anchors[-1].prod(axis=1).mean():
        raise probe.refusal(f"--anchors go by rising stride, so the small ones of stride {levels[0].stride} come first")
    if anchors[-1].max() < levels[-1].stride / 2:  # possible in pixels too, where all objects are tiny
        warn("--anchors are in pixels, but these look like cells, as a checkpoint stores them: pass the .pt instead")
    return anchors


def _anchors_per_cell(rows: int, canvas: Canvas) -> int | None:
    """1 or 3, if `rows` is that many for every cell of a feature pyramid over `canvas`."""
    cells = [math.ceil(canvas[0] / stride) * math.ceil(canvas[1] / stride) for stride in PYRAMID]
    totals = {sum(cells[first:last]) for first in range(3) for last in range(max(first + 2, 4), len(cells) + 1)}
    return next((anchors for anchors in (1, 3) if rows / anchors in totals), None)


def _looks_final(table: Floats) -> bool:
    """Dense rows fail this on their boxes alone: most centres are further from the origin than the box is large."""
    classes, corners_in_order = table[:, 5], table[:, 2:4] >= table[:, :2]
    return bool((classes == np.rint(classes)).all() and corners_in_order.sum() >= 0.9 * corners_in_order.size)


def _table(probe: Probe, output: int, prototypes: FeatureMap | None) -> Layout:
    declared = probe.declared(*BOX_COLUMNS, "end-to-end")
    table = probe.real(output)[0]
    coefficients = prototypes.channels[0] if prototypes else 0
    grids = [_anchors_per_cell(size, probe.canvas) for size in table.shape]
    could_be_final = table.shape[1] == FINAL_COLUMNS + coefficients
    if declared == "end-to-end" or (not declared and could_be_final and _looks_final(table)):
        class_count = probe.named_classes or probe.dataset_classes()
        if not could_be_final or not class_count:
            raise probe.refusal("final detections need 6 columns, and class names in the model or the dataset")
        return EndToEnd(
            specs=probe.specs,
            class_count=class_count,
            prototypes=prototypes,
            output=output,
            box_units=probe.metadata.box_units,
        )
    transposed = bool(grids[1]) if bool(grids[0]) != bool(grids[1]) else table.shape[1] > table.shape[0]
    table = table.T if transposed else table
    columns = table.shape[1] - coefficients
    layout = declared or _dense_layout(probe, columns, grids[transposed], transposed)
    if not declared and not _looks_decoded(table[:, :columns], every_cell=bool(grids[transposed])):
        raise probe.refusal(
            "those are not decoded boxes with scores in 0-1; export it with its decoding or as separate raw heads, "
            "or insist with --output-layout"
        )
    return Decoded(
        specs=probe.specs,
        class_count=columns - BOX_COLUMNS[layout],
        prototypes=prototypes,
        output=output,
        transposed=transposed,
        has_objectness=layout == "rows",
        normalised=_is_normalised(table, probe.metadata.box_units),
    )


def _looks_decoded(table: Floats, every_cell: bool) -> bool:
    """Undecoded sizes are logarithms, though an anchor-free head too may give a few below zero on background.

    Undecoded centres are offsets in a cell. On a blank canvas they bunch, where real ones spread evenly over it.
    """
    with np.errstate(invalid="ignore"):  # the run reports an overflow
        low, middle, high = np.percentile(table[:, :2], (25, 50, 75), axis=0)
        bunched = every_cell and (high - low < np.abs(middle) / 2).any()
    return bool(_within(table[:, OBJECTNESS:], *SCORE_RANGE) and (table[:, 2:4] < 0).mean() < 0.25 and not bunched)


def _dense_layout(probe: Probe, columns: int, anchors_per_cell: int | None, transposed: bool) -> str:
    """Whether the fifth column is objectness or the first class."""
    usual = {(3, False): "rows", (1, True): "anchor-free"}.get((anchors_per_cell or 0, transposed))
    if usual and not probe.named_classes:
        return usual
    class_count = probe.named_classes or probe.dataset_classes()
    for layout, box_columns in BOX_COLUMNS.items():
        if columns - box_columns == class_count:
            return layout
    if usual:
        return usual  # whose class count then contradicts the names
    raise probe.refusal(
        f"pass --output-layout rows if that is a box, objectness and {columns - 5} classes, "
        f"anchor-free if it is a box and {columns - 4} classes, or end-to-end if the model ran its own NMS"
    )


def _is_normalised(table: Floats, declared: str | None) -> bool:
    """The centres of a dense head cover the whole canvas, so their median is about half its size."""
    seen = "normalised" if np.median(table[:, :2]) <= LARGEST_NORMALISED else "pixels"
    if declared not in (None, seen):
        warn(f"boxes are read as {declared}, but look like {seen}; --box-units {seen} reads them so")
    return (declared or seen) == "normalised"
