"""Each runtime against torch on a real converted file, and what each refuses."""

import ctypes.util
import importlib.util
import os
import subprocess
import sys
import threading
import zipfile

import cv2
import numpy as np
import pytest
from converted_support import all_rows, assert_same_rows, open_model, photos, predict
from support import DEMO_WEIGHTS, ROOT, model_options

from yolo_eval.backends.converted.exported import open_exported
from yolo_eval.backends.load import open_backend
from yolo_eval.backends.protocol import Streams
from yolo_eval.backends.runtimes.open_vino import available_precisions, import_openvino
from yolo_eval.backends.runtimes.pool import RuntimePool
from yolo_eval.backends.runtimes.registry import open_runtime
from yolo_eval.backends.runtimes.torchscript import frozen_without_tf32
from yolo_eval.core.errors import InputError
from yolo_eval.core.threads import ordered_map
from yolo_eval.network.load import load_network
from yolo_eval.network.to_onnx import to_onnx
from yolo_eval.network.to_torch import to_torch

heavy = pytest.mark.heavy
OPENVINO = pytest.param("openvino", marks=heavy)
needs_tensorrt = pytest.mark.skipif(
    not (importlib.util.find_spec("tensorrt") and ctypes.util.find_library("cuda")), reason="needs TensorRT and a GPU"
)
ONNX_ENGINES = ["onnxruntime", "opencv", OPENVINO, pytest.param("tensorrt", marks=[heavy, needs_tensorrt])]


@pytest.fixture(autouse=True)
def opencv_threads_restored():
    before = cv2.getNumThreads()
    yield
    cv2.setNumThreads(before)


@pytest.fixture(scope="module")
def square(shared):
    """A 640x640 photograph, and torch's rows for it."""
    import torch

    from yolo_eval.ops.heads import RawLevel, join_rows

    image, network = photos(shared, 1, 640, 640), load_network(shared / "weights/yolov5n.pt")
    with torch.no_grad():
        outputs = to_torch(network.graph)(torch.from_numpy(image).permute(0, 3, 1, 2) / 255)
    cells = [np.moveaxis(output.numpy().reshape(1, 3, 85, *output.shape[2:]), 2, -1) for output in outputs]
    heads = [RawLevel(values, level.anchors, level.stride) for values, level in zip(cells, network.levels, strict=True)]
    return image, join_rows(heads, -1)[1][None]


@pytest.fixture
def openvino_folder(exports, tmp_path):
    openvino, folder = import_openvino(), tmp_path / "detect_openvino_model"
    openvino.save_model(openvino.Core().read_model(exports / "detect.onnx"), folder / "detect.xml", False)
    return folder


@pytest.mark.parametrize("engine", ONNX_ENGINES)
@pytest.mark.parametrize("file", ["detect.onnx", "dynamic.onnx"])
def test_onnx_detector(exports, images, torch_rows, engine, file):
    backend = open_model(exports / file, engine=engine, imgsz=320)
    assert (backend.info.engine, backend.info.precision, backend.info.names[0]) == (engine, "fp32", "person")
    assert_same_rows(all_rows(backend, images[:2]), torch_rows[:2], 320)


@pytest.mark.parametrize("engine", [*ONNX_ENGINES, "torch"])
def test_every_output_of_a_segmenter(exports, images, engine):
    file = "segment.torchscript" if engine == "torch" else "segment.onnx"
    backend, expected = open_model(exports / file, engine=engine, trust_code=True), np.load(exports / "segment.npz")
    assert_same_rows(all_rows(backend, images[:1]), expected["rows"][:1], 320)
    np.testing.assert_allclose(predict(backend, images[:1]).prototypes, expected["prototypes"][:1], atol=1e-4)
    backend.close()


@pytest.mark.parametrize("engine", ONNX_ENGINES)
def test_a_checkpoint_as_bytes(shared, images, engine):
    import torch

    graph, batch = load_network(shared / "weights/yolov5n.pt").graph, images.transpose(0, 3, 1, 2) / np.float32(255)
    with torch.no_grad():
        expected = to_torch(graph)(torch.from_numpy(batch))
    found = open_runtime(engine, to_onnx(graph), model_options(), 1).run(np.ascontiguousarray(batch))
    for ours, theirs in zip(found, expected, strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-3)


@pytest.mark.parametrize("engine", ["onnxruntime", "opencv", OPENVINO])
def test_float16_input(shared, square, engine):
    image, expected = square
    rows = all_rows(open_model(shared / "weights/yolov5n-fp16.onnx", engine=engine), image)
    assert_same_rows(rows, expected, 640, mean=4e-3, most=2e-2)  # OpenCV's limits for FP16


