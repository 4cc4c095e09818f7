"""Finding each image's label file, and reporting the images and files that have no partner."""

import math
import os
import re
from collections.abc import Mapping, Sequence
from itertools import islice
from pathlib import Path

import numpy as np

from yolo_eval.core.console import notice
from yolo_eval.core.records import Floats, Instances
from yolo_eval.datasets.dataset import Dataset
from yolo_eval.datasets.files.listing import is_clutter, is_image
from yolo_eval.datasets.files.locate import Spellings, loosely
from yolo_eval.datasets.files.reading import BadFile, read_bytes, some
from yolo_eval.datasets.labels.reader import LabelRequest, report_strays, warn_of_boxes_as_masks, warn_of_empty_boxes
from yolo_eval.datasets.outlines import box_polygon
from yolo_eval.datasets.scan import scan_images
from yolo_eval.datasets.yolo.pose_rows import count_keypoint_values, first_rows
from yolo_eval.datasets.yolo.rows import MAX_LABEL_BYTES, RowFormat, parse_labels
from yolo_eval.metrics.detection.protocols import protocol_named

_IMAGES, _LABELS = f"{os.sep}images{os.sep}", f"{os.sep}labels{os.sep}"
CLASS_LIST = re.compile(r"_?(classes|(class_?)?names|label(s|_?list|_?map))\.txt|.+\.(names|labels)", re.IGNORECASE)
_SAMPLED_IMAGES = 128
_USUAL_BACKGROUND_SHARE = 0.2  # with more unlabelled images than this, some label files may have been lost
_OTHER_TEXT = re.compile(r"(readme.*|licen[sc]e|train|val(id)?|test)\.txt", re.IGNORECASE)


def label_folder(image_folder: str) -> str:
    """Where YOLOv5 looks for labels. Both folders end with a separator."""
    return _LABELS.join(image_folder.rsplit(_IMAGES, 1))


def label_path(image: str) -> str:
    """Where YOLOv5 looks for an image's labels."""
    return label_folder(image).rpartition(".")[0] + ".txt"


def _is_label_file(name: str) -> bool:
    if not name.lower().endswith(".txt"):
        return False
    return not (is_clutter(name) or _OTHER_TEXT.fullmatch(name) or CLASS_LIST.fullmatch(name))


