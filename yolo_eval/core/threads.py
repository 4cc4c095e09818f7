"""How many cores there are, and how work is spread over them."""

import math
import os
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from contextvars import copy_context
from typing import TypeVar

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
