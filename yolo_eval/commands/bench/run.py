"""Times one model on every installed engine, target and precision."""

import dataclasses
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from yolo_eval.backends import formats
from yolo_eval.backends.devices import parse_devices
from yolo_eval.backends.options import ModelOptions
from yolo_eval.backends.runtimes.protocol import Runtime, Target
from yolo_eval.backends.runtimes.registry import TORCH_ENGINE, installed_engines, is_installed, runtime_class
from yolo_eval.commands.bench.result import Bench, Trial, Workload
from yolo_eval.commands.bench.size import model_size
from yolo_eval.commands.bench.trial import Job, in_own_process
from yolo_eval.core.console import progress
from yolo_eval.core.errors import InputError
from yolo_eval.core.records import Floats
from yolo_eval.core.settings import Settings
from yolo_eval.datasets.files.images import read_image
from yolo_eval.engine.open_model import find_weights
from yolo_eval.network.load import load_network

PRECISIONS = ("fp32", "fp16", "bf16")  # those up to --precision are tried
# What the outputs of every trial are compared with. The small install has no torch.
REFERENCE = Trial(TORCH_ENGINE if is_installed(TORCH_ENGINE) else "onnxruntime", "cpu", "fp32")


def bench(settings: Settings, workload: Workload, checkpoint: str | None = None) -> Bench:
    """Time `settings.weights`. A converted model's outputs are compared with those of its original `checkpoint`."""
    path = formats.model_file(find_weights(settings.weights[0], settings.root))
    original = find_weights(checkpoint, settings.root) if checkpoint else path if formats.is_checkpoint(path) else None
    if original and not formats.is_checkpoint(original):
        raise InputError(f"--reference takes the .pt file that the model was made from, not {original}")
    network = load_network(original, settings.one_to_one) if original else None
    read_image(workload.image)
    options = settings.part(ModelOptions)
    engines, installed = _engines(path, options), installed_engines()
    candidates = [
        (engine, name, options.replace(**{"engine": engine, "device": "", "precision": None, **chosen}))
        for engine in engines
        if engine in installed
        for name, chosen in _targets(engine, options, path)
        if _on_device(name, settings)
    ]
    if not candidates:
        raise InputError(f"no installed engine runs {path.name} on --device {settings.device}")

    outcomes = []
    with progress(len(candidates), "Timing", unit="engine") as bar:
        for engine, name, chosen in candidates:
            trial = Trial(engine, name, chosen.precision or "fp32")
            outcomes.append(in_own_process(Job(trial, path, chosen, workload)))
            bar.update()
    first = next((outcome for outcome in outcomes if outcome.trial.figures), None)
    if first is None or first.trial.figures is None:
        raise InputError(str(outcomes[0].trial.failure))
    canvas = first.trial.figures.shape[2:]

    reference = first
    on_reference_engine = (first.trial.engine, first.trial.target) == (REFERENCE.engine, REFERENCE.target)
    if original and not (original == path and on_reference_engine):
        once = dataclasses.replace(workload, batch_size=1, warm_up=0, runs=1)
        exact = options.replace(engine=REFERENCE.engine, device=REFERENCE.target, precision=REFERENCE.precision)
        job = Job(REFERENCE, original, exact, once, canvas, first.fit)
        if (reference := in_own_process(job)).trial.failure:
            raise InputError(f"the reference cannot run: {reference.trial.failure}")

    return Bench(
        str(path),
        workload,
        model_size(path, network, canvas),
        f"{(original or path).name} on {reference.trial.engine}, {reference.trial.precision}",
        [_with_errors(outcome.trial, outcome.outputs, reference.outputs) for outcome in outcomes],
        [engine for engine in engines if engine not in installed],
    )


def _engines(path: Path, settings: ModelOptions) -> list[str]:
    """Every engine that could run `path`, or the one that was asked for."""
    if formats.is_checkpoint(path):
        formats.require_checkpoint_engine(settings.engine)
    else:
        formats.choose_engine(path, settings)
        formats.require_readable(path)
    engines = formats.engines_for(path) if settings.engine == "auto" else [settings.engine]
    if not set(engines) & set(installed_engines()):
        runtime_class(engines[0])  # raises the error that gives the install command
    return engines


def _targets(engine: str, settings: ModelOptions, path: Path) -> list[Target]:
    """An engine whose libraries do not load cannot list its targets. It gets one row, which fails with the reason."""
    precisions = PRECISIONS[: PRECISIONS.index(settings.precision or "fp16") + 1]
    try:
        return list(runtime_class(engine).bench_targets(path, settings.device, precisions))
    except InputError:
        return list(Runtime.bench_targets(path, settings.device, precisions))


def _on_device(target: str, settings: Settings) -> bool:
    return target.startswith(parse_devices(settings.device)[0].partition(":")[0]) or target == settings.device


def _with_errors(trial: Trial, outputs: Mapping[str, Floats], reference: Mapping[str, Floats]) -> Trial:
    shapes = [{name: part.shape for name, part in each.items()} for each in (outputs, reference)]
    if trial.figures is None or not outputs or shapes[0] != shapes[1]:
        return trial
    errors = np.concatenate([np.abs(outputs[name] - part).ravel() for name, part in reference.items()])
    figures = dataclasses.replace(trial.figures, mean_error=float(errors.mean()), max_error=float(errors.max()))
    return dataclasses.replace(trial, figures=figures)
