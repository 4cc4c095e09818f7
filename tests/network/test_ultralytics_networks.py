"""Every block and head gives Ultralytics' own outputs, layer by layer, on every translation."""

import subprocess
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import onnx
import pytest
import torch
from graph_engines import on_onnxruntime, on_opencv, on_openvino, on_packed_torch, on_torch
from support import model_options

from yolo_eval.backends.checkpoints.outputs import OutputReader
from yolo_eval.backends.runtimes.onnx_runtime import OnnxRuntime
from yolo_eval.commands.export.run import InputShape, export_model
from yolo_eval.network.load import load_network
from yolo_eval.network.optimise import for_cpu
from yolo_eval.network.shapes import infer_shapes
from yolo_eval.network.to_torch import to_torch
from yolo_eval.ops.boxes import centres_to_corners
from yolo_eval.ops.heads import join_rows

ONE_TO_ONE = ".one-to-one"
CORE = [
    *("yolov8n.pt", "yolo11n-seg.pt", "yolo11n-pose.pt", "yolo11n-obb.pt", "weather-cls.pt", f"yolo26n.pt{ONE_TO_ONE}"),
    *("yolov8n-p6", "yolov9t", f"yolov10n{ONE_TO_ONE}", "yolo12n", "yolo26n-seg", "yolo26n-obb", "yolo26n-cls"),
    f"yolo26n-pose+fused+one-to-one{ONE_TO_ONE}",
]
TASKS = ("-seg", "-pose", "-obb", "-cls")
HEAVY = [
    *("yolov5nu.pt", "yolo26n.pt", "yolov3-tiny", "yolov5n-p6", "yolov6n", "yolov9c-seg", "yolov9e", "yolo12l"),
    *(f"yolov8n{kind}" for kind in (*TASKS, "-p2", "-ghost", "-ghost-p2", "-ghost-p6", "-seg-p6", "-pose-p6")),
    *("yolov8n-cls-resnet50", "yolov10n", "yolo26n-pose", "yolo26n-p2", "yolo26n-p6"),
    *(f"yolo12n{task}" for task in TASKS),
    *(f"yolo26n{task}{ONE_TO_ONE}" for task in TASKS[:3]),
    *(f"{name}+fused" for name in ("yolov9t", "yolov10s", "yolo12n", "yolo26n-seg", "yolo11n-pose.pt")),
    f"yolov10s+fused+one-to-one{ONE_TO_ONE}",
]
# These add no block to those above, and are slow.
LARGER = [
    *(f"yolo{version}{size}" for version in ("v5", "v8", "v10", "11", "26") for size in "smlx"),
    *("yolov3", "yolov3-spp", "yolov6s", "yolov9s", "yolov9m", "yolov9c", "yolov9e-seg", "yolov10b"),
    *("yolo12s", "yolo12m", "yolo12x", "yolo11m-seg", "yolo26m-seg"),
]
# Of a tensor's largest value. Rounding reaches a few 1e-5 of it in an untrained network, and a misplaced weight 0.1.
LAYER_TOLERANCE = 2e-4
PIXELS, SCORE = 0.02, 1e-4


@pytest.fixture(scope="module")
def made(shared, reference_python, tmp_path_factory):
    """Makes a case's files, with those of all the core if it is one of them, since starting takes seconds."""
    folder = tmp_path_factory.mktemp("networks")

    def make(name):
        if not (folder / f"{name}.npz").exists():
            stems = [each.removesuffix(ONE_TO_ONE) for each in (CORE if name in CORE else [name])]
            command = [reference_python, Path(__file__).with_name("ultralytics_networks.py"), shared, folder, *stems]
            done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
            assert done.returncode == 0, done.stderr[-3000:]
        return folder / f"{name.removesuffix(ONE_TO_ONE)}.built.pt", folder / f"{name}.npz"

    return make


@pytest.fixture(scope="module", params=[*CORE, *(pytest.param(name, marks=pytest.mark.heavy) for name in HEAVY)])
def case(request, made):
    return read_case(request.param, *made(request.param))


