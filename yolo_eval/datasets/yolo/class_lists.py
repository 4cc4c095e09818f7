"""Finding the class lists that labelling tools leave beside the labels, for a dataset whose YAML has no names."""

import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from yolo_eval.core.errors import InputError
from yolo_eval.datasets.config import USUAL_YAMLS, read_config
from yolo_eval.datasets.files.listing import is_clutter, is_image
from yolo_eval.datasets.files.locate import Spellings
from yolo_eval.datasets.files.reading import read_lines, some
from yolo_eval.datasets.files.splits import split_named
from yolo_eval.datasets.files.yaml_file import MAX_YAML_BYTES
from yolo_eval.datasets.spelling import folded
from yolo_eval.datasets.yolo.label_files import CLASS_LIST, label_folder

_USUAL_LISTS = ("classes.txt", "obj.names", "_darknet.labels", *USUAL_YAMLS)


def find_class_names(images: Path, top: Path) -> Sequence[str] | None:
    """The names in the class lists near the folder `images` of the dataset `top`. All the lists must agree."""
    disk = Spellings()
    files = [
        folder / name
        for folder in dict.fromkeys([top, *_folders_around(images)])
        for name in (sorted(filter(_may_list_classes, disk.names(str(folder)))) if os.access(folder, os.R_OK) else ())
    ]
    lists = {file: names for file in files if file.name.lower() in _USUAL_LISTS and (names := _names_in(file))}
    lists = lists or {file: names for file in files if (names := _names_in(file)) and not _is_table(names)}
    if not lists:
        return None
    longest = max(lists, key=lambda file: len(lists[file]))  # LabelImg lists only the classes that it has met so far
    for file, names in lists.items():
        if list(map(folded, names)) != list(map(folded, lists[longest][: len(names)])):
            raise InputError(
                f"{longest} ({some(lists[longest])}) and {file} ({some(names)}) list different classes. "
                "Give --data a YAML with the `names` that the labels follow"
            )
    return lists[longest]


def _may_list_classes(name: str) -> bool:
    return (name in USUAL_YAMLS or bool(CLASS_LIST.fullmatch(name))) and not is_clutter(name)


def _folders_around(folder: Path) -> Iterator[Path]:
    """An image folder and its label folder, then their parents for as long as they are named `images` or a split."""
    for above in (folder, *folder.parents):
        yield above
        yield Path(label_folder(os.path.join(above, "")))
        if above.name.lower() != "images" and above.parent.name.lower() != "images" and not split_named(above.name):
            return


def _names_in(file: Path) -> Sequence[str] | None:
    if not file.is_file():
        return None
    return read_config(file).names if file.name in USUAL_YAMLS else read_lines(file, MAX_YAML_BYTES)


def _is_table(lines: Sequence[str]) -> bool:
    """Whether a file such as `labels.txt` holds images' names or rows of numbers."""
    return any(is_image(field) or re.fullmatch(r"\d*\.\d+", field) for field in re.split(r"[\s,;]", lines[-1]))
