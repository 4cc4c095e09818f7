"""Where the paths in a dataset's YAML lead on this machine."""

import os
from dataclasses import dataclass, field
from itertools import product
from pathlib import Path

from yolo_eval.core.errors import InputError
from yolo_eval.datasets.config import DataConfig
from yolo_eval.datasets.files.locate import existing, is_absolute, native, parts_of, path_endings, tidy

_GENERIC_FOLDERS = frozenset({"images", "image", "imgs", "img", "jpegimages", "data"})


class NotFound(InputError):
    """A path in a YAML does not exist. A download may supply it."""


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
        # Roboflow writes a `../` too many.
        spellings = [relative, relative[3:]] if relative.startswith("../") else [relative]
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
