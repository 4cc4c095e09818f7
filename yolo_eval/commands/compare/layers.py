"""How alike two models' tensors are, layer by layer and at their outputs."""

import math
import tempfile
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx

from yolo_eval.backends.converted.exported import ExportedBackend
from yolo_eval.backends.protocol import Backend
from yolo_eval.backends.runtimes.file_formats import format_of
from yolo_eval.commands.compare.models import Model
from yolo_eval.commands.compare.result import OUTPUT, Layers, Similarity, Tolerance
from yolo_eval.commands.compare.tensors import Inspected, shared_tensors
from yolo_eval.commands.export.run import InputShape, export_model
from yolo_eval.commands.single_calls import output_parts
from yolo_eval.core.console import notice
from yolo_eval.core.errors import InputError
from yolo_eval.core.files import write_bytes
from yolo_eval.core.records import Floats, Pixels
from yolo_eval.core.sampling import spread
from yolo_eval.core.settings import Settings
from yolo_eval.engine.open_model import open_model
from yolo_eval.network.load import load_network

LAYER_IMAGES = 8
FLOAT_TOLERANCE, INTEGER_TOLERANCE = Tolerance(0.99, 0.99), Tolerance(0.85, 0.45)
VALUES_AT_ONCE = 1 << 26  # of each model's tensors; a larger network is run again for the rest
TENSORS_AT_ONCE = 64  # the same limit, where their sizes are not known beforehand
_CHUNK = 1 << 16  # values that are widened to float64 at a time

_Values = tuple[str, Floats, Floats]  # a tensor's name, and its values for one image in the original and the converted


class Sums:
    """What the three similarities need of a converted tensor x and the original y, over any number of images."""

    def __init__(self) -> None:
        self._sums = np.zeros(7)

    def add(self, converted: Floats, original: Floats) -> None:
        converted, original = converted.ravel(), original.ravel()
        with np.errstate(all="ignore"):
            for start in range(0, len(original), _CHUNK):
                x, y = (values[start : start + _CHUNK].astype(np.float64) for values in (converted, original))
                error = x - y
                self._sums += np.array([len(x), x @ x, y @ y, x @ y, error @ error, y.sum(), error.sum()])

    def similarity(self, tensor: str) -> Similarity:
        count, xx, yy, xy, ee, y_sum, e_sum = self._sums
        if not np.isfinite(self._sums).all():
            return Similarity(tensor, math.nan, math.nan, math.nan)
        if ee == 0:
            return Similarity(tensor, 1, 1, math.inf)
        with np.errstate(all="ignore"):
            cosine = min(xy / np.sqrt(xx * yy), 1) if xx and yy else 0
            euclidean = 1 - 2 * np.sqrt(ee / max(xx + yy + 2 * xy, 0))
            sqnr = 10 * np.log10(max(yy - y_sum**2 / count, 0) / np.maximum(ee - e_sum**2 / count, 0))
        return Similarity(tensor, float(cosine), float(euclidean), float(sqnr))


def _similarities(tensors: Iterable[_Values]) -> list[Similarity]:
    sums: dict[str, Sums] = defaultdict(Sums)
    for name, original, converted in tensors:
        sums[name].add(converted, original)
    return [each.similarity(name) for name, each in sums.items()]


@dataclass(frozen=True)
class _Side:
    backend: Backend  # a converted model's, which gives every row
    inspected: Inspected | None  # only ONNX shows its inner tensors


