"""Ctrl-C, SIGTERM and SIGHUP: the run unwinds, its temporary files go, and the status names the signal."""

import os
import signal
import sys
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NoReturn

from yolo_eval.core.files import discard_on_failure, discard_unfinished

TERMINATING = [signal.Signals[name] for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]
CLEAN_UP_SECONDS = 0.4

_exiting = threading.Lock()


@contextmanager
def stopping_on(signals: Iterable[signal.Signals]) -> Iterator[None]:
    """End the process cleanly on these signals. One that `nohup` ignores or a script handles is left as it is."""
    received: list[int] = []

    def unwind(number: int, _: object) -> None:
        """Unwind as usual, but not for long: a thread that is being waited for may be deep in a library."""
        if not received:  # a second signal must not break off the cleaning up
            received.append(number)
            threading.Timer(CLEAN_UP_SECONDS, _exit_stopped, [number]).start()
            raise KeyboardInterrupt

    free = [each for each in signals if each == signal.SIGINT or signal.getsignal(each) == signal.SIG_DFL]
    can_handle = threading.current_thread() is threading.main_thread()
    previous = {each: signal.signal(each, unwind) for each in free if can_handle}
    try:
        yield
    finally:
        if received:
            _exit_stopped(received[0])
        for each, handler in previous.items():
            signal.signal(each, handler)


def discard_temporary_folders_on_failure() -> None:
    """Take note of every folder that `tempfile` makes, also for a library: there may be no time to unwind to it."""

    def on_event(event: str, arguments: tuple[Any, ...]) -> None:
        if event == "tempfile.mkdtemp":
            discard_on_failure(Path(os.fsdecode(arguments[0])))

    sys.addaudithook(on_event)


def _exit_stopped(number: int) -> NoReturn:
    with _exiting:
        try:
            discard_unfinished()
            with suppress(OSError):  # after SIGHUP there is no terminal
                print("\nInterrupted", file=sys.stderr, flush=True)
        finally:
            os._exit(128 + number)  # a normal exit would wait for every thread
