"""Seeded inputs for every metric, shared by the tests of batching, frameworks and ranks."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from yolo_eval import metrics


@dataclass
class Case:
    make: Callable
    predictions: object
    labels: object
    extras: dict = field(default_factory=dict)

    def batch(self, samples, convert=None):
        """Keyword arguments for a call or an `add` with these samples."""

        def pick(values):
            if isinstance(values, list):
                return [values[index] for index in samples]
            return (convert or np.asarray)(values[np.array(samples, int)])

        inputs = {"predictions": self.predictions, "labels": self.labels, **self.extras}
        return {name: pick(values) for name, values in inputs.items()}

    def fed(self, samples, batch_size, convert=None, **options):
        metric = self.make(**options)
        for start in range(0, len(samples), batch_size):
            metric.add(**self.batch(samples[start : start + batch_size], convert))
        return metric


def plain(figures):
    """Figures as Python numbers and lists, which `==` compares exactly."""
    return {name: np.asarray(value).tolist() for name, value in figures.items()}


def scenes(seed, count, *, classes=3, score_levels=None, grid=None):
    """Predictions and labels of images where objects are found, doubled, mislabelled, missed and invented.

    `score_levels` makes scores tie, as an INT8 model's do; `grid` snaps boxes so that IoUs tie too.
    """
    rng = np.random.default_rng(seed)

    def boxes(number):
        corners = rng.uniform(0, 150, (number, 2))
        return np.hstack([corners, corners + rng.uniform(20, 120, (number, 2))])

    def finish(values):
        return (np.round(values / grid) * grid if grid else values).astype(np.float32)

    predictions, labels = [], []
    for _ in range(count):
        truth = boxes(rng.integers(0, 9))
        truth_classes = rng.integers(0, classes, len(truth))
        seen = np.repeat(np.arange(len(truth)), rng.integers(0, 4, len(truth)))
        found = np.vstack([truth[seen] + rng.uniform(-9, 9, (len(seen), 4)), boxes(rng.integers(0, 6))])
        found_classes = rng.integers(0, classes, len(found))
        found_classes[: len(seen)] = np.where(
            rng.random(len(seen)) < 0.8, truth_classes[seen], found_classes[: len(seen)]
        )
        scores = rng.random(len(found))
        scores = np.ceil(scores * score_levels) / score_levels if score_levels else scores
        predictions.append({"boxes": finish(found), "classes": found_classes, "scores": scores.astype(np.float32)})
        labels.append({"boxes": finish(truth), "classes": truth_classes, "difficult": rng.random(len(truth)) < 0.2})
    return predictions, labels


def by_score(images):
    """Each image's detections by falling score, as NMS leaves them."""
    orders = [np.argsort(-image["scores"], kind="stable") for image in images]
    return [{key: values[order] for key, values in image.items()} for image, order in zip(images, orders, strict=True)]


def rotated(images):
    """The same objects as rotated boxes, with an angle that varies over the image."""
    turned = []
    for image in images:
        low, high = image["boxes"][:, :2], image["boxes"][:, 2:]
        centres = (low + high) / 2
        turned.append({**image, "boxes": np.hstack([centres, high - low, (centres[:, :1] - 110) / 80])})
    return turned


def detection_cases(count):
    found, truth = scenes(0, count, score_levels=4)
    return {
        "yolo": Case(metrics.YoloAP, found, truth),
        "coco": Case(metrics.CocoAP, found, truth),
        "voc": Case(partial(metrics.VocAP, (0.5, 0.7)), found, truth),
        "rotated": Case(metrics.RotatedAP, rotated(found), rotated(truth)),
        "proposals": Case(metrics.ProposalRecall, found, truth),
        "detection confusion": Case(partial(metrics.DetectionConfusion, 3), found, truth),
        "detection counts": Case(partial(metrics.DetectionCounts, 3), found, truth),
    }


def array_cases(count):
    rng = np.random.default_rng(1)

    def noisy(values, deviation):
        return (values + rng.normal(0, deviation, values.shape)).astype(np.float32)

    classes = rng.integers(0, 6, count)
    scores = noisy(np.eye(6)[classes], 0.7).round(1)  # with ties
    ranking = np.argsort(-scores, axis=1, kind="stable")[:, :3]
    present = (rng.random((count, 4)) < 0.4).astype(np.int64)
    maps = rng.choice([0, 1, 2, 3, 255], (count, 24, 24))
    map_scores = noisy(maps[:, None] == np.arange(4)[:, None, None], 0.6)
    joints = noisy(np.zeros((count, 5, 2)), 40)
    guesses, visible = noisy(joints, 6), {"valid": rng.random((count, 5)) < 0.8}
    sized = {**visible, "scale": rng.uniform(10, 60, count).astype(np.float32)}
    flow = noisy(np.zeros((count, 9, 11, 2)), 5)
    images = rng.random((count, 3, 13, 15), np.float32)
    blurred = noisy(images, 0.1)
    return {
        "top1": Case(metrics.Accuracy, scores, classes),
        "top k": Case(partial(metrics.Accuracy, (1, 3), class_count=6), scores, classes),
        "ranked": Case(partial(metrics.Accuracy, (1, 3), ranked=True), ranking, classes),
        "f1": Case(metrics.PrecisionRecallF1, scores, classes),
        "weighted f1": Case(partial(metrics.PrecisionRecallF1, 6, average="weighted"), ranking[:, 0], classes),
        "multi-label f1": Case(metrics.MultiLabelPrecisionRecallF1, noisy(present, 0.5).clip(0, 1), present),
        "class confusion": Case(metrics.ClassConfusion, scores, classes),
        "class ap": Case(metrics.AveragePrecision, scores, classes),
        "multi-label ap": Case(metrics.AveragePrecision, noisy(present, 0.5).round(1), present),
        "iou": Case(partial(metrics.MeanIoU, ignore_index=255), map_scores, maps),
        "pck": Case(metrics.PCK, guesses, joints, sized),
        "pckh": Case(metrics.PCKh, guesses, joints, sized),
        "auc": Case(metrics.KeypointAUC, guesses, joints, visible),
        "nme": Case(metrics.NME, guesses, joints, sized),
        "nme between": Case(partial(metrics.NME, (0, 1)), guesses, joints, visible),
        "epe": Case(metrics.EndPointError, guesses, joints, visible),
        "flow": Case(metrics.EndPointError, noisy(flow, 1), flow, {"valid": rng.random(flow.shape[:-1], np.float32)}),
        "mae": Case(metrics.MAE, blurred, images),
        "mse": Case(metrics.MSE, blurred, images),
        "psnr": Case(partial(metrics.PSNR, 1), blurred, images),
        "ssim": Case(partial(metrics.SSIM, 1), blurred, images),
        "gaussian ssim": Case(partial(metrics.SSIM, 1, window="gaussian"), blurred, images),
    }


COUNT = 23
ARRAY_CASES = array_cases(COUNT)
DETECTION_CASES = detection_cases(COUNT)
CASES = {**ARRAY_CASES, **DETECTION_CASES}
EVERYTHING = list(range(COUNT))
