"""Finding each image's label file, and making a sample of the two."""

import os
import re
from collections.abc import Sequence
from functools import cache
from pathlib import Path

import numpy as np

from yolo_eval.core.records import Floats, Sample
from yolo_eval.datasets.headers import Header
from yolo_eval.datasets.labels import parse_labels, read_labels
from yolo_eval.datasets.locate import Spellings
from yolo_eval.datasets.outlines import box_polygon

_IMAGES, _LABELS = f"{os.sep}images{os.sep}", f"{os.sep}labels{os.sep}"


def label_folder(image_folder: str) -> str:
    """Where YOLOv5 looks for labels. Both folders end with a separator."""
    return _LABELS.join(image_folder.rsplit(_IMAGES, 1))


def label_path(image: str) -> str:
    """Where YOLOv5 looks for an image's labels."""
    return label_folder(image).rpartition(".")[0] + ".txt"


class LabelFiles:
    """The label files of a split. With `class_count` None, no class is out of range."""

    def __init__(self, images: Sequence[str], class_count: int | None, outlines: bool) -> None:
        self._class_count, self._outlines = class_count, outlines
        self._disk = Spellings()
        self._folder_for = cache(self._choose_folder)
        self._follows_links = False
        self.exist = any(map(self._find, images))
        if not self.exist:  # images that are linked one by one may have left their labels behind
            self._follows_links = True
            self.exist = any(map(self._find, images))
        self.unlabelled: list[str] = []
        self.has_polygons = self.has_boxes = False  # among the rows read for their outlines

    def sample(self, path: str, key: str, header: Header) -> Sample:
        if file := self._find(path):
            rows, polygons = read_labels(file, self._class_count, self._outlines)
        else:
            rows, polygons = parse_labels("", path, None)
            self.unlabelled.append(path)
        outlines = list(map(self._outline, rows, polygons)) if self._outlines else None
        return Sample(path, key, header.height, header.width, rows[:, 0].astype(np.int64), rows[:, 1:], outlines)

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
        folder, present = self._folder_for(image_folder)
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
