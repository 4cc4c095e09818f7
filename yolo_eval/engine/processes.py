"""Shares a long run on many cores among child processes, since one process has only one interpreter lock.

On a CPU an image holds the lock for 1 to 3 ms, which limits the images that one process does a second. The first images
show whether a run is near that limit, and so worth the children's start and memory. Each child then opens the model.
Beside a GPU the model stays here, and the children decode the images and make the records that cost much.
"""

import functools
import pickle
import threading
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing
from functools import partial

import numpy as np

from yolo_eval.backends.devices import MAX_STREAMS
from yolo_eval.backends.protocol import Backend
from yolo_eval.core.console import notice
from yolo_eval.core.findings import collecting_findings
from yolo_eval.core.threads import usable_cores
from yolo_eval.datasets.batches.batch import Batch, draw_with_checksums, with_labels
from yolo_eval.datasets.batches.plans import BatchPlan
from yolo_eval.datasets.files.images import read_image
from yolo_eval.engine.consumers import Collector, Consumer
from yolo_eval.engine.helpers import Helpers, copies_that_fit
from yolo_eval.engine.loop import Load, Source, run_loop
from yolo_eval.engine.planned_batches import PlannedBatches
from yolo_eval.engine.step import Seconds, Step, Stepper
from yolo_eval.engine.tiles import batches_of
from yolo_eval.report.plots.mosaics import PREVIEW_BATCHES

CORES_PER_PROCESS = 4
IMAGES_PER_TURN = 64  # that a child gets at once; at the end of each turn its streams wait for the slowest
TRIAL_TURNS = 4
LOCK_BOUND_RATE = 120  # images a second, from which the streams often wait for the lock
LEAST_SECONDS = 3  # of work left; the children need about one to start

LEAST_IMAGES_BESIDE_GPU = 512  # fewer are decoded before the children have started
LEAST_HELPERS, MOST_HELPERS = 4, 16
HELPER_BYTES = 100 << 20  # without its images


def run_on_all_cores(
    stepper: Stepper,
    plans: Sequence[BatchPlan],
    consumers: Sequence[Consumer],
    checksums: dict[str, int],
    open_again: Callable[[], Backend] | None,
) -> Collector:
    """Run `plans` in order. `open_again` opens the same model in a child, so it must be picklable."""
    if stepper.backend.info.device != "cpu":
        return _run_beside_gpu(stepper, plans, checksums, consumers)
    if not (open_again and stepper.backend.streams > 1 and usable_cores() > MAX_STREAMS):
        return _run_here(stepper, plans, checksums, consumers)
    tried = max(sum(map(len, list(_turns(plans))[:TRIAL_TURNS])), PREVIEW_BATCHES)  # previews need their pixels
    collector, rest = _run_here(stepper, plans[:tried], checksums, consumers), plans[tried:]
    rate = len(collector.records) / collector.seconds["wall"]
    is_worth_it = rate >= LOCK_BOUND_RATE and sum(len(plan.samples) for plan in rest) >= LEAST_SECONDS * rate
    count = min(usable_cores() // CORES_PER_PROCESS, copies_that_fit()) if is_worth_it else 0
    if count < 2:
        collector.add(_run_here(stepper, rest, checksums, consumers))
        return collector
    notice(f"The rest of the images run in {count} processes, since one cannot keep {usable_cores()} cores busy")
    with closing(Helpers(count)) as helpers:
        collector.add(run_loop(stepper, _InChildren(stepper, rest, checksums, helpers, open_again), consumers))
    return collector


def _source(stepper: Stepper, plans: Sequence[BatchPlan], checksums: dict[str, int]) -> PlannedBatches:
    return batches_of(stepper.backend, stepper.task, plans, partial(read_image, checksums=checksums))


def _run_here(
    stepper: Stepper, plans: Sequence[BatchPlan], checksums: dict[str, int], consumers: Sequence[Consumer] = ()
) -> Collector:
    return run_loop(stepper, _source(stepper, plans, checksums), consumers)


def _run_beside_gpu(
    stepper: Stepper, plans: Sequence[BatchPlan], checksums: dict[str, int], consumers: Sequence[Consumer]
) -> Collector:
    source, task = _source(stepper, plans, checksums), stepper.task
    count = min(source.loaders, MOST_HELPERS, copies_that_fit(HELPER_BYTES + 2 * source.largest_bytes))
    is_long = sum(len(plan.samples) for plan in plans) >= LEAST_IMAGES_BESIDE_GPU
    if count < LEAST_HELPERS or not is_long or task.settings.timed:
        return run_loop(stepper, source, consumers)

    def load_in_child(part: BatchPlan) -> Batch:
        paths = [sample.path for sample in part.samples]
        job = partial(draw_with_checksums, paths, part.canvas, task.settings.imgsz, task.fit)
        drawn, own_checksums = stepper.helpers.call(job, allocate=stepper.backend.allocate)
        checksums.update(own_checksums)
        return with_labels(part, task.fit, drawn)

    with closing(Helpers(count)) as stepper.helpers:
        source.load_batch = load_in_child
        return run_loop(stepper, source, consumers)


def _turns(plans: Sequence[BatchPlan]) -> Iterator[Sequence[BatchPlan]]:
    start = images = 0
    for end, plan in enumerate(plans, 1):
        images += len(plan.samples)
        if images >= IMAGES_PER_TURN or end == len(plans):
            yield plans[start:end]
            start, images = end, 0


class _InChildren(Source):
    """Each step is a finished turn."""

    def __init__(
        self,
        stepper: Stepper,
        plans: Sequence[BatchPlan],
        checksums: dict[str, int],
        helpers: Helpers,
        open_again: Callable[[], Backend],
    ) -> None:
        self._stepper, self._plans, self._checksums, self._helpers = stepper, plans, checksums, helpers
        self._recipe, self._own_model = pickle.dumps((open_again, stepper.task)), threading.Lock()
        self.threads = max(len(helpers.children), 1)

    def batches(self) -> Generator[Load, None, None]:
        yield from (partial(self._run, turn) for turn in _turns(self._plans))

    def _run(self, turn: Sequence[BatchPlan]) -> Step:
        def here() -> _Turn:
            with self._own_model:
                return _run_turn(self._stepper, turn)

        done, streams, checksums = self._helpers.call(partial(_run_turn_in_child, self._recipe, turn), here)
        self._checksums |= checksums
        # A stage's time is later divided by this process's streams, although all the children's ran side by side.
        share = self._stepper.backend.streams / (streams * self.threads)
        seconds = Seconds({stage: spent * share for stage, spent in done.seconds.items() if stage != "wall"})
        no_images = Batch(turn[0].number, [], np.empty((0, 0, 0, 3), np.uint8), [], [], done.skipped)
        return Step(no_images, seconds, records=done.records)


_Turn = tuple[Collector, int, dict[str, int]]  # what it gave, the streams that ran it, and its images' checksums


def _run_turn(stepper: Stepper, turn: Sequence[BatchPlan]) -> _Turn:
    checksums: dict[str, int] = {}
    return _run_here(stepper, turn, checksums), stepper.backend.streams, checksums


def _run_turn_in_child(recipe: bytes, turn: Sequence[BatchPlan]) -> _Turn:
    return _run_turn(_childs_stepper(recipe), turn)


@functools.cache
def _childs_stepper(recipe: bytes) -> Stepper:
    open_model, task = pickle.loads(recipe)
    with collecting_findings(private=True):  # the parent has made the same ones
        return Stepper(open_model(), task)