def test_torchscript_needs_trust(exports, images, torch_rows):
    with pytest.raises(InputError, match=r"holds code.*--trust-code.*YOLO_EVAL_TRUST_CODE=1"):
        open_model(exports / "detect.torchscript")
    backend = open_model(exports / "detect.torchscript", trust_code=True, device="cpu")
    assert (backend.info.format, backend.info.input_size, backend.info.names[0]) == ("jit", (192, 320), "person")
    assert_same_rows(all_rows(backend, images[:1]), torch_rows[:1], 320)
    backend.close()


@pytest.mark.filterwarnings("ignore:.*torch.jit.*deprecated")
def test_a_traces_own_tf32_switch_is_turned_off(exports, images):
    import torch

    def switches(graph):
        return {node.inputsAt(12).toIValue() for node in graph.findAllNodes("aten::_convolution")}

    traced = torch.jit.load(exports / "detect.torchscript").eval()
    frozen, batch = frozen_without_tf32(traced), torch.from_numpy(images[:2]).permute(0, 3, 1, 2) / 255
    assert (switches(traced.inlined_graph), switches(frozen.graph)) == ({True}, {False})
    torch.testing.assert_close(frozen(batch), traced(batch))


@heavy
def test_openvino_folder_and_its_yaml(openvino_folder, images, torch_rows):
    backend = open_model(openvino_folder)
    assert (backend.info.format, backend.info.engine, backend.info.names) == ("xml", "openvino", None)
    assert_same_rows(all_rows(backend, images[:2]), torch_rows[:2], 320)
    sidecar = openvino_folder / "detect.yaml"
    sidecar.write_text("stride: 64\nnames:\n" + "".join(f"  {index}: no\n" for index in range(80)))
    info = open_model(openvino_folder / "detect.xml").info
    assert (info.stride, info.names) == (64, ["no"] * 80)
    sidecar.write_text("a: &a [1, 1]\nanchors: [*a, *a]\n")
    with pytest.raises(InputError, match="without aliases"):
        open_model(openvino_folder)
    (openvino_folder / "detect.bin").unlink()
    with pytest.raises(InputError, match=r"cannot read .*detect\.bin"):
        open_model(openvino_folder)


@heavy
def test_openvino_uses_bf16_only_when_asked(exports, images, torch_rows):
    if "bf16" not in available_precisions():
        with pytest.raises(InputError, match="not --precision bf16"):
            open_model(exports / "detect.onnx", engine="openvino", precision="bf16")
        return
    backend = open_model(exports / "detect.onnx", engine="openvino", precision="bf16")
    assert backend.info.precision == "bf16"
    assert 1e-5 < np.abs(all_rows(backend, images[:2]) - torch_rows[:2])[..., 4:].mean() < 4e-3


def by_cell_then_anchor(rows):
    """torch's rows in the order of YOLOv5's TFLite exports."""
    levels = np.split(rows[0], [3 * 80 * 80, 3 * (80 * 80 + 40 * 40)])
    return np.concatenate([level.reshape(3, -1, 85).swapaxes(0, 1).reshape(-1, 85) for level in levels])[None]


@heavy
def test_tflite_float(shared, square):
    image, expected = square
    backend = open_model(shared / "weights/yolov5n-fp16.tflite")
    assert (backend.info.engine, backend.info.class_count, backend.info.names) == ("litert", 80, None)
    assert_same_rows(all_rows(backend, image), by_cell_then_anchor(expected), 640, mean=4e-3, most=2e-2)


@heavy
def test_tflite_quantised_with_appended_metadata(shared, square, tmp_path):
    image, expected = square
    path = tmp_path / "named.tflite"
    path.write_bytes((shared / "weights/yolov5n-int8.tflite").read_bytes())
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr("meta.txt", str({"stride": 32, "names": {index: f"c{index}" for index in range(80)}}))
    backend = open_model(path)
    assert (backend.info.precision, backend.info.names[79]) == ("int8", "c79")
    expected = by_cell_then_anchor(expected)
    confident = expected[..., 4] > 0.25
    error = np.abs(all_rows(backend, image) - expected)[confident]
    assert np.median(error[:, :2]) < 640 * 0.0045  # one step of the output's scale
    assert np.median(error[:, 4]) < 0.1


@pytest.mark.parametrize("engine", ["onnxruntime", "opencv", OPENVINO])
def test_streams_do_not_see_each_others_images(exports, images, torch_rows, engine):
    backend = open_exported(exports / "detect.onnx", model_options(engine=engine), Streams(3, 1))
    found = ordered_map(lambda index: all_rows(backend, images[None, index])[0], [0, 1, 2] * 3, threads=3)
    assert_same_rows(np.stack(list(found)), np.tile(torch_rows, (3, 1, 1)), 320)


