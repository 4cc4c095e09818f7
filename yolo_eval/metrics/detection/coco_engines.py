"""The two libraries that run COCO's matching and accumulation.

Each returns precision (IoUs, recalls, classes, sizes, limits), and recall without the second axis; -1 without labels.
"""

import io
from contextlib import redirect_stdout
from dataclasses import dataclass
from typing import Any

import numpy as np

from yolo_eval.core.records import Bools, Floats, Ints
from yolo_eval.metrics.checks import CLASS_LIMIT
from yolo_eval.metrics.table import Table
from yolo_eval.ops.matching import bounded_slices

# While it matches a batch, hotcoco holds the IoU of every pair, and as much for a detection as for 50 pairs.
_PAIRS_AT_ONCE = 1 << 20
_PAIRS_PER_DETECTION = 50
_DENSE = 1 << 15  # pairs in one image


@dataclass(frozen=True)
class CocoJob:
    """All that one evaluation needs. Ids are positions plus one, because pycocotools takes id 0 for "no match"."""

    iou_type: str
    detections: Table
    labels: Table
    sizes: Ints  # (images, 2) height, width
    classes: Ints  # those present, ascending
    limits: list[int]  # of detections per image and class, ascending
    sigmas: Floats

    def images(self) -> list[dict[str, int]]:
        return [{"id": number, "height": h, "width": w} for number, (h, w) in enumerate(self.sizes.tolist(), 1)]

    def categories(self) -> list[dict[str, Any]]:
        return [{"id": index + 1, "name": str(index)} for index in self.classes.tolist()]

    def documents(self) -> list[dict[str, Any]]:
        """The labels and the detections, each as a COCO JSON."""
        common = {"images": self.images(), "categories": self.categories()}
        return [common | {"annotations": _annotations(table, slice(None))} for table in (self.labels, self.detections)]

    def configure(self, params: Any) -> Any:
        params.maxDets = self.limits
        if self.iou_type == "keypoints":
            params.kpt_oks_sigmas = self.sigmas
        return params


def run_pycocotools(job: CocoJob) -> tuple[Floats, Floats]:
    from pycocotools.coco import COCO
    from pycocotools.cocoeval import COCOeval

    with redirect_stdout(io.StringIO()):
        truth, results = COCO(), COCO()
        for index, document in zip((truth, results), job.documents(), strict=True):
            index.dataset = document
            index.createIndex()
        evaluation = COCOeval(truth, results, job.iou_type)
        job.configure(evaluation.params)
        evaluation.evaluate()
        return _accumulate(evaluation)


def run_hotcoco(job: CocoJob) -> tuple[Floats, Floats]:
    from hotcoco import COCO, COCOeval, Params, StreamingEval

    # The stream is faster and leaner, but takes every detection's area from its box.
    if not np.isnan(job.detections.columns.get("areas", np.nan)).all():
        truth, results = map(COCO, job.documents())
        evaluation = COCOeval(truth, results, job.iou_type)
        evaluation.params = job.configure(evaluation.params)
        evaluation.evaluate()
        return _accumulate(evaluation)
    stream = StreamingEval(job.categories(), job.iou_type, params=job.configure(Params(job.iou_type)))
    detections = _within_limit(job.detections, job.detections.counts * job.labels.counts > _DENSE, job.limits[-1])
    images, found = job.images(), detections.columns
    for batch in bounded_slices(detections.counts * (job.labels.counts + _PAIRS_PER_DETECTION), _PAIRS_AT_ONCE):
        labels, rows = _annotations(job.labels, job.labels.rows(batch)), detections.rows(batch)
        if job.iou_type != "keypoints":  # an array is much faster than dicts, but has no place for keypoints
            columns = detections.owners[rows] + 1, found["boxes"][rows], found["scores"][rows]
            masks = found["masks"][rows].tolist() if "masks" in found else None
            stream.update(
                images[batch], labels, np.column_stack([*columns, found["classes"][rows] + 1]), segmentation=masks
            )
        else:
            stream.update(images[batch], labels, _annotations(detections, rows))
    return _accumulate(stream.finalize())


ENGINES = {"hotcoco": run_hotcoco, "pycocotools": run_pycocotools}


def _within_limit(detections: Table, images: Bools, limit: int) -> Table:
    """Without those detections of some images that rank past `limit` in their class, which hotcoco drops only late."""
    if not images.any():
        return detections
    rows = np.flatnonzero(images[detections.owners])
    groups = detections.owners[rows] * CLASS_LIMIT + detections.columns["classes"][rows]
    order = np.lexsort((-detections.columns["scores"][rows], groups))
    groups = groups[order]
    late = rows[order[limit:][groups[limit:] == groups[:-limit]]]
    counts = detections.counts - np.bincount(detections.owners[late], minlength=len(detections))
    return Table(counts, detections.objects[np.delete(np.arange(len(detections.owners)), late)])


def _accumulate(evaluation: Any) -> tuple[Floats, Floats]:
    evaluation.accumulate()
    accumulated = evaluation.eval
    return accumulated["precision"], accumulated["recall"]


def _annotations(table: Table, rows: slice) -> list[dict[str, Any]]:
    """Some detections or labels as a COCO JSON lists them."""
    columns = {name: column[rows] for name, column in table.columns.items()}
    boxes, areas = columns["boxes"], columns.get("areas", np.nan)
    fields = {
        "id": np.arange(*rows.indices(len(table.owners))) + 1,
        "image_id": table.owners[rows] + 1,
        "category_id": columns["classes"] + 1,
        "bbox": boxes,
        "area": np.where(np.isnan(areas), boxes[:, 2] * boxes[:, 3], areas),
        "iscrowd": columns.get("crowd", np.zeros(len(boxes))).astype(int),
        "score": columns.get("scores"),
        "segmentation": columns.get("masks"),
    }
    if (keypoints := columns.get("keypoints")) is not None:
        fields["keypoints"] = keypoints.reshape(len(keypoints), 3 * keypoints.shape[1])
        fields["num_keypoints"] = (keypoints[..., 2] > 0).sum(axis=1) * ~columns.get("ignored", np.False_)
    lists = {name: values.tolist() for name, values in fields.items() if values is not None}
    return [dict(zip(lists, row, strict=True)) for row in zip(*lists.values(), strict=True)]
