"""The base of every label format that names its images and classes and gives its boxes in pixels."""

import math
import os
from abc import abstractmethod
from collections import Counter
from dataclasses import replace
from functools import reduce
from pathlib import Path
from typing import NoReturn

import numpy as np

from yolo_eval.core.console import notice
from yolo_eval.core.errors import InputError
from yolo_eval.core.records import Floats, Instances, Sample, Skipped
from yolo_eval.datasets.classes import with_samples
from yolo_eval.datasets.dataset import Dataset
from yolo_eval.datasets.files.listing import image_keys
from yolo_eval.datasets.files.reading import BadFile, collector_paused, some
from yolo_eval.datasets.labels.annotations import AnnotatedImage, Annotations, Entries, visible_objects, with_classes
from yolo_eval.datasets.labels.reader import LabelReader, LabelRequest, warn_of_empty_boxes
from yolo_eval.datasets.scan import scan_images
from yolo_eval.ops.boxes import corners_to_centres


class AnnotationReader(LabelReader):
    """A subclass only parses its files. This class joins them to the dataset's images and classes."""

    annotations: Annotations
    lists_empty_images = True  # if False, an image that is not listed counts as background, and is not left out

    def __init__(self, request: LabelRequest) -> None:
        super().__init__(request)
        self.annotations = self.read_annotations()
        self.entries: Entries = {}
        self._empty_boxes: dict[str, int] = {}
        self._left_out: dict[str, list[Floats]] = {}  # by path

    @abstractmethod
    def read_annotations(self) -> Annotations:
        """List the images and classes. A `BadFile` raised here ends the run."""

    @abstractmethod
    def read_objects(self, image: AnnotatedImage) -> Instances:
        """An image's objects, with x, y, w, h boxes in pixels and classes that index `names`.

        A `BadFile` raised here leaves only this image out. Any further columns are passed on in `Sample.labels`.
        """

    def load(self, dataset: Dataset) -> Dataset:
        dataset = self._load_with_images(dataset) if dataset.sources else self._load_without_images(dataset)
        self.report_empty_boxes()
        has_class_order = bool(self.request.names or self.annotations.category_ids)
        samples = [reduce(Sample.leaving_out, self._left_out.pop(each.path, ()), each) for each in dataset.samples]
        return replace(dataset, samples=samples, labels_name_classes=True, has_class_order=has_class_order)

    def report_empty_boxes(self) -> None:
        warn_of_empty_boxes(self._empty_boxes)

    def refuse_upright_boxes(self) -> NoReturn:
        raise InputError(f"{self.annotations.path}: has only upright boxes, but masks and rotated boxes need outlines")

    def embedded_images(self, images: list[AnnotatedImage]) -> Entries:
        """Write files for those of `images` whose pixels are stored inside the annotations."""
        return {}

    def _load_with_images(self, dataset: Dataset) -> Dataset:
        folders = [source for source in dataset.sources if source.is_dir()]
        images = self._match_images(folders)
        # A list of images states which part of the annotations is meant, and a folder does not.
        absent = self.absent_images(images) if folders else []
        dataset = self.scan(dataset, images)
        searched = () if self.lists_empty_images else dataset.searched
        return replace(dataset, skipped=[*dataset.skipped, *absent], searched=searched)

    def scan(self, dataset: Dataset, images: list[str]) -> Dataset:
        """Fill `dataset` with these images, each of which has its entry."""
        annotations, options = self.annotations, self.request.options
        classes = annotations.match_classes(dataset.stated_names, options)
        if dropped := annotations.unscored(classes, options):
            notice(
                f"Categories that are not among the dataset's names are not scored: {some(dropped)}",
                code="categories-not-scored",
            )

        def read_labels(path: str, height: int, width: int) -> Instances:
            annotations.check_size(self.entries[path], path, height, width)
            objects = self._objects(self.entries[path])
            self._leave_out(objects.boxes[classes[objects.classes] < 0], path, height, width)
            return self._as_labels(with_classes(objects, classes), path, height, width)

        return scan_images(dataset, images, read_labels, options)

    def _objects(self, image: AnnotatedImage) -> Instances:
        if image.fault:
            raise BadFile(image.fault)
        return self.read_objects(image)

    def _match_images(self, folders: list[Path]) -> list[str]:
        """Fill `entries`, and return the paths of the images to score. `folders` are those of the split."""
        annotations, paths = self.annotations, self.request.images
        self.entries = annotations.match_images(paths)
        inside = tuple(os.path.join(folder, "") for folder in folders)
        if embedded := self.embedded_images([image for image in self.unmatched() if image.source.startswith(inside)]):
            self.entries, paths = self.entries | embedded, sorted([*paths, *embedded])
        if not self.entries:
            listed = some((image.file_name for image in annotations.images), 3) or "it lists none"
            found = some(paths, 3) or "there are none"
            raise BadFile(f"{annotations.path}: none of its images ({listed}) is among the dataset's ({found})")
        if unlisted := [path for path in paths if path not in self.entries]:
            if folders and not self.lists_empty_images and len(unlisted) > len(self.entries):
                raise InputError(
                    f"{len(unlisted)} of the {len(paths)} images have no labels in {annotations.path} "
                    f"({some(unlisted, 2)}). They may be backgrounds, or no part of this split: list the paths of the "
                    "images to score in a txt file, one on each line, and give that as --data"
                )
            fate = "are not scored" if self.lists_empty_images else "count as background"
            notice(
                f"{len(unlisted)} images are not in {annotations.path.name}, and {fate}.", code="images-without-labels"
            )
        if not self.lists_empty_images:
            self.entries |= {path: AnnotatedImage(path) for path in unlisted}
        return [path for path in paths if path in self.entries]

    def unmatched(self) -> list[AnnotatedImage]:
        """The listed images for which the split has no file."""
        found = set(map(id, self.entries.values()))
        return [image for image in self.annotations.images if id(image) not in found]

    def absent_images(self, images: list[str]) -> list[Skipped]:
        """The listed images that were not found. With `--count`, only those that sort before the last one scored."""
        annotations, options = self.annotations, self.request.options
        names = sorted(image.file_name or str(image.id) for image in self.unmatched())
        if 0 < options.count <= len(images) and self.lists_empty_images:
            last = max(self.entries[path].file_name for path in images[: options.count])
            names = [name for name in names if name < last]
        if names and options.rejects_bad_files:
            raise InputError(
                f"{len(names)} of the {len(annotations.images)} images of {annotations.path} were not found "
                f"({some(names, 3)}), which --strict and gates do not allow. To score a subset "
                "on purpose, list its images' paths in a txt file, one on each line, and give that as --data"
                " beside --annotations, or as a split of the YAML"
            )
        return [Skipped(name, f"{annotations.path}: lists {name}, which was not found") for name in names]

    def _load_without_images(self, dataset: Dataset) -> Dataset:
        """A sample's path is its file name, or its id where that name is missing or repeated."""
        annotations, options, unknown_side = self.annotations, self.request.options, self.request.unknown_side
        uses = Counter(image.file_name for image in annotations.images)
        self.entries = {
            image.file_name if image.file_name and uses[image.file_name] == 1 else str(image.id): image
            for image in annotations.images
        }
        paths = sorted(self.entries)
        if not 0 < len(paths) == len(annotations.images):
            raise BadFile(f"{annotations.path}: has no images, or none that can be told apart by `file_name`")
        samples, unsized = [], set()
        with collector_paused():
            for path, key in list(zip(paths, image_keys(paths), strict=True))[: options.count or None]:
                image = self.entries[path]
                height, width = image.height or unknown_side, image.width or unknown_side
                objects = self._objects(image)
                if min(height, width) <= 0:
                    name = path if image.id == "" else image.id
                    raise BadFile(f"{annotations.path}: image {name!r} has no `width` and `height`")
                if not (image.height and image.width):
                    unsized.add(key)
                labels = self._as_labels(objects, path, height, width)
                samples.append(Sample(path, key, height, width, labels))
        return with_samples(replace(dataset, unsized=frozenset(unsized)), samples, options)

    def _leave_out(self, boxes: Floats, path: str, height: int, width: int) -> None:
        """Keep these x, y, w, h boxes for `Sample.left_out`. They bear on no score, so a bad one is no error."""
        if len(boxes):
            corners, is_visible = visible_objects(Instances(boxes), height, width)
            self._left_out.setdefault(path, []).append(_normalised(corners[is_visible], height, width))

    def _as_labels(self, objects: Instances, path: str, height: int, width: int) -> Instances:
        """What a YOLO label file of these objects would hold: no crowds, empty boxes or duplicates."""
        if self.request.outlines and objects.masks is None:
            self.refuse_upright_boxes()
        if self.request.keypoints:
            if objects.keypoints is None:
                raise InputError(f"{self.annotations.path}: has no keypoints, which a pose model is scored on")
            # As in the label files of COCO's people, an object without any labelled point is left out.
            keypoints = (objects.keypoints / (width, height, 1)).astype(np.float32)
            has_points = keypoints[..., 2].max(axis=1, initial=0) > 0
            self._leave_out(objects.boxes[~has_points], path, height, width)
            objects = objects.replace(keypoints=keypoints, difficult=None)[has_points]
        corners, is_label = visible_objects(objects, height, width)
        rows = np.flatnonzero(is_label).tolist()
        if not math.isfinite(objects.boxes.sum()) or (len(rows) < len(objects) and objects.boxes[:, 2:].min() < 0):
            raise BadFile(f"{self.annotations.path}: a box of {path} has a negative size, NaN or infinity")
        if empty_count := len(objects) - len(rows) - (0 if objects.crowd is None else np.count_nonzero(objects.crowd)):
            self._empty_boxes[path] = int(empty_count)
        boxes = _normalised(corners, height, width)
        first_rows: dict[tuple[int, bytes], int] = {}
        for row in rows:
            first_rows.setdefault((objects.classes[row], boxes[row].tobytes()), row)
        labels = objects.replace(boxes=boxes, crowd=None, masks=objects.masks if self.request.outlines else None)
        return labels if len(first_rows) == len(labels) else labels[list(first_rows.values())]


def _normalised(corners: Floats, height: int, width: int) -> Floats:
    return corners_to_centres(corners / ([width, height] * 2)).astype(np.float32)
