"""Darknet's `obj.data`, which names a class list and a list of images for each split."""

import os
import re
from pathlib import Path

from yolo_eval.datasets.config import DataConfig
from yolo_eval.datasets.files.locate import existing, is_absolute, native, parts_of, tidy
from yolo_eval.datasets.files.reading import MIB, BadFile, read_lines, read_start, read_text
from yolo_eval.datasets.files.splits import chosen_split

_SETTING = re.compile(r"(?:^|[\r\n])[ \t]*(\w+)[ \t]*=([^\r\n]*)")
_NO_SPLITS = ("classes", "names", "backup", "eval", "results", "labels", "map", "top")


def is_darknet_data(path: str | Path) -> bool:
    """Whether `path` is a `.data` file that names a split. Large binary files have this suffix too."""
    if not (str(path).lower().endswith(".data") and os.path.isfile(path)):
        return False
    return any(key.lower() in ("train", "valid") for key, _ in _SETTING.findall(read_start(path)))


def read_darknet_data(file: Path, split: str) -> DataConfig:
    """The classes, and the list of `split`. CVAT exports only a `train` list, which then serves as `val` too."""
    pairs = _SETTING.findall(read_text(file, MIB))
    fields = {key.lower(): text for key, value in pairs if (text := re.split(r"\s#", value)[0].strip().strip("\"'"))}
    if "names" not in fields:
        raise BadFile(f"{file}: has no line `names = FILE`")
    names = read_lines(_find(file, "names", fields["names"]), 4 * MIB)
    if not names or fields.get("classes", "").lstrip("0") not in ("", str(len(names))):
        raise BadFile(f"{file}: `classes` is {fields.get('classes')}, but {fields['names']} lists {len(names)}")
    key = chosen_split([key for key in fields if key not in _NO_SPLITS], split, str(file))
    listing = _find(file, key, fields[key])
    return DataConfig(
        str(file),
        file.parent,
        {split: [str(listing)]},
        names=names,
        class_count=len(names),
        annotations={split: str(file)},
        other_folder=file.parent.parent,
        is_inferred=True,
    )


def _find(file: Path, key: str, written: str) -> Path:
    """Paths start where Darknet was run, which is usually above the file. Exports keep them, but not their folders."""
    parts, homes = parts_of(written), (file.parent, file.parent.parent)
    places = [Path(native(written))] if is_absolute(written) else [home / native(written) for home in homes]
    places += [home.joinpath(*parts[start:]) for home in homes for start in range(len(parts))]
    for found in map(existing, [*places, Path(native(written))]):
        if found and found.is_file():
            return tidy(found)
    raise BadFile(f"{file}: `{key} = {written}` was not found beside it, above it, or in the working folder")
