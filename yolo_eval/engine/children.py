"""Runs one of our functions in a child process. `multiprocessing` would run the caller's script again in each child."""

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
    """The stdin that makes `CHILD_COMMAND` call `function`. It starts with `sys.path`, so the child can import it."""
    return pickle.dumps(sys.path) + pickle.dumps((_while_parent_lives, (os.getpid(), function, *arguments)))


def _while_parent_lives(parent: int, function: Callable[..., None], *arguments: Any) -> None:
    """Call `function`, but exit if the parent ends: a parent that is killed cannot stop its children itself."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(_WATCH_SECONDS)
        os._exit(3)

    if os.name == "posix":  # Windows gives an orphan no new parent
        threading.Thread(target=watch, daemon=True).start()
    function(*arguments)
