"""On Ctrl-C, SIGTERM or SIGHUP, stops the run, removes its temporary files, and exits with the signal's status."""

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
    """End the process cleanly on these signals. A signal that `nohup` ignores or a script handles is left alone."""
    received: list[int] = []

    def unwind(number: int, _: object) -> None:
        """Raise as Ctrl-C does, but set a deadline: the run may be waiting for a thread that is inside a library."""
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
    """Record every folder that `tempfile` makes, even for a library, whose own clean-up may not get time to run."""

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
