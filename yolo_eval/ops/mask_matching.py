"""Which label each detection claims by the overlap of their masks."""

from collections.abc import Sequence

import numpy as np

from yolo_eval.core.records import Claims, Floats, Ints, Rle
from yolo_eval.ops.boxes import IOU_EPSILON
from yolo_eval.ops.matching import best_overlaps, joined_ranges
from yolo_eval.ops.runs import Runs, pixel_keys


class TrueMasks:
    """One image's labels, indexed once for any number of detections."""

    def __init__(self, masks: Runs, classes: Ints) -> None:
        self._classes, self._areas, self._extents = classes, masks.areas(), masks.extents()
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
            union = areas[detections] + self._areas[labels] - shared
            return shared.astype(np.float32) / (union.astype(np.float32) + IOU_EPSILON)

        extents = masks.extents().astype(np.float32)
        return best_overlaps(extents, classes, self._extents.astype(np.float32), self._classes, iou)

    def _set_before(self, keys: Ints) -> Ints:
        started = np.searchsorted(self._starts, keys)
        return self._totals[started] - np.maximum(self._stops[started] - keys, 0)


def claim_encoded(masks: Sequence[Rle], classes: Ints, label_masks: Sequence[Rle], label_classes: Ints) -> Claims:
    """`TrueMasks.claims` for one image's masks in COCO's compressed form, all of one size."""
    from pycocotools.mask import iou

    claims = Claims(np.full(len(classes), -1, np.int64), np.zeros(len(classes), np.float32))
    for shared_class in np.intersect1d(classes, label_classes):
        detections, labels = np.flatnonzero(classes == shared_class), np.flatnonzero(label_classes == shared_class)
        ious = iou([masks[at] for at in detections], [label_masks[at] for at in labels], [False] * len(labels))
        claims.ious[detections] = ious.max(axis=1)
        claims.labels[detections] = np.where(ious.any(axis=1), labels[ious.argmax(axis=1)], -1)
    return claims
