"""Greedy suppression on ONNX Runtime, in under half of NumPy's time, for models that load that library anyway."""

import functools
from typing import Any

import numpy as np

from yolo_eval.core.records import Floats, Ints
from yolo_eval.network.to_onnx import FLOAT, INT64, NodeWriter, declare, empty_model


def greedy_on_onnx_runtime(boxes: Floats, iou: float, limit: int) -> Ints:
    """An `nms_host.Greedy`."""
    # ONNX would swap the corners of a box that is inside out. For YOLOv5 such a box is empty, and overlaps nothing.
    corners = np.hstack([boxes[:, :2], np.maximum(boxes[:, :2], boxes[:, 2:])], dtype=np.float32)
    ranks, limit = np.arange(len(boxes), 0, -1, dtype=np.float32), min(limit, len(boxes))
    inputs = {"boxes": corners[None], "scores": ranks[None, None], "limit": np.array([limit], np.int64)}
    (kept,) = _session().run(None, inputs | {"iou": np.array([iou], np.float32)})
    return kept[:, 2]


@functools.cache
def _session() -> Any:
    import onnxruntime  # the model's runtime has imported it, with its telemetry off

    model, inputs = empty_model(), {"boxes": FLOAT, "scores": FLOAT, "limit": INT64, "iou": FLOAT}
    for (name, element), axes in zip(inputs.items(), (3, 3, 1, 1), strict=True):
        declare(model.graph.input, name, element, [None] * axes)
    declare(model.graph.output, NodeWriter(model.graph).op("NonMaxSuppression", *inputs), INT64, [None, 3])
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(model.SerializeToString(), options, providers=["CPUExecutionProvider"])
