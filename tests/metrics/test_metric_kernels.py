"""The fast paths for large inputs give what the plain calls do."""

import numpy as np
import pytest

from yolo_eval.core.errors import InputError
from yolo_eval.metrics import Accuracy
from yolo_eval.metrics.classes import class_tallies
from yolo_eval.metrics.kernels import all_below, first_maximum, pair_counts


@pytest.mark.parametrize("shape", [(5, 3), (5000, 3), (500, 48), (500, 49), (2, 255, 40), (2, 256, 8, 8), (1, 2, 9000)])
def test_first_maximum_is_argmax_also_on_ties(shape):
    scores = np.random.default_rng(0).choice([-np.inf, 0, 1, np.inf], shape, p=[0.6, 0.38, 0.01, 0.01])
    np.testing.assert_equal(first_maximum(scores), scores.argmax(axis=1))
    scores.flat[-2] = np.nan
    assert first_maximum(scores) is None


@pytest.mark.parametrize("classes", [6, 255, 256, 700])
def test_top_k_is_a_stable_sort(classes):
    rng = np.random.default_rng(0)
    scores, labels = rng.integers(0, classes // 2, (2000, classes)).astype(np.float16), rng.integers(0, classes, 2000)
    found = np.argsort(-scores, axis=1, kind="stable") == labels[:, None]
    assert Accuracy((1, 5))(scores, labels) == {f"top{k}": found[:, :k].sum() / 2000 for k in (1, 5)}
    scores[1234, 3] = np.nan
    for k in (1, 5):
        with pytest.raises(InputError, match="NaN"):
            Accuracy(k)(scores, labels)


@pytest.mark.parametrize("size", [10, 3000, 150_001])
@pytest.mark.parametrize(("classes", "ignored"), [(5, None), (5, 0), (5, 4), (5, 5), (5, -100), (255, 255), (300, 255)])
def test_tallies_at_every_size(size, classes, ignored):
    rng = np.random.default_rng(0)
    labels = rng.choice([*range(classes), ignored or 0], size)
    predicted = np.where(rng.random(size) < 0.5, labels % classes, rng.integers(0, classes, size))
    kept = labels != ignored
    expected = [labels[kept & (labels == predicted)], predicted[kept], labels[kept]]
    expected = [np.bincount(values, minlength=classes) for values in expected]
    np.testing.assert_equal(class_tallies(predicted, labels, classes, ignored), expected)
    for stray in (-1, -101, classes + 1, 2**16, 2**32 + 1):
        labels[-1] = stray
        with pytest.raises(InputError, match=f"labels hold class {stray},"):
            class_tallies(predicted, labels, classes, ignored)


def test_counts_beyond_float32_are_exact():
    zeros = np.zeros(2**24 + 3, np.uint8)
    assert pair_counts(zeros, zeros, (1, 2)).tolist() == [[2**24 + 3, 0]]


def test_a_negative_byte_is_not_a_high_class():
    assert not all_below(np.array([-1], np.int8), 1000)
    assert all_below(np.array([255], np.uint8), 1000)
