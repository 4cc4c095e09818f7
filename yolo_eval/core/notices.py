"""Which notices are shown. A choice holds for the calling thread and its workers, so other runs are not affected."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar

Filter = Callable[[str], bool]
_filters: ContextVar[tuple[Filter, ...]] = ContextVar("notice_filters", default=())


@contextmanager
def showing_notices(wanted: Filter) -> Iterator[None]:
    """Inside the block, show only the notices and warnings whose text is `wanted`."""
    token = _filters.set((wanted, *_filters.get()))
    try:
        yield
    finally:
        _filters.reset(token)


def quietly(quiet: bool = True) -> AbstractContextManager[None]:
    """Inside the block, print no notices, progress bars or tables. Findings are still recorded."""
    return showing_notices(_nothing) if quiet else nullcontext()


def is_quiet() -> bool:
    return _nothing in _filters.get()


def is_shown(message: str) -> bool:
    return all(wanted(message) for wanted in _filters.get())


def first_time() -> Filter:
    """A filter that passes each message once, for work that reads one dataset or opens one model several times."""
    seen: set[str] = set()

    def is_new(message: str) -> bool:
        count = len(seen)
        seen.add(message)
        return len(seen) > count

    return is_new


def _nothing(message: str) -> bool:
    return False
