"""Finding each image's label file, and making a sample of the two."""

import os
import re
from collections.abc import Sequence
from itertools import islice
from pathlib import Path

import numpy as np

from yolo_eval.core.records import Floats, Instances, Sample
from yolo_eval.datasets.files.headers import Header
from yolo_eval.datasets.files.listing import is_clutter, is_image
from yolo_eval.datasets.files.locate import Spellings, loosely
from yolo_eval.datasets.files.reading import BadFile
from yolo_eval.datasets.outlines import box_polygon
from yolo_eval.datasets.yolo.pose_rows import count_keypoint_values
from yolo_eval.datasets.yolo.rows import parse_labels, read_labels

_IMAGES, _LABELS = f"{os.sep}images{os.sep}", f"{os.sep}labels{os.sep}"
CLASS_LIST = re.compile(r"_?(classes|(class_?)?names|label(s|_?list|_?map))\.txt|.+\.(names|labels)", re.IGNORECASE)
_SAMPLED_IMAGES = 128
_OTHER_TEXT = re.compile(r"(readme.*|licen[sc]e|train|val(id)?|test)\.txt", re.IGNORECASE)


def label_folder(image_folder: str) -> str:
    """Where YOLOv5 looks for labels. Both folders end with a separator."""
    return _LABELS.join(image_folder.rsplit(_IMAGES, 1))


def label_path(image: str) -> str:
    """Where YOLOv5 looks for an image's labels."""
    return label_folder(image).rpartition(".")[0] + ".txt"


def _is_label_file(name: str) -> bool:
    return (
        name.lower().endswith(".txt")
        and not is_clutter(name)
        and not (_OTHER_TEXT.fullmatch(name) or CLASS_LIST.fullmatch(name))
    )


class LabelFiles:
    """The label files of a split. With `class_count` None, no class is out of range.

    With `keypoint_values` None, the files show whether their rows hold keypoints.
    """

    def __init__(
        self, images: Sequence[str], class_count: int | None, outlines: bool, keypoint_values: int | None
    ) -> None:
        self._class_count, self._outlines = class_count, outlines
        self._disk = Spellings()
        self._folders: dict[str, tuple[str, frozenset[str]]] = {}  # by image folder; see `_choose_folder`
        self._follows_links = False
        self.exist = any(map(self._find, images))
        if not self.exist:  # images that are linked one by one may have left their labels behind
            self._follows_links = True
            self.exist = any(map(self._find, images))
        if keypoint_values is None:
            files = list(filter(None, map(self._find, images[:: len(images) // _SAMPLED_IMAGES + 1])))
            keypoint_values = count_keypoint_values(
                files or list(islice(filter(None, map(self._find, images)), _SAMPLED_IMAGES))
            )
        self._keypoint_values = keypoint_values
        self.unlabelled: list[str] = []
        self.empty_boxes: dict[str, int] = {}  # by label file
        self._read: set[str] = set()
        self.has_polygons = self.has_boxes = False  # among the rows read for their outlines

    def sample(self, path: str, key: str, header: Header) -> Sample:
        if file := self._find(path):
            self._read.add(file)
            rows, polygons, empty_count = read_labels(file, self._class_count, self._outlines, self._keypoint_values)
            if empty_count:
                self.empty_boxes[file] = empty_count
        else:
            self._require_background(path)
            rows, polygons, _ = parse_labels(b"", path, None)
            self.unlabelled.append(path)
        outlines = list(map(self._outline, rows, polygons)) if self._outlines else None
        return Sample(
            path, key, header.height, header.width, Instances(rows[:, 1:], rows[:, 0].astype(np.int64), masks=outlines)
        )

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

    def _require_background(self, image: str) -> None:
        """Labels that are partly in `labels` and partly beside the images may be of two versions of the dataset."""
        folder, _ = self._folders.get(os.path.dirname(image), ("", ()))
        beside = image.rpartition(".")[0] + ".txt"
        if folder and os.path.isfile(beside) and os.path.getsize(beside):
            raise BadFile(f"{beside}: lies beside its image, but the other labels are in {folder}; move or delete it")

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
        """YOLOv5's folder, else that of `Images`, of a linked folder's original, or the images' own; and its names."""
        in_lower_case = re.sub(re.escape(_IMAGES), lambda _: _IMAGES, image_folder + os.sep, flags=re.IGNORECASE)
        original = os.path.realpath(image_folder) if os.path.isdir(image_folder) else image_folder
        without_labels: tuple[str, frozenset[str]] = "", frozenset()
        for spelling in dict.fromkeys([image_folder + os.sep, in_lower_case, original + os.sep]):
            folder = self._disk.path(Path(label_folder(spelling)))
            names = self._disk.names(str(folder)) if folder else frozenset()
            if any(map(_is_label_file, names)):
                return os.path.join(str(folder), ""), names
            if not without_labels[0] and any(name.lower().endswith(".txt") for name in names):
                without_labels = os.path.join(str(folder), ""), names  # but `test.txt` may label a `test.jpg`
        names = self._disk.names(image_folder)
        stems = {name[:-4] for name in names if _is_label_file(name)}
        if any(is_image(name) and name.rpartition(".")[0] in stems for name in names):
            return image_folder + os.sep, names
        return without_labels
