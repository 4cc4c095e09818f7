"""A real ONNX classifier whose answers are known: it names the nearest corner of the colour cube."""

import itertools

import cv2
import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

# In RGB order as binary digits, which is not the order of the names.
NAMES = ["black", "blue", "green", "cyan", "red", "magenta", "yellow", "white"]
CORNERS = np.array(list(itertools.product((0, 1), repeat=3)))


def save_model(path, names=NAMES, softmax=False, batch="batch"):
    """Red outweighs green, and green blue, so a colour's eight classes have no ties."""
    weights = ((2 * CORNERS - 1) * (4, 2, 1)).T.astype(np.float32) / 8
    nodes = [
        helper.make_node("GlobalAveragePool", ["images"], ["pooled"]),
        helper.make_node("Flatten", ["pooled"], ["colour"]),
        helper.make_node("MatMul", ["colour", "weights"], ["logits"]),
        helper.make_node("Softmax" if softmax else "Identity", ["logits"], ["output"]),
    ]
    graph = helper.make_graph(
        nodes,
        "colours",
        [helper.make_tensor_value_info("images", TensorProto.FLOAT, [batch, 3, 32, 32])],
        [helper.make_tensor_value_info("output", TensorProto.FLOAT, [batch, len(CORNERS)])],
        [numpy_helper.from_array(weights, "weights")],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 13)], ir_version=8)
    helper.set_model_props(model, {"names": repr(names)} if names else {})
    onnx.save(model, path)
    return path


def paint(path, colour="red"):
    path.parent.mkdir(parents=True, exist_ok=True)
    pixels = np.full((40, 48, 3), CORNERS[NAMES.index(colour)][::-1] * 255, np.uint8)
    path.write_bytes(cv2.imencode(path.suffix, pixels)[1].tobytes())
