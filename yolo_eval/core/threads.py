"""How many cores there are, and how work is spread over them."""

import math
import os
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from contextvars import copy_context
from typing import Any, TypeVar

from yolo_eval.core.cgroups import cpu_quota

Item = TypeVar("Item")
Outcome = TypeVar("Outcome")


def usable_cores() -> int:
    """The cores that this process may use: its affinity and container quota, shared among a machine's ranks."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    cores = math.ceil(min(cores, cpu_quota()))
    return max(1, cores // int(os.environ.get("LOCAL_WORLD_SIZE", 1)))


def ordered_map(
    function: Callable[[Item], Outcome], items: Iterable[Item], threads: int, ahead: int | None = None
) -> Generator[Outcome, None, None]:
    """`map` on `threads` threads (0: the caller's), with at most `ahead` items taken before their results are.

    Closing the generator cancels what has not started and joins the threads.
    """
    if threads == 0:
        yield from map(function, items)
        return
    pool = ThreadPoolExecutor(threads, thread_name_prefix="yolo_eval")
    pending: deque[Future[Outcome]] = deque()
    interrupted = False
    try:
        for item in items:
            pending.append(pool.submit(copy_context().run, function, item))
            if len(pending) > (ahead or 2 * threads):
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    except KeyboardInterrupt:
        interrupted = True  # a large image may need seconds more, which Ctrl-C must not wait for
        raise
    finally:
        pool.shutdown(wait=not interrupted, cancel_futures=True)


class Worker:
    """A thread that makes calls in the order in which it is given them. An error in one is raised at a later call."""

    def __init__(self, most_waiting: int = 8) -> None:
        self._pool = ThreadPoolExecutor(1, thread_name_prefix="yolo_eval")
        self._pending: deque[Future[Any]] = deque()
        self._most_waiting = most_waiting

    def submit(self, function: Callable[..., Outcome], *arguments: Any) -> Future[Outcome]:
        self.wait(self._most_waiting)
        self._pending.append(future := self._pool.submit(copy_context().run, function, *arguments))
        return future

    def wait(self, most_waiting: int = 0) -> None:
        while len(self._pending) > most_waiting:
            self._pending.popleft().result()
