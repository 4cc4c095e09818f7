"""Counts a model's parameters, bytes and FLOPs."""

import math
from pathlib import Path

from yolo_eval.backends.feeding import ImageInput
from yolo_eval.backends.formats import is_checkpoint, size_on_disk
from yolo_eval.backends.runtimes.file_formats import format_of
from yolo_eval.backends.runtimes.onnx_file import at_shape, inferred_shapes, load_onnx, read_header
from yolo_eval.commands.bench.result import ModelSize
from yolo_eval.network.graph import Network
from yolo_eval.network.shapes import count_flops, count_parameters

# The operations that have weights, and which of their inputs those are.
WEIGHT_INPUT = {"Conv": 1, "ConvInteger": 1, "QLinearConv": 3, "ConvTranspose": 1, "Gemm": 1, "MatMul": 1}
WEIGHT_INPUT |= {"MatMulInteger": 1, "QLinearMatMul": 3, "QGemm": 3}


def model_size(path: Path, original: Network | None, canvas: tuple[int, int]) -> ModelSize | None:
    """Count the file's own layers if they can be read, or else those of the checkpoint that it was made from."""
    if format_of(path).shows_layers:
        return onnx_size(path, canvas)
    if original is None:
        return None
    parameters = count_parameters(original.graph)
    weight_bytes = 4 * parameters if is_checkpoint(path) else size_on_disk(path)
    return ModelSize(parameters, weight_bytes, count_flops(original.graph, *canvas))


def onnx_size(path: Path, canvas: tuple[int, int]) -> ModelSize:
    """Parameters are all the file's initialisers. FLOPs are unknown where ONNX cannot infer a layer's shape."""
    import onnx

    image_input = ImageInput.of(read_header(path).input)
    input_shape = image_input.shape(1, *canvas)
    model = at_shape(load_onnx(path), image_input.spec.name, input_shape)
    graph = model.graph
    shapes = {tensor.name: list(tensor.dims) for tensor in graph.initializer}
    parameters = sum(map(math.prod, shapes.values()))
    weight_bytes = sum(
        math.prod(tensor.dims) * onnx.helper.tensor_dtype_to_np_dtype(tensor.data_type).itemsize
        for tensor in graph.initializer
    )
    shapes |= inferred_shapes(model)

    multiply_adds = []
    for node in (node for node in graph.node if node.op_type in WEIGHT_INPUT):
        names = (node.input[0], node.input[WEIGHT_INPUT[node.op_type]], node.output[0])
        taken, weight, given = (shapes.get(name) or [0] for name in names)
        if node.op_type == "ConvTranspose":
            multiply_adds.append(math.prod(taken) * math.prod(weight[1:]))
        else:
            multiply_adds.append(math.prod(given) * (math.prod(weight[1:]) if "Conv" in node.op_type else taken[-1]))
    return ModelSize(parameters, weight_bytes, 2 * sum(multiply_adds) // input_shape[0] if all(multiply_adds) else None)
