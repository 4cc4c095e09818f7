"""Downloading a dataset that is missing, and choosing where to put it."""

import dataclasses
import hashlib
import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from yolo_eval.core.console import notice
from yolo_eval.core.errors import InputError
from yolo_eval.core.files import BUNDLED_DATA
from yolo_eval.datasets.config import DataConfig
from yolo_eval.datasets.config_paths import Locator, NotFound
from yolo_eval.datasets.files.archives import is_archive, publish, staging, unpack
from yolo_eval.datasets.files.cache import cache_folder, is_whole, store
from yolo_eval.datasets.files.fetch import fetch, file_name, is_url
from yolo_eval.datasets.files.listing import is_image, list_images, walk_images
from yolo_eval.datasets.files.locate import is_absolute, parts_of

_COCO_IMAGES = "images/val2017"
# By the dataset's folder: the archive of its label files, and its annotations.
_COCO_FORMS = {
    "coco": ("coco2017labels.zip", "annotations/instances_val2017.json"),
    "coco-pose": ("coco2017labels-pose.zip", "annotations/person_keypoints_val2017.json"),
}


def _is_data(name: str) -> bool:
    """Whether to unpack this member. A YAML chooses where it lands, so it must be nothing that could be run."""
    return is_image(name) or name.lower().endswith((".txt", ".json", ".names", ".md", "license"))


class _Part(NamedTuple):
    """One archive of a dataset."""

    url: str
    into: str = ""  # where it is unpacked, relative to the parent of the dataset's folder
    wanted: Callable[[str], bool] = _is_data
    provides: str = ""  # the archive is not fetched if the dataset has this path already


def _coco_val(folder: str) -> tuple[_Part, ...]:
    labels, truth = _COCO_FORMS[folder]
    return (
        _Part(
            f"https://github.com/ultralytics/assets/releases/download/v0.0.0/{labels}",
            wanted=lambda name: _is_data(name) and "train2017" not in name,
            provides="val2017.txt",
        ),
        _Part("http://images.cocodataset.org/zips/val2017.zip", f"{folder}/images", provides=_COCO_IMAGES),
        _Part("http://images.cocodataset.org/annotations/annotations_trainval2017.zip", folder, truth.__eq__, truth),
    )


def can_create(path: Path) -> bool:
    return os.access(next((place for place in (path, *path.parents) if os.path.exists(place)), path), os.W_OK)


def find_or_download(locator: Locator, split: str) -> tuple[Locator, list[Path]]:
    """The dataset's locator and the split's folders and image lists, after fetching what is missing and can be."""
    try:
        sources = locator.find_split(split)
    except NotFound as missing:
        locator = _download_dataset(locator, split, missing)
        return locator, locator.find_split(split)
    folder = sources[0].parent
    if (
        split == "val"
        and (coco := _coco_folder(locator.config))
        and not _provides(folder, _COCO_IMAGES)
        and not any(map(os.path.exists, list_images(sources, [folder, *locator.config.folders], {})))
    ):
        with staging(folder) as scratch:
            publish(_fetch_parts(_coco_val(coco), scratch, beside=folder) / coco, folder, last="images")
    return locator, sources


def _download_dataset(locator: Locator, split: str, missing: NotFound) -> Locator:
    """Fetch the dataset whose split is `missing`, and return its locator. A `download` script is never run."""
    config = locator.config
    parts = _parts(config, split, missing)
    cached = cache_folder() / "downloads" / hashlib.sha256(" ".join(p.url for p in parts).encode()).hexdigest()[:24]
    destination = Path(os.path.abspath(locator.bases()[0]))
    foreign = is_absolute(config.path) and not (os.path.isabs(config.path) and destination.parent.is_dir())
    placeless = not config.path or foreign or not can_create(destination.parent) or not can_create(destination)
    if not is_whole(cached):
        if not placeless:
            with staging(destination.parent) as scratch:
                content = _fetch_parts(parts, scratch, beside=destination)
                staged = _dataset_folder(content, destination.name, config, split)
                # A later run trusts the folder once the split exists, so the split is moved in last.
                entry = _locator(staged, config).find_split(split)[0]
                publish(staged, destination, last=entry.relative_to(staged).parts[0])
            return _locator(destination, config)
        if os.path.isdir(cached):
            notice(f"The downloaded copy in {cached} is incomplete, so it is fetched again")
        with staging(cached.parent) as scratch:
            content = _fetch_parts(parts, scratch)
            _dataset_folder(content, destination.name, config, split)  # the wrong archive is not kept
            store(content, cached)
    return _locator(_dataset_folder(cached, destination.name, config, split), config)


def _fetch_parts(parts: Sequence[_Part], scratch: Path, beside: Path | None = None) -> Path:
    """Download and unpack into a folder under `scratch`, skipping the parts that the dataset folder `beside` has."""
    content = scratch / "content"
    for number, part in enumerate(parts):
        homes = (beside, *(content / name for name in _COCO_FORMS))
        if part.provides and any(_provides(folder, part.provides) for folder in homes if folder):
            continue
        name = file_name(part.url)
        archive = scratch / (f"{number}-{name[-40:]}" if is_archive(name) else f"{number}.zip")
        fetch(part.url, archive)
        unpack(archive, scratch / f"part{number}" / part.into, part.wanted, f"the download {name}")
        publish(scratch / f"part{number}", content)
        archive.unlink()
    return content


def _provides(folder: Path, name: str) -> bool:
    """Whether `folder` has `name`. A folder without images does not count, but a link to an unmounted drive does."""
    path = folder / name
    return any(walk_images(path)) if os.path.isdir(path) else os.path.lexists(path)


def _dataset_folder(content: Path, name: str, config: DataConfig, split: str) -> Path:
    """The folder of a download that holds the split. One that has the `name` of the YAML's `path` comes first."""
    for folder in (content / name, content, *sorted(content.iterdir())):
        with suppress(NotFound):
            if os.path.isdir(folder) and _locator(folder, config).find_split(split):
                return folder
    raise InputError(f"{config.source}: the download does not hold `{split}: {config.splits[split][0]}`")


def _coco_folder(config: DataConfig) -> str | None:
    """The dataset's folder if the YAML is one of ours for COCO, or one like YOLOv5's, whose script would fetch it."""
    val = parts_of(f"{config.path}/{config.splits.get('val', [''])[0]}")
    scripted = not all(map(is_url, config.download))
    is_coco = val[-2:] in [(folder, "val2017.txt") for folder in _COCO_FORMS]
    return val[-2] if is_coco and (scripted or config.folder == BUNDLED_DATA) else None


def _parts(config: DataConfig, split: str, missing: NotFound) -> tuple[_Part, ...]:
    if config.download and all(map(is_url, config.download)):
        return tuple(map(_Part, config.download))
    if coco := _coco_folder(config):
        if split == "val":
            return _coco_val(coco)
        raise NotFound(f"{missing}. Only COCO's val2017 is downloaded; the other splits are at cocodataset.org")
    if config.download:
        raise NotFound(f"{missing}. Its `download` is a script, which is never run: fetch the data yourself")
    raise missing


def _locator(folder: Path, config: DataConfig) -> Locator:
    return Locator(dataclasses.replace(config, folder=folder, other_folder=None, path=""), folder, inside=folder)
