"""NMS against the spec read literally, on torchvision's kernel."""

import dataclasses
from typing import Any, NamedTuple

import numpy as np
import pytest
import torch
import torchvision

from yolo_eval.backends.runtimes.onnx_nms import greedy_on_onnx_runtime
from yolo_eval.ops.heads import DecodedRows, Prediction, RawLevel
from yolo_eval.ops.nms import NmsRules, non_max_suppression


class Kernel(NamedTuple):
    as_array: Any
    greedy: Any = None


ON_DEVICE = Kernel(torch.as_tensor)
ARRAYS = pytest.mark.parametrize("as_array", [np.asarray, torch.as_tensor], ids=["host", "device"])
KERNELS = pytest.mark.parametrize(
    "kernel",
    [Kernel(np.asarray), Kernel(np.asarray, greedy_on_onnx_runtime), ON_DEVICE],
    ids=["numpy", "onnxruntime", "device"],
)


def literal_nms(rows, rules, stable):
    rows = torch.as_tensor(rows)
    rows = rows[rows[:, 4] > rules.confidence]
    scores = rows[:, 5:] * rows[:, 4:5]
    if rules.allowed is not None:
        scores[:, ~torch.as_tensor(rules.allowed)] = 0
    row, classes = (scores > rules.confidence).nonzero().T
    best = scores[row, classes].argsort(descending=True, stable=stable)[:30_000]
    row, classes = row[best], classes[best]
    boxes = torch.cat([rows[row, :2] - rows[row, 2:4] / 2, rows[row, :2] + rows[row, 2:4] / 2], 1)
    offsets = classes[:, None].float() * (0 if rules.across_classes else 7680)
    ranks = -torch.arange(len(row), dtype=torch.float32)
    kept = torchvision.ops.nms(boxes + offsets, ranks, rules.iou)[: rules.max_det]
    return boxes[kept].numpy(), scores[row, classes][kept].numpy(), classes[kept].numpy()


