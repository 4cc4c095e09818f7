"""The files that a run has read, which it must therefore neither replace nor remove."""

import functools
import os
import sys
import threading
from collections.abc import Hashable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import Any

from yolo_eval.core.errors import OutputError


class _Inputs:
    """Names are cheap to collect. The files behind them are looked up only when an output exists already."""

    def __init__(self) -> None:
        self.names: list[Any] = []
        self._seen: set[Any] = set()
        self._files: set[Hashable] = set()
        self._lock = threading.Lock()

    def holds(self, path: str | Path) -> bool:
        with self._lock:
            while self.names:
                if (name := self.names.pop()) not in self._seen:
                    self._seen.add(name)
                    self._files.add(_identity(name))
        return _identity(path) in self._files


_inputs: ContextVar[_Inputs | None] = ContextVar("inputs", default=None)


@contextmanager
def protecting_inputs(enabled: bool = True) -> Iterator[None]:
    """Protect every file that the block or its worker threads open for reading. Blocks that are nested do not share."""
    if enabled:
        _watch_opened_files()
    token = _inputs.set(_Inputs() if enabled else None)
    try:
        yield
    finally:
        _inputs.reset(token)


def protect(paths: Iterable[str | Path]) -> None:
    """Count `paths` as read, for files that another process or a native library opens."""
    if inputs := _inputs.get():
        inputs.names.extend(paths)


def is_input(path: str | Path) -> bool:
    """Whether the run has read this file, under whatever name, link or spelling."""
    inputs = _inputs.get()
    return inputs is not None and os.path.isfile(path) and inputs.holds(path)


def refuse_inputs(paths: Iterable[str | Path]) -> None:
    """Raise `OutputError` if the run has read any of the files that it is about to write."""
    if path := next(filter(is_input, paths), None):
        raise OutputError(f"this run reads {path}, and would replace it; write the results somewhere else")


@functools.cache
def _watch_opened_files() -> None:
    """Python reports each `open` itself, so no reader has to remember to."""

    def on_event(event: str, arguments: tuple[Any, ...]) -> None:
        if event == "open" and (inputs := _inputs.get()):
            path, _, flags = arguments
            if not (isinstance(path, int) or flags & (os.O_WRONLY | os.O_CREAT)):
                inputs.names.append(path)

    sys.addaudithook(on_event)


def _identity(path: Any) -> Hashable:
    try:
        status = os.stat(path)
    except (OSError, ValueError):
        return None
    # Some network drives do not number their files.
    return (status.st_dev, status.st_ino) if status.st_ino else os.path.normcase(os.path.realpath(path))
