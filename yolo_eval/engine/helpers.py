"""A pool of child processes, for work that would otherwise queue for this process's interpreter lock. Linux only."""

import dataclasses
import os
import pickle
import queue
import re
import subprocess
import sys
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import IO, Any, NamedTuple, TypeVar

import numpy as np

from yolo_eval.backends.protocol import Allocate
from yolo_eval.core.cgroups import memory_limit
from yolo_eval.core.findings import collecting_findings, record_finding
from yolo_eval.engine.children import CHILD_COMMAND, child_input

Outcome = TypeVar("Outcome")

_LARGE_BYTES = 1 << 16  # of an array that goes by the shelf
_NICENESS = 5  # the parent's threads feed all the helpers, so they must never wait for a core


class _Line(NamedTuple):
    """Messages go through pipes. Their large arrays go through the shelf, a file in memory, at a copy's speed."""

    incoming: IO[bytes]
    outgoing: IO[bytes]
    shelf: int

    def send(self, message: Any) -> None:
        sizes: list[int] = []

        def stays_inside(buffer: pickle.PickleBuffer) -> bool:
            content = buffer.raw()
            if len(content) < _LARGE_BYTES:
                return True
            _require_all(os.pwrite(self.shelf, content, sum(sizes)), len(content))
            sizes.append(len(content))
            return False

        pickle.dump((pickle.dumps(message, 5, buffer_callback=stays_inside), sizes), self.outgoing)
        self.outgoing.flush()

    def receive(self, allocate: Allocate = np.empty) -> Any:
        message, sizes = pickle.load(self.incoming)
        buffers, offset = [allocate((size,), np.uint8) for size in sizes], 0
        for buffer in buffers:
            _require_all(os.preadv(self.shelf, [buffer], offset), len(buffer))
            offset += len(buffer)
        return pickle.loads(message, buffers=buffers)


def _require_all(copied: int, size: int) -> None:
    if copied != size:
        raise OSError(f"only {copied} of {size} bytes were copied")


class Helpers:
    """`count` children, which share this process's cores. Any number of threads may call them at once."""

    def __init__(self, count: int = 0) -> None:
        self.children: list[subprocess.Popen[bytes]] = []
        self._idle, self._stack = queue.SimpleQueue[_Line | None](), ExitStack()
        with suppress(OSError):  # the system may allow no more processes
            for _ in range(count):
                self._idle.put(self._start(count))

    def call(
        self, job: Callable[[], Outcome], instead: Callable[[], Outcome] | None = None, allocate: Allocate = np.empty
    ) -> Outcome:
        """What the picklable `job` returns in the next idle child. Its large arrays get their memory from `allocate`.

        If the child fails, `instead` or else `job` is called here, where any error takes its usual course.
        """
        if not self.children:
            return (instead or job)()
        line, answer = self._idle.get(), None
        try:
            if line:
                with suppress(OSError, EOFError, pickle.UnpicklingError):
                    line.send(job)
                    answer = line.receive(allocate)
        finally:
            self._idle.put(line if answer else None)  # after a failure, a later job could get this one's answer
        outcome, findings = answer or ((instead or job)(), [])
        for finding in findings:
            record_finding(dataclasses.replace(finding, shown=False))
        return outcome

    def close(self) -> None:
        for child in self.children:
            child.kill()
        self._stack.close()

    def _start(self, count: int) -> _Line:
        shelf, pipe = os.memfd_create("yolo_eval"), subprocess.PIPE
        self._stack.callback(os.close, shelf)
        sharers = count * int(os.environ.get("LOCAL_WORLD_SIZE", 1))
        environment = os.environ | {"LOCAL_WORLD_SIZE": str(sharers), "OPENBLAS_NUM_THREADS": "1"}
        child = subprocess.Popen(
            CHILD_COMMAND, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL, env=environment, pass_fds=[shelf]
        )
        self._stack.enter_context(suppress(BrokenPipeError))  # from closing the pipe to a child that has died
        self.children.append(self._stack.enter_context(child))
        assert child.stdin and child.stdout
        with suppress(BrokenPipeError):
            child.stdin.write(child_input(_serve, shelf))
            child.stdin.flush()
        return _Line(child.stdout, child.stdin, shelf)


def _serve(shelf: int) -> None:
    line = _Line(sys.stdin.buffer, os.fdopen(os.dup(1), "wb"), shelf)
    os.dup2(2, 1)  # libraries print
    os.nice(_NICENESS)
    import cv2

    cv2.setNumThreads(1)
    while True:
        with collecting_findings() as findings:
            line.send((line.receive()(), findings))


def copies_that_fit(size: int | None = None) -> int:
    """How many processes of `size` bytes, or else of this one's size, fit in half of the memory that is left."""
    if sys.platform != "linux" or not hasattr(os, "memfd_create"):
        return 0
    figures = Path("/proc/meminfo").read_text() + Path("/proc/self/status").read_text(errors="replace")
    sizes = {name: 1024 * int(amount) for name, amount in re.findall(r"(\w+):\s+(\d+) kB", figures)}
    own = sizes["VmRSS"]
    return int(min(sizes["MemAvailable"], memory_limit() - own) / 2 / (size or own))