def clustered_rows(random, images, count, classes):
    centres = random.uniform(0, 640, (images, max(count // 12, 1), 2))
    rows = random.uniform(0, 1, (images, count, 5 + classes)) ** 4
    rows[..., :2] = centres[:, random.integers(centres.shape[1], size=count)] + random.normal(0, 6, (images, count, 2))
    rows[..., 2:4] = random.uniform(30, 60, (images, count, 2))
    return rows.astype(np.float32)


def assert_matches_literal(rows, rules, kernel):
    rules = dataclasses.replace(rules, greedy=kernel.greedy)
    found = non_max_suppression(Prediction([DecodedRows(kernel.as_array(rows))]), len(rows), rules)
    assert len(found) == len(rows)
    for image, detections in zip(rows, found, strict=True):
        boxes, scores, classes = literal_nms(image, rules, stable=rules.stable or kernel is ON_DEVICE)
        np.testing.assert_array_equal(detections.classes, classes)
        np.testing.assert_array_equal(detections.scores, scores)
        np.testing.assert_array_equal(detections.boxes, boxes)


@KERNELS
@pytest.mark.parametrize("seed", range(24))
def test_equals_torchvision(seed, kernel):
    random = np.random.default_rng(seed)
    classes = int(random.choice([1, 3, 80]))
    rows = clustered_rows(random, int(random.integers(1, 5)), int(random.integers(1, 6000 // classes)), classes)
    rows[random.integers(len(rows)), :, 4] *= seed % 3 > 0  # an image without candidates
    rules = NmsRules(
        confidence=float(random.choice([0.001, 0.05, 0.25])),
        iou=float(random.choice([0.1, 0.45, 0.6, 0.9])),
        max_det=int(random.choice([1, 10, 300, 3000])),
        across_classes=seed % 4 == 0,
        allowed=random.uniform(size=classes) < 0.7 if seed % 5 == 0 else None,
    )
    assert_matches_literal(rows, rules, kernel)


@KERNELS
@pytest.mark.parametrize("iou", [0.45, 0.5, 0.6, 0.7])
@pytest.mark.parametrize(("seed", "stable"), [(0, False), (1, False), (2, False), (3, True)])
def test_a_quantised_models_ties_and_empty_boxes(seed, stable, iou, kernel):
    random = np.random.default_rng(seed)
    boxes = random.integers(0, 11, (2, 700, 4)) * 4
    rows = np.concatenate([boxes, random.integers(1, 5, (2, 700, 3)) / 4], axis=2).astype(np.float32)
    assert_matches_literal(rows, NmsRules(iou=iou, max_det=1000, stable=stable), kernel)


@KERNELS
@pytest.mark.parametrize("iou", [0.5, 0.6, 0.7])
@pytest.mark.parametrize("step", [1.3271484, 2.8694343])
def test_an_iou_on_the_threshold_is_rounded_in_float32(step, iou, kernel):
    """The boxes are multiples of a quantisation step, so many IoUs differ from the threshold only by their rounding."""
    random = np.random.default_rng(0)
    levels = np.concatenate([random.integers(0, 40, (4, 3000, 2)), random.integers(6, 20, (4, 3000, 2))], axis=2)
    rows = np.concatenate([levels * step, np.ones((4, 3000, 1)), random.uniform(0.1, 1, (4, 3000, 1))], axis=2)
    assert_matches_literal(rows.astype(np.float32), NmsRules(iou=iou, max_det=3000), kernel)


@KERNELS
@pytest.mark.parametrize("iou", [0, 0.6, 1])
@pytest.mark.parametrize("axis", [2, 3])
def test_a_box_of_negative_size_overlaps_nothing(axis, iou, kernel):
    rows = clustered_rows(np.random.default_rng(0), 2, 300, 1)
    rows[:, ::3, axis] *= -1
    assert_matches_literal(rows, NmsRules(iou=iou), kernel)


@KERNELS
@pytest.mark.parametrize("stable", [False, True])
def test_a_single_tie_falls_as_the_protocol_has_it(stable, kernel):
    rows = clustered_rows(np.random.default_rng(0), 20, 200, 1)
    rows[:, 150, 4:] = rows[:, 20, 4:] = 0.3
    assert_matches_literal(rows, NmsRules(iou=1, stable=stable), kernel)


@ARRAYS
def test_only_the_best_30000_candidates_count(as_array):
    rows = np.zeros((2, 400, 85), np.float32)
    rows[..., :4], rows[..., 4:] = 50, 0.9
    rows[:, -1, :2], rows[:, -1, 4] = 300, 0.5  # would survive, but ranks below 31,920 others
    found = non_max_suppression(Prediction([DecodedRows(as_array(rows))]), 2, NmsRules())
    assert [len(each.scores) for each in found] == [80, 80]


@KERNELS
def test_an_untrained_model_where_everything_passes(kernel):
    rows = clustered_rows(np.random.default_rng(0), 1, 1600, 80)
    rows[..., 4] = 1
    rows[..., 5:] = np.random.default_rng(1).permutation(np.linspace(0.1, 1, 1600 * 80)).reshape(1600, 80)
    assert_matches_literal(rows, NmsRules(), kernel)


@ARRAYS
def test_raw_level_decodes_as_the_spec_says(as_array):
    values = np.full((1, 2, 3, 4, 7), -20, np.float32)
    values[0, 1, 2, 3] = [0, np.log(3), 0, np.log(3), 0, 0, -7]
    level = RawLevel(as_array(values), as_array(np.float32([[1, 1], [10, 20]])), 8, coefficients=1)
    images, rows = level.rows_above(0.001)
    assert images.tolist() == [0]
    np.testing.assert_allclose(rows, [[3.5 * 8, 3 * 8, 10, 2.25 * 20, 0.5, 0.5, -7]], rtol=1e-6)


@ARRAYS
@pytest.mark.filterwarnings("error")
def test_extreme_logits_decode_without_a_warning(as_array):
    values = np.float32([0, 0, 0, 0, 1e4, -1e4, 1e4]).reshape(1, 1, 1, 1, 7)
    _, rows = RawLevel(as_array(values), as_array(np.float32([[1, 1]])), 8).rows_above(0.001)
    assert rows[0, 4:].tolist() == [1, 0, 1]


@ARRAYS
@pytest.mark.parametrize("column", [0, 4, 5])
@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_non_finite_output_is_never_scored(value, column, as_array):
    rows = np.full((1, 3, 6), 0.5, np.float32)
    rows[0, 1, column] = value
    with pytest.raises(FloatingPointError):
        non_max_suppression(Prediction([DecodedRows(as_array(rows))]), 1, NmsRules())


@ARRAYS
@pytest.mark.parametrize("suppressed", [False, True])
def test_merged_classes_suppress_one_another(as_array, suppressed):
    found = [(50, 0, 0.9), (51, 2, 0.8), (50, 1, 0.7), (51, 1, 0.6), (200, 2, 0.5), (400, 1, 0.4)]
    rows = np.array([[[x, 50, 40, 40, 1, *np.eye(3)[label] * score] for x, label, score in found]] * 2, np.float32)
    prediction = Prediction([DecodedRows(as_array(rows))], suppressed=suppressed)
    # A model that needs no NMS keeps what it gave of a class that is not merged.
    expected = ([0, 1, 1, 0], [0.9, 0.7, 0.6, 0.5]) if suppressed else ([0, 1, 0, 1], [0.9, 0.7, 0.5, 0.4])
    for kept in non_max_suppression(prediction, 2, NmsRules(max_det=4, merged_into=np.array([0, 1, 0]))):
        assert (kept.classes.tolist(), kept.scores.tolist()) == (expected[0], pytest.approx(expected[1]))


@pytest.mark.parametrize("iou", [0, 0.3, 0.6, 1])
@pytest.mark.parametrize("max_det", [20, 300, 3000])
def test_a_device_takes_smaller_blocks_where_boxes_crowd(iou, max_det, monkeypatch):
    monkeypatch.setattr("yolo_eval.ops.nms_device.MOST_PAIRS", 20_000)
    rows = clustered_rows(np.random.default_rng(0), 3, 2500, 2)
    rows[1, 700:, 4] = 0
    assert_matches_literal(rows, NmsRules(iou=iou, max_det=max_det, across_classes=True), ON_DEVICE)
