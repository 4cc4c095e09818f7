"""How the scores change, which labels one model finds and the other misses, and which false alarms are its own."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from yolo_eval.commands.compare.result import Changes, Entry, ImageChange, unpaired
from yolo_eval.core.records import Bools, Instances, Sample
from yolo_eval.core.result import Result
from yolo_eval.metrics.bootstrap import Interval, mean_interval, paired_difference
from yolo_eval.metrics.detection.overlaps import Measure, between_runs, box_overlaps
from yolo_eval.ops.matching import match_free_labels
from yolo_eval.report.symptoms import USUAL_CONFIDENCE, confident

UNALIGNED = "the two list their labels in other orders, or were counted at other IoUs"
_ROUNDING = 1e-3  # of the image's side


def score_changes(baseline: Entry, entry: Entry) -> dict[str, Interval]:
    """The change of the two's own figures, with the interval that their images give it where those can be paired."""
    changes = unpaired(baseline.metrics, entry.metrics)
    if baseline.result and entry.result:
        for name, paired in paired_difference(baseline.result, entry.result).items():
            shift = changes[name].value - paired.value  # saved detections score a little otherwise than their run
            changes[name] = Interval(changes[name].value, paired.low + shift, paired.high + shift)
        return changes
    for name in changes:
        if (before := baseline.scores.outcomes(name)) and (after := entry.scores.outcomes(name)):
            changes[name] = mean_interval(np.array([after[key] - right for key, right in before.items()]))
    return changes


def find_changes(baseline: Entry, entry: Entry, at_conf: float | None) -> dict[str, Changes]:
    """By "boxes" and "masks", or "top1". Both are read at one confidence, as a deployment would read them."""
    if baseline.result and entry.result and have_same_rows(baseline.result, entry.result):
        return detection_changes(baseline.result, entry.result, at_conf)
    headline = baseline.scores.shapes[0].headline[0]
    before, after = (each.scores.outcomes(headline) for each in (baseline, entry))
    if not (before and after):
        return {}
    images = [
        ImageChange(entry.scores.images[key]["image"], int(was > after[key]), int(was < after[key]), was * after[key])
        for key, was in before.items()
    ]
    return {headline: Changes(images)}


def have_same_rows(first: Result, second: Result) -> bool:
    """Whether each label is in the same row of both, and was matched at the same IoU."""
    is_alike = lists_labels_as(first, [record.sample for record in second.records])
    return is_alike and getattr(first.counts, "iou", None) == getattr(second.counts, "iou", None)


def lists_labels_as(result: Result, samples: Sequence[Sample]) -> bool:
    labels = {sample.key: sample.labels for sample in samples}
    ours = Instances.join([record.sample.labels for record in result.records], "boxes", "classes")
    theirs = Instances.join([labels[record.sample.key] for record in result.records], "boxes", "classes")
    return np.array_equal(ours.classes, theirs.classes) and np.allclose(ours.boxes, theirs.boxes, atol=_ROUNDING)


def detection_changes(baseline: Result, other: Result, at_conf: float | None) -> dict[str, Changes]:
    changes, measure = {}, getattr(baseline.main.shape, "measure", box_overlaps)
    for name, scored in baseline.shapes.items():
        confidence = USUAL_CONFIDENCE if at_conf is None and baseline.located else at_conf
        iou = scored.counts.iou if scored.counts else None
        before, after = (dict(_outcomes(result, name, confidence)) for result in (baseline, other))
        images = [
            _change(each.sample.name, before[each.sample.key], after[each.sample.key], iou, measure)
            for each in other.records
        ]
        changes[name if baseline.located else scored.shape.headline[0]] = Changes(images, confidence, iou)
    return changes


class _Outcome(NamedTuple):
    found: Bools  # for each label
    false_alarms: Instances


def _outcomes(result: Result, shape: str, confidence: float | None) -> Iterator[tuple[str, _Outcome]]:
    first_label = first_detection = 0
    for record in result.records:
        detections = record.detections if confidence is None else confident(record.detections, confidence)
        found_by = result.shapes[shape].found_by[first_label : first_label + len(record.labels)] - first_detection
        found = (found_by >= 0) & (found_by < len(detections))
        yield record.sample.key, _Outcome(found, detections[np.delete(np.arange(len(detections)), found_by[found])])
        first_label, first_detection = first_label + len(record.labels), first_detection + len(record.detections)


def _change(image: str, before: _Outcome, after: _Outcome, iou: float | None, measure: Measure) -> ImageChange:
    lost, gained, kept = before.found > after.found, before.found < after.found, before.found & after.found
    alarms = (0, 0)
    if iou is not None:
        new, old = after.false_alarms, before.false_alarms
        matches = match_free_labels(between_runs(measure, new, old, iou), len(old), [iou])
        shared = int((matches >= 0).sum())
        alarms = len(new) - shared, len(old) - shared
    return ImageChange(image, int(lost.sum()), int(gained.sum()), int(kept.sum()), *alarms)
