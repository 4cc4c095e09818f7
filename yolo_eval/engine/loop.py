"""The loop: planned batches in, per-image records out, on as many streams as the backend has."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager

import cv2

from yolo_eval.backends.protocol import Backend
from yolo_eval.core.records import Pixels
from yolo_eval.core.settings import Default, Settings
from yolo_eval.core.threads import ordered_map, usable_cores
from yolo_eval.datasets.batches.batch import Batch
from yolo_eval.datasets.batches.plans import BatchPlan
from yolo_eval.datasets.files.images import read_image
from yolo_eval.engine.step import Stepper, Work
from yolo_eval.tasks.base import Task

PREFETCH_BYTES = 1 << 30  # of canvases that wait for a GPU


def run_loop(
    backend: Backend,
    task: Task,
    plans: Sequence[BatchPlan],
    previews: Mapping[str, int],
    advance: Callable[[int], object],
    read: Callable[[str], Pixels] = read_image,
) -> Work:
    """The records of `plans`, in their order. `advance` is told how many images each step finished."""
    stepper = Stepper(backend, task, previews)
    parts = [part for plan in plans for part in _split(plan, backend.images_per_call)]

    def load(part: BatchPlan) -> tuple[Batch, Work]:
        work = Work()
        with work.timing("load"):
            batch = task.load(part, read, backend.allocate)
            batch = dataclasses.replace(batch, images=backend.upload(batch.images))
        work.skipped += batch.skipped
        return batch, work

    def step(loaded: tuple[Batch, Work]) -> Work:
        batch, work = loaded
        return Work.total([work, *(call.work for call in stepper.calls(batch))])

    total = Work()
    with ExitStack() as stack:
        stack.enter_context(_opencv_threads(backend))
        if task.settings.timed:
            for _ in ordered_map(lambda part: step(load(part)), _warm_up_parts(parts, backend), backend.streams):
                pass
        stack.enter_context(total.timing("wall"))
        loaders = _loader_threads(task.settings, backend, parts)
        if backend.info.device == "cpu" and (loaders >= backend.streams or task.settings.timed):
            # The streams fill the cores, so each loads its own images, which are then still in its cache.
            steps = ordered_map(lambda part: step(load(part)), parts, backend.streams, ahead=8 * backend.streams)
        else:
            batches = stack.enter_context(closing(ordered_map(load, parts, loaders, ahead=loaders + 1)))
            steps = ordered_map(step, batches, backend.streams, ahead=backend.streams)
        for work in stack.enter_context(closing(steps)):
            total.add(work)
            advance(len(work.records) + len(work.skipped))
    return total


def _split(plan: BatchPlan, size: int) -> Iterator[BatchPlan]:
    """The batch size fixes a canvas, and so the score; how many images run at once does not."""
    for start in range(0, len(plan.samples), size):
        yield dataclasses.replace(plan, samples=plan.samples[start : start + size])


def _loader_threads(settings: Settings, backend: Backend, parts: Sequence[BatchPlan]) -> int:
    most = usable_cores() if isinstance(settings.workers, Default) else min(settings.workers, usable_cores())
    largest = max((3 * len(part.samples) * part.canvas[0] * part.canvas[1] for part in parts), default=1)
    return min(most, max(PREFETCH_BYTES // largest, backend.streams))


def _warm_up_parts(parts: list[BatchPlan], backend: Backend) -> list[BatchPlan]:
    """Each CPU stream pays once for its first call; a GPU for each new shape, and to record the first as a graph."""
    if backend.info.device == "cpu":
        return parts[:1] * backend.streams
    shapes = {(len(part.samples), part.canvas): part for part in reversed(parts)}
    return [*shapes.values(), *parts[:1] * 3]


@contextmanager
def _opencv_threads(backend: Backend) -> Iterator[None]:
    """Our threads fill the cores, so OpenCV's own would only compete, unless it is what runs the model."""
    before = cv2.getNumThreads()
    cv2.setNumThreads(before if backend.info.engine == "opencv" else 1)
    try:
        yield
    finally:
        cv2.setNumThreads(before)
