"""What `--data` names: a YAML, a dict, an archive, a folder or a list of images."""

import dataclasses
import os
from collections.abc import Iterable, Iterator, Mapping
from functools import cache
from pathlib import Path

from yolo_eval.core.console import notice
from yolo_eval.core.errors import InputError
from yolo_eval.core.files import BUNDLED_DATA
from yolo_eval.core.settings import Default
from yolo_eval.datasets.class_lists import find_class_names
from yolo_eval.datasets.config import SPLIT_NAMES, USUAL_YAMLS, DataConfig, Locator, parse_config, read_config
from yolo_eval.datasets.files.archives import is_archive, unpacked
from yolo_eval.datasets.files.listing import is_image, is_image_list, list_images, visible_entries, walk_images
from yolo_eval.datasets.files.locate import native, tidy
from yolo_eval.datasets.files.reading import some
from yolo_eval.datasets.files.splits import VALIDATION_SPLITS, image_folders, require_one_split, split_named
from yolo_eval.datasets.options import DataOptions
from yolo_eval.datasets.split_lists import refuse_listed_splits


def find_data(name: str, root: Path) -> Path:
    """Find what `--data` names in the working folder, under the root, or among the bundled datasets."""
    given = Path(native(name))
    places = [root / given] if isinstance(name, Default) else [Path(name), given]
    if given.parent in (Path(), Path("data")):
        places += [root / "data" / given.name, BUNDLED_DATA / given.name]
    if name.strip() and (found := next((place for place in places if os.path.exists(place)), None)):
        return tidy(found)
    bundled = ", ".join(sorted(file.name for file in BUNDLED_DATA.glob("*.yaml")))
    raise InputError(f"--data {name}: no such file or folder. The bundled datasets are {bundled}")


def open_source(options: DataOptions) -> Locator:
    """Read or infer the dataset's description, and return the locator that resolves its paths."""
    root = options.root.absolute()
    if isinstance(options.data, Mapping):
        return _through_archive(Locator(parse_config(options.data, "the data dict", root), root))
    path = find_data(options.data, root)
    if path.is_dir():
        file = None if options.annotations else _own_yaml(_visible(path))
        # The folder is the root, so that `valid/images` cannot lead to another dataset's.
        return _through_archive(Locator(read_config(file) if file else _folder_config(path, options), path))
    if path.suffix.lower() == ".json":
        raise InputError(f"--data {options.data}: a COCO JSON goes with its images: --data IMAGES --annotations JSON")
    if path.suffix.lower() in (".rar", ".7z") or is_image(path.name):
        raise InputError(f"--data {options.data}: give a dataset's YAML, its folder, or a zip or tar archive of it")
    if is_image_list(path):
        return Locator(DataConfig(str(path), path.parent, {options.split: [str(path)]}), root)
    if not is_archive(path.name):
        return _through_archive(Locator(read_config(path), root))
    inside = unpacked(path)
    folder = packed_folder(inside)
    below = (entry for child in _visible(folder) if child.is_dir() for entry in _visible(child))
    file = _own_yaml(_visible(folder)) or _own_yaml(below)
    config = read_config(file) if file else _folder_config(folder, options)
    source = f"{file.name} in {options.data}" if file else options.data
    return Locator(dataclasses.replace(config, source=source, download=()), root, inside)


def _through_archive(locator: Locator) -> Locator:
    """If a YAML's `path` is an archive, unpack it and resolve the paths inside it."""
    archive = next((base for base in locator.bases() if is_archive(base.name) and os.path.isfile(base)), None)
    if archive is None:
        return locator
    inside = unpacked(archive)
    config = dataclasses.replace(
        locator.config, folder=packed_folder(inside), other_folder=inside, path="", download=()
    )
    return Locator(config, locator.root, inside)


def packed_folder(top: Path) -> Path:
    """The folder that was packed into an archive, found by descending through folders that hold nothing else."""
    while len(entries := _visible(top)) == 1 and entries[0].is_dir() and not entries[0].is_symlink():
        if entries[0].name == "images":
            break
        top = entries[0]
    return top


def _visible(folder: Path) -> list[Path]:
    return [folder / name for name in sorted(entry.name for entry in visible_entries(folder))]


def _own_yaml(entries: Iterable[Path]) -> Path | None:
    files = [entry for entry in entries if entry.name.lower().endswith((".yaml", ".yml"))]
    files = [file for file in files if file.name.lower() in USUAL_YAMLS] or files
    if len(files) > 1:
        raise InputError(f"the dataset has several YAML files; give --data one of {some(files)}")
    return files[0] if files else None


def _named_splits(folder: Path) -> dict[str, list[Path]]:
    """For each split, the folders named after it (`valid`, `val2017`), or else its image lists (`val.txt`)."""
    folders: dict[str, list[Path]] = {}
    lists: dict[str, list[Path]] = {}
    entries = _visible(folder)
    image_stems = {entry.stem for entry in entries if is_image(entry.name)}  # `test1.txt` may label `test1.jpg`
    for entry in entries:
        if (split := split_named(entry.name)) and entry.is_dir():
            folders.setdefault(split, []).append(entry / "images" if (entry / "images").is_dir() else entry)
        elif entry.suffix.lower() == ".txt" and entry.stem not in image_stems and (split := split_named(entry.stem)):
            lists.setdefault(split, []).append(entry)
    return lists | folders


def _validation_split(folder: Path, splits: Mapping[str, list[Path]]) -> list[Path] | None:
    """The split to validate on. A lone `train` or `test` is used only if there are no other images, as in coco128."""
    if named := next(filter(None, map(splits.get, VALIDATION_SPLITS)), None):
        return named
    if len(splits) > 1:
        return None
    ((split, sources),) = splits.items()
    images = list(walk_images(folder))
    if others := set(_real_paths(images)) - set(_real_paths(list_images(sources, [folder], {}))):
        raise InputError(
            f"{folder} has no `val` split, and images outside its `{split}` split, such as {min(others)}. "
            f"Give --data the folder to score, or --task {split} to score {some(sources)}"
        )
    refuse_listed_splits(folder, images)
    return sources


def _real_paths(paths: Iterable[str]) -> Iterator[str]:
    real_folder = cache(os.path.realpath)
    return (os.path.join(real_folder(folder), name) for folder, name in map(os.path.split, paths))


def _folder_config(folder: Path, options: DataOptions) -> DataConfig:
    """Describe a folder without a YAML. Its splits are its usual subfolders or lists, or else the whole folder."""
    if options.annotations:  # annotations list their own images and name their classes
        return DataConfig(str(folder), folder, {options.split: [str(folder)]})
    whole = folder / "images" if (folder / "images").is_dir() else folder
    splits = _named_splits(folder) | (_named_splits(whole) if whole != folder else {})
    if splits and options.split == "val" and (sources := _validation_split(folder, splits)):
        splits["val"] = sources
    if options.split in splits:
        notice(f"{options.split}: using {some(splits[options.split])}")
    if not splits:
        images = list(walk_images(whole))
        require_one_split(whole, image_folders(whole, images))
        refuse_listed_splits(folder, images)
        splits = {options.split: [whole]}
    source = splits.get(options.split, [whole])[0]
    names = find_class_names(source if source.is_dir() else whole, folder)
    paths = {split: list(map(str, splits[split])) for split in SPLIT_NAMES if split in splits}
    return DataConfig(str(folder), folder, paths, names=names, class_count=len(names) if names else None)
