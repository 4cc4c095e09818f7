"""Turns a checkpoint file into a `Network`, without running anything in the file."""

import dataclasses
import math
from pathlib import Path
from typing import Any

import numpy as np

from yolo_eval.core.class_names import MAX_CLASSES, default_name, names_by_index
from yolo_eval.core.errors import InputError
from yolo_eval.network.checkpoint import allowance, open_checkpoint
from yolo_eval.network.families.builder import INPUT, Builder
from yolo_eval.network.families.family import Family, Outputs, Result
from yolo_eval.network.families.ultralytics import ULTRALYTICS
from yolo_eval.network.families.yolov5 import YOLOV5
from yolo_eval.network.graph import Concat, Graph, Network
from yolo_eval.network.modules import Budget, Module, UnknownBlockError, is_module
from yolo_eval.network.shapes import PROBE_SIDE, infer_shapes
from yolo_eval.network.tensors import Tensor, as_list

__all__ = ["UnknownBlockError", "load_network"]

MAX_SOURCES = 64  # the inputs of one layer
MAX_VALUES_PER_PIXEL = 256  # in any tensor; the first layer of YOLOv3 has 32
_PARALLEL_WRAPPERS = ("DataParallel", "DistributedDataParallel")


def load_network(path: Path, one_to_one: bool = False) -> Network:
    """Load the model in a checkpoint. The error is an `UnknownBlockError` if `--trust-code` would help.

    `one_to_one` picks the head's branches that need no NMS, if it has them.
    """
    with open_checkpoint(path) as saved, np.errstate(all="ignore"):
        try:
            root = Module(_find_model(saved), "", Budget(allowance(path)))
            family = ULTRALYTICS if root.path.startswith("ultralytics.") else YOLOV5
            return dataclasses.replace(_describe(family, root, one_to_one), trained_with=family.trained_with(saved))
        except UnknownBlockError as error:
            raise (UnknownBlockError if family.has_forks else InputError)(f"{path}: {error} {family.advice}") from None
        except InputError as error:
            raise InputError(f"{path}: {error}") from None


def _find_model(saved: Any) -> Any:
    if isinstance(saved, dict) and saved.get("modelopt"):
        raise InputError("it holds the state of NVIDIA's Model Optimizer, which cannot be applied. Pass its export.")
    model: Any = (saved.get("ema") or saved.get("model") or saved) if isinstance(saved, dict) else saved
    if not is_module(model):
        raise InputError(f"it holds {_contents(model)}. Use the best.pt or last.pt that training wrote.")
    if model.path.rpartition(".")[2] in _PARALLEL_WRAPPERS:
        return model.state["_modules"]["module"]
    return model


def _contents(saved: Any) -> str:
    if isinstance(saved, dict):
        for candidate in (saved, saved.get("state_dict"), saved.get("model_state_dict")):
            if isinstance(candidate, dict) and any(isinstance(value, Tensor) for value in candidate.values()):
                return "a bare state dict: weights without the model that they belong to"
    return "no model"


def _describe(family: Family, root: Module, one_to_one: bool) -> Network:
    *body, head = root["model"] if "model" in root else root.refuse()
    if root.block not in family.roots:
        _require_head(family, head)  # an unknown head says more about the model than its class does
        root.refuse()
    builder = Builder(family.blocks)
    results: list[Result] = []
    for layer in body:
        results.append(_run_layer(family, builder, layer, _sources(layer, results)))
    _require_head(family, head)
    sources = _tensors(head, _sources(head, results))
    if head.block == "Classify":
        logits = _run_block(builder, head, sources)
        outputs = Outputs("classify", [logits], builder.shape(logits)[0])
    else:
        outputs = family.run_head(builder, head, sources, one_to_one)
    root.disregard("stride", "class_weights", "criterion", "transforms")
    root.check_all_used()

    kind, tensors, class_count, levels, coefficients, anchor_free = outputs
    graph = Graph(INPUT, tuple(builder.nodes), tuple(tensors))
    stride = int(max([32, *root.strides(), *head.strides()]))
    _check_sizes_and_values(graph, stride)
    graph, names = graph.with_outputs(tensors), class_names(root.settings.get("names"), class_count)
    return Network(kind, graph, names, class_count, stride, levels, coefficients, anchor_free, family.conventions)


def _require_head(family: Family, head: Module) -> None:
    if head.block not in (*family.heads, "Classify"):
        head.refuse(f"where one of these heads belongs: {', '.join(family.heads)} or Classify")


def _sources(layer: Module, results: list[Result]) -> list[Result]:
    """Return the input tensors that a layer's `f` lists. Without `f`, as in a classifier, it reads the layer before."""
    source = layer.settings.get("f", -1)
    indices = source if isinstance(source, list | tuple) else [source]
    if not 0 < len(indices) <= MAX_SOURCES:
        raise ValueError(f"layer {layer.name} has {len(indices)} inputs")
    return [results[index] if results or index != -1 else INPUT for index in indices]


def _tensors(layer: Module, sources: list[Result]) -> list[str]:
    return [source if isinstance(source, str) else layer.refuse("whose input is a list") for source in sources]


def _run_layer(family: Family, builder: Builder, layer: Module, sources: list[Result]) -> Result:
    if layer.block in family.junctions:
        return family.junctions[layer.block](builder, layer, sources)
    return _run_block(builder, layer, _tensors(layer, sources))


def _run_block(builder: Builder, layer: Module, sources: list[str]) -> str:
    if layer.block == "Concat":
        layer.require(d=1)
        return builder.emit(layer.name, Concat(), *sources)
    if len(sources) > 1:
        layer.refuse("with several inputs")
    return builder.run(sources[0], layer)


def _check_sizes_and_values(graph: Graph, stride: int) -> None:
    try:
        infer_shapes(graph, stride, stride)  # the smallest input
        shapes = infer_shapes(graph)
    except ValueError as error:  # a fork's block of a known name may join its parts in another way
        raise UnknownBlockError(f"{error}.") from None
    for name, operation, _ in graph.nodes:
        if math.prod(shapes[name]) > MAX_VALUES_PER_PIXEL * PROBE_SIDE**2:
            raise InputError(f"layer {name} exceeds the limit of {MAX_VALUES_PER_PIXEL} values for each input pixel.")
        if not all(np.isfinite(part).all() for part in operation if isinstance(part, np.ndarray)):
            raise InputError(
                f"layer {name} holds NaN or infinity, so its training diverged. Use an earlier checkpoint."
            )


def class_names(stored: Any, count: int) -> list[str]:
    """Return exactly `count` names. Missing or damaged names get defaults, since the weights are still usable."""
    if count > MAX_CLASSES:
        raise InputError(f"its model exceeds the limit of {MAX_CLASSES:,} classes.")
    by_index = names_by_index(stored if isinstance(stored, dict) else as_list(stored) or ())
    return [_as_text(by_index.get(index)) or default_name(index) for index in range(count)]


def _as_text(name: Any) -> str:
    """Make a name printable. YAML reads some names as numbers or booleans, and lone surrogates cannot be saved."""
    if isinstance(name, int | float) and abs(name) < 2**64:
        return str(name)
    return name[:500].encode(errors="replace").decode() if isinstance(name, str) else ""
