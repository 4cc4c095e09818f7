"""One batch through the model and its task, with a clock on each stage."""

from __future__ import annotations

import dataclasses
import itertools
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from yolo_eval.backends.protocol import Backend
from yolo_eval.core.console import notice, warn
from yolo_eval.core.errors import TooLargeError
from yolo_eval.core.records import Array, ImageRecord
from yolo_eval.core.threads import ordered_map
from yolo_eval.datasets.batches.batch import Batch
from yolo_eval.engine.helpers import Helpers
from yolo_eval.ops.heads import Prediction
from yolo_eval.tasks.base import Task

IMAGES_PER_JOB = 2  # whose costly records one core makes at a time
# Given a batch's outputs so far, one call's, the images of that call, and the batch's size: the outputs with these in.
JoinOutputs = Callable[[Any, Any, slice, int], Any]


class Seconds(dict[str, float]):
    """The time spent in each stage."""

    def __missing__(self, stage: str) -> float:
        return 0.0

    @contextmanager
    def timing(self, stage: str) -> Iterator[None]:
        start = time.perf_counter()
        yield
        self[stage] += time.perf_counter() - start


@dataclass
class Step:
    """A batch on its way through the loop. The source fills in the first three fields, and the stepper the rest."""

    batch: Batch
    seconds: Seconds = field(default_factory=Seconds)
    loaded: Any = None  # what a training loop's own loader yielded
    records: list[ImageRecord] = field(default_factory=list)
    selected: list[Any] = field(default_factory=list)  # by `Task.select`
    for_loss: Any = None  # the model's raw outputs, if the stepper was told how to join them
    task: Task | None = None  # a source may have its batch selected by other rules than the run's


class Stepper:
    """Feeds a batch to the model in calls of `images_per_call` images, which it halves when memory runs out.

    A call that overflows in FP16 or BF16 is repeated on the model that `open_in_fp32` returns.
    """

    def __init__(
        self,
        backend: Backend,
        task: Task,
        open_in_fp32: Callable[[], Backend] | None = None,
        join_outputs: JoinOutputs | None = None,
    ) -> None:
        self.backend, self.task, self._join_outputs = backend, task, join_outputs
        self._open_in_fp32 = open_in_fp32 if backend.info.precision in ("fp16", "bf16") else None
        self._in_fp32: Stepper | None = None
        self._fp32_turn = threading.Lock()
        self._device_turn = threading.Lock() if backend.followers else nullcontext()
        self.helpers = Helpers()

    def run(self, step: Step, stop: int | None = None) -> Step:
        """Fill in `step` for the images of its batch that have no record yet, up to `stop`."""
        stop = len(step.batch.samples) if stop is None else stop
        while (start := len(step.records)) < stop:
            size = self.backend.images_per_call
            calls = [slice(at, min(at + size, stop)) for at in range(start, stop, size)[: self.backend.calls_in_a_row]]
            try:
                self._run_calls(step, calls)
            except FloatingPointError:
                if self._open_in_fp32 is None:
                    raise
                with self._fp32_turn:
                    self._fp32_stepper(self._open_in_fp32).run(step, calls[-1].stop)
            except (MemoryError, RuntimeError) as error:
                if not (isinstance(error, MemoryError) or "out of memory" in str(error)):
                    raise
                self._halve(calls[0].stop - start, step.batch)
        return step

    def _run_calls(self, step: Step, calls: Sequence[slice]) -> None:
        """The network drives all else out of a core's caches, so each stage does all of `calls` before the next."""
        backend, task, batch = self.backend, step.task or self.task, step.batch
        parts = [_part_of(batch, images) for images in calls]
        predictions, marks = zip(*(self._launch(part.images) for part in parts), strict=True)
        for start, prepared, end in marks:
            step.seconds["inference"] += backend.seconds_between(prepared, end)
            step.seconds["preprocess"] += backend.seconds_between(start, prepared)
        with backend.beside_model(), step.seconds.timing("nms"):
            selected = list(itertools.chain(*map(task.select, predictions, parts)))
        records = self._record(task, _part_of(batch, slice(calls[0].start, calls[-1].stop)), selected)
        if self._join_outputs:
            for prediction, images in zip(predictions, calls, strict=True):
                step.for_loss = self._join_outputs(step.for_loss, prediction.for_loss, images, len(batch.samples))
        step.selected += selected
        step.records += records

    def _launch(self, images: Array) -> tuple[Prediction, list[Any]]:
        """A GPU may still be running when this returns. The marks say when each stage started and ended."""
        with self._device_turn:
            marks = [self.backend.mark()]
            inputs = self.backend.prepare(images)
            marks.append(self.backend.mark())
            return self.backend.infer(inputs), [*marks, self.backend.mark()]

    def _record(self, task: Task, batch: Batch, selected: Sequence[Any]) -> list[ImageRecord]:
        """On a CPU the streams fill the cores already. A GPU leaves them idle, so they share what costs much."""
        if self.backend.info.device == "cpu" or not task.has_costly_records:
            return task.record(batch, selected)
        blank = dataclasses.replace(batch, images=np.empty((*batch.images.shape[:3], 0), np.uint8))
        parts = [slice(start, start + IMAGES_PER_JOB) for start in range(0, len(selected), IMAGES_PER_JOB)]
        jobs = [partial(task.record, _part_of(blank, part), selected[part]) for part in parts]
        threads = min(task.settings.worker_cores, len(jobs))
        records = (record for part in ordered_map(self.helpers.call, jobs, threads) for record in part)
        # What comes from another process has a copy of its sample.
        return [dataclasses.replace(record, sample=own) for record, own in zip(records, batch.samples, strict=True)]

    def _fp32_stepper(self, open_in_fp32: Callable[[], Backend]) -> Stepper:
        if self._in_fp32 is None:
            precision = self.backend.info.precision.upper()
            warn(f"{precision} overflowed to NaN or infinity: where it does, images run again in FP32", code="overflow")
            self._in_fp32 = Stepper(open_in_fp32(), self.task, None, self._join_outputs)
            self._in_fp32._device_turn, self._in_fp32.helpers = self._device_turn, self.helpers
        return self._in_fp32

    def _halve(self, count: int, batch: Batch) -> None:
        device, (height, width) = self.backend.info.device, batch.images.shape[1:3]
        if count == 1:
            raise TooLargeError(f"one {width}x{height} image does not fit in the memory of {device}: lower --imgsz")
        self.backend.images_per_call = count // 2
        notice(f"Out of memory on {device}: running {count // 2} images at a time, on the same canvases")


def _part_of(batch: Batch, images: slice) -> Batch:
    """Some of a batch's images. Every field but two holds an entry per image."""
    if images == slice(0, len(batch.samples)):
        return batch
    columns = {name: rows for name, rows in vars(batch).items() if name not in ("number", "skipped")}
    return dataclasses.replace(batch, **{name: rows[images] for name, rows in columns.items() if rows is not None})
