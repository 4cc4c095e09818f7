"""Picks the command, and turns how it ended into an exit status."""

import gc
import importlib
import os
import signal
import sys
import threading
from pathlib import Path
from typing import NoReturn

from yolo_eval.cli import val
from yolo_eval.core.errors import InputError
from yolo_eval.core.files import discard_unfinished
from yolo_eval.core.settings import Kind
from yolo_eval.report.text import printable

BAD_INPUT = 2
INTERRUPTED = 130
PIPE_CLOSED = 141
CLEAN_UP_SECONDS = 0.4


def main(root: Path | None = None, kind: Kind = "detect") -> NoReturn:
    """The whole process. `root` is the folder of the val.py that was run, and `kind` says whose defaults that has."""
    # NumPy's BLAS threads would spin on the cores that the streams need; no product here is large enough for them.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    gc.set_threshold(100_000)  # imports and records are many objects and no garbage
    signal.signal(signal.SIGINT, _interrupt)
    arguments = sys.argv[1:]
    try:
        if arguments and arguments[0] in val.OTHER_COMMANDS:
            status = importlib.import_module(f"{__package__}.{arguments[0].replace('-', '_')}").main(arguments[1:])
        else:
            status = val.main(arguments, root, kind)
        sys.stdout.flush()
    except InputError as error:
        print("error:", *map(printable, str(error).splitlines()), file=sys.stderr)
        status = BAD_INPUT
    except KeyboardInterrupt:
        _exit_interrupted()
    except BrokenPipeError:
        os._exit(PIPE_CLOSED)  # a normal exit would flush into the pipe again
    gc.freeze()  # or the exit would spend a tenth of a second collecting what is about to vanish
    sys.exit(status)


def _interrupt(*_: object) -> NoReturn:
    """Unwind as usual, but not for long: a thread that is being waited for may be deep in a library."""
    threading.Timer(CLEAN_UP_SECONDS, _exit_interrupted).start()
    raise KeyboardInterrupt


def _exit_interrupted() -> NoReturn:
    discard_unfinished()
    print("\nInterrupted", file=sys.stderr, flush=True)
    os._exit(INTERRUPTED)  # a normal exit would wait for every thread
