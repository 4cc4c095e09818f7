"""What `--data` names: a YAML, a dict, an archive or a folder."""

import dataclasses
import os
from collections.abc import Mapping
from pathlib import Path

from yolo_eval.core.errors import InputError
from yolo_eval.core.files import BUNDLED_DATA
from yolo_eval.core.settings import Default, Settings
from yolo_eval.datasets.archives import is_archive, unpacked
from yolo_eval.datasets.config import SPLIT_NAMES, DataConfig, parse_config, read_config, read_names
from yolo_eval.datasets.label_files import label_path
from yolo_eval.datasets.listing import is_clutter
from yolo_eval.datasets.locate import Locator, existing, native, tidy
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
    if isinstance(settings.data, Mapping):
        return Locator(parse_config(settings.data, "the data dict", settings.root.absolute()), settings.root.absolute())
    path, inside = find_data(settings.data, settings.root), None
    if is_archive(path.name) and path.is_file():
        inside = unpacked(path)
        path = packed_folder(inside)
    if path.suffix.lower() == ".json" and path.is_file():
        raise InputError(f"--data {settings.data}: a COCO JSON goes with its images: --data IMAGES --annotations JSON")
    if not path.is_dir():
        config = read_config(path)
    elif (inside or not settings.annotations) and (file := _own_yaml(path)):
        config = read_config(file)
    else:
        config = _folder_config(path, settings)
    if inside:
        config = dataclasses.replace(config, source=f"{settings.data} ({Path(config.source).name})", download=())
    return Locator(config, settings.root.absolute(), inside)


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


def _own_yaml(folder: Path) -> Path | None:
    files = [entry for entry in _visible(folder) if entry.name.lower().endswith((".yaml", ".yml"))]
    files = [file for file in files if file.name.lower() in _USUAL_YAMLS][:1] or files
    if len(files) > 1:
        raise InputError(f"{folder} has several YAML files; give --data one of {some(files)}")
    return files[0] if files else None


def _folder_config(folder: Path, settings: Settings) -> DataConfig:
    """A folder without a YAML: all its images, or the split's where it has the usual subfolders."""
    splits = {}
    for split, words in SPLIT_NAMES.items():
        places = (folder / layout.format(word) for word in words for layout in ("images/{}", "{}/images", "{}"))
        if found := next((place for place in map(existing, places) if place and place.is_dir()), None):
            splits[split] = [str(found)]
    if settings.annotations or not splits:  # a JSON picks its own images
        splits = {settings.split: [str(folder)]}
    names = None
    if not settings.annotations:
        images = Path(splits.get(settings.split, [folder])[0])
        labels = Path(label_path(str(images / "classes.jpg")))
        lists = [folder / "classes.txt", labels, folder / "labels" / "classes.txt", folder / "obj.names"]
        names = next((read_names(file) for file in lists if file.is_file()), None)
    return DataConfig(str(folder), folder, splits, names=names, class_count=len(names) if names else None)
