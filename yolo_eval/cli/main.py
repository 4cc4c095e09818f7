"""Picks the command, and turns how it ended into an exit status."""

import gc
import importlib
import os
import signal
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from types import TracebackType
from typing import NoReturn

from yolo_eval.cli import val
from yolo_eval.cli.failures import BAD_INPUT, exit_failed, native_exit_as_failure
from yolo_eval.cli.stopping import TERMINATING, discard_temporary_folders_on_failure, stopping_on
from yolo_eval.core.inputs import protecting_inputs
from yolo_eval.core.settings import Kind


def main(root: Path | None = None, kind: Kind = "detect") -> NoReturn:
    """The whole process. `root` is the folder of the val.py that was run, and `kind` says whose defaults that has."""
    # NumPy's BLAS threads would spin on the cores that the streams need; no product here is large enough for them.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    gc.set_threshold(100_000)  # imports and records are many objects and no garbage
    try:
        discard_temporary_folders_on_failure()
        status = _guarded(lambda: _run_command(sys.argv[1:], root, kind), [signal.SIGINT, *TERMINATING])
    except BaseException as error:
        exit_failed(error)
    gc.freeze()  # or the exit would spend a tenth of a second collecting what is about to vanish
    sys.exit(status)


def main_of_script(command: Callable[[], int]) -> None:
    """Run `command` in a user's script, which may catch an error. If it does not, the status is the command's."""
    try:
        status = _guarded(command, TERMINATING)
    except SystemExit as error:
        if error.code == val.GATE_FAILED or isinstance(error.code, str):  # a library's; Python makes a text status 1
            exit_failed(error, sys.exit)
        raise
    except Exception as error:
        if not hasattr(sys, "ps1"):  # an interactive interpreter must stay open
            _exit_if_uncaught(error)
        raise
    if status:
        raise SystemExit(status)


def _run_command(arguments: list[str], root: Path | None, kind: Kind) -> int:
    try:
        if arguments and arguments[0] in val.OTHER_COMMANDS:
            return importlib.import_module(f"{__package__}.{arguments[0].replace('-', '_')}").main(arguments[1:])
        return val.main(arguments, root, kind)
    except SystemExit as request:
        if request.code not in (0, BAD_INPUT):  # those two are the parser's
            raise
        return int(request.code)


def _guarded(command: Callable[[], int], signals: Sequence[signal.Signals]) -> int:
    with stopping_on(signals), native_exit_as_failure(), protecting_inputs():
        status = command()
        print(end="", flush=True)  # a full stdout may show only now
    return status


def _exit_if_uncaught(error: Exception) -> None:
    """Python would exit with status 1, which means a failed gate."""
    usual = sys.excepthook

    def on_uncaught(kind: type[BaseException], uncaught: BaseException, trace: TracebackType | None) -> None:
        if uncaught is error:
            exit_failed(error, sys.exit)
        usual(kind, uncaught, trace)

    sys.excepthook = on_uncaught
