"""Shares a long run on many cores among child processes.

An image holds the interpreter lock for about 3 ms, so one process cannot pass some 300 images a second, however many
cores it has. The first images show whether a run is near that limit, and so worth the children's start and memory.
"""

import dataclasses
import os
import pickle
import queue
import re
import subprocess
import sys
import threading
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path

import numpy as np

from yolo_eval.backends.devices import MAX_STREAMS
from yolo_eval.backends.protocol import Backend
from yolo_eval.core.cgroups import memory_limit
from yolo_eval.core.console import notice
from yolo_eval.core.findings import collecting_findings, record_finding
from yolo_eval.core.threads import usable_cores
from yolo_eval.datasets.batches.batch import Batch
from yolo_eval.datasets.batches.plans import BatchPlan
from yolo_eval.datasets.files.images import read_image
from yolo_eval.engine.children import CHILD_COMMAND, child_input
from yolo_eval.engine.consumers import Collector, Consumer
from yolo_eval.engine.loop import Load, Source, run_loop
from yolo_eval.engine.planned_batches import without_opencv_threads
from yolo_eval.engine.step import Seconds, Step, Stepper
from yolo_eval.engine.tiles import batches_of
from yolo_eval.report.plots.mosaics import PREVIEW_BATCHES
from yolo_eval.tasks.base import Task

CORES_PER_PROCESS = 4
IMAGES_PER_TURN = 64  # that a child gets at once; at the end of each turn its streams wait for the slowest
TRIAL_TURNS = 4
LOCK_BOUND_RATE = 120  # images a second, from which the streams often wait for the lock
LEAST_SECONDS = 3  # of work left; the children need about one to start


def run_on_all_cores(
    stepper: Stepper,
    plans: Sequence[BatchPlan],
    consumers: Sequence[Consumer],
    checksums: dict[str, int],
    open_again: Callable[[], Backend] | None,
) -> Collector:
    """Run `plans` in order. `open_again` opens the same model in a child, so it must be picklable."""
    has_cpu_streams = stepper.backend.info.device == "cpu" and stepper.backend.streams > 1
    if not (open_again and has_cpu_streams and usable_cores() > MAX_STREAMS):
        return _run_here(stepper, plans, checksums, consumers)
    tried = max(sum(map(len, list(_turns(plans))[:TRIAL_TURNS])), PREVIEW_BATCHES)  # previews need their pixels
    collector, rest = _run_here(stepper, plans[:tried], checksums, consumers), plans[tried:]
    rate = len(collector.records) / collector.seconds["wall"]
    is_worth_it = rate >= LOCK_BOUND_RATE and sum(len(plan.samples) for plan in rest) >= LEAST_SECONDS * rate
    count = min(usable_cores() // CORES_PER_PROCESS, _copies_that_fit()) if is_worth_it else 0
    if count < 2:
        collector.add(_run_here(stepper, rest, checksums, consumers))
        return collector
    notice(f"The rest of the images run in {count} processes, since one cannot keep {usable_cores()} cores busy")
    with ExitStack() as stack:
        children = [_start_child(stack, open_again, stepper.task, count) for _ in range(count)]
        collector.add(run_loop(stepper, _InChildren(stepper, rest, checksums, children), consumers))
    return collector


def _run_here(
    stepper: Stepper, plans: Sequence[BatchPlan], checksums: dict[str, int], consumers: Sequence[Consumer] = ()
) -> Collector:
    read = partial(read_image, checksums=checksums)
    return run_loop(stepper, batches_of(stepper.backend, stepper.task, plans, read), consumers)


def _turns(plans: Sequence[BatchPlan]) -> Iterator[Sequence[BatchPlan]]:
    start = images = 0
    for end, plan in enumerate(plans, 1):
        images += len(plan.samples)
        if images >= IMAGES_PER_TURN or end == len(plans):
            yield plans[start:end]
            start, images = end, 0


def _copies_that_fit() -> int:
    """How many processes of this one's size fit in half of the memory that is left, which only Linux tells."""
    if sys.platform != "linux":
        return 0
    figures = Path("/proc/meminfo").read_text() + Path("/proc/self/status").read_text(errors="replace")
    kilobytes = {name: int(amount) for name, amount in re.findall(r"(\w+):\s+(\d+) kB", figures)}
    own = kilobytes["VmRSS"]
    return int(min(kilobytes["MemAvailable"], memory_limit() / 1024 - own) / 2 / own)


class _InChildren(Source):
    """Each step is a finished turn. What a child fails to do is done here, where any error takes its usual course."""

    def __init__(
        self,
        stepper: Stepper,
        plans: Sequence[BatchPlan],
        checksums: dict[str, int],
        children: Sequence["subprocess.Popen[bytes]"],
    ) -> None:
        self._stepper, self._plans, self._checksums, self.threads = stepper, plans, checksums, len(children)
        self._own_model = threading.Lock()
        self._idle = queue.SimpleQueue["subprocess.Popen[bytes]"]()
        for child in children:
            self._idle.put(child)

    def batches(self) -> Generator[Load, None, None]:
        yield from (partial(self._run, turn) for turn in _turns(self._plans))

    def _run(self, turn: Sequence[BatchPlan]) -> Step:
        child = self._idle.get()
        assert child.stdin and child.stdout
        try:
            pickle.dump(turn, child.stdin)
            child.stdin.flush()
            done, streams, findings, checksums = pickle.load(child.stdout)
        except (OSError, EOFError, pickle.UnpicklingError):
            with self._own_model:
                done = _run_here(self._stepper, turn, self._checksums)
            streams, findings, checksums = self._stepper.backend.streams, [], {}
        finally:
            self._idle.put(child)
        self._checksums |= checksums
        for finding in findings:
            record_finding(dataclasses.replace(finding, shown=False))
        # A stage's time is later divided by this process's streams, although all the children's ran side by side.
        share = self._stepper.backend.streams / (streams * self.threads)
        seconds = Seconds({stage: spent * share for stage, spent in done.seconds.items() if stage != "wall"})
        no_images = Batch(turn[0].number, [], np.empty((0, 0, 0, 3), np.uint8), [], [], done.skipped)
        return Step(no_images, seconds, records=done.records)


def _start_child(
    stack: ExitStack, open_model: Callable[[], Backend], task: Task, count: int
) -> "subprocess.Popen[bytes]":
    sharers = count * int(os.environ.get("LOCAL_WORLD_SIZE", 1))
    environment = os.environ | {"LOCAL_WORLD_SIZE": str(sharers), "OPENBLAS_NUM_THREADS": "1"}
    pipe = subprocess.PIPE
    child = subprocess.Popen(CHILD_COMMAND, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL, env=environment)
    stack.enter_context(suppress(BrokenPipeError))  # from closing the pipe to a child that has died
    stack.enter_context(child)
    stack.callback(child.kill)
    assert child.stdin
    with suppress(BrokenPipeError):
        child.stdin.write(child_input(_serve, open_model, task))
    return child


def _serve(open_model: Callable[[], Backend], task: Task) -> None:
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # libraries print
    stepper = Stepper(open_model(), task)
    with without_opencv_threads(stepper.backend):
        while True:
            checksums: dict[str, int] = {}
            with collecting_findings() as findings:
                done = _run_here(stepper, pickle.load(sys.stdin.buffer), checksums)
            pickle.dump((done, stepper.backend.streams, findings, checksums), answers)
            answers.flush()
