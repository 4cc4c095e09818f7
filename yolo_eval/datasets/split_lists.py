"""Noticing that lists somewhere in a folder divide its images into splits, as Darknet's and VOC's do."""

import os
import re
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path

from yolo_eval.core.errors import InputError
from yolo_eval.datasets.files.listing import is_clutter
from yolo_eval.datasets.files.locate import loosely
from yolo_eval.datasets.files.names import base_name, loose_stem, without_suffix
from yolo_eval.datasets.files.reading import MAX_LIST_BYTES, MIB, BadFile, read_text, some
from yolo_eval.datasets.files.splits import SPLIT_WORD, split_named

_DEPTH = 4  # folders, as in VOCdevkit/VOC2012/ImageSets/Main
_SUFFIXES = (".txt", ".lst", ".list", ".csv", ".tsv", ".json", ".data")
_DARKNET_LIST = re.compile(r"^\s*(?:train|valid)\s*=\s*(?:.*[/\\])?(.*\S)", re.MULTILINE)


def refuse_listed_splits(top: Path, images: Collection[str]) -> None:
    """Refuse to score `images` together if a split's list under `top` names only some of them."""
    stems = {without_suffix(loosely(base_name(image).strip())) for image in images}
    files = sorted(_other_than_labels(top, stems))
    named_by_darknet = []
    for file in (file for file in files if file.suffix == ".data"):
        with suppress(BadFile):  # large binary files have this suffix too
            named_by_darknet += _DARKNET_LIST.findall(read_text(file, MIB))
    lists = [file for file in files if file.name in named_by_darknet or _mentions_split(file)]
    if partial := [file for file in lists if 0 < _count_listed(file, stems) < len(images)]:
        raise InputError(
            f"{top} is divided into splits by {some(partial)}. Give --data a txt file that lists one split's images "
            "by their paths, with suffixes, or give its COCO JSON as --annotations. To score all the images "
            "together, name their folder as `val` in a YAML"
        )


def _other_than_labels(top: Path, stems: set[str]) -> Iterator[Path]:
    for above, folders, names in os.walk(top, followlinks=True):
        is_deepest = len(Path(above).relative_to(top).parts) == _DEPTH
        folders[:] = [] if is_deepest else [folder for folder in folders if not is_clutter(folder)]
        for name in names:
            if name.lower().endswith(_SUFFIXES) and loose_stem(name) not in stems and not is_clutter(name):
                yield Path(above, name)


def _mentions_split(file: Path) -> bool:
    return file.suffix != ".data" and bool(split_named(file.stem) or SPLIT_WORD.search(file.stem))


def _count_listed(file: Path, stems: set[str]) -> int:
    """How many different entries of a list, a table or a COCO JSON name one of the images, with or without suffix."""
    entry = r'"file_name"\s*:\s*"([^"]+)' if file.suffix.lower() == ".json" else r'[^\r\n\t,;"]+'
    names = (loosely(base_name(path).strip()) for path in set(re.findall(entry, read_text(file, MAX_LIST_BYTES))))
    return sum(name in stems or without_suffix(name) in stems for name in names)
