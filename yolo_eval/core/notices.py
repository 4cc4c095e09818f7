"""Filters on notices, for work that reads one dataset or opens one model several times."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from logging import LogRecord

from yolo_eval.core.console import LOGGER


@contextmanager
def showing_notices(wanted: Callable[[LogRecord], bool]) -> Iterator[None]:
    LOGGER.addFilter(wanted)
    try:
        yield
    finally:
        LOGGER.removeFilter(wanted)


def first_time() -> Callable[[LogRecord], bool]:
    """A filter that passes each message once."""
    seen: set[str] = set()

    def is_new(record: LogRecord) -> bool:
        count = len(seen)
        seen.add(record.getMessage())
        return len(seen) > count

    return is_new
