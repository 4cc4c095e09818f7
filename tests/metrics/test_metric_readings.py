"""Input that could mean two things is refused until an argument settles it, and is then read rightly."""

import math

import numpy as np
import pytest
import torch
from pytest import approx

from yolo_eval import metrics as m
from yolo_eval.core.errors import InputError


@pytest.fixture(
    params=["numpy", "torch", *(pytest.param(name, marks=pytest.mark.heavy) for name in ("jax", "array_api_strict"))]
)
def array(request):
    """Makes an array of one framework."""
    library = __import__(request.param)
    convert = library.numpy.asarray if request.param == "jax" else library.asarray
    return lambda values, dtype=None: convert(np.array(values, dtype))


def figure(metric, name, *batch, **extras):
    """What a call gives, which must be what `add` and `compute` give."""
    metric.add(*batch, **extras)
    called = float(metric(*batch, **extras)[name])
    assert metric.compute()[name] == approx(called, rel=1e-5)
    return called


def check_refused(metric, message, *batch, **extras):
    for attempt in (metric, metric.add):
        with pytest.raises(InputError, match=message):
            attempt(*batch, **extras)


TOP_3, FIRSTS = [[0, 7, 2], [1, 0, 5], [2, 9, 1], [1, 2, 0]], [0, 1, 2, 0]


@pytest.mark.parametrize("dtype", [np.int32, np.uint8, np.float32])
def test_top_k_classes_are_not_taken_for_scores(array, dtype):
    batch = array(TOP_3, dtype), array(FIRSTS)
    for metric in (m.Accuracy(), m.Accuracy((1, 3), class_count=10), m.ClassConfusion(), m.PrecisionRecallF1()):
        check_refused(metric, "give ranked=True .* or ranked=False", *batch)
    for metric in (m.AveragePrecision(), m.MeanIoU()):
        check_refused(metric, "classes from a top-k", *batch)
    assert figure(m.Accuracy(ranked=True), "top1", *batch) == 0.75
    assert figure(m.PrecisionRecallF1(10, average="micro", ranked=True), "f1", *batch) == 0.75
    assert figure(m.Accuracy(ranked=False), "top1", *batch) == 0


def test_a_ranking_of_two_classes_is_not_taken_for_one_hot_scores(array):
    check_refused(m.Accuracy(), "ranked=True", array([[0, 1], [1, 0]]), array([0, 1]))
    assert figure(m.Accuracy(), "top1", array([[0, 1], [1, 0]], np.float32), array([1, 0])) == 1


def test_top_k_maps_are_not_taken_for_scores(array):
    maps = np.tile(np.array([2, 0, 1])[:, None, None], (2, 1, 40, 40))
    check_refused(m.MeanIoU(3), "classes from a top-k", array(maps), array(maps[:, 0]))
    maps[-1, :, -1, -1] = 2, 0, 0  # a repeat anywhere shows that they are scores
    assert figure(m.MeanIoU(3), "pixel_accuracy", array(maps), array(maps[:, 1])) == 1


@pytest.mark.parametrize(
    ("scores", "class_count"),
    [([[0, 0, 1], [1, 0, 0]], None), ([[3, 0, 9], [4, -1, 2]], None), ([[3, 0, 200], [90, 1, 2]], 3)],
    ids=["one-hot", "negative", "beyond the classes"],
)
def test_whole_scores_that_cannot_be_classes_need_no_argument(array, scores, class_count):
    assert figure(m.Accuracy(class_count=class_count), "top1", array(scores), array([2, 0])) == 1


def test_logits_are_not_taken_for_probabilities(array):
    logits, present = np.array([[0.2, -3], [0.4, 2], [-0.1, 1]], np.float32), array([[1, 0], [1, 1], [0, 1]])
    check_refused(m.MultiLabelPrecisionRecallF1(), "give logits=True .* or logits=False", array(logits), present)
    for threshold, recall in ((0.5, 1), (0.58, 0.75), (0.8, 0.25)):
        from_logits = m.MultiLabelPrecisionRecallF1(threshold, logits=True)
        assert figure(from_logits, "recall", array(logits), present) == recall
        probabilities = array(1 / (1 + np.exp(-logits)))
        assert figure(m.MultiLabelPrecisionRecallF1(threshold), "recall", probabilities, present) == recall
    assert figure(m.MultiLabelPrecisionRecallF1(logits=False), "recall", array(logits), present) == 0.5
    assert figure(m.MultiLabelPrecisionRecallF1(0), "recall", array(logits), present) == 1
    with pytest.raises(InputError, match="threshold is a probability"):
        m.MultiLabelPrecisionRecallF1(0, logits=True)


@pytest.mark.parametrize("score", [-0.5, 90])
def test_only_metrics_that_apply_a_confidence_need_probabilities(array, score):
    truth = [{"boxes": array([[0, 0, 10, 10]]), "classes": array([0])}]
    found = [truth[0] | {"scores": array([score])}]
    for metric in (m.YoloAP(), m.DetectionConfusion(1), m.DetectionCounts(1)):
        check_refused(metric, "confidences run from 0 to 1", found, truth)
    check_refused(m.YoloAP(), "confidences run from 0 to 1", found, truth, claims=m.claim_images(found, truth))
    assert (m.CocoAP()(found, truth)["ap"], m.VocAP()(found, truth)["map"]) == approx((1, 1))


