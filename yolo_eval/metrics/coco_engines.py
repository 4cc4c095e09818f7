"""The two libraries that run COCO's matching and accumulation."""

import io
from contextlib import redirect_stdout
from dataclasses import dataclass
from typing import Any

import numpy as np

from yolo_eval.core.records import Floats, Ints
from yolo_eval.metrics.table import Table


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

    def dataset(self, table: Table) -> dict[str, Any]:
        """The detections or labels as the content of a COCO JSON."""
        columns = table.columns
        fields = {
            "id": np.arange(1, len(table.owners) + 1),
            "image_id": table.owners + 1,
            "category_id": columns["classes"] + 1,
            "bbox": columns["boxes"],
            "area": _areas(table),
            "iscrowd": columns.get("crowd", np.zeros(len(table.owners))).astype(int),
            "score": columns.get("scores"),
            "segmentation": columns.get("masks"),
        }
        if (keypoints := columns.get("keypoints")) is not None:
            fields["keypoints"] = keypoints.reshape(len(keypoints), 3 * len(self.sigmas))
            fields["num_keypoints"] = (keypoints[..., 2] > 0).sum(axis=1)
        lists = {name: values.tolist() for name, values in fields.items() if values is not None}
        annotations = [dict(zip(lists, row, strict=True)) for row in zip(*lists.values(), strict=True)]
        return {"images": self.images(), "categories": self.categories(), "annotations": annotations}


def _areas(table: Table) -> Floats:
    stated, boxes = table.columns["areas"], table.columns["boxes"]
    return np.where(np.isnan(stated), boxes[:, 2] * boxes[:, 3], stated)


def _accumulate(evaluation: Any, job: CocoJob) -> tuple[Floats, Floats]:
    """Precision (IoUs, recalls, classes, sizes, limits), and recall without the second axis; -1 without labels."""
    evaluation.params.maxDets = job.limits
    if job.iou_type == "keypoints":
        evaluation.params.kpt_oks_sigmas = job.sigmas
    evaluation.evaluate()
    evaluation.accumulate()
    accumulated = evaluation.eval
    return accumulated["precision"], accumulated["recall"]


def run_pycocotools(job: CocoJob) -> tuple[Floats, Floats]:
    from pycocotools.coco import COCO
    from pycocotools.cocoeval import COCOeval

    with redirect_stdout(io.StringIO()):
        truth, results = COCO(), COCO()
        for index, table in ((truth, job.labels), (results, job.detections)):
            index.dataset = job.dataset(table)
            index.createIndex()
        return _accumulate(COCOeval(truth, results, job.iou_type), job)


def run_hotcoco(job: CocoJob) -> tuple[Floats, Floats]:
    from hotcoco import COCO, COCOeval

    if job.iou_type == "keypoints":  # the array constructors take none
        return _accumulate(
            COCOeval(COCO(job.dataset(job.labels)), COCO(job.dataset(job.detections)), job.iou_type), job
        )
    labels, found = job.labels.columns, job.detections.columns
    with_masks = job.iou_type == "segm"
    truth = COCO.from_arrays(
        job.images(),
        job.categories(),
        job.labels.owners + 1,
        labels["classes"] + 1,
        labels["boxes"],
        area=_areas(job.labels),
        iscrowd=labels["crowd"],
        segmentation=labels["masks"].tolist() if with_masks else None,
    )
    rows = np.column_stack([job.detections.owners + 1, found["boxes"], found["scores"], found["classes"] + 1])
    results = truth.load_res(rows, segmentation=found["masks"].tolist() if with_masks else None)
    if with_masks or not np.isnan(found["areas"]).all():
        results.update_anns(ids=np.arange(1, len(rows) + 1), area=_areas(job.detections))
    return _accumulate(COCOeval(truth, results, job.iou_type), job)


ENGINES = {"hotcoco": run_hotcoco, "pycocotools": run_pycocotools}
