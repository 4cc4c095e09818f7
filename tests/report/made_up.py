"""Results of an imaginary model that makes every kind of error, scored by the product's own code."""

import dataclasses

import cv2
import numpy as np
from pycocotools import mask as coco_mask

from yolo_eval.backends.protocol import ModelInfo
from yolo_eval.core.records import ImageRecord, Instances, Overlaps, Placement, Sample
from yolo_eval.core.result import CocoIds, Speed
from yolo_eval.core.settings import Settings
from yolo_eval.datasets.coco.truth import CocoTruth
from yolo_eval.ops.boxes import corners_to_centres
from yolo_eval.report.files.save import save_result
from yolo_eval.report.plots.mosaics import PREVIEW_IMAGES, make_preview
from yolo_eval.tasks.registry import task_named

HEIGHT, WIDTH = 240, 320
NAMES = ["cat", "dog", "bird", "fish"]
AWKWARD_NAMES = ["=SUM(A1)", "猫 $x_1$ \\frac", "</script><img src=x onerror=alert(1)>", "\x1b[31m" + "very long " * 40]
TIMING = {
    "speed": Speed(0.14, 2.0, 1.26, 3.0, 123.4, (32, 3, 640, 640), 2),
    "runtime": {"engine": "onnxruntime", "device": "cpu", "precision": "fp32", "onnxruntime": "1.20"},
}


def record(key, labels=(), detections=(), path=None):
    """Labels are (x1, y1, x2, y2, class); detections have their score after that."""
    truth, found = np.array(labels, np.float32).reshape(-1, 5), np.array(detections, np.float32).reshape(-1, 6)
    found = found[np.argsort(-found[:, 5], kind="stable")]
    centres = corners_to_centres(truth[:, :4]) / np.float32([WIDTH, HEIGHT] * 2)
    sample = Sample(path or f"/absent/{key}.jpg", key, HEIGHT, WIDTH, Instances(centres, truth[:, 4].astype(int)))
    detected = Instances(found[:, :4], found[:, 4].astype(int), found[:, 5])
    return ImageRecord(sample, detected, Instances(truth[:, :4], sample.labels.classes))


def random_records(seed=0, images=30, classes=4, jitter=8.0):
    """The labels depend on `seed` alone, so a change of `jitter` is another model on the same data."""
    records = []
    for index in range(images):
        random = np.random.default_rng([seed, index])
        corners = random.uniform(0, [WIDTH - 90, HEIGHT - 90], (random.integers(7), 2))
        boxes = np.hstack([corners, corners + random.uniform(30, 90, corners.shape)])
        labels = np.column_stack([boxes, random.integers(classes, size=len(boxes))])
        found = np.repeat(labels, random.integers(4, size=len(labels)), axis=0)
        found[:, :4] += random.normal(0, 1, (len(found), 4)).clip(-1.5, 1.5) * jitter
        wrong = random.random(len(found)) < 0.2
        found[wrong, 4] = random.integers(classes, size=wrong.sum())
        strays = random.uniform(0, 150, (random.integers(3), 2))
        strays = np.column_stack([strays, strays + 40, random.integers(classes, size=len(strays))])
        found = np.vstack([found, strays])
        scores = random.random(len(found)) ** np.r_[np.where(wrong, 2, 0.5), np.full(len(strays), 3)]
        records.append(record(str(index), labels, np.column_stack([found, scores])))
    return records


def ellipses(boxes):
    masks = np.zeros((len(boxes), HEIGHT, WIDTH), np.uint8)
    for mask, (x, y, width, height) in zip(masks, corners_to_centres(boxes).tolist(), strict=True):
        cv2.ellipse(mask, ((x, y), (width, height), 0), 1, cv2.FILLED)
    return [coco_mask.encode(np.asfortranarray(mask)) for mask in masks]


def with_masks(each):
    """Every object becomes the ellipse in its box."""
    found, truth = (of.replace(masks=ellipses(of.boxes)) for of in (each.detections, each.labels))
    ious = np.zeros((len(found), len(truth)), np.float32)
    if ious.size:
        ious[:] = coco_mask.iou(found.masks, truth.masks, [0] * len(truth)) * (found.classes[:, None] == truth.classes)
    return ImageRecord(each.sample, found, truth, {"masks": Overlaps(*ious.nonzero(), ious[ious > 0])})


def scored(kind, records, names, settings, truth=None):
    task = task_named(kind)(settings, ModelInfo(kind, len(names), names, "pt", "torch"), None)
    return task.scorer(truth).result(records, names)


def with_previews(records):
    canvas, placement = np.full((HEIGHT, WIDTH, 3), 114, np.uint8), Placement(HEIGHT, WIDTH, 1, 1, 0, 0)
    shown = [dataclasses.replace(each, preview=make_preview(0, canvas, placement)) for each in records[:PREVIEW_IMAGES]]
    return shown + records[PREVIEW_IMAGES:]


def detection_result(records=None, names=NAMES, *, masks=False, **settings):
    records = random_records(classes=len(names)) if records is None else records
    records = with_previews([with_masks(each) for each in records] if masks else records)
    truth = {}
    for each in records:
        corners = each.labels.boxes.astype(float)
        sizes = corners[:, 2:] - corners[:, :2]
        boxes = np.hstack([corners[:, :2], sizes])
        truth[each.sample.key] = each.labels.replace(boxes=boxes, areas=sizes.prod(axis=1))
    ids = CocoIds({key: number for number, key in enumerate(truth)}, range(len(names)), None)
    result = scored("segment" if masks else "detect", records, names, Settings(**settings), CocoTruth(truth, ids))
    return dataclasses.replace(result, **TIMING)


def classifier_result(names=NAMES, images=60, skill=2.0, **settings):
    random = np.random.default_rng(0)
    count = len(names)
    labels = random.integers(count, size=images)
    odds = np.exp(random.normal(size=(images, count)) + skill * (labels[:, None] == np.arange(count)))
    scores = (odds / odds.sum(axis=1, keepdims=True)).astype(np.float32)
    tops = np.argsort(-scores)[:, :5]
    best = np.take_along_axis(scores, tops, axis=1)
    answers = Instances(classes=tops[:, 0], scores=best[:, 0], ranking=tops, ranking_scores=best)
    samples = [Sample(f"/absent/{row}.jpg", str(row), 0, 0, Instances(classes=labels[[row]])) for row in range(images)]
    records = [ImageRecord(sample, answers[[row]], sample.labels) for row, sample in enumerate(samples)]
    return dataclasses.replace(scored("classify", with_previews(records), names, Settings(**settings)), **TIMING)


def result_of(kind, names=NAMES, **settings):
    if kind == "classify":
        return classifier_result(names, **settings)
    return detection_result(None, names, masks=kind == "segment", **settings)


def small_result(**settings):
    """Small enough to score in one's head. Two cats: one found twice, one missed. A dog found. A bird that is not."""
    first = record(
        "1",
        [(10, 10, 110, 110, 0), (200, 100, 300, 200, 1)],
        [(10, 10, 110, 110, 0, 0.9), (200, 100, 300, 160, 1, 0.8), (12, 12, 110, 110, 0, 0.6)],
    )
    second = record("two", [(0, 0, 50, 50, 0)], [(100, 100, 160, 180, 2, 0.7)])
    return detection_result([first, second, record("empty")], **settings)


def saved(result, folder, **options):
    save_result(dataclasses.replace(result, save_dir=folder), **options)
    return folder
