"""Turns a checkpoint file into a `Network`, without running anything in the file."""

import math
from pathlib import Path
from typing import Any

import numpy as np

from yolo_eval.core.class_names import MAX_CLASSES, default_name, names_by_index
from yolo_eval.core.errors import InputError
from yolo_eval.core.settings import TRUST_CODE_VARIABLE, Kind
from yolo_eval.network.blocks import Builder
from yolo_eval.network.checkpoint import allowance, open_checkpoint
from yolo_eval.network.graph import Concat, Graph, Level, Network
from yolo_eval.network.layers import convolution
from yolo_eval.network.modules import Budget, Module, UnknownBlockError, is_module
from yolo_eval.network.shapes import PROBE_SIDE, infer_shapes
from yolo_eval.network.tensors import Tensor, as_list

__all__ = ["UnknownBlockError", "load_network"]

INPUT = "images"
MAX_SOURCES = 64  # the inputs of one layer
MAX_VALUES_PER_PIXEL = 256  # in any tensor; the first layer of YOLOv3 has 32
_ROOTS = ("Model", "DetectionModel", "SegmentationModel", "ClassificationModel")
_HEADS: dict[str, Kind] = {"Detect": "detect", "Segment": "segment", "Classify": "classify"}
_PARALLEL_WRAPPERS = ("DataParallel", "DistributedDataParallel")


def load_network(path: Path) -> Network:
    """Load the model in a YOLOv5 checkpoint. The error is an `UnknownBlockError` if `--trust-code` would help."""
    with open_checkpoint(path) as saved, np.errstate(all="ignore"):
        try:
            return _describe(Module(_find_model(saved), "", Budget(allowance(path))))
        except UnknownBlockError as error:
            advice = (
                f"If you trust the file, pass --trust-code DIR or set {TRUST_CODE_VARIABLE}=DIR, "
                "with DIR the folder of the code that trained it."
            )
            raise UnknownBlockError(f"{path}: {error} {advice}") from None
        except InputError as error:
            raise InputError(f"{path}: {error}") from None


def _find_model(saved: Any) -> Any:
    model: Any = (saved.get("ema") or saved.get("model") or saved) if isinstance(saved, dict) else saved
    if not is_module(model):
        raise InputError(f"it holds {_contents(model)}. Use the best.pt or last.pt that YOLOv5's training wrote.")
    if model.path.startswith("ultralytics."):
        raise InputError(
            "it is an Ultralytics checkpoint (YOLOv8, YOLO11, YOLOv5u ...), not a YOLOv5 one. "
            "Export it with `yolo export format=onnx`, and pass the .onnx file."
        )
    if model.path.rpartition(".")[2] in _PARALLEL_WRAPPERS:
        return model.state["_modules"]["module"]
    return model


def _contents(saved: Any) -> str:
    if isinstance(saved, dict):
        for candidate in (saved, saved.get("state_dict"), saved.get("model_state_dict")):
            if isinstance(candidate, dict) and any(isinstance(value, Tensor) for value in candidate.values()):
                return "a bare state dict: weights without the model that they belong to"
    return "no model"


def _describe(root: Module) -> Network:
    if root.block not in _ROOTS:
        root.refuse()
    *body, head = root["model"]
    if head.block == "Detect" and "m" not in head and any(layer.block == "nn.Conv2d" for layer in body):
        raise UnknownBlockError(
            "it is a YOLOv5 v1.0 checkpoint, whose output convolutions lie outside its head. "
            "YOLOv5 has not run those since v2.0 either: use newer weights, or an ONNX export made by v1.0."
        )
    builder = Builder()
    results: list[str] = []
    for layer in body:
        results.append(_run_layer(builder, layer, _sources(layer, results)))
    if head.block not in _HEADS:
        head.refuse("where a Detect, Segment or Classify head belongs")
    outputs, levels = _run_head(builder, head, _sources(head, results))
    root.disregard("stride", "class_weights")
    root.check_all_used()

    graph = Graph(INPUT, tuple(builder.nodes), tuple(outputs))
    stride = int(max([32, *_strides(root), *(level.stride for level in levels)]))
    channels = _checked_output_channels(graph, stride)
    coefficients = channels[-1] if 0 < len(levels) < len(outputs) else 0  # prototypes follow the levels
    class_count = head.integer("nc", MAX_CLASSES) if levels else channels[0]
    for level, found in zip(levels, channels, strict=False):
        if found != len(level.anchors) * (5 + class_count + coefficients):
            head.refuse(f"whose {found} channels are not a box, objectness and {class_count} classes for each anchor")
    names = class_names(root.settings.get("names"), class_count)
    return Network(_HEADS[head.block], graph.with_outputs(outputs), names, class_count, stride, levels, coefficients)


def _run_head(builder: Builder, head: Module, sources: list[str]) -> tuple[list[str], tuple[Level, ...]]:
    """Return the names of the head's tensors, and how to decode its levels."""
    if head.block == "Classify":
        return [_run_layer(builder, head, sources)], ()
    if len(sources) != len(list(head["m"])):
        head.refuse("without one convolution for each input")
    outputs = [_run_level(builder, conv, source) for source, conv in zip(sources, head["m"], strict=True)]
    levels = _levels(head, len(sources))
    if head.block == "Segment":
        outputs.append(builder.run(sources[0], head["proto"]))
    return outputs, levels


def _sources(layer: Module, results: list[str]) -> list[str]:
    """Return the input tensors that a layer's `f` lists. Without `f`, as in a classifier, it reads the layer before."""
    source = layer.settings.get("f", -1)
    indices = source if isinstance(source, list | tuple) else [source]
    if not 0 < len(indices) <= MAX_SOURCES:
        raise ValueError(f"layer {layer.name} has {len(indices)} inputs")
    return [results[index] if results or index != -1 else INPUT for index in indices]


def _run_layer(builder: Builder, layer: Module, sources: list[str]) -> str:
    if layer.block == "Concat":
        layer.require(d=1)
        return builder.emit(layer.name, Concat(), *sources)
    if len(sources) > 1:
        layer.refuse("with several inputs")
    return builder.run(sources[0], layer)


def _run_level(builder: Builder, layer: Module, source: str) -> str:
    conv = convolution(layer) if layer.block == "nn.Conv2d" else None
    if conv is None or not conv.is_pointwise:
        layer.refuse("where a 1x1 convolution belongs")
    return builder.emit(layer.name, conv, source)


def _levels(head: Module, count: int) -> tuple[Level, ...]:
    """Read `anchors`, in cells. Old checkpoints also hold `anchor_grid` in pixels, which YOLOv5 ignores too."""
    anchors = head.tensor("anchors", 3)
    strides = _strides(head)
    head.disregard("stride", "grid", "anchor_grid")
    if anchors.shape[::2] != (count, 2) or len(strides) != count:
        head.refuse("without anchors and a stride for each level")
    levels = tuple(Level(cells * np.float32(stride), stride) for cells, stride in zip(anchors, strides, strict=True))
    if not all(np.isfinite(level.anchors).all() for level in levels):
        raise ValueError("its anchors are not finite")
    return levels


def _strides(module: Module) -> list[float]:
    strides = [float(stride) for stride in as_list(module.settings.get("stride")) or ()]
    if not all(0 < stride <= PROBE_SIDE for stride in strides):
        raise ValueError("its strides are out of range")
    return strides


def _checked_output_channels(graph: Graph, stride: int) -> list[int]:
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
    return [shapes[name][0] for name in graph.outputs]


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
