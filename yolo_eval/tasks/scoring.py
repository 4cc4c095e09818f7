"""From per-image records to a `Result`, whether they come from a model, several ranks or a file."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

from yolo_eval.core.console import warn
from yolo_eval.core.records import Claims, Floats, ImageRecord, Instances
from yolo_eval.core.result import ClassAP, CocoScores, Counts, Result
from yolo_eval.core.settings import Settings
from yolo_eval.core.threads import ordered_map
from yolo_eval.datasets.coco.truth import CocoTruth
from yolo_eval.metrics import CocoAP, DetectionConfusion, DetectionCounts, SingleProcess, YoloAP, claim_images
from yolo_eval.metrics.detection.coco_ap import PERSON_SIGMAS
from yolo_eval.metrics.detection.coco_inputs import coco_boxes
from yolo_eval.metrics.detection.cut_curves import cut_finding, cut_of_listings
from yolo_eval.tasks.dense_scenes import warn_of_cap

SINGLE_CLASS_NAME = "item"
COUNTS_IOU = 0.5
_ALONE: dict[str, Any] = {"communicator": SingleProcess()}  # the records have been gathered already


def scored_names(names: Sequence[str], settings: Settings) -> list[str]:
    return [SINGLE_CLASS_NAME] if settings.single_cls and len(names) != 1 else list(names)


@dataclasses.dataclass(frozen=True)
class CocoInput:
    """What the COCO protocol scores."""

    predictions: Sequence[Instances]  # for each record, with float64 boxes as a JSON holds them: x, y, w, h
    iou_types: Sequence[str]
    sigmas: Floats = dataclasses.field(default_factory=PERSON_SIGMAS.copy)


def score_records(
    records: Sequence[ImageRecord],
    names: Sequence[str],
    settings: Settings,
    truth: CocoTruth | None,
    masks: bool,
    as_saved: CocoInput | None = None,
    cut: float | None = None,
) -> Result:
    """YOLOv5's protocol, and COCO's where there is a `truth`. Equal scores fall by the order of `records`.

    COCO's takes the detections `as_saved` in a file or, for a live run, rounded as its JSON would be.
    `cut` is the confidence at which a file has cut its detections; a model's cut shows in the records.
    """
    names = scored_names(names, settings)
    if not any(len(record.labels) for record in records):
        warn("the scored images have no labels, so every score is zero", code="no-labels")
    if listings := [record.listing for record in records if record.listing]:
        cut = cut_of_listings(listings, settings.conf_thres)
    findings = [] if cut is None else [cut_finding(cut, settings.credit_cut_curves)]
    warn_of_cap(records, settings.max_det)

    def score_table() -> Result:
        result = _score_table(records, names, settings, masks, cut is not None and not settings.credit_cut_curves)
        return dataclasses.replace(result, findings=findings)

    if truth is None:
        return score_table()
    given = as_saved or CocoInput(as_in_json(records), ("bbox", "segm") if masks else ("bbox",))
    # The COCO engine releases the interpreter lock, so the two run side by side.
    jobs: list[Callable[[], Any]] = [lambda: _score_coco(records, given, names, settings, truth), score_table]
    coco, result = ordered_map(lambda job: job(), jobs, len(jobs))
    return dataclasses.replace(result, coco=coco, coco_ids=truth.ids)


def as_in_json(records: Sequence[ImageRecord]) -> list[Instances]:
    """Each record's detections with the boxes and the rounding of a saved JSON."""
    predictions = []
    for record in records:
        boxes, scores = coco_boxes(record.detections)
        predictions.append(record.detections.replace(boxes=boxes, scores=scores))
    return predictions


def _score_coco(
    records: Sequence[ImageRecord], given: CocoInput, names: Sequence[str], settings: Settings, truth: CocoTruth
) -> dict[str, CocoScores]:
    """COCOeval takes images by ascending id, which settles ties between their detections."""
    ids = [truth.ids.images[record.sample.key] for record in records]
    order = sorted(range(len(records)), key=lambda at: (isinstance(ids[at], str), ids[at]))
    samples, predictions = [records[at].sample for at in order], [given.predictions[at] for at in order]
    labels = [truth.instances[sample.key] for sample in samples]
    options = {"box_format": "xywh", "engine": settings.coco_engine, "sigmas": given.sigmas, **_ALONE}
    figures = {}
    for iou_type in given.iou_types:
        limit = None if iou_type == "keypoints" else settings.coco_max_det
        metric = CocoAP(iou_type, class_count=len(names), max_det=limit, **options)
        metric.add(predictions, labels, sizes=[(sample.height, sample.width) for sample in samples])
        figures[iou_type] = metric.scores()
    return figures


@dataclasses.dataclass(frozen=True)
class _ShapeScores:
    """The table's protocol for boxes, or for masks."""

    metrics: dict[str, float]
    classes: ClassAP
    counts: Counts
    other_ious: ClassAP | None


def _score_table(
    records: Sequence[ImageRecord], names: Sequence[str], settings: Settings, masks: bool, cut: bool
) -> Result:
    detections, labels = [record.detections for record in records], [record.labels for record in records]

    def fed(metric: Any, **extras: Any) -> Any:
        metric.add(detections, labels, **extras)
        return metric

    def score(claims: Sequence[Claims | None], prefix: str) -> _ShapeScores:
        table = fed(YoloAP(cut=cut, **_ALONE), claims=claims)
        # Rounded as it is printed, so that --at-conf and the report's slider give the same counts.
        conf = round(table.per_class().confidence, 3) if settings.at_conf is None else settings.at_conf
        iou = COUNTS_IOU if settings.at_iou is None else settings.at_iou
        return _ShapeScores(
            {prefix + name: value for name, value in table.compute().items()},
            table.per_class(),
            fed(DetectionCounts(len(names), conf, iou, **_ALONE), claims=claims).counts(),
            fed(YoloAP(settings.eval_ious, cut=cut, **_ALONE), claims=claims).per_class()
            if settings.eval_ious
            else None,
        )

    shapes = {"boxes": score(claim_images(detections, labels), "")}
    if masks:
        shapes["masks"] = score([record.mask_claims for record in records], "mask_")
    boxes = shapes["boxes"]
    # Unless a point is chosen, the matrix keeps YOLOv5's and the counts keep the one where P and R were read.
    point = () if settings.at_conf is None and settings.at_iou is None else (boxes.counts.conf, boxes.counts.iou)
    return Result(
        "segment" if masks else "detect",
        settings,
        names,
        {name: value for shape in shapes.values() for name, value in shape.metrics.items()},
        fed(DetectionConfusion(len(names), *point, **_ALONE)).confusion(),
        records,
        boxes=boxes.classes,
        masks=shapes["masks"].classes if masks else None,
        counts=boxes.counts,
        mask_counts=shapes["masks"].counts if masks else None,
        other_ious={name: shape.other_ious for name, shape in shapes.items() if shape.other_ious},
    )
