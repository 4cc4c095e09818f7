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
from yolo_eval.cli.results import GATE_FAILED
from yolo_eval.cli.stopping import TERMINATING, discard_temporary_folders_on_failure, stopping_on
from yolo_eval.core.inputs import protecting_inputs
from yolo_eval.core.settings import Kind


def main(root: Path | None = None, kind: Kind = "detect") -> NoReturn:
    """Run the command and exit. `root` is the folder of the val.py that was run, and `kind` picks its defaults."""
    # NumPy's BLAS threads would spin on the cores that the model needs, and no matrix here is large enough for them.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    gc.set_threshold(100_000)  # imports and records create many objects but no garbage, so collect less often
    sys.setswitchinterval(0.0005)  # by default, a thread that feeds the model may wait 5 ms for the lock at each call
    try:
        discard_temporary_folders_on_failure()
        status = _with_failure_handling(lambda: _run_command(sys.argv[1:], root, kind), [signal.SIGINT, *TERMINATING])
    except BaseException as error:
        exit_failed(error)
    gc.freeze()  # otherwise the exit spends a tenth of a second on garbage collection
    sys.exit(status)


def main_of_script(command: Callable[[], int]) -> None:
    """Run `command` in a user's script, which may catch an error. If it does not, the status is the command's."""
    try:
        status = _with_failure_handling(command, TERMINATING)
    except SystemExit as error:
        # A library called `sys.exit`. Status 1, which Python also gives to a text, would read as a failed gate.
        if error.code == GATE_FAILED or isinstance(error.code, str):
            exit_failed(error, sys.exit)
        raise
    except Exception as error:
        if not hasattr(sys, "ps1"):  # an interactive interpreter must stay open
            _exit_if_uncaught(error)
        raise
    if status:
        raise SystemExit(status)


def _run_command(arguments: list[str], root: Path | None, kind: Kind) -> int:
    command, *rest = arguments or ["val"]
    try:
        if command in val.OTHER_COMMANDS:
            return importlib.import_module(f"{__package__}.{command.replace('-', '_')}").main(rest)
        return val.main(rest if command == "val" else arguments, root, kind)
    except SystemExit as request:
        if request.code not in (0, BAD_INPUT):  # the parser exits with these two
            raise
        return int(request.code)


def _with_failure_handling(command: Callable[[], int], signals: Sequence[signal.Signals]) -> int:
    with stopping_on(signals), native_exit_as_failure(), protecting_inputs():
        status = command()
        print(end="", flush=True)  # a full stdout may show only now
    return status


def _exit_if_uncaught(error: Exception) -> None:
    """If the script does not catch `error`, exit with our status for it. Python's status 1 means a failed gate."""
    usual = sys.excepthook

    def on_uncaught(kind: type[BaseException], uncaught: BaseException, trace: TracebackType | None) -> None:
        if uncaught is error:
            exit_failed(error, sys.exit)
        usual(kind, uncaught, trace)

    sys.excepthook = on_uncaught
