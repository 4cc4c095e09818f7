"""A graph's outputs on each translation and runtime."""

import cv2
import numpy as np
import torch
from support import model_options

from yolo_eval.backends.runtimes.onnx_runtime import OnnxRuntime
from yolo_eval.network.to_onnx import to_onnx
from yolo_eval.network.to_torch import to_torch


def on_onnxruntime(graph, images):
    return OnnxRuntime(to_onnx(graph), model_options(device="cpu"), threads=1).run(images)


def on_torch(graph, images, packed=False):
    threads = torch.get_num_threads()
    torch.set_num_threads(1)  # on a busy machine, threads wait for one another at every small layer
    try:
        return [output.numpy() for output in to_torch(graph, packed=packed)(torch.from_numpy(images))]
    finally:
        torch.set_num_threads(threads)


def on_packed_torch(graph, images):
    return on_torch(graph, images, packed=True)


def on_opencv(graph, images):
    model = cv2.dnn.readNetFromONNX(np.frombuffer(to_onnx(graph, images.shape), np.uint8))
    model.setInput(images)
    return model.forward(graph.outputs)


def on_openvino(graph, images):
    from yolo_eval.backends.runtimes.open_vino import import_openvino

    core = import_openvino().Core()
    model = core.compile_model(core.read_model(to_onnx(graph)), "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
    return model(images).to_tuple()
