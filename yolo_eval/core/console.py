"""Results go to stdout; notices and progress go to stderr."""

from __future__ import annotations

import logging
import sys
from typing import TYPE_CHECKING, Any

from yolo_eval.core.findings import Finding, record_finding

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


def notice(message: str, *, code: str | None = None) -> None:
    """Tell the user of a choice made on their behalf. One that bears on the score has the `code` of a finding."""
    LOGGER.info(message)
    if code:
        record_finding(Finding(code, message, shown=True))


def warn(message: str, *, code: str | None = None) -> None:
    """Tell the user of something that they may not expect. What bears on the score has the `code` of a finding."""
    LOGGER.warning("WARNING: %s", message)
    if code:
        record_finding(Finding(code, message, shown=True))


def progress(total: int | None, description: str, unit: str = "image", **options: Any) -> tqdm[Any]:
    """A progress bar that is drawn only on a terminal and leaves nothing behind."""
    from tqdm import tqdm

    class Bar(tqdm):
        monitor_interval = 0  # tqdm's watchdog thread would outlive the run

    hidden = not (sys.stderr.isatty() and LOGGER.isEnabledFor(logging.INFO))
    return Bar(total=total, desc=description, unit=unit, leave=False, disable=hidden, **options)
