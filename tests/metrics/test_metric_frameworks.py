"""Each formula gives NumPy's result in other frameworks, stays in them, and has the right gradient."""

import gc
import weakref

import numpy as np
import pytest
import torch
from metric_cases import ARRAY_CASES, CASES, DETECTION_CASES, EVERYTHING, plain

from yolo_eval.metrics import MSE, Accuracy, EndPointError, MeanIoU
from yolo_eval.metrics.arrays import as_numpy

DIFFERENTIABLE = ["epe", "flow", "nme", "nme between", "mae", "mse", "psnr", "ssim", "gaussian ssim"]


class DLPackOnly:
    """An array that offers nothing but the exchange protocol."""

    def __init__(self, array):
        lacks_bool = np.lib.NumpyVersion(np.__version__) < "1.25.0"  # in its side of the protocol
        self._array = array.view(np.uint8) if lacks_bool and array.dtype == bool else array

    def __dlpack__(self, **options):
        return self._array.__dlpack__(**options)

    def __dlpack_device__(self):
        return self._array.__dlpack_device__()


class OnAnotherDevice(DLPackOnly):
    """As JAX's arrays on a GPU do, it copies itself to the host when it is asked to."""

    def __dlpack_device__(self):
        return 2, 0

    def __array__(self, dtype=None, copy=None):
        return self._array


def test_an_array_on_another_device_reaches_the_host():
    assert as_numpy(OnAnotherDevice(np.arange(3))).tolist() == [0, 1, 2]


def check_framework(name, convert, is_native):
    case = ARRAY_CASES[name]
    expected = plain(case.fed(EVERYTHING, 50).compute())
    called = case.make()(**case.batch(EVERYTHING, convert))
    computed = case.fed(EVERYTHING, 50, convert).compute()
    assert called.keys() == computed.keys() == expected.keys()
    for key, value in expected.items():
        assert is_native(called[key])
        np.testing.assert_allclose(as_numpy(called[key]), value, rtol=2e-6)
        np.testing.assert_allclose(computed[key], value, rtol=2e-6)


@pytest.mark.parametrize("name", ARRAY_CASES)
def test_torch(name):
    check_framework(name, torch.from_numpy, torch.is_tensor)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("name", ARRAY_CASES)
def test_torch_on_a_gpu(name):
    check_framework(name, lambda array: torch.from_numpy(array).cuda(), lambda value: value.is_cuda)


@pytest.mark.parametrize("name", ARRAY_CASES)
def test_dlpack(name):
    check_framework(name, DLPackOnly, lambda value: isinstance(value, float | np.ndarray))


@pytest.mark.heavy
@pytest.mark.parametrize("name", ARRAY_CASES)
def test_jax(name):
    import jax

    check_framework(name, jax.numpy.asarray, lambda value: isinstance(value, jax.Array))


@pytest.mark.heavy
@pytest.mark.parametrize("name", ARRAY_CASES)
def test_the_bare_array_api(name):
    import array_api_strict as xp

    check_framework(name, xp.asarray, lambda value: value.__array_namespace__() is xp)


def check_detection(name, convert):
    case = DETECTION_CASES[name]
    predictions, labels = (
        [{key: convert(array) for key, array in image.items()} for image in images]
        for images in (case.predictions, case.labels)
    )
    assert plain(case.make()(predictions, labels)) == plain(case.fed(EVERYTHING, 50).compute())


@pytest.mark.parametrize("convert", [torch.from_numpy, DLPackOnly, np.ndarray.tolist])
@pytest.mark.parametrize("name", DETECTION_CASES)
def test_detections_in_other_forms(name, convert):
    check_detection(name, convert)


@pytest.mark.heavy
@pytest.mark.parametrize("name", DETECTION_CASES)
def test_detections_in_jax_and_the_bare_array_api(name):
    import array_api_strict
    import jax

    check_detection(name, jax.numpy.asarray)
    check_detection(name, array_api_strict.asarray)


