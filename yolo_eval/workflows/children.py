"""Child processes that run one of our functions. Not multiprocessing, whose children run the caller's script again."""

import pickle
import sys
from collections.abc import Callable
from typing import Any

_READ = "pickle.load(sys.stdin.buffer)"
CHILD_COMMAND = [sys.executable, "-c", f"import pickle, sys; sys.path = {_READ}; call, given = {_READ}; call(*given)"]


def child_input(function: Callable[..., None], *arguments: Any) -> bytes:
    """What `CHILD_COMMAND` needs on its stdin to call `function`. Our search path comes first, to find the function."""
    return pickle.dumps(sys.path) + pickle.dumps((function, arguments))
