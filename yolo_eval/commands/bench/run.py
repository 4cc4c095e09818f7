"""One model on every installed engine, target and precision."""

from __future__ import annotations

import dataclasses
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from yolo_eval.backends.devices import gpu_count, parse_devices
from yolo_eval.backends.formats import (
    choose_engine,
    engines_for,
    is_checkpoint,
    model_file,
    require_readable,
    size_on_disk,
)
from yolo_eval.backends.runtimes.onnx_runtime import available_providers
from yolo_eval.backends.runtimes.open_vino import available_precisions
from yolo_eval.backends.runtimes.opencv_dnn import available_targets
from yolo_eval.backends.runtimes.registry import installed_engines, runtime_class
from yolo_eval.commands.bench.onnx_size import onnx_size
from yolo_eval.commands.bench.result import Bench, ModelSize, Trial, Workload
from yolo_eval.commands.bench.trial import Job, in_own_process
from yolo_eval.core.console import progress
from yolo_eval.core.errors import InputError
from yolo_eval.core.records import Floats
from yolo_eval.core.settings import Settings
from yolo_eval.datasets.files.images import read_image
from yolo_eval.engine.open_model import find_weights
from yolo_eval.network.load import load_network
from yolo_eval.network.shapes import count_flops, count_parameters

Target = tuple[str, dict[str, Any]]  # its name, and the settings that choose it
PRECISIONS = ("fp32", "fp16", "bf16")  # --precision names the last that is tried
FLOAT32_TORCH = {"engine": "torch", "device": "cpu", "precision": "fp32"}


def bench(settings: Settings, workload: Workload, checkpoint: str | None = None) -> Bench:
    """Time `settings.weights`. A converted model's errors are against the `checkpoint` that it was made from."""
    path = model_file(find_weights(settings.weights[0], settings.root))
    original = find_weights(checkpoint, settings.root) if checkpoint else path if is_checkpoint(path) else None
    if original and not is_checkpoint(original):
        raise InputError(f"--reference takes the .pt file that the model was made from, not {original}")
    network = load_network(original) if original else None
    read_image(workload.image)
    engines, installed = _engines(path, settings), installed_engines()
    candidates = [
        (engine, name, settings.replace(**{"engine": engine, "device": "", "precision": None, **chosen}))
        for engine in engines
        if engine in installed
        for name, chosen in _targets_or_default(engine, settings, path)
        if _on_device(name, settings)
    ]
    if not candidates:
        raise InputError(f"no installed engine runs {path.name} on --device {settings.device}")

    outcomes = []
    with progress(len(candidates), "Timing", unit="engine") as bar:
        for engine, name, chosen in candidates:
            outcomes.append(
                in_own_process(Job(Trial(engine, name, chosen.precision or "fp32"), path, chosen, workload))
            )
            bar.update()
    first = next((outcome for outcome in outcomes if outcome.trial.figures), None)
    if first is None or first.trial.figures is None:
        raise InputError(str(outcomes[0].trial.failure))
    canvas = first.trial.figures.shape[2:]

    reference = first
    if original and (original != path or (first.trial.engine, first.trial.target) != ("torch", "cpu")):
        once = dataclasses.replace(workload, batch_size=1, warm_up=0, runs=1)
        job = Job(Trial("torch", "cpu", "fp32"), original, settings.replace(**FLOAT32_TORCH), once, canvas, first.fit)
        if (reference := in_own_process(job)).trial.failure:
            raise InputError(f"the reference cannot run: {reference.trial.failure}")

    size = onnx_size(path, canvas) if path.suffix.lower() == ".onnx" else None
    if network and size is None:
        parameters = count_parameters(network.graph)
        weight_bytes = 4 * parameters if original == path else size_on_disk(path)
        size = ModelSize(parameters, weight_bytes, count_flops(network.graph, *canvas))
    return Bench(
        str(path),
        workload,
        size,
        f"{(original or path).name} on {reference.trial.engine}, {reference.trial.precision}",
        [_with_errors(outcome.trial, outcome.outputs, reference.outputs) for outcome in outcomes],
        [engine for engine in engines if engine not in installed],
    )