def slope(name):
    """A batch, a direction, and the figure's slope along it by central differences in NumPy."""
    case = CASES[name]
    batch = case.batch([0, 1, 2])
    start = batch.pop("predictions").astype(np.float64)
    direction = np.random.default_rng(0).normal(size=start.shape)
    ahead, behind = (sum(case.make()(start + step * direction, **batch).values()) for step in (1e-7, -1e-7))
    return (lambda values: sum(case.make()(values, **batch).values())), start, direction, (ahead - behind) / 2e-7


@pytest.mark.parametrize("name", DIFFERENTIABLE)
def test_gradients_in_torch(name):
    figure, start, direction, expected = slope(name)
    predictions = torch.tensor(start, requires_grad=True)
    figure(predictions).backward()
    assert (predictions.grad.numpy() * direction).sum() == pytest.approx(expected, rel=1e-5)


@pytest.mark.heavy
@pytest.mark.parametrize("name", DIFFERENTIABLE)
def test_gradients_in_jax_under_jit(name):
    import jax

    figure, start, direction, expected = slope(name)
    with jax.enable_x64():
        gradient = jax.jit(jax.grad(figure))(jax.numpy.asarray(start))
    assert (np.asarray(gradient) * direction).sum() == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("name", [*DIFFERENTIABLE, "pck", "auc"])
def test_a_call_stays_on_the_device(name):
    batch = CASES[name].batch([0, 1], lambda array: torch.from_numpy(array).to("meta"))  # it has no data to copy
    assert [value.device.type for value in CASES[name].make()(**batch).values()] == ["meta"]


@pytest.mark.heavy
@pytest.mark.parametrize("name", ARRAY_CASES)
def test_nothing_is_made_on_the_default_device(name):
    import array_api_strict as xp

    device = xp.Device("device1")  # mixing it with another is an error
    figures = CASES[name].make()(**CASES[name].batch(EVERYTHING, lambda array: xp.asarray(array, device=device)))
    assert {value.device for value in figures.values()} == {device}


def test_exact_and_invalid_points_have_zero_gradient():
    predictions = torch.tensor([[[0.0, 0.0], [3.0, 4.0], [1.0, 1.0]]], requires_grad=True)
    labels = torch.tensor([[[0.0, 0.0], [0.0, 0.0], [torch.nan, torch.inf]]])
    EndPointError()(predictions, labels, valid=[[1, 1, 0]])["epe"].backward()
    np.testing.assert_allclose(predictions.grad, [[[0, 0], [0.3, 0.4], [0, 0]]], rtol=1e-6)


@pytest.mark.parametrize("name", [*DIFFERENTIABLE, "top k", "class ap", "iou"])
def test_add_holds_no_graph(name):
    batch = CASES[name].batch([0, 1], torch.from_numpy)
    leaf = batch.pop("predictions").requires_grad_()
    metric = CASES[name].make()
    metric.add(leaf * 1, **batch)
    alive = weakref.ref(leaf)
    del leaf
    gc.collect(0)
    assert alive() is None
    assert all(isinstance(value, float) for value in metric.compute().values())


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_precision_is_widened(dtype):
    assert MSE()(torch.full((1, 300, 300), 512, dtype=dtype), torch.zeros(1, 300, 300, dtype=dtype)) == {"mse": 512**2}
    scores = torch.tensor([[0.1, 0.9], [0.8, 0.2]], dtype=dtype)
    assert Accuracy((1, 2))(scores, [1, 1]) == {"top1": 0.5, "top2": 1}


@pytest.mark.parametrize("convert", [np.asarray, torch.from_numpy])
@pytest.mark.parametrize("dtype", [np.uint8, np.int8, np.int16, np.uint16, np.int32, np.uint64, np.float32])
@pytest.mark.parametrize("count", [300, 30000])
def test_narrow_class_indices_do_not_wrap(convert, dtype, count):
    if convert is torch.from_numpy and not hasattr(torch, dtype.__name__):
        pytest.skip(f"this torch has no {dtype.__name__}")
    predictions, labels = np.random.default_rng(0).integers(90, 100, (2, count))
    narrow = [convert(values.astype(dtype)) for values in (predictions, labels)]
    for metric in (MeanIoU(100, ignore_index=255), MeanIoU(100, ignore_index=-161), Accuracy(class_count=100)):
        assert plain(metric(*narrow)) == pytest.approx(metric(predictions, labels), rel=1e-12)
