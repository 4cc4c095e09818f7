"""Finding an image by what another tool calls it: a path from any machine, a file name, or a stem."""

import os
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from yolo_eval.datasets.files.listing import is_image
from yolo_eval.datasets.files.locate import loosely, native

_LAYOUT_FOLDERS = ("", ".", "..", "images", "labels")  # these tell no image from its namesake


class KnownImage(NamedTuple):
    path: str
    place: int  # among the dataset's samples, or `NOT_SCORED`


class ImageFinder:
    """Namesakes are told apart by their folders, from the nearest outwards, and then by their exact spelling."""

    def __init__(self, images: Sequence[KnownImage]) -> None:
        self._by_spelling: dict[str, list[KnownImage]] = defaultdict(list)
        self._by_folder: dict[tuple[str, ...], dict[str | None, list[KnownImage]]] = {}
        for image in images:
            stem = _stem(_file_name(image.path))
            number = (stem.lstrip("0") or "0") if stem.isdecimal() else stem  # YOLOv5 writes `007` as 7
            for spelling in {loosely(stem), number}:
                self._by_spelling[spelling].append(image)

    def find(self, name: str) -> KnownImage | None:
        """None where no image has this name, or where several have."""
        file_name = _file_name(name)
        spelling = next((word for word in map(loosely, (file_name, _stem(file_name))) if word in self._by_spelling), "")
        namesakes = self._by_spelling.get(spelling, [])
        trail: tuple[str, ...] = (spelling,)
        for folder in folders_of(name) if len(namesakes) > 1 else ():
            if not (closer := self._grouped(trail, namesakes).get(folder)):
                break
            namesakes, trail = closer, (*trail, folder)
        for spell in (loosely, str):
            exact = [each for each in namesakes if spell(file_name) in map(spell, _name_and_stem(each.path))]
            namesakes = exact or namesakes
        return namesakes[0] if len({each.place for each in namesakes}) == 1 else None

    def _grouped(self, trail: tuple[str, ...], namesakes: list[KnownImage]) -> dict[str | None, list[KnownImage]]:
        """The namesakes by their next folder. It is kept, as a thousand videos may each have a frame 1."""
        if trail not in self._by_folder:
            groups = self._by_folder[trail] = defaultdict(list)
            for image in namesakes:
                groups[next(iter(folders_of(image.path)[len(trail) - 1 :]), None)].append(image)
        return self._by_folder[trail]


def folders_of(path: str) -> list[str]:
    """The folders that can tell a path from another, the nearest first."""
    return [folder for folder in loosely(native(path)).split("/")[-2::-1] if folder not in _LAYOUT_FOLDERS]


def in_other_folders(first: str, second: str) -> bool:
    """Whether both paths name a folder, and the nearest ones differ."""
    return len({*folders_of(first)[:1], *folders_of(second)[:1]}) == 2


def _file_name(path: str) -> str:
    return os.path.basename(native(path))


def _stem(name: str) -> str:
    return os.path.splitext(name)[0] if is_image(name) else name


def _name_and_stem(path: str) -> tuple[str, str]:
    return _file_name(path), _stem(_file_name(path))
