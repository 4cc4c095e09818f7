"""Recognises undecoded heads: YOLOX's, and YOLOv5's with their anchors, their order of rows and their sigmoid."""

import itertools
import math
from collections.abc import Sequence

import numpy as np

from yolo_eval.backends.converted.box_formats import CENTRES
from yolo_eval.backends.converted.extras import Extras
from yolo_eval.backends.converted.feature_maps import FeatureMap, JoinedLevels, SeparateLevels
from yolo_eval.backends.converted.layouts import CellRows, Layout, Raw
from yolo_eval.backends.converted.outputs import Probe
from yolo_eval.backends.converted.tables import CellOffsets, Part
from yolo_eval.backends.row_evidence import SCORE_RANGE, pyramids_of, within
from yolo_eval.core.console import warn
from yolo_eval.core.records import Floats
from yolo_eval.ops.heads import OBJECTNESS

RAW_LAYOUTS = ("raw", "raw-sigmoid")
CLEARLY_ROUGHER = 1.1
_ANCHORS = (
    "the .pt file that they came from, `yolov5` for YOLOv5's defaults, or width,height pairs in pixels by rising stride"
)


def recognise_levels(probe: Probe, maps: Sequence[FeatureMap], extras: Extras) -> Raw:
    """Recognise one output for each level. Default anchors are never assumed, because training often changes them."""
    probe.declared(*RAW_LAYOUTS)
    if not probe.metadata.anchors:
        raise probe.refusal(f"raw heads need --anchors: {_ANCHORS}")
    channels, pairs = maps[0].channels, len(probe.metadata.anchors) // 2
    per_level = pairs // len(maps)
    if pairs % len(maps) or math.prod(channels) % per_level or channels[:-1] not in ((), (per_level,)):
        raise probe.refusal(f"the {pairs} pairs of --anchors do not fit its {len(maps)} levels")
    return _raw(probe, SeparateLevels(maps, per_level), extras)


def recognise_joined(probe: Probe, part: Part, extras: Extras) -> Layout:
    """Recognise levels that are joined into one table, with an undecoded row for every anchor."""
    pyramids = pyramids_of(part.stored(probe).shape[1], probe.canvas)
    if pyramids and pyramids[0].anchors == 1:
        return recognise_cell_offsets(probe, part, extras)
    if not probe.metadata.anchors or probe.metadata.output_layout not in (None, *RAW_LAYOUTS):
        raise probe.refusal(
            "those are not decoded boxes but raw heads joined into one tensor (--output-layout raw or raw-sigmoid), "
            f"which need --anchors: {_ANCHORS}"
        )
    pairs = len(probe.metadata.anchors) // 2
    readings = [
        JoinedLevels(part, strides, anchors, finest_first, by_anchor)
        for strides, anchors in pyramids
        if len(strides) * anchors == pairs
        for finest_first, by_anchor in itertools.product((True, False), repeat=2)
    ]
    if not readings:
        raise probe.refusal(f"the {pairs} pairs of --anchors do not fit that many rows of joined raw heads")
    roughness = [_roughness(reading.cells(probe)) for reading in readings]
    best, second = np.argsort(roughness)[:2]
    if not roughness[second] > CLEARLY_ROUGHER * roughness[best]:
        raise probe.refusal("the order of these joined raw heads' rows does not show; export an output for each level")
    return _raw(probe, readings[best], extras)


def recognise_cell_offsets(probe: Probe, part: Part, extras: Extras) -> CellRows:
    """Recognise YOLOX's default export. Other heads have its shape, so real images must confirm it."""
    table = part.read(probe)[0]
    pyramids, declared = pyramids_of(len(table), probe.canvas, (1,)), probe.metadata.output_layout
    # Offsets point both ways, unlike a sigmoid's values or the distances to a box's sides.
    are_offsets = table[:, :2].min() < 0 and within(np.median(table[:, :2], axis=0), -0.75, 1.25)
    fits = within(table[:, OBJECTNESS:], *SCORE_RANGE) and (declared or are_offsets)
    if not (pyramids and fits) or extras.columns or declared not in (None, "yolox") or probe.metadata.box_format:
        raise probe.refusal(
            "those are not decoded boxes, and of the undecoded heads with one row for each cell only YOLOX's is "
            "supported (--output-layout yolox): offsets, logarithms of the size, and objectness and class scores in 0-1"
        )
    strides = pyramids[0].strides
    rising, falling = (_roughness(JoinedLevels(part, strides, 1, first, True).cells(probe)) for first in (True, False))
    return CellRows(
        class_count=part.columns - OBJECTNESS - 1,
        stride=strides[-1],
        source=CellOffsets(part, strides[::-1] if rising > CLEARLY_ROUGHER * falling else strides),
        box_format=CENTRES if declared else None,
        has_objectness=True,
        normalised=False,
    )


def _roughness(levels: Sequence[Floats]) -> float:
    """Sum the differences between neighbouring cells. On a blank canvas, the right row order gives the smallest."""
    steps = [np.abs(np.diff(level[0, ..., 2:], axis=axis)) for level in levels for axis in (1, 2)]
    return float(sum(step.sum() for step in steps))


def _raw(probe: Probe, levels: SeparateLevels | JoinedLevels, extras: Extras) -> Raw:
    if extras.columns and not extras.prototypes:
        raise probe.refusal("raw heads with keypoints or an angle are not supported; export it with its decoding")
    cells = levels.cells(probe)
    squashable = cells[0].shape[-1] - extras.columns
    return Raw(
        stride=levels.strides[-1],
        class_count=squashable - OBJECTNESS - 1,
        extras=extras,
        levels=levels,
        anchors=_anchors(probe, levels.strides),
        squashed=_is_squashed(probe, cells, squashable),
    )


def _is_squashed(probe: Probe, cells: Sequence[Floats], squashable: int) -> bool:
    def squashed(start: int, stop: int | None) -> bool:
        return all(within(level[..., start:stop], -0.05, 1.05) for level in cells)

    declared = probe.metadata.output_layout
    if not squashed(OBJECTNESS, OBJECTNESS + 1):  # on a blank canvas, objectness logits are far below zero
        if declared == "raw-sigmoid":
            raise probe.refusal("--output-layout raw-sigmoid does not fit values outside 0-1; these are `raw` logits")
        return False
    if not squashed(0, squashable) or (cells[0].shape[-1] > squashable and squashed(squashable, None)):
        raise probe.refusal(
            "raw heads hold logits, or their sigmoid in all but the mask columns, and these hold neither; "
            "cut the graph at the head's convolutions"
        )
    if declared == "raw":
        warn(
            "the heads are read as logits, but all their values lie in 0-1; --output-layout raw-sigmoid reads them so",
            code="doubtful-layout",
        )
    return declared != "raw"


def _anchors(probe: Probe, strides: Sequence[int]) -> Floats:
    """Return the anchors as (levels, anchors, 2), after checking their order and their unit."""
    anchors = np.array(probe.metadata.anchors, np.float32).reshape(len(strides), -1, 2)
    if anchors[0].prod(axis=1).mean() > anchors[-1].prod(axis=1).mean():
        raise probe.refusal(f"--anchors go by rising stride, so the small ones of stride {strides[0]} come first")
    if anchors[-1].max() < strides[-1] / 2:  # only a warning, because all objects may really be this small
        warn(
            "--anchors are in pixels, but these look like cells, as a checkpoint stores them: pass the .pt instead",
            code="doubtful-anchors",
        )
    return anchors
