"""The overlaps of predicted masks with true ones."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from yolo_eval.core.records import Floats, Ints, Overlaps, Rle
from yolo_eval.ops.boxes import iou_from_areas
from yolo_eval.ops.masks import rle
from yolo_eval.ops.masks.runs import Runs, pixel_keys
from yolo_eval.ops.matching import joined_ranges, overlapping, run_starts

_FEW_RIVALS = 32  # labels for each detection, up to which comparing them all is cheaper than choosing
_CELLS = 32  # along each side of the grid that bounds an overlap
_ROUNDING_ROOM = 1.001  # well above what a float32 sum over the cells can lose


class TrueMasks:
    """One image's labels, indexed once for any number of detections."""

    def __init__(self, masks: Runs, classes: Ints) -> None:
        self._masks, self._classes, self._areas, self._extents = masks, classes, masks.areas(), masks.extents()
        columns, lengths = pixel_keys(masks.owners, masks.columns, 0), masks.bottoms - masks.tops
        self._starts = columns + masks.tops
        # By the number of runs that start before a pixel: where the last of them stops, and all their pixels.
        self._stops, self._totals = np.append(0, columns + masks.bottoms), np.append(0, np.cumsum(lengths))

    def overlaps(self, masks: Runs, classes: Ints, least: float) -> Overlaps:
        """The pairs of one of `masks` and a label of its class whose IoU is at least `least`."""
        areas, columns = masks.areas(), pixel_keys(masks.owners, masks.columns, 0)

        def iou(detections: Ints, labels: Ints) -> Floats:
            # Only a detection's runs in the label's columns can meet it.
            first, last = np.searchsorted(columns, pixel_keys(detections, self._extents[labels, ::2].T, 0))
            counts = last - first
            runs = joined_ranges(first, counts)
            on_label = columns[runs] + np.repeat(pixel_keys(labels - detections, np.zeros_like(labels), 0), counts)
            met = self._set_before(on_label + masks.bottoms[runs]) - self._set_before(on_label + masks.tops[runs])
            shared = np.diff(np.append(0, np.cumsum(met))[np.cumsum(counts)], prepend=0)
            return iou_from_areas(shared, areas[detections] + self._areas[labels])

        def iou_where_possible(detections: Ints, labels: Ints) -> Floats:
            if len(detections) <= _FEW_RIVALS * len(run_starts(detections)):
                return iou(detections, labels)
            ceilings = self._iou_ceilings(masks, areas, detections, labels)
            possible = np.flatnonzero((ceilings >= np.float32(least)) & (ceilings > 0))
            ious = np.zeros(len(detections), np.float32)
            ious[possible] = iou(detections[possible], labels[possible])
            return ious

        extents, label_extents = masks.extents().astype(np.float32), self._extents.astype(np.float32)
        return overlapping(extents, classes, label_extents, self._classes, iou_where_possible, least)

    def _set_before(self, keys: Ints) -> Ints:
        started = np.searchsorted(self._starts, keys)
        return self._totals[started] - np.maximum(self._stops[started] - keys, 0)

    def _iou_ceilings(self, masks: Runs, areas: Ints, detections: Ints, labels: Ints) -> Floats:
        """Upper bounds on the IoU. In each grid cell, two masks share at most the geometric mean of their areas."""
        first = int(detections[0])
        roots = np.sqrt(masks.part(first, int(detections[-1]) + 1).cell_areas(_CELLS))
        # Unlike BLAS, `einsum` starts no threads that would fight the streams.
        at_most = np.einsum("dc,lc->dl", roots, self._roots)[detections - first, labels] * _ROUNDING_ROOM
        own, theirs = areas[detections], self._areas[labels]
        return iou_from_areas(np.minimum(at_most.astype(np.int64), np.minimum(own, theirs)), own + theirs)

    @cached_property
    def _roots(self) -> Floats:
        return np.sqrt(self._masks.cell_areas(_CELLS))


def encoded_overlaps(masks: Sequence[Rle], classes: Ints, label_masks: Sequence[Rle], label_classes: Ints) -> Overlaps:
    """The same-class pairs that overlap at all, for one image's masks in COCO's compressed form, all of one size."""
    parts = []
    for shared_class in np.intersect1d(classes, label_classes):
        detections, labels = np.flatnonzero(classes == shared_class), np.flatnonzero(label_classes == shared_class)
        found, truth = [masks[at] for at in detections.tolist()], [label_masks[at] for at in labels.tolist()]
        ious = rle.pairwise_iou(found, truth).astype(np.float32)
        rows, columns = ious.nonzero()
        parts.append(Overlaps(detections[rows], labels[columns], ious[rows, columns]))
    pairs = Overlaps.join(parts)
    return pairs[np.argsort(pairs.detections, kind="stable")]