def read_case(name, weights, arrays):
    # A file that has lost its other branches needs no asking.
    network = load_network(weights, one_to_one=name.endswith(ONE_TO_ONE) and "+" not in name)
    assert network.one_to_one == name.endswith(ONE_TO_ONE)
    with np.load(arrays) as saved:
        saved = {"prototypes": None, **saved}
    layers = {int(key.removeprefix("layer")): saved.pop(key) for key in list(saved) if key.startswith("layer")}
    return SimpleNamespace(network=network, layers=layers, **saved)


def assert_alike(ours, theirs):
    assert ours.shape == theirs.shape
    np.testing.assert_allclose(ours, theirs, rtol=0, atol=LAYER_TOLERANCE * np.abs(theirs).max())


def assert_same_rows(network, ours, theirs, scores):
    """Rows of a box, `scores` columns of scores, and extras."""
    assert ours.shape == theirs.shape
    np.testing.assert_allclose(ours[:, :4], theirs[:, :4], rtol=0, atol=PIXELS)
    np.testing.assert_allclose(ours[:, 4 : 4 + scores], theirs[:, 4 : 4 + scores], rtol=0, atol=SCORE)
    extras = np.full(ours.shape[1] - 4 - scores, 10 * SCORE)
    if network.keypoint_shape:
        extras.reshape(network.keypoint_shape)[:, :2] = PIXELS
    assert (np.abs(ours - theirs)[:, 4 + scores :] <= extras).all()


def assert_same_detections(network, ours, theirs):
    """Nearly equal scores may come in either order, so each of theirs is looked for among ours."""
    distances = np.abs(ours[None, :, :4] - theirs[:, None, :4]).max(2) + 1000 * (ours[:, 5] != theirs[:, 5:6])
    assert_same_rows(network, ours[distances.argmin(1)], theirs, scores=2)


def assert_prediction(case, prediction):
    network, expected = case.network, case.output[0]
    if network.kind == "classify":
        odds = np.exp(np.asarray(prediction.logits[0]))
        np.testing.assert_allclose(odds / odds.sum(), expected, rtol=1e-3)
        return
    rows = np.asarray(join_rows(prediction.heads, -1)[1])
    assert rows.dtype == np.float32 and (rows[:, 4] == 1).all()
    assert prediction.suppressed == network.one_to_one
    boxes, scores, extras = np.split(np.delete(rows, 4, axis=1), [4, 4 + network.class_count], axis=1)
    assert prediction.extra_columns == extras.shape[1] - network.coefficients
    if network.one_to_one:
        cells, classes = np.unravel_index(np.argsort(-scores, axis=None)[:600], scores.shape)
        boxes = boxes if network.kind == "obb" else centres_to_corners(boxes)
        listed = np.column_stack([boxes[cells], scores[cells, classes], classes, extras[cells]])
        np.testing.assert_allclose(listed[:300, 4], expected[:, 4], rtol=0, atol=SCORE)
        assert_same_detections(network, listed, expected)
    else:
        assert_same_rows(network, np.hstack([boxes, scores, extras]), expected.T, network.class_count)
    assert (prediction.prototypes is None) == (case.prototypes is None)
    if case.prototypes is not None:
        assert_alike(np.asarray(prediction.prototypes), case.prototypes)


@pytest.mark.parametrize("run", [on_onnxruntime, on_torch, pytest.param(on_openvino, marks=pytest.mark.heavy)])
def test_every_layer_and_the_result(case, run):
    graph = case.network.graph
    last = {int(node.name.split(".")[1]): node.name for node in graph.nodes}
    ends = {index: name for index, name in last.items() if index in case.layers}
    assert len(ends) >= len(case.layers) - 1  # an identity has no node
    outputs = run(graph.with_outputs([*ends.values(), *graph.outputs]), case.input)
    for index, ours in zip(ends, outputs, strict=False):
        assert_alike(ours, case.layers[index])
    assert_prediction(case, OutputReader(case.network, sparse=False)(outputs[len(ends) :]))


