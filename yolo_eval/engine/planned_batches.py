"""A dataset's planned batches as a source for the loop, decoded on threads."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing, contextmanager
from functools import partial

import cv2

from yolo_eval.backends.protocol import Backend
from yolo_eval.core.records import Pixels
from yolo_eval.core.threads import ordered_map
from yolo_eval.datasets.batches.batch import Batch, load_batch
from yolo_eval.datasets.batches.plans import BatchPlan
from yolo_eval.datasets.files.images import read_image
from yolo_eval.engine.loop import Load, Source
from yolo_eval.engine.step import Seconds, Step
from yolo_eval.tasks.base import Task

PREFETCH_BYTES = 1 << 30  # of canvases that wait for a GPU
CALLS_AHEAD = 8  # that a CPU's stream may make while a slow image holds up the consumers


class PlannedBatches(Source):
    """The batch size fixes a canvas, and so the score. How many images run at once does not, so plans are cut up."""

    def __init__(
        self, backend: Backend, task: Task, plans: Sequence[BatchPlan], read: Callable[[str], Pixels] = read_image
    ) -> None:
        self._backend, self._task, self._read, self._parts = backend, task, read, list(_parts(plans, backend))
        shapes = [(len(call.samples), *call.canvas) for part in self._parts for call in self._calls_for(part)]
        backend.expect(shapes)
        self.largest_bytes = 3 * max(map(math.prod, shapes), default=1)  # of one part's canvases
        self.loaders = min(task.settings.worker_cores, max(PREFETCH_BYTES // self.largest_bytes, backend.streams))
        self.load_batch: Callable[[BatchPlan], Batch] = partial(
            load_batch, imgsz=task.settings.imgsz, fit=task.fit, read=read, allocate=backend.allocate
        )
        self.threads = 0 if backend.on_callers_thread else backend.streams + backend.followers
        # On a CPU the model's own threads fill the cores, so each of them loads its own images.
        self._loads_ahead = backend.info.device != "cpu" or (self.loaders < self.threads and not task.settings.timed)
        self.ahead = self.threads * (1 if self._loads_ahead else max(CALLS_AHEAD // backend.calls_in_a_row, 2))

    def batches(self) -> Generator[Load, None, None]:
        if not self._loads_ahead:
            yield from (partial(self._load, part) for part in self._parts)
            return
        with closing(ordered_map(self._load, self._parts, self.loaders, ahead=self.loaders + 1)) as steps:
            yield from map(_loaded, steps)

    def warm_up_batches(self) -> Sequence[Load]:
        """Each CPU thread pays once for its first call. A GPU pays for each new shape, and to record a graph."""
        if not self._task.settings.timed:
            return ()
        parts = self._parts[:1] * self.threads
        if self._backend.info.device != "cpu":
            parts = [*{(len(part.samples), part.canvas): part for part in reversed(self._parts)}.values(), *parts * 3]
        return [partial(self._load, part) for part in parts]

    def _calls_for(self, part: BatchPlan) -> Sequence[BatchPlan]:
        """What the model is given for this part."""
        return [part]

    def _load(self, part: BatchPlan) -> Step:
        seconds = Seconds()
        with seconds.timing("load"):
            batch = self.load_batch(part)
            return Step(dataclasses.replace(batch, images=self._backend.upload(batch.images)), seconds)


def _parts(plans: Sequence[BatchPlan], backend: Backend) -> Iterator[BatchPlan]:
    """What a thread takes at a time. The last parts have fewer calls, so that all streams end together."""
    size, left = backend.images_per_call, sum(len(plan.samples) for plan in plans)
    for plan in plans:
        start = 0
        while start < len(plan.samples):
            calls = min(backend.calls_in_a_row, math.ceil(left / (2 * backend.streams * size)))
            samples = plan.samples[start : start + calls * size]
            yield dataclasses.replace(plan, samples=samples)
            start, left = start + len(samples), left - len(samples)


def _loaded(step: Step) -> Load:
    return lambda: step


@contextmanager
def without_opencv_threads(backend: Backend) -> Iterator[None]:
    """Our threads fill the cores, so OpenCV's own would only compete, unless OpenCV is what runs the model."""
    before = cv2.getNumThreads()
    cv2.setNumThreads(before if backend.info.uses_opencv else 1)
    try:
        yield
    finally:
        cv2.setNumThreads(before)
