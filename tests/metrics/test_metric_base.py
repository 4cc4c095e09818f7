"""What holds for every metric: batching, state, resetting and padding."""

import pickle
import subprocess
import sys
from fractions import Fraction

import numpy as np
import pytest
from metric_cases import ARRAY_CASES, CASES, COUNT, DETECTION_CASES, EVERYTHING, plain
from support import ROOT

from yolo_eval import metrics
from yolo_eval.core.errors import InputError
from yolo_eval.metrics import (
    MAE,
    PSNR,
    Accuracy,
    CocoAP,
    Count,
    DetectionConfusion,
    MeanIoU,
    ProposalRecall,
    Sum,
    VocAP,
    YoloAP,
)


def test_every_exported_metric_has_a_case():
    exported = [getattr(metrics, name) for name in metrics.__all__]
    kinds = {kind for kind in exported if isinstance(kind, type) and issubclass(kind, metrics.Metric)}
    assert kinds - {type(case.make()) for case in CASES.values()} == {metrics.Metric, metrics.ArrayMetric}


@pytest.mark.parametrize("name", CASES)
def test_batching_changes_nothing(name):
    case = CASES[name]
    whole = plain(case.fed(EVERYTHING, COUNT).compute())
    assert plain(case.fed(EVERYTHING, 1).compute()) == whole == plain(case.fed(EVERYTHING, 5).compute())
    np.testing.assert_allclose(list(plain(case.make()(**case.batch(EVERYTHING))).values()), list(whole.values()), 1e-6)


@pytest.mark.parametrize("name", CASES)
def test_calling_computing_and_empty_batches_leave_the_state_alone_and_reset_clears_it(name):
    case = CASES[name]
    metric = case.fed(EVERYTHING[:9], 9)
    first = plain(metric.compute())
    metric(**case.batch([20, 21]))
    metric.add(**case.batch([]))
    metric.add(**case.batch(EVERYTHING[9:]))
    assert plain(metric.compute()) == plain(case.fed(EVERYTHING, COUNT).compute()) != first
    metric.reset()
    with pytest.raises(InputError, match=r"call add\(\) first"):
        metric.compute()
    metric.add(**case.batch(EVERYTHING[:9]))
    assert plain(metric.compute()) == first


@pytest.mark.parametrize("name", CASES)
def test_inputs_are_neither_changed_nor_kept(name):
    case = CASES[name]
    batch = pickle.loads(pickle.dumps(case.batch(EVERYTHING)))
    before = pickle.dumps(batch)
    metric = case.make()
    metric.add(**batch)
    assert pickle.dumps(batch) == before
    for values in batch.values():
        for array in [array for image in values for array in image.values()] if isinstance(values, list) else [values]:
            array[...] = 0
    assert plain(metric.compute()) == plain(case.fed(EVERYTHING, COUNT).compute())


@pytest.mark.parametrize("name", [name for name in ARRAY_CASES if not name.endswith(" ap")] + ["proposals"])
def test_state_does_not_grow_with_the_data(name):
    once, often = (len(pickle.dumps(CASES[name].fed(EVERYTHING * times, COUNT))) for times in (1, 30))
    assert often < once + 30


@pytest.mark.parametrize("name", CASES)
def test_unequal_lengths_are_refused(name):
    case = CASES[name]
    with pytest.raises(InputError, match="predictions hold 2 samples but labels hold 3"):
        case.make().add(**{**case.batch([0, 1, 2]), "predictions": case.batch([0, 1])["predictions"]})


@pytest.mark.parametrize("name", DETECTION_CASES)
def test_indices_restore_the_order_of_the_dataset(name):
    case, shuffled = CASES[name], np.random.default_rng(0).permutation(COUNT)
    metric = case.make()
    metric.add(**case.batch(shuffled), indices=shuffled)
    assert plain(metric.compute()) == plain(case.fed(EVERYTHING, COUNT).compute())


@pytest.mark.parametrize("metric", [YoloAP(), CocoAP(), VocAP(), ProposalRecall(), DetectionConfusion(1)])
def test_boxes_in_another_form_are_refused(metric):
    image = {"boxes": [[40, 40, 20, 20]], "classes": [0], "scores": [0.9]}  # x, y, w, h
    with pytest.raises(InputError, match="labels hold `boxes`"):
        metric([image], [image])
    with pytest.raises(InputError, match="must be a list with an entry for each sample, not a dict"):
        metric(image, [image])


def test_infinities_of_both_signs_give_nan():
    metric, black = PSNR(1), np.zeros((1, 8, 8))
    metric.add(black, black)
    metric.add(black + np.inf, black)
    assert np.isnan(metric.compute()["psnr"])


@pytest.mark.parametrize("channels", [1, 3, 4])
def test_one_image_is_not_scored_row_by_row(channels):
    with pytest.raises(InputError, match="not a batch of images"):
        PSNR(1)(np.ones((8, 8, channels)), np.zeros((8, 8, channels)))


def test_misused_indices_and_dataset_size_are_refused():
    metric = Accuracy(dataset_size=2)
    metric.add([0, 1], [0, 1], indices=[0, 0])
    with pytest.raises(InputError, match="added twice"):
        metric.compute()
    with pytest.raises(InputError, match=r"call reset\(\) between epochs"):
        metric.add([0], [0])
    metric.reset()
    metric.add([0], [0], indices=[0])
    metric.add([0], [0])
    with pytest.raises(InputError, match="with every batch"):
        metric.compute()


def test_sums_are_exact_and_counts_do_not_overflow():
    values = np.float32(10) ** np.random.default_rng(0).uniform(-20, 20, 500).astype(np.float32)
    total, count = Sum(), Count()
    for batch in values.reshape(100, 5):
        total.add(batch)
        count.add(np.array([2**31 - 1], np.int32))
    assert Sum.merge([total], None) == float(sum(map(Fraction, values.tolist())))
    assert Count.merge([count], None).tolist() == [100 * (2**31 - 1)]


def test_float32_does_not_drift_over_a_large_image():
    tenth = np.full((1, 3001, 3001), 0.1, np.float32)
    assert MAE()(tenth, np.zeros_like(tenth))["mae"] == pytest.approx(0.1, rel=3e-7)


def test_samples_may_differ_in_size():
    predictions, labels = [np.array([0, 1, 1]), np.array([1])], [np.array([0, 1, 0]), np.array([1])]
    metric = MeanIoU(2)
    metric.add(predictions, labels)
    assert metric.compute() == metric(predictions, labels) == metric([0, 1, 1, 1], [0, 1, 0, 1])
    assert MAE()([np.ones((2, 2)), np.full((5, 3), 3.0)], [np.zeros((2, 2)), np.zeros((5, 3))]) == {"mae": 2}


def test_the_library_runs_without_torch():
    script = (
        "import sys; from yolo_eval.metrics import *; Accuracy()([0], [0]); "
        "CocoAP()([{'classes': []}], [{'classes': []}]); print('torch' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", script], cwd=ROOT, text=True) == "False\n"
