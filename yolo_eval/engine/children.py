"""Child processes that run one of our functions. Not multiprocessing, whose children run the caller's script again."""

import os
import pickle
import sys
import threading
import time
from collections.abc import Callable
from typing import Any

_READ = "pickle.load(sys.stdin.buffer)"
CHILD_COMMAND = [sys.executable, "-c", f"import pickle, sys; sys.path = {_READ}; call, given = {_READ}; call(*given)"]
_WATCH_SECONDS = 0.1


def child_input(function: Callable[..., None], *arguments: Any) -> bytes:
    """What `CHILD_COMMAND` needs on its stdin to call `function`. Our search path comes first, to find the function."""
    return pickle.dumps(sys.path) + pickle.dumps((_while_parent_lives, (os.getpid(), function, *arguments)))


def _while_parent_lives(parent: int, function: Callable[..., None], *arguments: Any) -> None:
    """A parent that is killed, or leaves in a hurry, cannot stop its children."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(_WATCH_SECONDS)
        os._exit(3)

    if os.name == "posix":  # Windows gives an orphan no new parent
        threading.Thread(target=watch, daemon=True).start()
    function(*arguments)
