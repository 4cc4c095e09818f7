"""The tensors inside an ONNX model under the checkpoint's layer names, and a way to read them."""

import copy
import math
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

import onnx
from onnx import TensorProto, helper

from yolo_eval.backends.options import ModelOptions
from yolo_eval.backends.runtimes.onnx_file import at_shape, inferred_shapes
from yolo_eval.backends.runtimes.protocol import Runtime
from yolo_eval.backends.runtimes.registry import open_runtime
from yolo_eval.core.settings import Settings
from yolo_eval.core.threads import usable_cores

# torch names a tensor after the modules that lead to it: /model.2/m/m.0/cv1/act/Mul_output_0.
_TORCH_NAME = re.compile(r"/(?P<scopes>.+)/(?P<operator>[A-Za-z]+)_output_0")
# Our own export names a layer's output after the layer, and what lies between with a slash.
_LAYER_NAME = re.compile(r"model\.\d+[\w.]*")
# The operators that end a torch module. Before them come only its parts, such as the Sigmoid of a SiLU.
_ENDINGS = {"Conv", "ConvTranspose", "Gemm", "MaxPool", "Resize", "GlobalAveragePool", "BatchNormalization"}
_ACTIVATIONS = {"Mul", "HardSwish", "LeakyRelu", "Relu", "Clip", "Mish"}
_QUANTISED = "_quantized"  # ONNX Runtime's suffix for a tensor that only exists as integers


@dataclass(frozen=True)
class Tap:
    """Where a tensor's values are, as the next layer gets them."""

    tensor: str
    quantisation: tuple[str, ...] = ()  # the names of its scale and zero point, if it holds integers


def layer_name(tensor: str) -> str | None:
    """The layer whose output `tensor` is, as a checkpoint's graph names it."""
    if _LAYER_NAME.fullmatch(tensor):
        return tensor
    if not (match := _TORCH_NAME.fullmatch(tensor)):
        return None
    scopes, operator = match["scopes"].split("/"), match["operator"]
    # A Sequential's children repeat its name: m/m.0.
    path = ".".join(scope for scope, inner in pairwise([*scopes, ""]) if not inner.startswith(f"{scope}."))
    if operator in _ENDINGS or (operator in _ACTIVATIONS and scopes[-1].startswith("act")):
        return path
    return {"Add": f"{path}.add", "Concat": f"{path}.cat"}.get(operator)


def _in_running_order(nodes: Sequence[onnx.NodeProto]) -> Iterator[onnx.NodeProto]:
    """The file's order, but with no node before its inputs: converters to FP16 put their casts at the end."""
    makers = {output: index for index, node in enumerate(nodes) for output in node.output if output}
    waiting, placed = list(reversed(range(len(nodes)))), set[int]()
    while waiting:
        index = waiting.pop()
        if needed := {makers[name] for name in nodes[index].input if name in makers} - placed:
            waiting += [index, *needed]
        elif index not in placed:
            placed.add(index)
            yield nodes[index]


