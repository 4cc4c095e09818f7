"""Calls a model once, outside the validation loop, to time it or to get all its outputs for `bench` and `compare`."""

import time
from collections.abc import Sequence
from typing import Any

import numpy as np

from yolo_eval.backends.converted.layouts import Listed, TableHead
from yolo_eval.backends.protocol import Backend
from yolo_eval.core.records import Floats, Ints, Pixels
from yolo_eval.ops.arrays import softmax, to_host
from yolo_eval.ops.heads import OBJECTNESS, join_rows


def timed_call(backend: Backend, inputs: Any) -> float:
    """Return the seconds from a prepared input to the finished output."""
    backend.synchronize()
    start = time.perf_counter()
    backend.infer(inputs)
    backend.synchronize()
    return time.perf_counter() - start


def output_parts(backend: Backend, image: Pixels) -> dict[str, Floats]:
    """Return the model's outputs for one image, by their displayed names. Rows are in one order for all formats."""
    prediction = backend.infer(backend.prepare(image))
    if prediction.logits is not None:
        return {"class probabilities": softmax(to_host(prediction.logits))}
    head = prediction.heads[0]
    if isinstance(head, TableHead) and (isinstance(head.layout, Listed) or not head.layout.box_format):
        return {}  # listed boxes do not correspond to another model's rows one to one, and others cannot be read yet
    rows = to_host(join_rows(prediction.heads, -np.inf)[1])
    rows = rows[_by_level_anchor_cell(rows, image.shape[1:3])]
    end = OBJECTNESS + 1 + backend.info.class_count
    parts = {"boxes": rows[:, :4], "objectness": rows[:, OBJECTNESS], "class scores": rows[:, OBJECTNESS + 1 : end]}
    if prediction.prototypes is not None:
        parts |= {"mask coefficients": rows[:, end:], "prototypes": to_host(prediction.prototypes).copy()}
    elif shape := backend.info.keypoint_shape:
        points = rows[:, end:].reshape(-1, *shape)
        parts |= {"keypoints": points[..., :2]} | ({"visibility": points[..., 2]} if shape[1] == 3 else {})
    elif prediction.extra_columns:
        parts["angles"] = rows[:, end:]
    return parts


def _by_level_anchor_cell(rows: Floats, canvas: Sequence[int], anchors: int = 3) -> Ints:
    """Return the indices that sort `rows` as in ONNX exports. TFLite exports order them by level, cell and anchor."""
    order = np.arange(len(rows))
    for finest in (8, 4):
        sizes = [anchors * (canvas[0] // stride) * (canvas[1] // stride) for stride in finest * 2 ** np.arange(6)]
        if len(rows) in (ends := np.cumsum(sizes)):
            levels = np.split(order, ends[ends < len(rows)])
            reordered = np.concatenate([level.reshape(-1, anchors).T.ravel() for level in levels])
            # In the right order the first anchor's rows sweep the whole canvas; in the wrong one, its top third.
            return reordered if rows[: sizes[0] // anchors, 1].mean() < 0.7 * rows[:, 1].mean() else order
    return order
