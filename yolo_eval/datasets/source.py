"""What `--data` names: a YAML, a dict, an archive, a folder, a list of images, or the labels themselves."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path

from yolo_eval.core.errors import InputError
from yolo_eval.core.files import BUNDLED_DATA
from yolo_eval.core.findings import collecting_findings
from yolo_eval.core.notices import quietly
from yolo_eval.core.settings import Default
from yolo_eval.datasets.config import USUAL_YAMLS, DataConfig, parse_config, read_config
from yolo_eval.datasets.config_paths import Locator
from yolo_eval.datasets.files.archives import is_archive, unpacked
from yolo_eval.datasets.files.image_sets import image_folder, root_of_image_set
from yolo_eval.datasets.files.listing import is_image, is_image_list, list_images, visible_entries, walk_images
from yolo_eval.datasets.files.locate import native, tidy
from yolo_eval.datasets.files.reading import read_start, some
from yolo_eval.datasets.folder_splits import folder_config
from yolo_eval.datasets.labels.nearby import folder_with_images
from yolo_eval.datasets.labels.registry import holds_labels, refuse_foreign
from yolo_eval.datasets.options import DataOptions
from yolo_eval.datasets.yolo.darknet_data import is_darknet_data, read_darknet_data

_YAML = (".yaml", ".yml")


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
        file = None if options.annotations else _own_yaml(_visible(path, _YAML))
        # The folder is the root, so that `valid/images` cannot lead to another dataset's.
        return _through_archive(Locator(read_config(file) if file else _folder_config(path, options), path))
    if holds_labels(path, options):
        if options.annotations:
            raise InputError(f"--data {options.data} and --annotations both name labels; give --data the images")
        return Locator(_labels_config(path, options), root)
    if is_archive(path.name):
        return _open_archive(path, options)
    if path.suffix.lower() not in _YAML:
        refuse_foreign([str(path)])
    if path.suffix.lower() == ".json":
        raise InputError(f"--data {options.data}: a COCO JSON goes with its images: --data IMAGES --annotations JSON")
    if path.suffix.lower() in (".rar", ".7z") or is_image(path.name):
        raise InputError(f"--data {options.data}: give a dataset's YAML, its folder, or a zip or tar archive of it")
    if is_image_list(path):
        folder, splits = root_of_image_set(path) or path.parent, {options.split: [str(path)]}
        return Locator(DataConfig(str(path), folder, splits, is_inferred=True, is_undivided=True), root)
    return _through_archive(Locator(read_config(path), root))


def _open_archive(archive: Path, options: DataOptions) -> Locator:
    inside = unpacked(archive)
    folder = packed_folder(inside)
    below = (entry for child in _visible(folder) if child.is_dir() for entry in _visible(child))
    file = _own_yaml(_visible(folder)) or _own_yaml(below)
    config = read_config(file) if file else _folder_config(folder, options)
    source = f"{file.name} in {options.data}" if file else str(options.data)
    return Locator(replace(config, source=source, download=()), options.root.absolute(), inside)


def _through_archive(locator: Locator) -> Locator:
    """If a YAML's `path` is an archive, unpack it and resolve the paths inside it."""
    archive = next((base for base in locator.bases() if is_archive(base.name) and os.path.isfile(base)), None)
    if archive is None:
        return locator
    inside = unpacked(archive)
    config = replace(locator.config, folder=packed_folder(inside), other_folder=inside, path="", download=())
    return Locator(config, locator.root, inside)


def packed_folder(top: Path) -> Path:
    """The folder that was packed into an archive, found by descending through folders that hold nothing else."""
    while len(entries := _visible(top)) == 1 and entries[0].is_dir() and not entries[0].is_symlink():
        if entries[0].name == "images":
            break
        top = entries[0]
    return top


def _visible(folder: Path, suffixes: tuple[str, ...] = ("",)) -> list[Path]:
    names = (entry.name for entry in visible_entries(folder))
    return [folder / name for name in sorted(name for name in names if name.lower().endswith(suffixes))]


def _own_yaml(entries: Iterable[Path]) -> Path | None:
    files = [entry for entry in entries if entry.name.lower().endswith(_YAML)]
    files = [file for file in files if file.name.lower() in USUAL_YAMLS] or files
    if len(files) > 1:
        raise InputError(f"the dataset has several YAML files; give --data one of {some(files)}")
    return files[0] if files else None


def _own_darknet_data(folder: Path) -> Path | None:
    """A Darknet dataset keeps its `obj.data` at the top, or in `data` or `cfg`."""
    homes = (home for home in (folder, folder / "data", folder / "cfg") if home.is_dir())
    files = [file for home in homes for file in _visible(home, (".data",)) if is_darknet_data(file)]
    return files[0] if len(files) == 1 and "names" in read_start(files[0]) else None


def _folder_config(folder: Path, options: DataOptions) -> DataConfig:
    """Describe a folder without a YAML: one of images, with or without their labels, or one of labels alone."""
    if options.annotations:
        return folder_config(folder, options.split, find_annotations(options.annotations, [folder]))
    if file := _own_darknet_data(folder):
        return _labels_config(file, options)
    has_images = image_folder(folder) or any(walk_images(folder))
    if not has_images and folder_with_images(folder) and holds_labels(folder, options):
        return _labels_config(folder, options)
    return folder_config(folder, options.split)


def _labels_config(labels: Path, options: DataOptions) -> DataConfig:
    """Describe a dataset by its labels. The images are those that they list by path, or else those nearby."""
    folder = folder_with_images(labels)
    if is_darknet_data(labels):
        config = read_darknet_data(labels, options.split)
        with quietly(), collecting_findings(private=True):
            listed = list_images(list(map(Path, config.splits[options.split])), config.folders, {})
        if not folder or any(map(os.path.exists, listed)):
            return config
    if not folder:
        raise InputError(f"there are no images beside {labels}. Give --data IMAGES --annotations {labels}")
    config = folder_config(folder, options.split, labels)
    return replace(config, annotations={options.split: str(labels)})


def find_annotations(written: str, homes: Iterable[Path | None] = ()) -> Path:
    """What `--annotations` names, in the working folder or under one of `homes`. An archive is unpacked."""
    given = Path(native(written))
    places = [given, *(home / given for home in homes if home)]
    path = next((place for place in places if os.path.exists(place)), given).absolute()
    return unpacked(path) if is_archive(path.name) and path.is_file() else path
