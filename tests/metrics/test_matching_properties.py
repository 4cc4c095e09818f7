"""Matching, AP and the confusion matrix against slow, literal readings of YOLOv5's rules, on seeded scenes."""

import tracemalloc

import numpy as np
import pytest
from metric_cases import by_score, scenes

from yolo_eval.core.records import Instances
from yolo_eval.metrics import YOLO_IOUS, DetectionConfusion, DetectionCounts, YoloAP, ap_per_class, claim_images
from yolo_eval.ops.matching import best_overlaps, match_best_labels, neighbours, overlapping, true_positives

SEEDS = range(24)


def scene(seed):
    """Sorted detections and labels; some seeds have ties in score, in IoU, or in both."""
    found, truth = scenes(seed, 1 + seed, score_levels=(None, 5)[seed % 2], grid=(None, None, 30)[seed % 3])
    return [Instances(**image) for image in by_score(found)], [Instances(**image) for image in truth]


def iou(a, b):
    zero = np.float32(0)
    shared = max(min(a[2], b[2]) - max(a[0], b[0]), zero) * max(min(a[3], b[3]) - max(a[1], b[1]), zero)
    return shared / ((a[2] - a[0]) * (a[3] - a[1]) + (b[2] - b[0]) * (b[3] - b[1]) - shared + np.float32(1e-7))


def literal_hits(found, truth, thresholds=YOLO_IOUS):
    hits = np.zeros((len(found), len(thresholds)), bool)
    taken = set()
    for row, (box, kind) in enumerate(zip(found.boxes, found.classes, strict=True)):
        overlaps = {label: iou(box, truth.boxes[label]) for label in range(len(truth)) if truth.classes[label] == kind}
        best = max(overlaps, key=overlaps.get, default=None)
        for column, threshold in enumerate(np.float32(thresholds)):
            if best is not None and overlaps[best] >= threshold and (best, column) not in taken:
                taken.add((best, column))
                hits[row, column] = True
    return hits


def literal_class(hits, scores, label_count):
    """AP at each threshold; the envelope, precision and recall curves at the first."""
    points = np.linspace(0, 1, 1000)
    if not len(hits):
        return np.zeros(10), *np.zeros((3, 1000))
    recall = hits.cumsum(axis=0) / label_count
    precision = hits.cumsum(axis=0) / (hits.cumsum(axis=0) + (~hits).cumsum(axis=0))
    ap, envelopes = [], []
    for column in range(10):
        recalls, precisions = [0, *recall[:, column], 1], [1, *precision[:, column], 0]
        precisions = [max(precisions[index:]) for index in range(len(precisions))]
        sampled = np.interp(np.linspace(0, 1, 101), recalls, precisions)
        ap.append(sum((sampled[index] + sampled[index + 1]) / 2 * 0.01 for index in range(100)))
        envelopes.append(np.interp(points, recalls, precisions))
    curves = [np.interp(-points, -scores, values[:, 0], left=left) for values, left in ((precision, 1), (recall, 0))]
    return ap, envelopes[0], *curves


@pytest.mark.parametrize("seed", SEEDS)
def test_matching(seed):
    found, truth = scene(seed)
    thresholds = (0.9, 0.05, 0.25, *YOLO_IOUS)
    for detections, labels, together in zip(found, truth, claim_images(found, truth), strict=True):
        sides = detections.boxes, detections.classes, labels.boxes, labels.classes
        alone, found_by = best_overlaps(*sides), match_best_labels(overlapping(*sides), len(labels), thresholds)
        np.testing.assert_equal((together.labels, together.ious), (alone.labels, alone.ious))
        np.testing.assert_equal(true_positives(found_by, len(detections)), literal_hits(detections, labels, thresholds))


