"""Annotations that name their images and classes, and how those names are joined to a dataset's."""

import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import takewhile
from pathlib import Path
from typing import Any

import numpy as np

from yolo_eval.core.records import Bools, Floats, Instances, Ints
from yolo_eval.datasets.class_map import DROPPED, ClassMap, suggestion
from yolo_eval.datasets.files.names import ImageIndex, Parts, best, name_parts, spelling_rank, without_suffix
from yolo_eval.datasets.files.reading import BadFile, some
from yolo_eval.datasets.options import DataOptions
from yolo_eval.ops.boxes import coco_to_corners

Id = int | str


@dataclass(frozen=True, slots=True)
class AnnotatedImage:
    """An image as the annotations list it."""

    file_name: str  # a name or a path from any machine; COCO's may be empty
    objects: list[Any] = field(default_factory=list, repr=False)  # unchecked, in whatever form suits the reader
    height: int = 0  # 0 where it is not stated
    width: int = 0
    id: Id = ""  # in formats that have ids
    source: str = ""  # its own label file, in formats that have one for each image
    fault: str = ""  # why its objects cannot be read, as `file:line: cause`


Entries = dict[str, AnnotatedImage]  # by the path of the image's file


@dataclass(frozen=True)
class Annotations:
    """The images and classes that an annotation file, or a folder of them, lists."""

    path: Path
    names: Sequence[str]
    images: Sequence[AnnotatedImage] = field(repr=False)
    category_ids: Sequence[Id] = ()  # one for each name, in formats that number their classes
    placeholder_id: Id | None = None  # of a category that is listed but is not a class
    layout_folders: frozenset[str] = frozenset()  # such as `images` and `xml`, which do not tell two images apart

    def objects(self) -> Iterator[Any]:
        """The objects of all the images."""
        return (each for image in self.images for each in image.objects)

    def match_images(self, paths: Sequence[str]) -> Entries:
        """The entry for each path that has one. The stem must agree, and so must folders that tell entries apart."""
        entries = [(self._parts(image.file_name), image) for image in self.images]
        shared = _shared_length([parts[:0:-1] for parts, _ in entries])  # the folders that every entry lies under
        matches = self._match(paths, ImageIndex((parts[: len(parts) - shared], image) for parts, image in entries))
        stems = [(parts[:1], image) for parts, image in entries]
        if matches or len(set(map(os.path.dirname, paths))) > 1 or len({stem for stem, _ in stems}) < len(stems):
            return matches
        return self._match(paths, ImageIndex(stems))  # the images were gathered into one folder

    def _parts(self, path: str) -> Parts:
        stem, *folders = _stem_parts(path)
        return (stem, *[folder for folder in folders if folder not in self.layout_folders])

    def _match(self, paths: Sequence[str], index: ImageIndex[AnnotatedImage]) -> Entries:
        """Each path chooses its closest entry, and then each entry chooses among the paths that chose it."""
        pairs_by_entry: dict[int, list[tuple[str, AnnotatedImage]]] = defaultdict(list)
        for path in paths:
            if closest := best([(path, image) for image in index.agreeing(self._parts(path))], _closeness):
                if len(closest) > 1:
                    raise BadFile(f"{self.path}: several images are named {closest[0][1].file_name}")
                pairs_by_entry[id(closest[0][1])] += closest
        matches: Entries = {}
        for pairs in pairs_by_entry.values():
            if len(closest := best(pairs, _closeness)) > 1:
                files = some(path for path, _ in pairs)
                raise BadFile(f"{self.path}: {pairs[0][1].file_name} may be any of {files}; give just its own folder")
            matches.update(closest)
        return matches

    def check_size(self, image: AnnotatedImage, path: str, height: int, width: int) -> None:
        """Annotations are in pixels, so they do not fit a resized or rotated copy of their image."""
        if image.height and image.width and (image.height, image.width) != (height, width):
            turned = " (after its EXIF orientation)" if (image.height, image.width) == (width, height) else ""
            stated = f"{image.width} x {image.height} in {os.path.basename(image.source or self.path)}"
            raise BadFile(f"{path}: is {width} x {height} pixels{turned}, but {stated}")

    def match_classes(self, names: Sequence[str], options: DataOptions) -> Ints:
        """Each category's index in the dataset's `names`, or -1. Only one list may have classes that the other lacks.

        If both have, `--single-cls` makes every category class 0, and `--match-classes index` pairs them in order.
        """
        class_map = ClassMap(options.class_map)
        classes, renamed = class_map.join(self.names, names), class_map.renamed(names)
        unknown = self.unscored(classes, options)
        matched = {renamed[index] for index in classes if index >= 0} | {DROPPED}
        unmatched = [name for name, new in zip(names, renamed, strict=True) if new not in matched]
        if unknown and unmatched:
            if options.single_cls and not (options.classes or class_map):
                return np.zeros(len(classes), np.int64)
            if options.match_classes == "index" and len(self.category_ids) == len(names):
                return np.arange(len(names))
            raise BadFile(
                f"{self.path}: its categories {some(unknown)} are not among the dataset's names, and it lacks "
                f"{some(unmatched)}. Spell them alike{suggestion(unknown, unmatched)}"
            )
        return np.array(classes, np.int64)

    def unscored(self, classes: Iterable[int], options: DataOptions) -> list[str]:
        """The categories that have none of the `classes`, although `--class-map` does not drop them."""
        renamed = ClassMap(options.class_map).renamed(self.names)
        return [name for name, new, at in zip(self.names, renamed, classes, strict=True) if at < 0 and new != DROPPED]


def _stem_parts(path: str) -> Parts:
    """The suffix is ignored, because images are often converted after they were annotated."""
    name, *folders = name_parts(path)
    return (without_suffix(name), *folders)


def _shared_length(sequences: Sequence[Sequence[str]]) -> int:
    return sum(takewhile(bool, (len(set(column)) == 1 for column in zip(*sequences, strict=False))))


def _closeness(pair: tuple[str, AnnotatedImage]) -> tuple[int, tuple[bool, bool]]:
    """How well a file and an entry agree: in their folders first, then in suffix, then in case."""
    path, image = pair
    return _shared_length([_stem_parts(path), _stem_parts(image.file_name)]), spelling_rank(image.file_name, path)


def with_classes(objects: Instances, classes: Ints) -> Instances:
    """Replace each class `c` by `classes[c]`, and drop the objects for which that is -1."""
    objects = objects.replace(classes=classes[objects.classes])
    is_kept = objects.classes >= 0
    return objects if is_kept.all() else objects[is_kept]


def visible_objects(objects: Instances, height: int, width: int) -> tuple[Floats, Bools]:
    """The corners of x, y, w, h boxes, clipped to the image, and which objects have an area there and are no crowd."""
    corners = coco_to_corners(objects.boxes).clip(0, [width, height] * 2)
    has_area = (corners[:, 2] > corners[:, 0]) & (corners[:, 3] > corners[:, 1])
    return corners, has_area if objects.crowd is None else has_area & ~objects.crowd
