"""How a command that has finished its work ends: it prints JSON if that was asked for, and returns its status."""

import argparse
import sys
from collections.abc import Callable, Sequence
from contextlib import redirect_stdout
from typing import Any

GATE_FAILED = 1


def conclude(options: argparse.Namespace, work: Callable[[], Sequence[Any]], as_json: Callable[[Any], str]) -> int:
    """Do `work` and return the exit status. With `--json`, its tables go to stderr, and several results form a list."""
    wants_json = getattr(options, "json", False)
    with redirect_stdout(sys.stderr if wants_json else sys.stdout):
        results = work()
    if wants_json and results:
        text = ",\n".join(map(as_json, results))
        print(text if len(results) == 1 else f"[{text}]")
    return 0 if all(getattr(result, "passed", True) for result in results) else GATE_FAILED