def test_a_finished_thread_leaves_its_runtime_to_the_next(exports):
    opened = []

    def open_one():
        opened.append(open_runtime("opencv", exports / "segment.onnx", model_options(), 1))
        return opened[-1]

    cv2.setNumThreads(2)
    pool, results = RuntimePool(open_one, Streams(2, 1)), []
    for _ in range(3):
        thread = threading.Thread(target=lambda: results.append(pool.run(np.zeros((1, 3, 192, 320), np.float32))))
        thread.start()
        thread.join()
    pool.close()
    assert (len(results), len(opened), cv2.getNumThreads()) == (3, 1, 2)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"providers": ["NoSuch"]}, "has no nosuch provider, only .*cpu"),
        ({"providers": ["cpu"], "device": "0"}, "--device 0 contradicts --providers cpu"),
        ({"precision": "bf16"}, "runs this model in fp32, not --precision bf16"),
        ({"device": "mps"}, "does not take --device mps"),
        ({"dnn": True, "dnn_backend": "cuda"}, "has no --dnn-backend cuda with --dnn-target cpu, only .*opencv: cpu"),
        ({"dnn": True, "dnn_target": "fpga"}, "has no --dnn-backend default with --dnn-target fpga"),
        ({"dnn": True, "device": "0"}, "choose with --dnn-backend and --dnn-target"),
        ({"dnn": True, "engine": "openvino"}, "contradicts --engine openvino"),
        ({"engine": "litert"}, "--engine litert does not open yolov5n.onnx; use onnxruntime or opencv"),
    ],
)
def test_a_request_that_cannot_be_met_is_not_replaced(shared, settings, message):
    with pytest.raises(InputError, match=message):
        open_model(shared / "weights/yolov5n.onnx", **settings)


@pytest.mark.parametrize("engine", ["litert", "paddle", "tensorflow", "ncnn", "triton", "tpu-mlir"])
def test_an_engine_that_takes_no_onnx_refuses_a_checkpoint(engine):
    with pytest.raises(InputError, match=f"^--engine {engine} does not run a checkpoint; use torch or onnxruntime"):
        open_backend([DEMO_WEIGHTS], model_options(engine=engine))


def test_a_gpu_that_is_not_there_is_an_error(shared):
    with pytest.raises(InputError, match=r"onnxruntime-gpu|could not start|cannot load"):
        open_model(shared / "weights/yolov5n.onnx", device="63")


def test_choices_that_can_be_met(exports):
    assert open_model(exports / "detect.onnx", providers=["CPUExecutionProvider"]).info.device == "cpu"
    assert open_model(exports / "detect.onnx", dnn=True, dnn_backend="opencv").info.engine == "opencv"


@pytest.mark.parametrize(
    ("file", "library", "package"),
    [
        ("m.onnx", "onnxruntime", "onnxruntime"),
        ("m.tflite", "ai_edge_litert", "ai-edge-litert"),
        ("m.xml", "openvino", "openvino"),
        ("m.engine", "tensorrt", "tensorrt"),
    ],
)
def test_a_missing_runtime_names_its_install_command(tmp_path, monkeypatch, file, library, package):
    monkeypatch.setitem(sys.modules, library, None)  # Python's way to say that a module is not there
    for name in (file, "m.bin"):
        (tmp_path / name).write_bytes(b"weights")
    with pytest.raises(InputError, match=f"is not installed: pip install {package}$"):
        open_model(tmp_path / file)


@pytest.mark.parametrize(
    ("file", "engine", "unwanted"),
    [
        ("yolov5n.onnx", "onnxruntime", "torch onnx"),
        pytest.param("yolov5n.onnx", "openvino", "torch openvino_telemetry", marks=heavy),
        pytest.param("yolov5n-int8.tflite", "litert", "torch onnx", marks=heavy),
    ],
)
def test_no_telemetry_and_no_needless_imports(shared, tmp_path, file, engine, unwanted):
    script = f"""
import sys
from pathlib import Path
from yolo_eval.backends.converted.exported import ModelOptions, Streams, open_exported
from yolo_eval.core.settings import Settings
open_exported(Path(sys.argv[1]), Settings(engine={engine!r}).part(ModelOptions), Streams(1, 1))
print(*(name for name in {unwanted.split()} if name in sys.modules))
"""
    # Both libraries keep quiet by themselves where `CI` is set.
    environment = {"HOME": str(tmp_path), "PATH": os.environ["PATH"], "PYTHONPATH": str(ROOT)}
    command = [sys.executable, "-c", script, shared / "weights" / file]
    done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert (done.returncode, done.stdout.strip()) == (0, ""), done.stderr
    assert list(tmp_path.iterdir()) == [], "telemetry keeps an identifier under the home folder"
