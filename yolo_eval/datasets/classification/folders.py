"""A classifier's dataset: a folder for each class, or any folder of images with a label file."""

import os
from collections.abc import Mapping, Sequence
from itertools import chain
from pathlib import Path

import numpy as np

from yolo_eval.core.console import notice
from yolo_eval.core.errors import InputError
from yolo_eval.core.records import Instances, Ints, Sample, Skipped
from yolo_eval.core.settings import Default
from yolo_eval.datasets.class_map import ClassMap
from yolo_eval.datasets.classes import select_classes
from yolo_eval.datasets.classification.label_file import SUFFIXES, Labelled, read_label_file
from yolo_eval.datasets.classification.names import ModelClasses, match_folders
from yolo_eval.datasets.classification.tables import ROBOFLOW_TABLE
from yolo_eval.datasets.dataset import Dataset
from yolo_eval.datasets.files.archives import is_archive, unpacked
from yolo_eval.datasets.files.listing import image_keys, is_image, visible_entries, walk_images
from yolo_eval.datasets.files.locate import existing, native, tidy
from yolo_eval.datasets.files.reading import some
from yolo_eval.datasets.files.splits import VALIDATION_SPLITS, image_folders, require_one_split, split_named
from yolo_eval.datasets.options import DataOptions
from yolo_eval.datasets.scan import reject_bad_files
from yolo_eval.datasets.source import packed_folder
from yolo_eval.datasets.spelling import folded
from yolo_eval.metrics.detection.protocols import protocol_named

_NO_BOX = np.zeros((1, 4), np.float32)


def load_class_dataset(options: DataOptions, model_names: Sequence[str] | None, class_count: int) -> Dataset:
    """List the images of `--data` without opening them. Their labels are the model's own class indices."""
    root = _data_folder(options)
    split = _split_folder(root, options)
    model = ModelClasses(model_names or (), class_count, options.match_classes, ClassMap(options.class_map))
    folders: dict[str, int] = {}
    if options.label_file:
        entries = _listed(_located(options.label_file, root), root, split, model, options.split)
    elif table := _own_table(split):
        entries = _listed(table, split, split, model, "val")  # a split's own table holds no other split
    else:
        entries, folders = _in_folders(split, model, options)
    names, merges = _class_names(folders, model)
    targets = list(range(len(names))) if merges is None else merges.tolist()
    folders = {folder: targets[index] for folder, index in folders.items() if targets[index] >= 0}
    selected = {folders[word] for word in options.classes if word in folders}
    selected |= select_classes([word for word in options.classes if word not in folders], names, merges) or set()

    scored = selected or set(targets) - {-1}
    entries = [each for each in entries if isinstance(each, Skipped) or targets[each.label] in scored]
    entries = entries[: options.count or None]
    skipped = [entry for entry in entries if isinstance(entry, Skipped)]
    labelled = [entry for entry in entries if isinstance(entry, Labelled)]
    if skipped and not labelled:
        raise InputError(f"none of the listed images was found; the first is {skipped[0].cause}")
    reject_bad_files(skipped, options)
    if not labelled:
        cause = f"--classes: {split} has no image of {some(options.classes)}"
        raise InputError(cause if options.classes else f"--class-map drops every image of {split}")
    samples = [
        Sample(path, key, 0, 0, Instances(_NO_BOX, np.array([targets[label]])))
        for (path, label), key in zip(labelled, image_keys([entry.path for entry in labelled]), strict=True)
    ]
    chosen = frozenset(selected) or None
    return Dataset(names, samples, root, skipped, selected=chosen, sources=[split], searched=[split], merges=merges)


def _class_names(folders: Mapping[str, int], model: ModelClasses) -> tuple[Sequence[str], Ints | None]:
    """The names and merges after `--class-map`. A class has the model's name, or else its folder's, or its number."""
    by_index = dict(enumerate(map(str, range(model.count)))) | {index: folder for folder, index in folders.items()}
    by_index |= enumerate(model.names)
    own_names = [by_index[index] for index in range(len(by_index))]
    model.class_map.require_followed(list(folders), [own_names[index] for index in folders.values()], own_names)
    names, merges = model.class_map.applied(own_names)
    if merges is not None and len(set(merges[: model.count].tolist()) - {-1}) < 2:
        raise InputError("--class-map must leave the model two classes or more, or every image would be right")
    return names, merges


def _located(written: str, fallback: Path) -> Path:
    """A relative path starts at the working folder or, if it is not there, at `fallback`."""
    path = Path(native(written))
    return tidy(existing(path) or existing(fallback / path) or path)


def _own_table(folder: Path) -> Path | None:
    """Roboflow's table, which lies among the images that it labels."""
    return folder / ROBOFLOW_TABLE if (folder / ROBOFLOW_TABLE).is_file() and not _contents(folder)[0] else None


def _data_folder(options: DataOptions) -> Path:
    needed = "a classifier needs --data DIR, with a folder of images for each class, or with --label-file"
    if isinstance(options.data, Default | Mapping):
        raise InputError(needed)
    folder = _located(options.data, options.root)
    if is_archive(folder.name) and folder.is_file():
        return _unwrapped(unpacked(folder))
    if not folder.is_dir():
        raise InputError(f"{folder}: {'not a folder' if folder.exists() else 'no such folder'}; {needed}")
    return folder


