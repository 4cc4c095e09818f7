"""Writing files whole, hashing them, and finding the ones that ship with the package."""

import hashlib
import os
import shutil
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from yolo_eval.core.errors import OutputError
from yolo_eval.core.inputs import is_input, refuse_inputs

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
def temporary_path(folder: Path) -> Iterator[Path]:
    """Yield a hidden name in `folder`. A file or folder that still has it afterwards is removed."""
    partial = folder / f".{os.urandom(6).hex()}.partial"
    discard_on_failure(partial)
    try:
        yield partial
    finally:
        discard_unfinished([partial])


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a temporary path that becomes `path` only if the block succeeds, so no half-written file is ever seen."""
    refuse_inputs([path])
    with temporary_path(path.parent) as partial, writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        yield partial
        partial.replace(path)


def discard_on_failure(temporary: Path) -> None:
    """Have `discard_unfinished` remove this file or folder."""
    _unfinished.add(temporary)


def discard_unfinished(partials: Collection[Path] = _unfinished) -> None:
    """Remove temporary files and folders; by default every thread's, for a process that will not wait for them."""
    for partial in list(partials):
        with suppress(OSError):
            if partial.is_dir():
                shutil.rmtree(partial, ignore_errors=True)
            else:
                partial.unlink()
        _unfinished.discard(partial)


def write_bytes(path: Path, content: bytes) -> None:
    """Write `path` whole or not at all."""
    with replacing(path) as partial:
        partial.write_bytes(content)


def remove_stale(paths: Iterable[Path]) -> None:
    """Remove what an earlier run wrote, except the files that this run has read."""
    for path in paths:
        if not (os.path.isdir(path) or is_input(path)):
            with writing(path):
                path.unlink(missing_ok=True)


def file_sha256(path: Path) -> str:
    """Python 3.10 has no `hashlib.file_digest`."""
    digest = hashlib.sha256()
    with open(path, "rb") as file:
        while block := file.read(1 << 22):
            digest.update(block)
    return digest.hexdigest()
