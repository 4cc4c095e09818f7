"""Every architecture, block and kind of file gives the reference's raw outputs, on every translation."""

import subprocess
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import onnx
import pytest
from architecture_cases import CASES
from graph_engines import on_onnxruntime, on_opencv, on_openvino, on_packed_torch, on_torch

from yolo_eval.network.load import load_network
from yolo_eval.network.optimise import for_cpu
from yolo_eval.network.to_onnx import to_onnx

TOLERANCE = 2e-4  # on logits of a few units; a misplaced weight moves them by tenths


@pytest.fixture(scope="module")
def made_by_reference(shared, reference_python, tmp_path_factory):
    folder = tmp_path_factory.mktemp("networks")
    script = Path(__file__).with_name("reference_networks.py")
    done = subprocess.run([reference_python, script, shared, folder], cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-3000:]
    return folder


@pytest.fixture(scope="module", params=CASES)
def case(request, made_by_reference):
    with np.load(made_by_reference / f"{request.param}.npz") as saved:
        arrays = dict(saved)
    outputs = [arrays.pop(name) for name in list(arrays) if name.startswith("arr_")]
    return SimpleNamespace(network=load_network(made_by_reference / f"{request.param}.pt"), outputs=outputs, **arrays)


def assert_close(found, expected):
    for ours, theirs in zip(found, expected, strict=True):
        assert ours.shape == theirs.shape
        np.testing.assert_allclose(ours, theirs, rtol=0, atol=TOLERANCE)


def test_outputs_depend_on_the_input_so_that_comparing_them_means_something(case):
    for first, second in case.outputs:
        assert np.abs(first - second).max() > 100 * TOLERANCE


@pytest.mark.parametrize(
    "run", [on_onnxruntime, on_torch, on_opencv, pytest.param(on_openvino, marks=pytest.mark.heavy)]
)
def test_plain_graph(case, run):
    assert_close(run(case.network.graph, case.images), case.outputs)


@pytest.mark.parametrize("run", [on_onnxruntime, on_packed_torch])
def test_optimised_graph(case, run):
    levels = case.network.levels
    best = [
        raw.reshape(2, len(v.anchors), -1, *raw.shape[2:])[:, :, 4].max(1)
        for v, raw in zip(levels, case.outputs, strict=False)
    ]
    least = float(np.median(best[0])) if levels else 0.0
    found = run(for_cpu(case.network, 1 / (1 + np.exp(-least))), case.images)
    for index, objectness in enumerate(best):
        cells, values = found[2 * index : 2 * index + 2]
        listed = np.zeros(objectness.shape, bool)
        listed[tuple(cells.T)] = True
        assert cells.dtype == np.int64 and np.array_equal(cells, np.argwhere(listed))
        assert listed[objectness >= least].all() and not listed[objectness < least - 0.011].any()
        assert_close([values], [case.outputs[index].transpose(0, 2, 3, 1)[listed]])
    assert_close(found[2 * len(levels) :], case.outputs[len(levels) :])


def test_description(case):
    network = case.network
    assert network.names == case.names.tolist() and network.class_count == len(case.names)
    assert network.stride == max(case.stride, 32)
    boxes = []
    for level, raw in zip(network.levels, case.outputs, strict=False):
        ny, nx = raw.shape[2:]
        columns = 5 + network.class_count + network.coefficients
        twice = 2 / (1 + np.exp(-raw.reshape(2, -1, columns, ny * nx).transpose(0, 1, 3, 2)[..., :4]))
        centres = (twice[..., :2] - 0.5 + np.argwhere(np.ones((ny, nx)))[:, ::-1]) * level.stride
        boxes.append(np.concatenate([centres, twice[..., 2:] ** 2 * level.anchors[:, None]], 3).reshape(2, -1, 4))
    if network.kind != "classify":
        np.testing.assert_allclose(np.concatenate(boxes, 1), case.rows[..., :4], rtol=1e-5, atol=1e-4)


def test_onnx_is_valid_and_declares_true_shapes(case):
    onnx.checker.check_model(to_onnx(for_cpu(case.network, 0.001)), full_check=True)
    model = onnx.load_from_string(to_onnx(case.network.graph, case.images.shape))
    onnx.checker.check_model(model, full_check=True)
    declared = [tuple(size.dim_value for size in value.type.tensor_type.shape.dim) for value in model.graph.output]
    assert declared == [output.shape for output in case.outputs]
