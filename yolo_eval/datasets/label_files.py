"""Finding each image's label file, and making a sample of the two."""

import os
from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from yolo_eval.core.records import Floats, Sample
from yolo_eval.datasets.headers import Header
from yolo_eval.datasets.labels import parse_labels, read_labels
from yolo_eval.datasets.locate import loosely
from yolo_eval.datasets.outlines import box_polygon
from yolo_eval.datasets.reading import MissingFile

_IMAGES, _LABELS = f"{os.sep}images{os.sep}", f"{os.sep}labels{os.sep}"


def label_path(image: str) -> str:
    """Where YOLOv5 looks for an image's labels."""
    return _LABELS.join(image.rsplit(_IMAGES, 1)).rpartition(".")[0] + ".txt"


class LabelFiles:
    """The label files of a split. With `class_count` None, no class is out of range."""

    def __init__(self, images: Sequence[str], class_count: int | None, outlines: bool) -> None:
        self._class_count, self._outlines = class_count, outlines
        self._spellings: dict[str, dict[str, str]] = {}
        self._follows_links = False
        self.exist = any(self._find(image) for image in images)
        if not self.exist:  # linked images may have left their labels behind
            self._follows_links = True
            self.exist = any(self._find(image) for image in images)
        self.has_polygons = self.has_boxes = False  # among the rows read for their outlines

    def sample(self, path: str, key: str, header: Header) -> Sample:
        try:
            rows, polygons = read_labels(self._expected(path), self._class_count, self._outlines)
        except MissingFile:  # a background image; but a broken link is found here and then fails to open
            file = self._find(path)
            read = read_labels(file, self._class_count, self._outlines) if file else parse_labels("", path, None, True)
            rows, polygons = read
        outlines = list(map(self._outline, rows, polygons)) if self._outlines else None
        return Sample(path, key, header.height, header.width, rows[:, 0].astype(np.int64), rows[:, 1:], outlines)

    def _outline(self, row: Floats, polygon: Floats | None) -> Floats:
        if polygon is not None:
            self.has_polygons = True
            return polygon
        self.has_boxes = True
        _, x, y, width, height = row.tolist()
        return np.array(box_polygon(x - width / 2, y - height / 2, width, height), np.float32).reshape(4, 2)

    def _expected(self, image: str) -> str:
        return label_path(os.path.realpath(image) if self._follows_links else image)

    def _find(self, image: str) -> str | None:
        """The label file, also where its name matches only as Windows and macOS compare names (`1.TXT`)."""
        try:
            folder, name = os.path.split(self._expected(image))
        except ValueError:  # a NUL in a listed name
            return None
        if folder not in self._spellings:
            names: list[str] = []
            with suppress(OSError, ValueError):
                names = os.listdir(folder)
            self._spellings[folder] = {loosely(found): found for found in names}
        found = self._spellings[folder].get(loosely(name))
        if found and found != name and os.path.lexists(_twin(image, found)):
            return None  # `A.txt` belongs to `A.jpg`, not to the background image `a.jpg`
        return found and os.path.join(folder, found)


def _twin(image: str, label_name: str) -> str:
    """Another image that would have exactly this label file; empty where that is `image` itself."""
    twin = os.path.join(os.path.dirname(image), os.path.splitext(label_name)[0] + os.path.splitext(image)[1])
    return "" if twin == image else twin
