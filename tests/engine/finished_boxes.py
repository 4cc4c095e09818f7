"""The demo's model with NMS inside, as converters export it."""

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper
from support import DEMO_WEIGHTS

from yolo_eval.commands.export.run import InputShape, export_model
from yolo_eval.network.load import load_network


def with_nms(path, confidence, most=300, box_factor=1):
    """(1, N, 6) rows: the `most` best of those above `confidence`."""
    model = export_model(load_network(DEMO_WEIGHTS), InputShape(1, 256, 256))
    graph = model.graph

    def node(operation, *inputs, outputs=1, **attributes):
        names = []
        for each in inputs:
            if not isinstance(each, str):
                graph.initializer.append(numpy_helper.from_array(np.asarray(each), f"c{len(graph.initializer)}"))
            names.append(each if isinstance(each, str) else graph.initializer[-1].name)
        made = [f"n{len(graph.node)}.{index}" for index in range(outputs)]
        graph.node.append(helper.make_node(operation, names, made, **attributes))
        return made[-1]

    centre, size, objectness, classes = (
        node("Slice", "output0", [a], [b], [2]) for a, b in [(0, 2), (2, 4), (4, 5), (5, 10)]
    )
    half, scores = node("Mul", size, np.float32(0.5)), node("Mul", classes, objectness)
    corners = node("Concat", node("Sub", centre, half), node("Add", centre, half), axis=2)
    best = node("ReduceMax", scores, axes=[2])
    scaled = node("Mul", corners, np.float32(box_factor))
    rows = node("Concat", scaled, best, node("Cast", node("ArgMax", scores, axis=2), to=TensorProto.FLOAT), axis=2)
    by_class = node("Transpose", best, perm=[0, 2, 1])
    kept = node("NonMaxSuppression", corners, by_class, [most], np.float32([0.6]), np.float32([confidence]))
    listed = node("Gather", rows, node("Gather", kept, 2, axis=1), axis=1)
    del graph.output[:]
    graph.output.append(helper.make_tensor_value_info(listed, TensorProto.FLOAT, [1, None, 6]))
    helper.set_model_props(
        model, {entry.key: entry.value for entry in model.metadata_props} | {"output_layout": "end-to-end"}
    )
    onnx.save(model, path)
    return path
