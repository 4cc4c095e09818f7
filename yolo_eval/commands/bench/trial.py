"""Times one engine in a process of its own, which isolates its peak memory and lets the others survive its crash."""

import dataclasses
import pickle
import re
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from yolo_eval.backends.checkpoints.on_runtime import CheckpointOnRuntime
from yolo_eval.backends.converted.exported import open_exported
from yolo_eval.backends.formats import is_checkpoint
from yolo_eval.backends.options import ModelOptions
from yolo_eval.backends.protocol import Backend, Fit, Streams, whole_strides
from yolo_eval.backends.runtimes.registry import one_line, runtime_class
from yolo_eval.commands.bench.result import Figures, Trial, Workload
from yolo_eval.commands.single_calls import output_parts, timed_call
from yolo_eval.core.errors import InputError
from yolo_eval.core.records import Floats
from yolo_eval.datasets.batches.letterbox import fit_image
from yolo_eval.datasets.files.images import read_image
from yolo_eval.engine.children import CHILD_COMMAND, child_input
from yolo_eval.network.load import load_network


@dataclass(frozen=True)
class Job:
    trial: Trial
    path: Path
    settings: ModelOptions
    workload: Workload
    # These replace the model's own, so that the reference sees the same pixels as the model under test.
    canvas: tuple[int, int] | None = None
    fit: Fit | None = None


@dataclass(frozen=True)
class Outcome:
    trial: Trial
    outputs: Mapping[str, Floats] = field(default_factory=dict)  # with positions normalised to the canvas
    fit: Fit | None = None


def in_own_process(job: Job) -> Outcome:
    with tempfile.TemporaryDirectory() as folder:
        answer = Path(folder) / "outcome"  # a file, because some runtimes print to stdout
        done = subprocess.run(CHILD_COMMAND, input=child_input(_serve, job, answer), capture_output=True)
        if answer.exists():
            return pickle.loads(answer.read_bytes())
    last_words = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
    return Outcome(dataclasses.replace(job.trial, failure=f"ended with status {done.returncode}: {last_words}"))


def _serve(job: Job, answer: Path) -> None:
    try:
        outcome = _measure(job)
    except (InputError, FloatingPointError, MemoryError) as error:
        outcome = Outcome(dataclasses.replace(job.trial, failure=one_line(error, limit=1000)))
    answer.write_bytes(pickle.dumps(outcome))


def _open(job: Job) -> Backend:
    """A checkpoint runs its plain graph on every engine, without the shortcuts that validation takes."""
    settings, streams = job.settings.replace(timed=True), Streams(1, job.workload.threads)
    if not is_checkpoint(job.path):
        return open_exported(job.path, settings, streams)
    network = load_network(job.path, settings.one_to_one)
    if not runtime_class(settings.engine).runs_torch_modules:
        return CheckpointOnRuntime(network, settings.engine, settings, streams)
    import torch

    from yolo_eval.backends.checkpoints.on_torch import CheckpointOnTorch
    from yolo_eval.backends.devices import torch_device

    torch.set_num_threads(streams.threads)
    return CheckpointOnTorch(network, torch_device(settings.device), job.trial.precision)


def _measure(job: Job) -> Outcome:
    workload = job.workload
    with closing(_open(job)) as backend:
        info = backend.info
        side = whole_strides(job.settings.side_for(info.kind, info.trained_with), info.stride)
        height, width = job.canvas or info.input_size or (side, side)
        images = np.empty((backend.fixed_batch or workload.batch_size, height, width, 3), np.uint8)
        fit_image(read_image(workload.image), images[0], max(height, width), job.fit or info.fit)
        images[1:] = images[0]
        inputs = backend.prepare(backend.upload(images))
        seconds = np.array([timed_call(backend, inputs) for _ in range(workload.warm_up + workload.runs)])
        timed = seconds[workload.warm_up :]
        figures = Figures(
            shape=(len(images), 3, height, width),
            first_call_ms=float(1000 * seconds[0]),
            median_ms=float(1000 * np.median(timed)),
            p95_ms=float(1000 * np.percentile(timed, 95)),
            images_per_second=float(len(images) / timed.mean()),
            peak_memory_mb=_peak_memory_mb(),
            versions=dict(info.versions),
        )
        outputs = output_parts(backend, images[:1])
    for name in outputs.keys() & {"boxes", "keypoints"}:
        outputs[name] /= np.resize(np.array([width, height], np.float32), outputs[name].shape[-1])
    return Outcome(dataclasses.replace(job.trial, precision=info.precision, figures=figures), outputs, info.fit)


def _peak_memory_mb() -> float | None:
    if sys.platform == "linux":  # there, `getrusage` would include the parent's peak
        lists = Path("/proc/self/task").glob("*/children")  # some runtimes compute in a child
        processes = ["self", *(child for each in lists for child in each.read_text().split())]
        statuses = "".join(Path("/proc", process, "status").read_text() for process in processes)
        return sum(map(int, re.findall(r"VmHWM:\s*(\d+) kB", statuses))) * 1024 / 1e6
    if sys.platform == "darwin":
        import resource

        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    return None
