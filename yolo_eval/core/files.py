"""Writing files whole, and finding the ones that ship with the package."""

import os
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from yolo_eval.core.errors import OutputError

_PACKAGE = Path(__file__).resolve().parent.parent
# A wheel holds data/ inside the package; a checkout holds it beside.
BUNDLED_DATA = _PACKAGE / "data" if (_PACKAGE / "data").is_dir() else _PACKAGE.parent / "data"

_unfinished: set[Path] = set()


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Report the operating system's refusal to write `path` as an `OutputError`."""
    try:
        yield
    except OSError as error:
        raise OutputError(f"cannot write {path}: {error.strerror or error}") from error


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a temporary path that becomes `path` only if the block succeeds, so no half-written file is ever seen."""
    partial = path.with_name(f".{os.urandom(6).hex()}.partial")
    _unfinished.add(partial)
    try:
        with writing(path):
            path.parent.mkdir(parents=True, exist_ok=True)
            yield partial
            partial.replace(path)
    finally:
        discard_unfinished([partial])


def discard_unfinished(partials: Collection[Path] = _unfinished) -> None:
    """Remove temporary files; by default those of every thread, for a process that will not wait for them."""
    for partial in list(partials):
        _unfinished.discard(partial)
        with suppress(OSError):
            partial.unlink()


def write_bytes(path: Path, content: bytes) -> None:
    """Write `path` whole or not at all."""
    with replacing(path) as partial:
        partial.write_bytes(content)
