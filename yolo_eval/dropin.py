"""What our val.py needs to stand in for YOLOv5's. Users keep copies of val.py, so this interface must not change."""

import argparse
import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any, NoReturn

from yolo_eval.cli import main as process
from yolo_eval.cli import val
from yolo_eval.core.settings import Kind


class DropIn:
    """YOLOv5's `run`, `parse_opt` and `main`, with default weights, `runs/` and relative datasets under `root`."""

    def __init__(self, run: Callable[..., Any], root: Path, kind: Kind = "detect") -> None:
        self._root, self._kind = root, kind
        self.run = functools.wraps(run)(functools.partial(run, root=root))

    def parse_opt(self) -> argparse.Namespace:
        return val.parse_options(None, self._kind)

    def main(self, opt: argparse.Namespace) -> None:
        process.main_of_script(lambda: val.execute(opt, self._root))

    def command(self) -> NoReturn:
        process.main(self._root, self._kind)
