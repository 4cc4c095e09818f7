"""How many objects a set of class-blind proposals covers."""

from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np

from yolo_eval.core.records import Floats, Instances, Ints
from yolo_eval.metrics.arrays import ratio
from yolo_eval.metrics.base import Metric
from yolo_eval.metrics.checks import check_counts, check_thresholds
from yolo_eval.metrics.detection.inputs import BatchReader, Images, by_falling_score, check_label_corners
from yolo_eval.metrics.detection.yolo_ap import YOLO_IOUS
from yolo_eval.metrics.state import Count
from yolo_eval.metrics.table import Table
from yolo_eval.ops.boxes import box_iou
from yolo_eval.ops.matching import neighbours


class ProposalRecall(Metric):
    """`ar100` ...: recall with each image's best `limits` proposals, averaged over `ious`.

    Proposals and labels pair off one to one, highest IoU first. Without `scores`, proposals rank as given.
    """

    STATE: ClassVar = {"covered": Count, "labels": Count}

    def __init__(
        self,
        limits: int | Sequence[int] = (1, 10, 100, 1000),
        ious: float | Sequence[float] = YOLO_IOUS,
        **options: Any,
    ) -> None:
        super().__init__(**options)
        self.limits, self.ious = check_counts("limits", limits), check_thresholds(ious)

    def _measure(self, predictions: Images, labels: Images) -> dict[str, Any]:
        found, truth = BatchReader(predictions, "predictions"), BatchReader(labels, "labels")
        proposals, targets = (
            Table(each.counts, Instances(each.numbers("boxes", (4,), np.float64))) for each in (found, truth)
        )
        check_label_corners(targets.columns["boxes"])
        if any(scores is not None for scores in found.field("scores")):
            proposals.columns["scores"] = found.numbers("scores")
            proposals = by_falling_score(proposals)
        rows, label_rows, ious = self._close_pairs(proposals, targets)
        places = rows - proposals.starts[proposals.owners[rows]]
        covered = []
        for limit in self.limits:
            kept = places < limit
            covered.append(np.count_nonzero(_pair_off(rows[kept], label_rows[kept], ious[kept])[:, None] >= self.ious))
        return {"covered": np.array(covered), "labels": targets.counts.sum()}

    def _close_pairs(self, proposals: Table, labels: Table) -> tuple[Ints, Ints, Floats]:
        """Proposal rows, label rows and IoUs of the pairs that reach the lowest threshold, by falling IoU."""
        boxes, label_boxes = proposals.columns["boxes"], labels.columns["boxes"]
        chunks = [(np.zeros(0, np.int64), np.zeros(0, np.int64), np.zeros(0))]
        for rows, label_rows in neighbours(boxes, proposals.owners, label_boxes, labels.owners):
            ious = box_iou(boxes[rows], label_boxes[label_rows], epsilon=0)
            close = (ious >= self.ious.min()) & (ious > 0)
            chunks.append((rows[close], label_rows[close], ious[close]))
        rows, label_rows, ious = map(np.concatenate, zip(*chunks, strict=True))
        order = np.lexsort((rows, label_rows, -ious))
        return rows[order], label_rows[order], ious[order]

    def _figures(self, totals: dict[str, Any]) -> dict[str, float]:
        recalls = ratio(totals["covered"], totals["labels"] * len(self.ious), 0)
        return {f"ar{limit}": recall for limit, recall in zip(self.limits, recalls, strict=True)}


def _pair_off(rows: Ints, label_rows: Ints, ious: Floats) -> Floats:
    """The IoUs of a greedy pairing. Each round takes every pair that is the best left for both its members."""
    taken = [ious[:0]]
    while len(ious):
        firsts = np.intersect1d(np.unique(rows, return_index=True)[1], np.unique(label_rows, return_index=True)[1])
        taken.append(ious[firsts])
        free = ~np.isin(rows, rows[firsts]) & ~np.isin(label_rows, label_rows[firsts])
        rows, label_rows, ious = rows[free], label_rows[free], ious[free]
    return np.concatenate(taken)
