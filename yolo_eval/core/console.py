"""Results go to stdout; notices and progress go to stderr."""

from __future__ import annotations

import logging
import sys
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tqdm import tqdm


class _CurrentStderr(logging.Handler):
    """Unlike `StreamHandler`, this follows a redirection made after import."""

    def emit(self, record: logging.LogRecord) -> None:
        erase_bar = "\r\x1b[K" if sys.stderr.isatty() else ""
        print(erase_bar + record.getMessage(), file=sys.stderr)


LOGGER = logging.getLogger("yolo_eval")
LOGGER.addHandler(_CurrentStderr())
LOGGER.setLevel(logging.INFO)
LOGGER.propagate = False


def notice(message: str) -> None:
    """Tell the user of a choice made on their behalf."""
    LOGGER.info(message)


def warn(message: str) -> None:
    """Tell the user of something that may make the score differ from what they expect."""
    LOGGER.warning("WARNING: %s", message)


def progress(total: int | None, description: str, unit: str = "image", **options: Any) -> tqdm[Any]:
    """A progress bar that is drawn only on a terminal and leaves nothing behind."""
    from tqdm import tqdm

    class Bar(tqdm):
        monitor_interval = 0  # tqdm's watchdog thread would outlive the run

    hidden = not (sys.stderr.isatty() and LOGGER.isEnabledFor(logging.INFO))
    return Bar(total=total, desc=description, unit=unit, leave=False, disable=hidden, **options)