def compare_layers(baseline: Model, model: Model, tolerance: Tolerance | None) -> Layers:
    """Raises `InputError` where the two cannot be given the same input, or share no tensor."""
    if baseline.entry.canvas != model.entry.canvas:
        raise InputError("their inputs differ in size")
    images = [baseline.canvas_of(record.sample) for record in spread(baseline.result.records, LAYER_IMAGES)]
    with ExitStack() as stack:
        sides = [_open_side(each, images[0].shape[1:3], stack) for each in (baseline, model)]
        has_checkpoint = any(each.backend.info.is_checkpoint for each in (baseline, model))
        inner = _similarities(_inner_tensors(sides, images, layers_only=has_checkpoint))
        tensors = inner + _similarities(_outputs(sides, images))
    if not tensors:
        raise InputError("they share no tensor")
    if not inner:
        notice(f"{model.entry.name}: only outputs are compared; layers need .pt, ONNX or .mlir files with like names")
    quantised = any(each.backend.info.precision.startswith("int") for each in (baseline, model))
    return Layers(tensors, tolerance or (INTEGER_TOLERANCE if quantised else FLOAT_TOLERANCE), len(images))


def _open_side(model: Model, canvas: Sequence[int], stack: ExitStack) -> _Side:
    if not model.backend.info.is_checkpoint:
        return _Side(model.backend, Inspected(onnx.load(model.path)) if format_of(model.path).shows_layers else None)
    network = load_network(model.path, model.result.settings.one_to_one)
    exported = export_model(network, InputShape(1, canvas[0], canvas[1]))
    path = Path(stack.enter_context(tempfile.TemporaryDirectory()), "original.onnx")
    write_bytes(path, exported.SerializeToString())
    backend = stack.enter_context(closing(open_model(Settings(weights=(str(path),), device="cpu"))))
    return _Side(backend, Inspected(exported))


def _inner_tensors(sides: Sequence[_Side], images: Sequence[Pixels], layers_only: bool) -> Iterator[_Values]:
    original, converted = (side.inspected for side in sides)
    if not (original and converted):
        yield from _runtimes_tensors(*(side.backend for side in sides), images=images)
        return
    shared = shared_tensors(original, converted, layers_only)
    shapes = [side.backend.prepare(images[0]).batch.shape for side in sides]
    counts = original.value_counts(shapes[0])
    batches = max(shapes[1][0] / shapes[0][0], 1)
    passes: dict[int, list[str]] = defaultdict(list)
    values = 0.0
    for name, (tensor, _) in shared.items():
        passes[int(values // VALUES_AT_ONCE)].append(name)
        values += batches * (counts.get(tensor) or 2 * math.prod(shapes[0]))
    for names in passes.values():
        readers = [model.reader([shared[name][at] for name in names]) for at, model in enumerate((original, converted))]
        for image in images:
            inputs = [side.backend.prepare(image).batch for side in sides]
            outputs = [reader.run(batch) for reader, batch in zip(readers, inputs, strict=True)]
            for name, *pair in zip(names, *outputs, strict=True):
                # The rest of a fixed batch is padding.
                y, x = (t[:1] if t.shape[:1] == shape[:1] else t for t, shape in zip(pair, shapes, strict=True))
                if x.squeeze().shape == y.squeeze().shape:
                    yield name, y, x


def _runtimes_tensors(*backends: Backend, images: Sequence[Pixels]) -> Iterator[_Values]:
    """Some runtimes give their inner tensors themselves, by name."""
    original, converted = backends
    if not (isinstance(original, ExportedBackend) and isinstance(converted, ExportedBackend)):
        return
    shared = list(filter(set(converted.layer_names).__contains__, original.layer_names))
    for start in range(0, len(shared), TENSORS_AT_ONCE):
        names = shared[start : start + TENSORS_AT_ONCE]
        for image in images:
            values = (backend.layer_values(image, names) for backend in (original, converted))
            for name, y, x in zip(names, *values, strict=True):
                if x.shape[1:] == y.shape[1:]:
                    yield name, y[:1], x[:1]  # the rest of a fixed batch is padding


def _outputs(sides: Sequence[_Side], images: Sequence[Pixels]) -> Iterator[_Values]:
    """Boxes and scores apart: in one tensor the boxes' large values would hide even a total loss of the scores."""
    for image in images:
        original, converted = (output_parts(side.backend, image) for side in sides)
        for name, y in original.items():
            if name in converted and converted[name].shape == y.shape:
                yield OUTPUT + name, y, converted[name]
