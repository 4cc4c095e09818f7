"""Finding what a YAML's paths mean on this machine."""

import os
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import product
from pathlib import Path, PureWindowsPath

from yolo_eval.core.errors import InputError
from yolo_eval.datasets.config import DataConfig
from yolo_eval.datasets.files.reading import unreadable
from yolo_eval.datasets.splits import SPLIT_WORD

_GENERIC_FOLDERS = frozenset({"images", "image", "imgs", "img", "jpegimages", "data"})


class NotFound(InputError):
    """A path in a YAML does not exist. A download may supply it."""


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


@dataclass
class Locator:
    """Resolves the paths of one YAML, and remembers the choices that it made."""

    config: DataConfig
    root: Path  # val.py's folder, where YOLOv5 starts a relative `path`
    inside: Path | None = None  # an unpacked archive, whose paths must not lead to another copy of the data
    dataset_folder: Path | None = None  # where the first path was found
    relocated: dict[str, str] = field(default_factory=dict)
    choices: dict[str, str | None] = field(default_factory=dict)  # notices for the user, each with its finding's code

    def bases(self) -> list[Path]:
        """The folders that the YAML's `path` may mean, starting with the one that YOLOv5 uses."""
        starts = self.config.folders if self.inside else [self.root, *self.config.folders, Path.cwd()]
        return list(dict.fromkeys(start / native(self.config.path) for start in starts))

    def find_split(self, split: str) -> list[Path]:
        """The folders and image lists of a split."""
        if split not in self.config.splits:
            others = f"; it has {', '.join(self.config.splits)} (see --task)" if self.config.splits else ""
            raise InputError(f"{self.config.source} has no `{split}` split{others}")
        return [self.find(split, entry) for entry in self.config.splits[split]]

    def find(self, key: str, entry: str) -> Path:
        """The file or folder that `entry`, the value of `key`, stands for."""
        relative = native(entry)
        spellings = (
            [relative, relative[3:]] if relative.startswith("../") else [relative]
        )  # Roboflow writes a `../` too many
        known = [*filter(None, [self.dataset_folder])]  # so that a split's entries come from one copy of the data
        tried = [(base, base / spelling) for base in [*known, *self.bases()] for spelling in spellings]
        if present := [(base, found) for base, candidate in tried if (found := self._existing(candidate))]:
            base, found = present[0]
            rivals = [other for _, other in present if not other.samefile(found)]
            if base not in known and not is_absolute(entry) and (rivals or base != self.bases()[0]):
                passed_over = f", not {rivals[0]}" if rivals else ""
                self.choices[f"{key}: using {found}{passed_over}"] = "ambiguous-path" if rivals else None
            placed = self.config.path or not is_absolute(entry)
            self.dataset_folder = self.dataset_folder or (tidy(base) if placed else self.config.folder)
            return found
        written = self._written(entry)
        parts = parts_of(written)
        for tail, folder in product(path_endings(parts, self._distinguishing_length(parts)), self.config.folders):
            if found := self._existing(folder / tail):
                self.choices[f"{key}: {written} does not exist here; using {found}"] = "relocated-path"
                self.relocated[written] = str(found)
                above = tail.parts[: max(len(tail.parts) - len(parts_of(entry)), 0)]
                self.dataset_folder = self.dataset_folder or folder.joinpath(*above)
                return found
        places = dict.fromkeys(written if is_absolute(written) else os.path.abspath(path) for _, path in tried)
        raise NotFound(
            f"{self.config.source}: `{key}: {entry}` was not found. Looked for {', '.join(places)}, "
            f"and for the end of that path beside the YAML. Set `path` to the dataset's folder"
        )

    def _existing(self, path: Path) -> Path | None:
        found = existing(path)
        return tidy(found) if found and (not self.inside or tidy(found).is_relative_to(self.inside)) else None

    def _written(self, entry: str) -> str:
        path = self.config.path.rstrip("/\\")
        return entry if is_absolute(entry) or not path else f"{path}/{entry}"

    def _distinguishing_length(self, parts: tuple[str, ...]) -> int:
        """How many of the last parts of a split's path are needed to tell it from the other splits."""
        others = {parts_of(self._written(entry)) for split in self.config.splits.values() for entry in split} - {parts}
        for length in range(1, len(parts) + 1):
            generic = all(part.lower() in _GENERIC_FOLDERS for part in parts[-length:])
            if not generic and all(other[-length:] != parts[-length:] for other in others):
                return length
        return len(parts) + 1
