"""Finding each image's label file, and making a sample of the two."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from yolo_eval.core.records import Floats, Sample
from yolo_eval.datasets.headers import Header
from yolo_eval.datasets.labels import parse_labels, read_labels
from yolo_eval.datasets.listing import is_clutter, is_image
from yolo_eval.datasets.locate import Spellings, loosely
from yolo_eval.datasets.outlines import box_polygon

_IMAGES, _LABELS = f"{os.sep}images{os.sep}", f"{os.sep}labels{os.sep}"
_OTHER_TEXT = re.compile(r"(classes|labels|readme.*|licen[sc]e|train|val(id)?|test)\.txt", re.IGNORECASE)


def label_folder(image_folder: str) -> str:
    """Where YOLOv5 looks for labels. Both folders end with a separator."""
    return _LABELS.join(image_folder.rsplit(_IMAGES, 1))


def label_path(image: str) -> str:
    """Where YOLOv5 looks for an image's labels."""
    return label_folder(image).rpartition(".")[0] + ".txt"


def _is_label_file(name: str) -> bool:
    return name.lower().endswith(".txt") and not is_clutter(name) and not _OTHER_TEXT.fullmatch(name)


class LabelFiles:
    """The label files of a split. With `class_count` None, no class is out of range."""

    def __init__(self, images: Sequence[str], class_count: int | None, outlines: bool) -> None:
        self._class_count, self._outlines = class_count, outlines
        self._disk = Spellings()
        self._folders: dict[str, tuple[str, frozenset[str]]] = {}  # by image folder; see `_choose_folder`
        self._follows_links = False
        self.exist = any(map(self._find, images))
        if not self.exist:  # images that are linked one by one may have left their labels behind
            self._follows_links = True
            self.exist = any(map(self._find, images))
        self.unlabelled: list[str] = []
        self._read: set[str] = set()
        self.has_polygons = self.has_boxes = False  # among the rows read for their outlines

    def sample(self, path: str, key: str, header: Header) -> Sample:
        if file := self._find(path):
            self._read.add(file)
            rows, polygons = read_labels(file, self._class_count, self._outlines)
        else:
            rows, polygons = parse_labels(b"", path, None)
            self.unlabelled.append(path)
        outlines = list(map(self._outline, rows, polygons)) if self._outlines else None
        return Sample(path, key, header.height, header.width, rows[:, 0].astype(np.int64), rows[:, 1:], outlines)

    def bare_folders(self) -> list[str]:
        """The image folders that have no label files at all."""
        return [image_folder for image_folder, (_, names) in self._folders.items() if not names]

    def strays(self) -> list[str]:
        """After the scan: the label files whose image is gone, misnamed, or in a format that is not read."""
        strays = []
        for image_folder, (folder, names) in self._folders.items():
            unread = [name for name in names if folder + name not in self._read and _is_label_file(name)]
            images = filter(is_image, self._disk.names(image_folder)) if unread else ()
            stems = {loosely(image.rpartition(".")[0]) for image in images}
            strays += [folder + name for name in unread if loosely(name[:-4]) not in stems]
        return sorted(strays)

    def _outline(self, row: Floats, polygon: Floats | None) -> Floats:
        if polygon is not None:
            self.has_polygons = True
            return polygon
        self.has_boxes = True
        _, x, y, width, height = row.tolist()
        return np.array(box_polygon(x - width / 2, y - height / 2, width, height), np.float32).reshape(4, 2)

    def _find(self, image: str) -> str | None:
        """The label file, also where its name matches only as Windows and macOS compare names (`1.TXT`)."""
        if self._follows_links and os.path.islink(image):
            image = os.path.realpath(image)
        image_folder, _, name = image.rpartition(os.sep)
        stem, _, suffix = name.rpartition(".")
        if image_folder not in self._folders:
            self._folders[image_folder] = self._choose_folder(image_folder)
        folder, present = self._folders[image_folder]
        if f"{stem}.txt" in present:
            return f"{folder}{stem}.txt"
        if found := self._disk.name(folder, f"{stem}.txt") if present else None:
            twin = f"{found[:-4]}.{suffix}"  # `A.txt` belongs to `A.jpg`, not to the background image `a.jpg`
            if twin == name or twin not in self._disk.names(image_folder):
                return folder + found
        return None

    def _choose_folder(self, image_folder: str) -> tuple[str, frozenset[str]]:
        """YOLOv5's folder, else that of `Images`, else that of a linked folder's original; and the names in it."""
        in_lower_case = re.sub(re.escape(_IMAGES), lambda _: _IMAGES, image_folder + os.sep, flags=re.IGNORECASE)
        original = os.path.realpath(image_folder) if os.path.isdir(image_folder) else image_folder
        for spelling in dict.fromkeys([image_folder + os.sep, in_lower_case, original + os.sep]):
            folder = self._disk.path(Path(label_folder(spelling)))
            names = self._disk.names(str(folder)) if folder else frozenset()
            if any(name.lower().endswith(".txt") for name in names):
                return os.path.join(str(folder), ""), names
        return "", frozenset()
