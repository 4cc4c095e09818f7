"""Which labels one model finds and the other misses, and which false alarms are each model's own."""

from __future__ import annotations

import numpy as np

from yolo_eval.commands.compare.result import Changes, ImageChange
from yolo_eval.core.records import ImageRecord, Instances
from yolo_eval.core.result import Result
from yolo_eval.ops.matching import claim_labels, true_positives
from yolo_eval.report.symptoms import USUAL_CONFIDENCE, confident

USUAL_IOU = 0.5


def find_changes(baseline: Result, other: Result) -> dict[str, Changes]:
    """By "boxes" and "masks", or "top1". Both models are read at one confidence, as a deployment would read them."""
    if baseline.kind == "classify":
        before = {record.sample.key: record.top_classes[0] == record.label for record in baseline.class_records}
        flips = []
        for record in other.class_records:
            was, now = bool(before[record.sample.key]), bool(record.top_classes[0] == record.label)
            flips.append(ImageChange(record.sample.path, int(was > now), int(now > was), int(was and now)))
        return {"top1": Changes(flips)}
    at_conf, at_iou = baseline.settings.at_conf, baseline.settings.at_iou
    point = (USUAL_CONFIDENCE if at_conf is None else at_conf, USUAL_IOU if at_iou is None else at_iou)
    by_key = {record.sample.key: record for record in baseline.records}
    pairs = [(by_key[record.sample.key], record) for record in other.records]
    shapes = ("boxes", "masks") if baseline.masks is not None else ("boxes",)
    return {shape: Changes([_change(*pair, shape, *point) for pair in pairs], *point) for shape in shapes}


def _change(baseline: ImageRecord, other: ImageRecord, shape: str, confidence: float, iou: float) -> ImageChange:
    (found_before, alarms_before), (found, alarms) = (
        _outcome(record, shape, confidence, iou) for record in (baseline, other)
    )
    shared_alarms = int(true_positives(claim_labels(alarms, alarms_before), [iou]).sum())
    return ImageChange(
        other.sample.path,
        lost=len(found_before - found),
        gained=len(found - found_before),
        kept=len(found & found_before),
        new_false_alarms=len(alarms) - shared_alarms,
        dropped_false_alarms=len(alarms_before) - shared_alarms,
    )


def _outcome(record: ImageRecord, shape: str, confidence: float, iou: float) -> tuple[set[int], Instances]:
    """The labels that were found, and the false alarms."""
    detections = confident(record.detections, confidence)
    claims = record.mask_claims if shape == "masks" else claim_labels(detections, record.labels)
    assert claims is not None
    hits = true_positives(claims, [iou])[: len(detections), 0]
    found = set(claims.labels[np.flatnonzero(hits)].tolist())
    return found, Instances(detections.boxes[~hits], detections.classes[~hits])