def _engines(path: Path, settings: Settings) -> list[str]:
    """Every engine that could run `path`, or the one that was asked for."""
    if is_checkpoint(path):
        engines = ["torch", *engines_for(path.with_suffix(".onnx"), with_plugins=False)]
        if settings.engine not in ("auto", *engines):
            raise InputError(f"--engine {settings.engine} does not run a checkpoint; use {' or '.join(engines)}")
    else:
        choose_engine(path, settings)
        require_readable(path)
        engines = engines_for(path)
    engines = engines if settings.engine == "auto" else [settings.engine]
    if not set(engines) & set(installed_engines()):
        runtime_class(engines[0])  # names the install command
    return engines


def _targets_or_default(engine: str, settings: Settings, path: Path) -> list[Target]:
    """An engine whose libraries do not load cannot list its targets. It gets one row, which fails with the reason."""
    try:
        return list(_targets(engine, settings, path))
    except InputError:
        return [(settings.device or "default", {"device": settings.device})]


def _targets(engine: str, settings: Settings, path: Path) -> Iterator[Target]:
    """What `engine` can use on this machine. bf16 joins only when it is asked for."""
    precisions = PRECISIONS[: PRECISIONS.index(settings.precision or "fp16") + 1]
    gpu = next((device for device in parse_devices(settings.device) if device.startswith("cuda")), "cuda:0")
    if engine == "torch":
        on_cpu = ("fp32", "bf16") if is_checkpoint(path) else ("fp32",)
        yield from (("cpu", {"device": "cpu", "precision": each}) for each in precisions if each in on_cpu)
        for device in [gpu] if gpu_count() else ["mps"] if sys.platform == "darwin" else []:
            yield from ((device, {"device": device, "precision": each}) for each in precisions if each != "bf16")
    elif engine == "onnxruntime":
        # Naming the provider also gives a checkpoint its whole graph, as the other engines get it.
        for name, on_cuda in available_providers().items():
            yield f"{gpu} {name}" if on_cuda else name, {"providers": (name,), "device": gpu if on_cuda else ""}
    elif engine == "opencv":
        for backend, targets in available_targets().items():
            for target in targets if backend != "default" else ():
                precision = "fp16" if target.endswith("_fp16") else "fp32"
                if precision in precisions:
                    name = target if backend == "opencv" else f"{target} {backend}"
                    yield name, {"dnn_backend": backend, "dnn_target": target, "precision": precision}
    elif engine == "openvino":
        possible = [*available_precisions(), "bf16"]  # where it was asked for in vain, its row says so
        yield from (("cpu", {"precision": each}) for each in precisions if each in possible)
    elif engine == "tensorrt":
        yield gpu, {"device": gpu}
        if "fp16" in precisions and path.suffix.lower() != ".engine":
            yield gpu, {"device": gpu, "precision": "fp16"}
    else:
        yield ("cpu", {}) if engine == "litert" else (settings.device or "default", {"device": settings.device})


def _on_device(target: str, settings: Settings) -> bool:
    return target.startswith(parse_devices(settings.device)[0].partition(":")[0]) or target == settings.device


def _with_errors(trial: Trial, outputs: Mapping[str, Floats], reference: Mapping[str, Floats]) -> Trial:
    shapes = [{name: part.shape for name, part in each.items()} for each in (outputs, reference)]
    if trial.figures is None or not outputs or shapes[0] != shapes[1]:
        return trial
    errors = np.concatenate([np.abs(outputs[name] - part).ravel() for name, part in reference.items()])
    figures = dataclasses.replace(trial.figures, mean_error=float(errors.mean()), max_error=float(errors.max()))
    return dataclasses.replace(trial, figures=figures)