class Inspected:
    """An ONNX model's tensors that carry the image, by name and in the order of its nodes."""

    def __init__(self, model: onnx.ModelProto) -> None:
        self.model, graph = model, model.graph
        constants = {tensor.name for tensor in graph.initializer}
        self.input = next(value for value in graph.input if value.name not in constants)
        self.taps: dict[str, Tap] = {}
        self.parents: dict[str, list[str]] = {}  # the image's tensors that each was computed from
        self._weights: dict[str, str] = {}
        carrying = {self.input.name}
        origins: dict[str, str] = {}  # a QuantizeLinear's or DequantizeLinear's output -> its input
        for node in _in_running_order(graph.node):
            if node.op_type in ("QuantizeLinear", "DequantizeLinear"):
                origins[node.output[0]] = origins.get(node.input[0], node.input[0])
            if node.op_type == "Shape" or carrying.isdisjoint(node.input):
                continue
            parents = [origins.get(name, name).removesuffix(_QUANTISED) for name in node.input if name in carrying]
            carrying.update(node.output)
            for output in filter(None, node.output):
                stem = output.removesuffix(_QUANTISED)
                self.parents.setdefault(stem, parents)
                quantisation: tuple[str, ...] = (f"{stem}_scale", f"{stem}_zero_point")
                if not constants.issuperset(quantisation):  # pooling and resizing keep their input's
                    quantisation = self.taps.get(node.input[0].removesuffix(_QUANTISED), Tap("")).quantisation
                if stem != output and quantisation:
                    self.taps[stem] = Tap(output, quantisation)
                elif node.op_type == "DequantizeLinear" and origins[output] in self.taps:
                    self.taps[origins[output]] = Tap(output)
                elif "QuantizeLinear" not in node.op_type and not node.op_type.endswith("Integer"):
                    self.taps[output] = Tap(output)
            if node.op_type in ("Conv", "QLinearConv"):
                weight = node.input[1 if node.op_type == "Conv" else 3]
                self._weights[node.output[0].removesuffix(_QUANTISED)] = origins.get(weight, weight)
        for value in (self.input, *graph.output):  # outputs are compared once they are decoded
            self.taps.pop(value.name, None)

    def layers(self) -> dict[str, str]:
        """Layer name -> tensor name. Old exports number their tensors, but still name a convolution's weights."""
        found = {}
        for tensor in self.taps:
            by_weight = self._weights.get(tensor, "").removesuffix(_QUANTISED).removesuffix(".weight")
            if name := layer_name(tensor) or layer_name(by_weight):
                found[name] = tensor
        # A Concat that is a layer of its own has that layer's name; within a block it is the block's `.cat`.
        blocks = Counter(".".join(name.split(".")[:2]) for name in found)
        return {
            name.removesuffix(".cat") if blocks[name.removesuffix(".cat")] == 1 else name: tensor
            for name, tensor in found.items()
        }

    def value_counts(self, shape: Sequence[int]) -> dict[str, int]:
        """How many values each tensor has for an input of `shape`, where shape inference can tell."""
        shapes = inferred_shapes(at_shape(copy.deepcopy(self.model), self.input.name, shape))
        return {name: math.prod(axes or [0]) for name, axes in shapes.items()}

    def reader(self, tensors: Sequence[str]) -> Runtime:
        """A runtime on the CPU whose outputs are `tensors`, in float32."""
        model = copy.deepcopy(self.model)
        del model.graph.output[:]
        for number, tap in enumerate(map(self.taps.__getitem__, tensors)):
            name = f"compared/{number}"
            if tap.quantisation:
                model.graph.node.append(helper.make_node("DequantizeLinear", [tap.tensor, *tap.quantisation], [name]))
            else:
                model.graph.node.append(helper.make_node("Cast", [tap.tensor], [name], to=TensorProto.FLOAT))
            model.graph.output.append(helper.make_tensor_value_info(name, TensorProto.FLOAT, None))
        on_cpu = Settings(device="cpu").part(ModelOptions)
        return open_runtime("onnxruntime", model.SerializeToString(), on_cpu, usable_cores())


def shared_tensors(original: Inspected, converted: Inspected, layers_only: bool) -> dict[str, tuple[str, str]]:
    """What to call a tensor -> its name in each model, in the original's order."""
    theirs, layers = converted.layers(), {tensor: layer for layer, tensor in original.layers().items()}
    shared, matched = {}, {original.input.name}
    for tensor in original.taps:
        parents = original.parents[tensor]
        # Two exports may give a name such as `input.4` to different tensors, so its ancestry must agree too.
        same_name = tensor in converted.taps and parents == converted.parents[tensor] and matched.issuperset(parents)
        if layers.get(tensor) in theirs:
            shared[layers[tensor]] = tensor, theirs[layers[tensor]]
        elif same_name and not layers_only:
            shared[tensor] = tensor, tensor
        else:
            continue
        matched.add(tensor)
    return shared
