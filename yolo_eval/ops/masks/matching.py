"""Which label each detection claims by the overlap of their masks."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from yolo_eval.core.records import Claims, Floats, Ints, Rle
from yolo_eval.ops.boxes import iou_from_areas
from yolo_eval.ops.masks import rle
from yolo_eval.ops.masks.runs import Runs, pixel_keys
from yolo_eval.ops.matching import PairIou, best_overlaps, joined_ranges, run_starts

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

    def claims(self, masks: Runs, classes: Ints) -> Claims:
        """For each of `masks`, the same-class label that it overlaps most; the first on a tie."""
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

        def iou_of_best(detections: Ints, labels: Ints) -> Floats:
            if len(detections) <= _FEW_RIVALS * len(run_starts(detections)):
                return iou(detections, labels)
            return _where_it_can_win(iou, detections, labels, self._iou_ceilings(masks, areas, detections, labels))

        extents = masks.extents().astype(np.float32)
        return best_overlaps(extents, classes, self._extents.astype(np.float32), self._classes, iou_of_best)

    def _set_before(self, keys: Ints) -> Ints:
        started = np.searchsorted(self._starts, keys)
        return self._totals[started] - np.maximum(self._stops[started] - keys, 0)

    def _iou_ceilings(self, masks: Runs, areas: Ints, detections: Ints, labels: Ints) -> Floats:
        """In a cell, two masks share at most the geometric mean of their pixels there: one product sums that up."""
        first = int(detections[0])
        roots = np.sqrt(masks.part(first, int(detections[-1]) + 1).cell_areas(_CELLS))
        # Unlike BLAS, `einsum` starts no threads that would fight the streams.
        at_most = np.einsum("dc,lc->dl", roots, self._roots)[detections - first, labels] * _ROUNDING_ROOM
        own, theirs = areas[detections], self._areas[labels]
        return iou_from_areas(np.minimum(at_most.astype(np.int64), np.minimum(own, theirs)), own + theirs)

    @cached_property
    def _roots(self) -> Floats:
        return np.sqrt(self._masks.cell_areas(_CELLS))


def _where_it_can_win(iou: PairIou, detections: Ints, labels: Ints, ceilings: Floats) -> Floats:
    """Each pair's IoU, or 0 where its ceiling is below the IoU of its detection's most promising pair."""
    starts = run_starts(detections)
    rivals = np.diff(starts, append=len(detections))
    promising = np.flatnonzero(ceilings == np.repeat(np.maximum.reduceat(ceilings, starts), rivals))
    promising = promising[run_starts(detections[promising])]
    floors = np.repeat(iou(detections[promising], labels[promising]), rivals)
    possible = np.flatnonzero((ceilings >= floors) & (ceilings > 0))
    ious = np.zeros(len(detections), np.float32)
    ious[possible] = iou(detections[possible], labels[possible])
    return ious


def claim_encoded(masks: Sequence[Rle], classes: Ints, label_masks: Sequence[Rle], label_classes: Ints) -> Claims:
    """`TrueMasks.claims` for one image's masks in COCO's compressed form, all of one size."""
    claims = Claims(np.full(len(classes), -1, np.int64), np.zeros(len(classes), np.float32))
    for shared_class in np.intersect1d(classes, label_classes):
        detections, labels = np.flatnonzero(classes == shared_class), np.flatnonzero(label_classes == shared_class)
        found, truth = [masks[at] for at in detections.tolist()], [label_masks[at] for at in labels.tolist()]
        ious = rle.pairwise_iou(found, truth)
        claims.ious[detections] = ious.max(axis=1)
        claims.labels[detections] = np.where(ious.any(axis=1), labels[ious.argmax(axis=1)], -1)
    return claims
