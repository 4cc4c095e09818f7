"""How a name in saved predictions is compared with the paths of the ground truth's images."""

from collections.abc import Iterable
from typing import NamedTuple

from yolo_eval.datasets.files.listing import is_image
from yolo_eval.datasets.files.names import ImageIndex, Parts, best, name_parts, spelling_rank, without_suffix

_LAYOUT_FOLDERS = ("images", "labels")  # every image may lie in these, so they do not tell two apart


class KnownImage(NamedTuple):
    path: str
    sample: int  # its index among the dataset's samples, or `NOT_SCORED`


def index_images(images: Iterable[KnownImage]) -> ImageIndex[KnownImage]:
    entries = []
    for image in images:
        stem, folders = _stem(name_parts(image.path)[0]), folders_of(image.path)
        number = (stem.lstrip("0") or "0") if stem.isdecimal() else stem  # YOLOv5 writes `007` as 7
        entries += [((spelling, *folders), image) for spelling in {stem, number}]
    return ImageIndex(entries)


def find_image(index: ImageIndex[KnownImage], name: str) -> KnownImage | None:
    """The image with this file name or stem. It is None if there is no such image, or if several fit equally."""
    file_name, folders = name_parts(name)[0], folders_of(name)
    candidates = index.nearest((file_name, *folders)) or index.nearest((_stem(file_name), *folders))
    closest = best(candidates, lambda image: spelling_rank(name, image.path, _stem(image.path)))
    return closest[0] if len({image.sample for image in closest}) == 1 else None


def folders_of(path: str) -> Parts:
    """The folders that can tell a path from another, the nearest first."""
    return tuple(folder for folder in name_parts(path)[1:] if folder not in _LAYOUT_FOLDERS)


def in_other_folders(first: str, second: str) -> bool:
    """Whether both paths name a folder, and the nearest ones differ."""
    return len({*folders_of(first)[:1], *folders_of(second)[:1]}) == 2


def _stem(name: str) -> str:
    return without_suffix(name) if is_image(name) else name
