"""NMS across the classes that `--class-map` merges. One object may have been saved under several of them."""

import numpy as np

from yolo_eval.core.console import notice
from yolo_eval.core.records import Instances, Ints
from yolo_eval.metrics.table import Table
from yolo_eval.ops.boxes import coco_to_corners
from yolo_eval.ops.nms_host import rotated_survivors, survivors


def without_duplicates(counts: Ints, objects: Instances, merged: Ints, iou: float) -> tuple[Ints, Instances]:
    """Run NMS within each of the `merged` classes. Each image's objects come by falling score, with x, y, w, h."""
    table, is_kept = Table(counts, objects), ~np.isin(objects.classes, merged)
    for index in merged:
        rows = np.flatnonzero(objects.classes == index)
        own = table.only("boxes" if objects.rotated is None else "rotated").where(rows)
        if objects.rotated is None:
            kept = survivors(coco_to_corners(own.objects.boxes), own.counts.tolist(), iou, len(rows))
        else:
            kept = rotated_survivors(own.columns["rotated"], own.counts.tolist(), iou, len(rows))
        is_kept[rows[kept]] = True
    notice(
        f"Merged classes share one NMS at IoU {iou:g}, which removes {(~is_kept).sum()} predictions.",
        code="merged-predictions",
    )
    table = table.where(np.flatnonzero(is_kept))
    return table.counts, table.objects
