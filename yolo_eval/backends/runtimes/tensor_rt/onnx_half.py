"""Converts a float32 ONNX model to float16, for a runtime that computes in the types that the model states."""

import numpy as np
from onnx import ModelProto, TensorProto, helper, numpy_helper

_WEIGHTED = ("Conv", "ConvTranspose", "Gemm")
# These stay in float16 where all their data arrives in it. Box decoding, which float16 would round to half a pixel,
# starts with a reshape or a constant, and so remains float32.
_ON_ALL_INPUTS = ("Add", "Mul", "Concat")
_ACTIVATIONS = ("Relu", "LeakyRelu", "Sigmoid", "HardSigmoid", "HardSwish", "Softplus", "Tanh")
_ON_FIRST_INPUT = (*_ACTIVATIONS, "MaxPool", "AveragePool", "GlobalAveragePool", "Resize", "Split", "Slice")


def convert_to_half(model: ModelProto) -> None:
    """Move the layers with float32 weights, and those between them, to float16. Inputs and outputs keep their type."""
    graph = model.graph
    weights = {tensor.name: tensor for tensor in graph.initializer if tensor.data_type == TensorProto.FLOAT}
    halves: dict[str, str] = {}  # the name of each tensor's float16 copy, if it has one
    nodes = []

    def half(name: str) -> str:
        if name and name not in halves:
            halves[name] = f"{name}/fp16"
            if name in weights:
                with np.errstate(over="ignore"):  # infinite outputs make the run start again in float32
                    values = numpy_helper.to_array(weights[name]).astype(np.float16)
                graph.initializer.append(numpy_helper.from_array(values, halves[name]))
            else:
                nodes.append(helper.make_node("Cast", [name], [halves[name]], to=TensorProto.FLOAT16))
        return halves.get(name, name)

    for node in graph.node:
        data = node.input[:1] if node.op_type in _ON_FIRST_INPUT else node.input[:]
        starts = node.op_type in _WEIGHTED and node.input[1] in weights
        follows = node.op_type in (*_ON_ALL_INPUTS, *_ON_FIRST_INPUT) and all(name in halves for name in data)
        gives_indices = node.op_type == "MaxPool" and len(node.output) > 1
        if not (starts or follows) or gives_indices:
            nodes.append(node)
            continue
        node.input[: len(data)] = [half(name) for name in data]
        nodes.append(node)
        for index, name in enumerate(node.output):
            node.output[index] = halves[name] = f"{name}/fp16"
            # A runtime drops the casts that nothing reads.
            nodes.append(helper.make_node("Cast", [halves[name]], [name], to=TensorProto.FLOAT))
    converted = helper.make_graph(nodes, graph.name, [], [])
    del graph.node[:]
    graph.node.extend(converted.node)


def weight_precision(model: ModelProto) -> str:
    """Return `fp16` if any layer's weights are stored in float16, or else `fp32`."""
    halves = {tensor.name for tensor in model.graph.initializer if tensor.data_type == TensorProto.FLOAT16}
    return "fp16" if any(node.op_type in _WEIGHTED and node.input[1] in halves for node in model.graph.node) else "fp32"