class LabelFiles:
    """The label files of a split whose classes are `names`. If they are `listed` by image, none is looked for."""

    def __init__(self, request: LabelRequest, names: Sequence[str], listed: Mapping[str, str] | None = None) -> None:
        self._request, self._listed, images = request, listed, request.images
        self._disk = Spellings()
        self._folders: dict[str, tuple[str, frozenset[str]]] = {}  # by image folder; see `_choose_folder`
        self.follows_links = False
        self.exist = any(map(self._find, images))
        if not self.exist:  # images that are linked one by one may have left their labels behind
            self.follows_links = True
            self.exist = any(map(self._find, images))
        stated = request.keypoint_shape
        self._format = RowFormat(
            class_count=None if request.options.single_cls else len(names),
            keypoint_values=math.prod(stated) if stated else count_keypoint_values(self._some_files()),
            with_polygons=request.outlines,
            with_keypoints=stated if request.keypoints else None,
            clips=not protocol_named(request.options.protocol).letterbox.exact,
        )
        self._unlabelled: list[str] = []
        self._empty_boxes: dict[str, int] = {}  # by label file
        self._read: set[str] = set()
        self._has_polygons = self._has_boxes = False  # among the rows whose outlines were asked for

    def scan(self, dataset: Dataset) -> Dataset:
        """Fill `dataset` with the images and their labels."""
        dataset = scan_images(dataset, self._request.images, self._read_labels, self._request.options)
        if self.exist:
            self._report_unpaired(len(dataset))
        warn_of_empty_boxes(self._empty_boxes)
        if self._has_boxes and self._has_polygons:
            warn_of_boxes_as_masks()
        return dataset

    @property
    def lack_masks(self) -> bool:
        """Whether the scan was asked for outlines and found only boxes."""
        return self._has_boxes and not self._has_polygons

    @property
    def lack_keypoints(self) -> bool:
        """Whether keypoints were asked for, and a sample of the rows shows that they hold something else."""
        if not self._format.with_keypoints:
            return False
        lengths = {len(row) for file in self._some_files() for row in first_rows(file)}
        return bool(lengths) and not (self._format.keypoint_values and 4 + self._format.keypoint_values in lengths)

    def _some_files(self) -> list[str]:
        """Label files from across the split, or the first few if none of the sampled images has one."""
        images = self._request.images
        spread = list(filter(None, map(self._find, images[:: len(images) // _SAMPLED_IMAGES + 1])))
        return spread or list(islice(filter(None, map(self._find, images)), _SAMPLED_IMAGES))

    def _read_labels(self, image: str, _height: int, _width: int) -> Instances:
        if file := self._find(image):
            self._read.add(file)
        else:
            self._require_background(image)
            self._unlabelled.append(image)
        content, source = (read_bytes(file, MAX_LABEL_BYTES), file) if file else (b"", image)
        labels, empty_count = parse_labels(content, source, self._format)
        if empty_count:
            self._empty_boxes[source] = empty_count
        if labels.masks is None:
            return labels
        return labels.replace(masks=list(map(self._outline, labels.boxes, labels.masks)))

    def _report_unpaired(self, image_count: int) -> None:
        if bare := [image_folder for image_folder, (_, names) in self._folders.items() if not names]:
            notice(
                f"These folders have no label files, so their images count as background: {some(bare, 3)}",
                code="images-without-labels",
            )
        strays = self._files_without_images()
        report_strays(strays)
        if len(self._unlabelled) > (0 if strays else _USUAL_BACKGROUND_SHARE * image_count):
            notice(
                f"{len(self._unlabelled)} of {image_count} images have no label file, and count as background. "
                f"There is no {label_path(min(self._unlabelled))}, for one.",
                code="images-without-labels",
            )

    def _files_without_images(self) -> list[str]:
        """The label files whose image is gone, misnamed, or in a format that is not read."""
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

    def _outline(self, box: Floats, polygon: Floats | None) -> Floats:
        if polygon is not None:
            self._has_polygons = True
            return polygon
        self._has_boxes = True
        x, y, width, height = box.tolist()
        return np.array(box_polygon(x - width / 2, y - height / 2, width, height), np.float32).reshape(4, 2)

    def _find(self, image: str) -> str | None:
        """An image's label file. Its name may differ in ways that Windows and macOS ignore, as `1.TXT` does."""
        if self._listed is not None:
            return self._listed[image] or None
        if self.follows_links and os.path.islink(image):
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
        """The folder that holds these images' labels, and the names in it.

        YOLOv5's rule is tried on the path as given, with `Images` in lower case, and with links resolved. Failing
        those, the labels may lie beside the images.
        """
        in_lower_case = re.sub(re.escape(_IMAGES), lambda _: _IMAGES, image_folder + os.sep, flags=re.IGNORECASE)
        original = os.path.realpath(image_folder) if os.path.isdir(image_folder) else image_folder
        without_labels: tuple[str, frozenset[str]] = "", frozenset()
        for spelling in dict.fromkeys([image_folder + os.sep, in_lower_case, original + os.sep]):
            folder = self._disk.path(Path(label_folder(spelling)))
            names = self._disk.names(str(folder)) if folder else frozenset()
            if any(map(_is_label_file, names)):
                return os.path.join(str(folder), ""), names
            # A folder with only names such as `test.txt` is the last resort, as that file may label a `test.jpg`.
            if not without_labels[0] and any(name.lower().endswith(".txt") for name in names):
                without_labels = os.path.join(str(folder), ""), names
        names = self._disk.names(image_folder)
        stems = {name[:-4] for name in names if _is_label_file(name)}
        if any(is_image(name) and name.rpartition(".")[0] in stems for name in names):
            return image_folder + os.sep, names
        return without_labels
