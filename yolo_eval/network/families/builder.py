"""Collects a graph's nodes while a checkpoint's modules are walked."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TypeAlias

from yolo_eval.network import graph as ops
from yolo_eval.network.families.layers import LAYERS, LINEARS, pointwise
from yolo_eval.network.modules import Module, UnknownBlockError
from yolo_eval.network.shapes import PROBE_SIDE, Shape, shape_of

INPUT = "images"

Block: TypeAlias = Callable[["Builder", Module, str], str]  # from the name of a module's input to that of its output


class Builder:
    """Collects the nodes of a graph. Tensors are passed by name."""

    def __init__(self, blocks: Mapping[str, Block]) -> None:
        self.nodes: list[ops.Node] = []
        self._blocks = blocks
        self._shapes: dict[str, Shape] = {INPUT: (3, PROBE_SIDE, PROBE_SIDE)}
        self._uses: Counter[str] = Counter()

    def emit(self, name: str, operation: ops.Operation, *inputs: str) -> str:
        """Add a node. A layer that runs again is `name_1`, `name_2` and so on, as in torch's ONNX export."""
        unique = name
        while self._uses[unique]:
            unique = f"{name}_{self._uses[name]}"
            self._uses[name] += 1
        self._uses[unique] += 1
        self.nodes.append(ops.Node(unique, operation, inputs))
        return unique

    def shape(self, x: str) -> Shape:
        """The shape of the tensor `x` for a square image of `PROBE_SIDE`."""
        try:
            for node in self.nodes[len(self._shapes) - 1 :]:
                self._shapes[node.name] = shape_of(node, self._shapes)
        except ValueError as error:
            raise UnknownBlockError(f"{error}.") from None
        return self._shapes[x]

    def run(self, x: str, *modules: Module) -> str:
        """Pass the tensor `x` through each module in turn."""
        for module in modules:
            module.budget.spend("calls")
            if module.block in LAYERS:
                x = self.emit(module.name, LAYERS[module.block](module), x)
            elif module.block in self._blocks:
                x = self._blocks[module.block](self, module, x)
            else:
                module.refuse()
        return x

    def linear(self, x: str, *modules: Module) -> str:
        """Pass the channels of each pixel of `x` through each linear layer in turn."""
        for module in modules:
            if module.block not in LINEARS:
                module.refuse("where a linear layer belongs")
            x = self.emit(module.name, pointwise(module.tensor("weight", 2), module.optional_tensor("bias")), x)
        return x

    def chain(self, module: Module, start: Sequence[str], parts: Iterable[Module]) -> str:
        """Concatenate the tensors in `start` and the output of each part, which reads the tensor before it."""
        tensors = list(start)
        for part in parts:
            tensors.append(self.run(tensors[-1], part))
        return self.cat(module, *tensors)

    def residual(self, module: Module, x: str, *parts: Module, add: bool = True) -> str:
        """Pass `x` through each part in turn and, if `add` is set, add `x` to the result."""
        y = self.run(x, *parts)
        return self.add(module, x, y) if add else y

    def add(self, module: Module, first: str, second: str) -> str:
        return self.emit(f"{module.name}.add", ops.Add(), first, second)

    def cat(self, module: Module, *parts: str) -> str:
        return self.emit(f"{module.name}.cat", ops.Concat(), *parts)
