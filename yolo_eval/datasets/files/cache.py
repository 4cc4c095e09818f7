"""Folders in the user's cache. A cleaner may delete files from one at any time, so each has a list of its files."""

import json
import os
from contextlib import suppress
from pathlib import Path

from yolo_eval.core.files import writing

_MANIFEST = ".manifest.json"  # hidden files are never unpacked, so no member can take its place


def cache_folder() -> Path:
    """Where unpacked archives go, and downloads that have no other place."""
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")).absolute() / "yolo_eval"


def is_whole(folder: Path) -> bool:
    """Whether every file that was stored in `folder` is still there at its full size."""
    try:
        sizes = json.loads((folder / _MANIFEST).read_bytes())
    except (OSError, ValueError):
        return False
    return all(_size(folder, name) == size for name, size in sizes.items())


def store(staged: Path, folder: Path) -> None:
    """Create or repair `folder` from the files in `staged`. Intact files stay, as another run may be reading them."""
    with writing(folder):
        names = [path.relative_to(staged) for path in staged.rglob("*") if path.is_symlink() or path.is_file()]
        sizes = {name.as_posix(): _size(staged, name) for name in names}
        (staged / _MANIFEST).write_text(json.dumps(sizes))
        with suppress(OSError):  # it is there already, damaged or just stored by another run
            staged.rename(folder)
            return
        for name in [*(name for name, size in sizes.items() if _size(folder, name) != size), _MANIFEST]:
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (staged / name).replace(folder / name)


def _size(folder: Path, name: str | Path) -> int | None:
    try:
        return os.lstat(os.path.join(folder, name)).st_size
    except OSError:
        return None