GUESSES = [[[13, 24, 0.9], [30, 41, 0.2], [50, 50, 0.1]]]  # 5 and 1 away; the third is not labelled


@pytest.mark.parametrize("visibility", [(2, 1, 0), (1, 1, 0), (0.9, 0.6, 0.1)])
def test_a_visibility_is_not_taken_for_a_coordinate(array, visibility):
    labels = array(np.column_stack([[[10, 20], [30, 40], [0, 0]], visibility])[None], np.float32)
    guesses, scale = array(GUESSES, np.float32), {"scale": array([10.0], np.float32)}
    for make, extras, name, expected in [
        (m.EndPointError, {}, "epe", 3),
        (m.NME, scale, "nme", 0.3),
        (m.PCK, scale, "pck", 0.5),
        (m.PCKh, scale, "pckh", 0.5),
        (m.KeypointAUC, {}, "auc", (16 + 19) / 40),
    ]:
        for valid in (None, labels[..., 2]):
            check_refused(make(), "give dimensions=2 .* or dimensions=3", guesses, labels, valid=valid, **extras)
        assert figure(make(dimensions=2), name, guesses, labels, **extras) == approx(expected)
        assert figure(make(dimensions=2), name, guesses[..., :2], labels, **extras) == approx(expected)
    assert figure(m.EndPointError(dimensions=2), "epe", guesses, labels, valid=array([[0, 1, 1]])) == 1
    assert figure(m.NME((0, 1), dimensions=2), "nme", guesses, labels) == approx(3 / math.hypot(20, 20))


def test_a_third_coordinate_counts(array):
    def error(point, **options):
        labels = np.array([[point]], np.float32)
        return figure(m.EndPointError(**options), "epe", array(labels + np.float32([2, 3, 6])), array(labels))

    assert [error([10, 20, 30]), error([0.1, 0.2, 0.3]), error([10, 20, 1], dimensions=3)] == approx([7, 7, 7])
    check_refused(m.EndPointError(dimensions=3), "must hold 3 coordinates", *[array([[[1, 2]]])] * 2)


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("axis", [1, -1])
def test_one_hot_labels_are_not_taken_for_a_map(array, axis, classes):
    maps = np.arange(20).reshape(1, 4, 5) % classes
    one_hot = array(np.moveaxis(np.eye(classes, dtype=np.int32)[maps], -1, axis))
    check_refused(m.MeanIoU(classes), "are one-hot", one_hot, one_hot)
    if axis == 1:
        assert figure(m.MeanIoU(classes), "miou", one_hot, array(maps)) == 1


def test_degrees_are_not_taken_for_radians():
    def image(angle):
        return [{"boxes": [[0, 0, 8, 2, angle]], "classes": [0], "scores": [1]}]

    check_refused(m.RotatedAP(), "convert degrees", image(0.5), image(30))
    check_refused(m.RotatedAP(), "convert degrees", image(-30), image(0.5))
    assert m.RotatedAP()(image(2 * math.pi), image(0))["map"] == 1


def test_a_soft_mask_of_bytes_is_not_taken_for_a_binary_one(array):
    def image(*row):
        return [{"masks": array([[row]], np.uint8), "classes": [0], "scores": [1]}]

    check_refused(m.CocoAP("segm"), "threshold them first", image(250, 240, 3, 1), image(1, 1, 0, 0))
    assert m.CocoAP("segm")(image(255, 255, 0, 0), image(1, 1, 0, 0))["ap"] == approx(1)


@pytest.mark.parametrize("make", [m.PSNR, m.SSIM])
def test_a_data_range_must_fit_the_pixels(array, make):
    labels = np.random.default_rng(0).random((1, 8, 8), np.float32)
    pair = labels * np.float32(0.9), labels
    check_refused(make(255), "does not fit data_range=255", *map(array, pair))
    check_refused(make(1), "span far more than data_range=1", *(array(images * 255) for images in pair))
    check_refused(make(1), "span far more than data_range=1", *(array(images * 2 - 1) for images in pair))


def test_black_images_and_wild_predictions_fit_their_data_range(array):
    black = np.zeros((1, 8, 8), np.float32)
    assert figure(m.PSNR(255), "psnr", array(black + 25.5), array(black)) == approx(20)
    assert figure(m.PSNR(1), "psnr", array(black + np.float32([-10, 10] * 4)), array(black)) == approx(-20)


def test_checks_of_values_pass_where_the_values_are_hidden():
    labels = torch.full((2, 1, 4, 3), 5.0)
    errors = torch.vmap(lambda points: m.EndPointError()(points + torch.tensor([2, 3, 6]), points)["epe"])(labels)
    assert errors.tolist() == [7, 7]
