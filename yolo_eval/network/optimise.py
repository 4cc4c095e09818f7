"""Rewrites of a graph that give the same numbers with less work on a CPU."""

import math

import numpy as np

from yolo_eval.network import graph as ops
from yolo_eval.network.graph import Graph, Network, Node

LOGIT_MARGIN = 1e-2  # far above what another order of summation moves a logit by


def for_cpu(network: Network, objectness: float) -> Graph:
    """The network's graph, computing a detector's rows only at cells where some anchor may pass `objectness`.

    Each level gives two outputs: (K, 3) int64 image, y, x in ascending order, and the (K, anchors * columns) raw
    values there. Prototypes follow. A cell whose objectness is NaN or infinite passes, so that it is noticed.
    """
    return sparse_head(network, objectness)


def sparse_head(network: Network, objectness: float) -> Graph:
    graph = network.graph
    by_name = {node.name: node for node in graph.nodes}
    nodes: list[Node] = []
    outputs: list[str] = []
    for level, name in zip(network.levels, graph.outputs, strict=False):
        _, conv, inputs = by_name[name]
        assert isinstance(conv, ops.Conv)
        bias = np.zeros(len(conv.weight), np.float32) if conv.bias is None else conv.bias
        channels = slice(4, None, len(conv.weight) // len(level.anchors))
        scores, cells, values = (f"{name}.{part}" for part in ("objectness", "cells", "values"))
        nodes += [
            Node(scores, ops.Conv(conv.weight[channels], bias[channels]), inputs),
            Node(cells, ops.PassingCells(_least_logit(objectness)), (scores,)),
            Node(values, ops.LinearAtCells(conv.weight[:, :, 0, 0], bias), (*inputs, cells)),
        ]
        outputs += [cells, values]
    outputs += graph.outputs[len(network.levels) :]
    return Graph(graph.input, (*graph.nodes, *nodes), ()).with_outputs(outputs)


def _least_logit(probability: float) -> float:
    """A logit below which float32's sigmoid cannot exceed `probability`; near 1 that sigmoid rounds coarsely."""
    probability = min(probability, 0.9999)
    return math.log(probability / (1 - probability)) - LOGIT_MARGIN if probability > 0 else -math.inf
