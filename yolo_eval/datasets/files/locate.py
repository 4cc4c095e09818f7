"""Finding what a path from any system means on this machine."""

import os
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path, PureWindowsPath

from yolo_eval.datasets.files.reading import unreadable
from yolo_eval.datasets.files.splits import SPLIT_WORD


def native(path: str) -> str:
    """A path as it was typed, maybe on Windows, with forward slashes and `~` expanded."""
    return os.path.expanduser(path.replace("\\", "/"))


def is_absolute(path: str) -> bool:
    """Whether `path` is absolute on any system."""
    return bool(PureWindowsPath(path).anchor)


def parts_of(path: str) -> tuple[str, ...]:
    """The folder and file names in a path from any system, without its drive, `.` or `..`."""
    pure = PureWindowsPath(path)
    return tuple(part for part in pure.parts[bool(pure.anchor) :] if part != "..")


def loosely(name: str) -> str:
    """A file name in the form in which Windows and macOS compare it."""
    return unicodedata.normalize("NFC", name).casefold()


class Spellings:
    """Finds names as Windows and macOS would, whatever their case or their accents' encoding. Lists a folder once."""

    def __init__(self) -> None:
        self._names: dict[str, frozenset[str]] = {}
        self._loose: dict[str, dict[str, str | None]] = {}

    def names(self, folder: str) -> frozenset[str]:
        """What a folder holds; nothing if there is no such folder."""
        if folder not in self._names:
            try:
                self._names[folder] = frozenset(os.listdir(folder))
            except (OSError, ValueError) as error:
                if os.path.isdir(folder):  # its files must not pass for absent
                    raise unreadable(folder, error) from None
                return frozenset()
        return self._names[folder]

    def name(self, folder: str, name: str) -> str | None:
        """`name` as the folder spells it, unless it is missing or ambiguous."""
        if name in self.names(folder):
            return name
        if folder not in self._loose:
            spellings: dict[str, str | None] = {}
            for present in self.names(folder):
                spellings[loosely(present)] = None if loosely(present) in spellings else present
            self._loose[folder] = spellings
        return self._loose[folder].get(loosely(name))

    def path(self, path: Path) -> Path | None:
        """`path` as the disk spells it, unless it is missing or ambiguous."""
        if os.path.exists(path):
            return path
        found = path.anchor or "."
        for part in path.parts[bool(path.anchor) :]:
            exact = os.path.exists(os.path.join(found, part))
            if not (name := part if exact else os.access(found, os.R_OK) and self.name(found, part)):
                return None
            found = os.path.join(found, name)
        return Path(found) if os.path.exists(found) else None

    def folder_holding(self, places: Iterable[Path], names: Sequence[str]) -> str | None:
        """The first of `places` that holds any of `names`."""
        folders = (str(tidy(folder)) for folder in map(self.path, places) if folder)
        return next((folder for folder in folders if any(self.name(folder, name) for name in names)), None)


def existing(path: Path) -> Path | None:
    """`path` if it exists, else the one path that Windows or macOS would take it to mean."""
    return Spellings().path(path)


def tidy(path: Path) -> Path:
    """An absolute path without `..`. Links are resolved only if removing `..` would otherwise change its meaning."""
    plain = Path(os.path.abspath(path))
    return plain if ".." not in path.parts or os.path.realpath(plain) == os.path.realpath(path) else path.resolve()


def path_endings(parts: Sequence[str], shortest: int) -> Iterator[Path]:
    """Shorter and shorter endings of a path. They all keep a folder that names a split, such as `valid`."""
    named = [len(parts) - at for at, part in enumerate(parts) if SPLIT_WORD.search(part)]
    # A word far above the images, as in /home/test/project/images, does not name a split.
    shortest = max([shortest, *[length for length in named[-1:] if length <= 3]])
    return (Path(*parts[len(parts) - length :]) for length in range(min(len(parts), 64), shortest - 1, -1))