@pytest.mark.heavy
def test_opencv(case):
    assert_prediction(case, OutputReader(case.network, sparse=False)(on_opencv(case.network.graph, case.input)))


def test_decoding_on_torch(case):
    outputs = [torch.from_numpy(output) for output in on_onnxruntime(case.network.graph, case.input)]
    assert_prediction(case, OutputReader(case.network, sparse=False, place=torch.tensor)(outputs))


@pytest.mark.parametrize("run", [on_onnxruntime, on_packed_torch])
def test_optimised_graph_gives_the_same_rows_where_a_class_passes(case, run):
    network, images = case.network, np.concatenate([case.input, case.input[..., ::-1]])
    plain = OutputReader(network, sparse=False)(on_onnxruntime(network.graph, images))
    if network.kind == "classify":
        assert_alike(run(for_cpu(network, 0.001), images)[0], plain.logits)
        return
    scores = slice(5, 5 + network.class_count)
    threshold = float(np.quantile(join_rows(plain.heads, -1)[1][:, scores].max(1), 0.9))
    sparse = OutputReader(network, sparse=True)(run(for_cpu(network, threshold), images))
    for ours, theirs in zip(sparse.heads, plain.heads, strict=True):
        listed = np.zeros_like(theirs.logits[:, 0], bool)
        listed[tuple(ours.cells.T)] = True
        assert np.array_equal(ours.cells, np.argwhere(listed))
        listed, rows = listed.ravel(), theirs.rows_above(-1)[1]
        best, least = theirs.logits.max(1).ravel(), np.log(threshold / (1 - threshold))
        assert listed[best >= least].all() and not listed[best < least - 0.011].any()
        assert_same_rows(network, ours.rows_above(-1)[1], rows[listed], 1 + network.class_count)
    if network.coefficients:
        assert_alike(sparse.prototypes, plain.prototypes)


@pytest.mark.parametrize("dynamic", [False, True])
def test_export_has_ultralytics_outputs(case, dynamic):
    network = case.network
    model = export_model(network, InputShape(1, *case.input.shape[2:], dynamic))
    onnx.checker.check_model(model, full_check=True)
    runtime = OnnxRuntime(model.SerializeToString(), model_options(device="cpu"), threads=1)
    ours, *prototypes = runtime.run(case.input)
    assert ours.shape == case.output.shape and (dynamic or runtime.outputs[0].shape == ours.shape)
    if network.kind == "classify":
        np.testing.assert_allclose(ours, case.output, rtol=1e-3)
    elif network.one_to_one:
        np.testing.assert_allclose(ours[0, :, 4], case.output[0, :, 4], rtol=0, atol=SCORE)
        assert_same_detections(network, ours[0], case.output[0, :250])  # a near tie may change the last places
    else:
        assert_same_rows(network, ours[0].T, case.output[0].T, network.class_count)
    assert len(prototypes) == (case.prototypes is not None)
    for each in prototypes:
        assert_alike(each, case.prototypes)


@pytest.mark.heavy
def test_a_gpu_could_capture_the_graph_since_it_never_looks_at_values(case):
    graph = case.network.graph
    images = torch.empty(2, 3, 64, 64, device="meta", dtype=torch.float16).to(memory_format=torch.channels_last)
    outputs = to_torch(graph).to("meta", torch.float16)(images)
    shapes = infer_shapes(graph, 64, 64)
    assert [output.shape[1:] for output in outputs] == [shapes[name] for name in graph.outputs]


@pytest.mark.heavy
@pytest.mark.parametrize("name", LARGER)
def test_larger_sizes(made, name):
    case = read_case(name, *made(name))
    test_every_layer_and_the_result(case, on_torch)
    outputs = on_onnxruntime(for_cpu(case.network, 0), case.input)
    assert_prediction(case, OutputReader(case.network, sparse=True)(outputs))
