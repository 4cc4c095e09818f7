"""What `--data` names: a YAML, a dict, an archive or a folder."""

import dataclasses
import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path

from yolo_eval.core.console import notice
from yolo_eval.core.errors import InputError
from yolo_eval.core.files import BUNDLED_DATA
from yolo_eval.core.settings import Default, Settings
from yolo_eval.datasets.archives import is_archive, unpacked
from yolo_eval.datasets.config import SPLIT_NAMES, DataConfig, parse_config, read_config, read_names
from yolo_eval.datasets.label_files import label_path
from yolo_eval.datasets.listing import is_clutter, is_image
from yolo_eval.datasets.locate import Locator, native, tidy
from yolo_eval.datasets.reading import some, unreadable

_USUAL_YAMLS = ("data.yaml", "dataset.yaml")


def find_data(name: str, root: Path) -> Path:
    """The file or folder that `--data` names: in the working folder, under the root, or among the bundled ones."""
    given = Path(native(name))
    places = [root / given] if isinstance(name, Default) else [Path(name), given]
    if given.parent in (Path(), Path("data")):
        places += [root / "data" / given.name, BUNDLED_DATA / given.name]
    if name.strip() and (found := next((place for place in places if os.path.exists(place)), None)):
        return tidy(found)
    bundled = ", ".join(sorted(file.name for file in BUNDLED_DATA.glob("*.yaml")))
    raise InputError(f"--data {name}: no such file or folder. The bundled datasets are {bundled}")


def open_source(settings: Settings) -> Locator:
    """The description of the dataset, ready to have its paths resolved."""
    root = settings.root.absolute()
    if isinstance(settings.data, Mapping):
        return _through_archive(Locator(parse_config(settings.data, "the data dict", root), root))
    path = find_data(settings.data, root)
    if path.is_dir():
        file = None if settings.annotations else _own_yaml(_visible(path))
        # The folder is the root, so that `valid/images` cannot lead to another dataset's.
        return _through_archive(Locator(read_config(file) if file else _folder_config(path, settings), path))
    if path.suffix.lower() == ".json":
        raise InputError(f"--data {settings.data}: a COCO JSON goes with its images: --data IMAGES --annotations JSON")
    if path.suffix.lower() in (".rar", ".7z") or is_image(path.name):
        raise InputError(f"--data {settings.data}: give a dataset's YAML, its folder, or a zip or tar archive of it")
    if not is_archive(path.name):
        return _through_archive(Locator(read_config(path), root))
    inside = unpacked(path)
    folder = packed_folder(inside)
    below = (entry for child in _visible(folder) if child.is_dir() for entry in _visible(child))
    file = _own_yaml(_visible(folder)) or _own_yaml(below)
    config = read_config(file) if file else _folder_config(folder, settings)
    source = f"{file.name} in {settings.data}" if file else settings.data
    return Locator(dataclasses.replace(config, source=source, download=()), root, inside)


def _through_archive(locator: Locator) -> Locator:
    """A YAML's `path` may be an archive."""
    archive = next((base for base in locator.bases() if is_archive(base.name) and os.path.isfile(base)), None)
    if archive is None:
        return locator
    inside = unpacked(archive)
    config = dataclasses.replace(
        locator.config, folder=packed_folder(inside), other_folder=inside, path="", download=()
    )
    return Locator(config, locator.root, inside)


def packed_folder(top: Path) -> Path:
    """The folder that was packed into an archive, below whatever folders only wrap it."""
    while len(entries := _visible(top)) == 1 and entries[0].is_dir() and not entries[0].is_symlink():
        if entries[0].name == "images":
            break
        top = entries[0]
    return top


def _visible(folder: Path) -> list[Path]:
    try:
        return [folder / name for name in sorted(os.listdir(folder)) if not is_clutter(name)]
    except OSError as error:
        raise unreadable(folder, error) from None


def _own_yaml(entries: Iterable[Path]) -> Path | None:
    files = [entry for entry in entries if entry.name.lower().endswith((".yaml", ".yml"))]
    files = [file for file in files if file.name.lower() in _USUAL_YAMLS] or files
    if len(files) > 1:
        raise InputError(f"the dataset has several YAML files; give --data one of {some(files)}")
    return files[0] if files else None


def _named_splits(entries: list[Path]) -> dict[str, list[str]]:
    """The folders named after each split (`valid`, `val2017`, `val_images`), else its image lists (`val.txt`)."""
    splits = {}
    for split, words in SPLIT_NAMES.items():
        word = rf"({'|'.join(words)})(ing)?\d*"
        folder_name = re.compile(rf"(obj_|images[_-])?{word}([_ -]?(images|imgs|data|set))?", re.IGNORECASE)
        folders = [entry for entry in entries if folder_name.fullmatch(entry.name) and entry.is_dir()]
        lists = [entry for entry in entries if re.fullmatch(rf"{word}\.txt", entry.name, re.IGNORECASE)]
        if found := [entry / "images" if (entry / "images").is_dir() else entry for entry in folders] or lists:
            splits[split] = list(map(str, found))
    return splits


def _folder_config(folder: Path, settings: Settings) -> DataConfig:
    """A folder without a YAML: all its images, or one split's where it has the usual subfolders or lists."""
    whole = folder / "images" if (folder / "images").is_dir() and not settings.annotations else folder
    splits = {} if settings.annotations else _named_splits(_visible(whole)) or _named_splits(_visible(folder))
    if len(splits) == 1 and settings.split == "val":
        splits["val"] = next(iter(splits.values()))
    if settings.split in splits:
        notice(f"{settings.split}: using {some(splits[settings.split])}")
    splits = splits or {settings.split: [str(whole)]}  # a JSON picks its own images
    names = None
    if not settings.annotations:
        images = Path(splits.get(settings.split, [folder])[0])
        labels = Path(label_path(str(images / "classes.jpg")))
        top = folder.parent if folder.name == "images" else folder
        lists = [folder / "classes.txt", labels, top / "classes.txt", top / "labels/classes.txt", top / "obj.names"]
        names = next((read_names(file) for file in lists if file.is_file()), None)
    return DataConfig(str(folder), folder, splits, names=names, class_count=len(names) if names else None)
