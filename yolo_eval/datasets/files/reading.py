"""Reading users' files, within the limits that docs/datasets.md states."""

import gc
import os
import stat
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import islice

from yolo_eval.core.errors import InputError
from yolo_eval.core.text import decode_text

MIB = 1 << 20
MAX_LIST_BYTES = 512 * MIB
# Without O_NONBLOCK, opening a named pipe would wait for ever.
READ_FLAGS = os.O_RDONLY | getattr(os, "O_BINARY", 0) | getattr(os, "O_NONBLOCK", 0)
_FIRST_READ = 1 << 14


class BadFile(InputError):
    """A file that cannot be used. The message is `file: cause` or `file:line: cause`."""


def unreadable(path: str | os.PathLike[str], error: OSError | ValueError) -> BadFile:
    """Turn the error from opening a file into a `BadFile`. A NUL in a name gives a `ValueError`."""
    return BadFile(f"{path}: {getattr(error, 'strerror', None) or error}")


def read_bytes(path: str | os.PathLike[str], limit: int) -> bytes:
    """A whole file of at most `limit` bytes. For a small one this is twice as fast as `open`."""
    try:
        descriptor = os.open(path, READ_FLAGS)
        try:
            content = os.read(descriptor, _FIRST_READ)
            if len(content) < _FIRST_READ:  # a network drive may read short, so this need not be all
                if not (more := os.read(descriptor, 1)):
                    return content
                content += more
            status = os.fstat(descriptor)
            if not stat.S_ISREG(status.st_mode):
                raise BadFile(f"{path}: not a regular file")
            if status.st_size > limit:
                raise BadFile(f"{path}: larger than the limit of {limit // MIB} MiB")
            while len(content) < status.st_size and (more := os.read(descriptor, status.st_size - len(content))):
                content += more
            return content
        finally:
            os.close(descriptor)
    except (OSError, ValueError) as error:
        raise unreadable(path, error) from None


def read_text(path: str | os.PathLike[str], limit: int) -> str:
    """A text file of at most `limit` bytes; see `decode_text`."""
    return decode_text(read_bytes(path, limit))


def read_start(path: str | os.PathLike[str]) -> str:
    """Enough of a text file to tell its format by; nothing if it cannot be read."""
    try:
        with open(os.open(path, READ_FLAGS), "rb", buffering=0) as file:
            return decode_text(file.read(_FIRST_READ) or b"")
    except (OSError, ValueError):
        return ""


def read_lines(path: str | os.PathLike[str], limit: int) -> list[str]:
    """The lines of a text file that are not blank, stripped."""
    return list(filter(None, map(str.strip, read_text(path, limit).splitlines())))


@contextmanager
def collector_paused() -> Iterator[None]:
    """Pause garbage collection, which would search millions of new, live objects for cycles again and again."""
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            gc.enable()


def some(items: Iterable[object], shown: int = 5) -> str:
    """The first few items, for a message."""
    first = [str(item) for item in islice(items, shown + 1)]
    return ", ".join(first[:shown]) + (" ..." if len(first) > shown else "")
