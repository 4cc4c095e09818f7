"""Describing a dataset that is only a folder: which of its images are the split, and what its classes are called."""

import os
from collections.abc import Iterable, Iterator, Mapping
from functools import cache
from pathlib import Path

from yolo_eval.core.console import notice
from yolo_eval.core.errors import InputError
from yolo_eval.datasets.config import SPLIT_NAMES, DataConfig
from yolo_eval.datasets.files.image_sets import image_folder, image_sets, root_of_image_set
from yolo_eval.datasets.files.listing import is_image, list_images, visible_entries, walk_images
from yolo_eval.datasets.files.names import without_suffix
from yolo_eval.datasets.files.reading import read_start, some
from yolo_eval.datasets.files.splits import (
    VALIDATION_SPLITS,
    chosen_split,
    image_folders,
    require_one_split,
    split_named,
)
from yolo_eval.datasets.split_lists import refuse_listed_splits
from yolo_eval.datasets.yolo.class_lists import find_class_names


def folder_config(folder: Path, split: str, annotations: Path | None = None) -> DataConfig:
    """The split is one of the folder's usual subfolders or lists, or else the whole folder."""
    folder = _voc_year(folder)
    whole = image_folder(folder) or folder
    lists_images = bool(annotations and not annotations.is_dir())  # a single annotation file lists its own images
    named = {} if lists_images and split in SPLIT_NAMES else _named_splits(folder, whole, split)
    if lists_images:
        named = {split: named[split]} if split in named else {}
    if named:
        source = _choose(named, split, folder)
        notice(f"{split}: using {source}")
    elif lists_images:
        source = folder
    else:
        source, images = whole, list(walk_images(whole))
        require_one_split(whole, image_folders(whole, images))
        refuse_listed_splits(folder, images)
    names = None if annotations else find_class_names(source if source.is_dir() else whole, folder)
    paths = {split: [str(source)]}
    return DataConfig(str(folder), folder, paths, names=names, is_inferred=True, is_undivided=not named)


def _voc_year(folder: Path) -> Path:
    """VOCdevkit holds a dataset for each year. One is entered only if there are no images outside it."""
    entries = visible_entries(folder)
    children = sorted(Path(entry.path) for entry in entries if entry.is_dir())
    inner = [child for child in children if child.name == "VOCdevkit" or (child / "JPEGImages").is_dir()]
    if not inner or any(split_named(child.name) for child in inner) or any(is_image(entry.name) for entry in entries):
        return folder
    if any(any(walk_images(child)) for child in children if child not in inner):
        return folder
    if len(inner) > 1:
        raise InputError(f"{folder} holds several datasets; give --data one of {some(inner)}")
    return _voc_year(inner[0])


def _named_splits(folder: Path, whole: Path, wanted: str) -> dict[str, Path]:
    """The folders named after a split (`valid`, `val2017`) or as `wanted`, or else such lists (`val.txt`), by name."""

    def is_split(name: str) -> bool:
        return name == wanted or bool(split_named(name))

    folders: dict[str, Path] = {}
    lists: dict[str, Path] = {}
    for home in dict.fromkeys([whole, folder]):
        entries = visible_entries(home)
        for name in sorted(entry.name for entry in entries if entry.is_dir() and is_split(entry.name)):
            folders.setdefault(name, image_folder(home / name) or home / name)
        names = [entry.name for entry in entries]
        texts = sorted(name for name in names if name.lower().endswith(".txt") and is_split(name[:-4]))
        # `test1.txt` may label `test1.jpg`.
        image_stems = set(map(without_suffix, filter(is_image, names))) if texts else ()
        lists = {name[:-4]: home / name for name in texts if name[:-4] not in image_stems} | lists
    with_folder = {split_named(name) or name for name in folders}
    lists = {name: file for name, file in lists.items() if (split_named(name) or name) not in with_folder}
    beside = folder.parent if folder.name.lower() in ("jpegimages", "images") else folder
    return _without_aliases(lists | folders) or image_sets(beside, wanted)


def _without_aliases(named: dict[str, Path]) -> dict[str, Path]:
    """Of several names for one split, leave out those that hold no images, or that are links to another."""
    kept: dict[str, Path] = {}
    for name, path in sorted(named.items(), key=lambda item: _is_empty(item[1])):
        twins = [kept[other] for other in kept if split_named(other) == split_named(name)]
        if not (twins and (_is_empty(path) or any(map(path.samefile, twins)))):
            kept[name] = path
    return kept


def _is_empty(source: Path) -> bool:
    return not any(walk_images(source)) if source.is_dir() else not read_start(source).strip()


def _choose(named: Mapping[str, Path], split: str, folder: Path) -> Path:
    """A lone `train` or `test` serves as `val` only if there are no other images, as in coco128."""
    name = chosen_split(named, split, str(folder), {name: f"--data {path}" for name, path in named.items()})
    if split == "val" and split_named(name) not in VALIDATION_SPLITS:
        images = list(walk_images(folder if named[name].is_dir() else image_folder(folder) or folder))
        if others := set(_real_paths(images)) - set(_real_paths(list_images([named[name]], [folder], {}))):
            raise InputError(
                f"{folder} has no `val` split, and images outside its `{split_named(name) or name}` split, such as "
                f"{min(others)}. Give --data the folder to score, or --task {name} to score {named[name]}"
            )
        if not root_of_image_set(named[name]):  # VOC has shorter lists for its other tasks
            refuse_listed_splits(folder, images)
    return named[name]


def _real_paths(paths: Iterable[str]) -> Iterator[str]:
    real_folder = cache(os.path.realpath)
    return (os.path.join(real_folder(folder), name) for folder, name in map(os.path.split, paths))