@pytest.mark.parametrize("seed", SEEDS)
def test_average_precision(seed):
    found, truth = scene(seed)
    hits = np.vstack([literal_hits(*image) for image in zip(found, truth, strict=True)])
    scores, classes = (np.concatenate([getattr(image, name) for image in found]) for name in ("scores", "classes"))
    label_classes = np.concatenate([image.classes for image in truth])
    order, labelled = np.argsort(-scores), sorted(set(label_classes))
    own = {kind: order[classes[order] == kind] for kind in labelled}
    rows = [literal_class(hits[own[kind]], scores[own[kind]], (label_classes == kind).sum()) for kind in labelled]
    ap, envelopes, precision, recall = map(np.array, zip(*rows, strict=True))
    f1 = 2 * precision * recall / (precision + recall + 1e-16)
    smoothed = f1.mean(axis=0)[np.clip(np.arange(1000)[:, None] + np.arange(-50, 51), 0, 999)].mean(axis=1)

    from_boxes, from_claims = YoloAP(), YoloAP()
    from_boxes.add(found, truth)
    from_claims.add(found, truth, claims=claim_images(found, truth))
    for result in (from_boxes.per_class(), from_claims.per_class(), ap_per_class(hits, scores, classes, label_classes)):
        assert result.classes.tolist() == labelled
        curves = (result.ap, result.pr_curve, result.precision_curve, result.recall_curve, result.f1_curve)
        for actual, expected in zip(curves, (ap, envelopes, precision, recall, f1), strict=True):
            np.testing.assert_allclose(actual, expected, rtol=0, atol=1e-12)
        best = round(result.confidence * 999)
        assert best == smoothed.argmax()
        np.testing.assert_allclose([result.precision, result.recall], [precision[:, best], recall[:, best]], atol=1e-12)


@pytest.mark.parametrize("seed", SEEDS)
def test_confusion_matrix(seed):
    found, truth = scene(seed)
    expected = np.zeros((4, 4), int)
    for detections, labels in zip(found, truth, strict=True):
        confident = [row for row in range(len(detections)) if detections.scores[row] > 0.25]
        suitors = {label: {} for label in range(len(labels))}
        for row in confident:
            overlaps = [iou(detections.boxes[row], box) for box in labels.boxes]
            if max(overlaps, default=0) > np.float32(0.45):
                suitors[int(np.argmax(overlaps))][row] = max(overlaps)
        for label, overlaps in suitors.items():
            row = max(overlaps, key=overlaps.get, default=None)
            expected[3 if row is None else detections.classes[row], labels.classes[label]] += 1
            confident = [other for other in confident if other != row]
        for row in confident:
            expected[detections.classes[row], 3] += 1
    metric = DetectionConfusion(3)
    metric.add(found, truth)
    np.testing.assert_equal(metric.confusion().matrix, expected)


@pytest.mark.parametrize("seed", SEEDS)
def test_counts(seed):
    found, truth = scene(seed)
    expected = np.zeros((len(found), 3, 3), int)
    for tally, detections, labels in zip(expected, found, truth, strict=True):
        np.add.at(tally[:, 2], labels.classes, 1)
        for (hit,), kind, score in zip(
            literal_hits(detections, labels, [0.6]), detections.classes, detections.scores, strict=True
        ):
            if score > 0.5:
                tally[kind] += (1, 0, -1) if hit else (0, 1, 0)
    metric = DetectionCounts(3, 0.5, 0.6)
    metric.add(found, truth)
    np.testing.assert_equal(metric.counts().per_class, expected.sum(axis=0))
    np.testing.assert_equal(metric.counts().per_image, expected.sum(axis=1))


def test_detections_need_not_be_sorted():
    found, truth = scenes(7, 8, score_levels=5)
    expected = YoloAP()(*scene(7))
    assert YoloAP()(found, truth) == expected == YoloAP()(found, truth, claims=claim_images(found, truth))


@pytest.mark.parametrize("side", [30, 2000])
def test_dense_scenes_are_exact_in_little_memory(side):
    corners = np.random.default_rng(0).uniform(0, 2000, (5000, 2)).astype(np.float32)
    boxes = np.hstack([corners, corners + side])
    found, truth = Instances(boxes[:3000], np.zeros(3000, int)), Instances(boxes[3000:], np.zeros(2000, int))
    tracemalloc.start()
    claims = best_overlaps(found.boxes, found.classes, truth.boxes, truth.classes)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 4e6  # all pairs' IoUs alone would take 24 MB
    for row in range(0, 3000, 150):
        overlaps = [iou(found.boxes[row], box) for box in truth.boxes]
        assert (claims.labels[row], claims.ious[row]) == (np.argmax(overlaps) if max(overlaps) else -1, max(overlaps))
    if side == 30:
        assert (
            sum(len(rows) for rows, _ in neighbours(found.boxes, found.classes, truth.boxes, truth.classes)) < 200_000
        )
