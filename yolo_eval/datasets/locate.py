"""Finding what a YAML's paths mean on this machine."""

import os
import re
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path, PureWindowsPath

from yolo_eval.core.errors import InputError
from yolo_eval.datasets.config import DataConfig

_SPLIT_WORD = re.compile(r"(?<![a-z])(train(ing)?|val(id(ation)?)?|test(ing)?)(?![a-z])", re.IGNORECASE)
_GENERIC_FOLDERS = frozenset({"images", "image", "imgs", "img", "jpegimages", "data"})


class NotFound(InputError):
    """A path in a YAML is nowhere to be found. A download may put that right."""


def native(path: str) -> str:
    """A path as it was typed, maybe on Windows, with forward slashes and `~` expanded."""
    return os.path.expanduser(path.replace("\\", "/"))


def is_absolute(path: str) -> bool:
    """Whether `path` is absolute on any system."""
    return bool(PureWindowsPath(path).anchor)


def parts_of(path: str) -> tuple[str, ...]:
    """The names in a path of any system, less its drive and any dots."""
    pure = PureWindowsPath(path)
    return tuple(part for part in pure.parts[bool(pure.anchor) :] if part != "..")


def loosely(name: str) -> str:
    """A file name as Windows and macOS compare it."""
    return unicodedata.normalize("NFC", name).casefold()


def existing(path: Path) -> Path | None:
    """`path` if it exists, else the one path that Windows or macOS would take it to mean."""
    if os.path.exists(path):
        return path
    found = Path(path.anchor)
    for part in path.parts[bool(path.anchor) :]:
        if not os.path.exists(found / part):
            try:
                (part,) = (name for name in os.listdir(found) if loosely(name) == loosely(part))
            except (OSError, ValueError):
                return None
        found /= part
    return found if os.path.exists(found) else None


def tidy(path: Path) -> Path:
    """An absolute path without `..`, its links kept wherever that leaves its meaning alone."""
    plain = Path(os.path.abspath(path))
    return plain if os.path.realpath(plain) == os.path.realpath(path) else path.resolve()


def tails(parts: Sequence[str], shortest: int) -> Iterator[Path]:
    """Ever shorter ends of a path, none of which loses a folder such as `valid` that names a split."""
    named = [len(parts) - at for at, part in enumerate(parts) if _SPLIT_WORD.search(part)]
    # A word far above the images, as in /home/test/project/images, is no split's name.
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
    choices: list[str] = field(default_factory=list)  # for the user

    def bases(self) -> list[Path]:
        """Where `path` may be, YOLOv5's own place first."""
        starts = [self.config.folder] if self.inside else [self.root, self.config.folder, Path.cwd()]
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
        spellings = [relative, relative[3:]] if relative.startswith("../") else [relative]  # Roboflow's are off by one
        known = [*filter(None, [self.dataset_folder])]  # so that a split's entries come from one copy of the data
        tried = [(base, base / spelling) for base in [*known, *self.bases()] for spelling in spellings]
        for base, candidate in tried:
            if found := self._existing(candidate):
                if base not in (*known, self.bases()[0]) and not is_absolute(entry):
                    self.choices.append(f"{key}: using {found}")
                placed = self.config.path or not is_absolute(entry)
                self.dataset_folder = self.dataset_folder or (tidy(base) if placed else self.config.folder)
                return found
        written = self._written(entry)
        parts = parts_of(written)
        for tail in tails(parts, self._telling_length(parts)):
            if found := self._existing(self.config.folder / tail):
                self.choices.append(f"{key}: {written} does not exist here; using {found}")
                self.relocated[written] = str(found)
                above = tail.parts[: max(len(tail.parts) - len(parts_of(entry)), 0)]
                self.dataset_folder = self.dataset_folder or self.config.folder.joinpath(*above)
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

    def _telling_length(self, parts: tuple[str, ...]) -> int:
        """How many of a split's last parts it takes to tell it from the other splits."""
        others = {parts_of(self._written(entry)) for split in self.config.splits.values() for entry in split} - {parts}
        for length in range(1, len(parts) + 1):
            generic = all(part.lower() in _GENERIC_FOLDERS for part in parts[-length:])
            if not generic and all(other[-length:] != parts[-length:] for other in others):
                return length
        return len(parts) + 1