def _unwrapped(top: Path) -> Path:
    """The folder that was packed into an archive. A single folder of images is the only class, not a wrapper."""
    folder = packed_folder(top)
    return folder if folder == top or _contents(folder)[0] else folder.parent


def _contents(folder: Path) -> tuple[list[str], list[str]]:
    """The sorted names of a folder's subfolders, and those of its images."""
    is_folder = {entry.name: entry.is_dir() for entry in visible_entries(folder)}
    names = sorted(is_folder)
    return [name for name in names if is_folder[name]], [n for n in names if not is_folder[n] and is_image(n, SUFFIXES)]


def _split_folder(root: Path, options: DataOptions) -> Path:
    """Choose the split's folder. One without class folders is skipped, as published test sets often lack labels."""
    home = root / "images" if (root / "images").is_dir() else root
    inside = [folder / name for folder in dict.fromkeys([root, home]) for name in _contents(folder)[0]]
    inside.sort(key=lambda folder: len(folder.name))  # `test` before `test2`
    wanted = [options.split]
    if options.split == "val":  # YOLOv5 validates a classifier on `test` wherever there is one
        wanted = list(dict.fromkeys([*protocol_named(options.protocol).class_splits, *VALIDATION_SPLITS]))
    splits = [each for split in wanted for each in inside if split_named(each.name) == split]
    if options.split != "val":
        splits = [each for each in inside if each.name == options.split] or splits
    usable = [split for split in splits if options.label_file or _contents(split)[0] or _own_table(split)]
    if not usable and options.split != "val" and not options.label_file:  # a table may have splits of its own
        raise InputError(f"--task {options.split}: there are no class folders in {root / options.split}")
    twins = [split for split in usable if split_named(split.name) == split_named(usable[0].name)]
    if len({split.resolve() for split in twins}) > 1 and not options.label_file and usable[0].name not in wanted:
        raise InputError(f"{root} has several splits that may be `{options.split}`. Give --data one of {some(twins)}")
    if usable and len(splits) > 1 and not options.label_file:
        notice(f"Scoring {usable[0]}; to score another split, give its folder as --data.")
    return usable[0] if usable else root


def _in_folders(
    split: Path, model: ModelClasses, options: DataOptions
) -> tuple[list[Labelled | Skipped], dict[str, int]]:
    """The images of the class folders under `split`, and the class of each folder."""
    (folders, loose), class_map = _contents(split), model.class_map
    images = {folder: sorted(walk_images(split / folder, SUFFIXES)) for folder in folders}
    if not any(images.values()):
        raise InputError(f"{split}: no class folder holds an image. Make a folder for each class, or give --label-file")
    _require_classes_not_splits(split, image_folders(split, chain(*images.values())), model)
    class_map.require_used([*folders, *model.names], is_whole=True)
    unknown = [folder for folder, at in zip(folders, class_map.join(folders, model.names), strict=True) if at < 0]
    if model.names and model.rule != "index":  # a dropped folder needs no class, but keeps its place in the order
        images |= {folder: [] for folder, new in zip(unknown, class_map.renamed(unknown), strict=True) if not new}
        if not any(images.values()):
            raise InputError(f"--class-map drops every image of {split}")
    if model.rule or len(unknown) == len(folders) or not protocol_named(options.protocol).skips_unknown_classes:
        unknown = []
    folders = [folder for folder in folders if folder not in unknown]
    skipped = [Skipped(path, f"{path}: the model has no class {name}") for name in unknown for path in images[name]]
    classes = match_folders(folders, {name for name in folders if not images[name]}, model)
    if loose:
        notice(
            f"{len(loose)} image(s) in {split} are in no class folder, and are not scored: {some(loose)}",
            code="images-without-labels",
        )
    return [*(Labelled(path, classes[folder]) for folder in folders for path in images[folder]), *skipped], classes


def _require_classes_not_splits(top: Path, folders: set[tuple[str, ...]], model: ModelClasses) -> None:
    """Refuse class folders that look like splits.

    `train` passes as a class if the model has that class, if --match-classes is given, or if it is one of several
    folders that simply hold images.
    """
    classes = set(map(folded, model.names))
    firsts = {names[0] for names in folders}
    suspects = {name for name in firsts if (split_named(name) or name == "images") and folded(name) not in classes}
    nested = any(len(names) > 1 for names in folders if names[0] in suspects)
    if suspects and not model.rule and (nested or len(suspects) > 1 or len(firsts) <= 2):
        raise InputError(
            f"{top} has no split to validate on, and the folders {some(sorted(suspects))} do not look like classes. "
            "Give --data the folder that holds the class folders, or --task, or --match-classes index if they are"
        )
    require_one_split(top, {names[1:] for names in folders})


def _listed(file: Path, root: Path, split: Path, model: ModelClasses, task: str) -> list[Labelled | Skipped]:
    images = sorted(walk_images(root, SUFFIXES))
    entries = read_label_file(file, images, root, split, model, task)
    labelled = {entry.path for entry in entries if isinstance(entry, Labelled)}
    beside = set(map(os.path.dirname, labelled))
    if unlisted := [path for path in images if path not in labelled and os.path.dirname(path) in beside]:
        notice(
            f"{len(unlisted)} image(s) are not in {file.name}, and are not scored: {some(unlisted, 3)}",
            code="images-without-labels",
        )
    return entries
