"""Computes a head's scores at every cell, and the rest of it only where a score passes."""

import math
from collections.abc import Sequence

import numpy as np

from yolo_eval.core.records import Floats
from yolo_eval.network import graph as ops
from yolo_eval.network.graph import Graph, Network, Node, Operation

LOGIT_MARGIN = 1e-2  # far more than a different order of summation can change a logit
MAX_REACH = 2  # a standard branch has two 3x3 convolutions
_GROW = ops.MaxPool((3, 3), (1, 1), (1, 1))  # grows a mask by one cell in every direction


def sparse_head(network: Network, confidence: float) -> Graph:
    graph = network.graph
    nodes = {node.name: node for node in graph.nodes}
    outputs: list[str] = []
    for level, name in zip(network.levels, graph.outputs, strict=False):
        _, conv, inputs = nodes[name]
        assert isinstance(conv, ops.Conv)
        channels = slice(4, None, len(conv.weight) // len(level.anchors))
        objectness = Node(f"{name}.objectness", ops.Conv(conv.weight[channels], _bias(conv)[channels]), inputs)
        nodes[objectness.name] = objectness
        outputs += _Level(nodes, objectness.name, confidence).outputs([name])
    for branches in network.anchor_free.by_level(graph.outputs) if network.anchor_free else ():
        outputs += _Level(nodes, branches[0], confidence).outputs(branches)
    outputs += graph.outputs[len(network.level_outputs) :]
    return Graph(graph.input, tuple(nodes.values()), ()).with_outputs(outputs)


class _Level:
    """Adds to `nodes` the sparse form of one level's outputs.

    A 3x3 convolution needs its input at the neighbours of its own cells. So each one, counted from the end, widens by
    one cell the reach around the passing cells within which the layers before it are computed.
    """

    def __init__(self, nodes: dict[str, Node], scores: str, confidence: float) -> None:
        self._nodes, self._scores = nodes, scores
        self._passing = ops.Passing(_least_logit(confidence))
        dense = Graph("", tuple(nodes.values()), ()).with_outputs([scores])
        self._dense = {node.name for node in dense.nodes}

    def outputs(self, names: Sequence[str]) -> list[str]:
        return [self._cells(0), *(self._rows(name, 0) for name in names)]

    def _add(self, name: str, operation: Operation, *inputs: str) -> str:
        self._nodes.setdefault(name, Node(name, operation, inputs))  # branches share what they have in common
        return name

    def _mask(self, reach: int) -> str:
        operation, source = (_GROW, self._mask(reach - 1)) if reach else (self._passing, self._scores)
        return self._add(f"{self._scores}.mask{reach}", operation, source)

    def _cells(self, reach: int) -> str:
        return self._add(f"{self._scores}.cells{reach}", ops.Cells(), self._mask(reach))

    def _rows(self, tensor: str, reach: int) -> str:
        """The rows of `tensor` at the cells within `reach` of a passing one."""
        name = f"{tensor}.rows{reach}.{self._scores}"
        node = None if tensor in self._dense or reach == MAX_REACH else self._nodes.get(tensor)
        match node:
            case Node(_, ops.Activation() as activation, (x,)):
                return self._add(name, activation, self._rows(x, reach))
            case Node(_, ops.Conv() as conv, (x,)) if conv.is_pointwise:
                return self._add(name, _linear(conv), self._rows(x, reach))
            case Node(_, ops.Conv() as conv, (x,)) if conv.is_plain_3x3:
                return self._add(name, _linear(conv), self._windows(x, reach))
        return self._add(name, ops.RowsAt(), tensor, self._cells(reach))

    def _windows(self, tensor: str, reach: int) -> str:
        rows, mask, cells = self._rows(tensor, reach + 1), self._mask(reach + 1), self._cells(reach)
        neighbours = self._add(f"{cells}.neighbours", ops.Neighbours(), mask, cells)
        return self._add(f"{rows}.windows", ops.Windows(), rows, neighbours)


def _linear(conv: ops.Conv) -> ops.Linear:
    return ops.Linear(conv.weight.transpose(0, 2, 3, 1).reshape(len(conv.weight), -1), _bias(conv))


def _bias(conv: ops.Conv) -> Floats:
    return np.zeros(len(conv.weight), np.float32) if conv.bias is None else conv.bias


def _least_logit(probability: float) -> float:
    """Return a logit below which the float32 sigmoid cannot exceed `probability`. Near 1 it rounds coarsely."""
    probability = min(probability, 0.9999)
    return math.log(probability / (1 - probability)) - LOGIT_MARGIN if probability > 0 else -math.inf
