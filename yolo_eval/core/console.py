"""Notices, warnings and progress bars. They go to stderr, so that stdout holds only results."""

from __future__ import annotations

import logging
import sys
from typing import TYPE_CHECKING, Any

from yolo_eval.core.findings import Finding, record_finding
from yolo_eval.core.notices import is_quiet, is_shown

if TYPE_CHECKING:
    from tqdm import tqdm


class _CurrentStderr(logging.Handler):
    """Unlike `StreamHandler`, this follows a redirection made after import."""

    def emit(self, record: logging.LogRecord) -> None:
        erase_bar = "\r\x1b[K" if sys.stderr.isatty() else ""
        print(erase_bar + record.getMessage(), file=sys.stderr)


LOGGER = logging.getLogger("yolo_eval")
LOGGER.addHandler(_CurrentStderr())
LOGGER.addFilter(lambda record: is_shown(record.getMessage()))
LOGGER.setLevel(logging.INFO)
LOGGER.propagate = False


def notice(message: str, *, code: str | None = None) -> None:
    """Tell the user of a choice made on their behalf. With a `code`, it is also recorded as a finding."""
    LOGGER.info(message)
    if code:
        record_finding(Finding(code, message, shown=True))


def warn(message: str, *, code: str | None = None) -> None:
    """Tell the user of something that they may not expect. With a `code`, it is also recorded as a finding."""
    LOGGER.warning("WARNING: %s", message)
    if code:
        record_finding(Finding(code, message, shown=True))


def progress(total: int | None, description: str, unit: str = "image", **options: Any) -> tqdm[Any]:
    """A progress bar that is drawn only on a terminal and leaves nothing behind."""
    from tqdm import tqdm

    class Bar(tqdm):
        monitor_interval = 0  # tqdm's watchdog thread would outlive the run

    hidden = is_quiet() or not (sys.stderr.isatty() and LOGGER.isEnabledFor(logging.INFO))
    return Bar(total=total, desc=description, unit=unit, leave=False, disable=hidden, **options)
