"""The base of the formats whose objects are `Shape`s."""

from collections import Counter
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from yolo_eval.core.console import warn
from yolo_eval.core.records import Instances
from yolo_eval.datasets.dataset import Dataset
from yolo_eval.datasets.drawn.shapes import Shape, segmentation
from yolo_eval.datasets.files.reading import BadFile, some
from yolo_eval.datasets.labels.annotation_reader import AnnotationReader
from yolo_eval.datasets.labels.annotations import AnnotatedImage, Annotations
from yolo_eval.datasets.labels.reader import LabelRequest, warn_of_boxes_as_masks


class ShapeReader(AnnotationReader):
    """A subclass lists each image's shapes as its `objects`, and counts in `passed_over` those that are no objects."""

    def __init__(self, request: LabelRequest) -> None:
        self.passed_over: Counter[str] = Counter()  # by kind of shape
        super().__init__(request)

    def annotations_of(self, images: Sequence[AnnotatedImage], listed_names: Sequence[str] = ()) -> Annotations:
        """The classes are those that the file lists, and then the others that have objects, sorted."""
        path, shapes = self.request.annotations, [shape for image in images for shape in image.objects]
        assert path
        if not shapes and (fault := next((image.fault for image in images if image.fault), None)):
            raise BadFile(fault)
        if not shapes and self.passed_over:
            raise BadFile(f"{path}: has no boxes, polygons or masks, only {self._kinds_passed_over}")
        if shapes and all(max(shape.corners) <= 1 for shape in shapes):
            raise BadFile(f"{path}: every shape lies between 0 and 1, but {self.title} is in pixels")
        names = list(dict.fromkeys([*listed_names, *sorted({shape.name for shape in shapes})]))
        return Annotations(path, names, images)

    def load(self, dataset: Dataset) -> Dataset:
        has_outline = {bool(shape.parts) for shape in self.annotations.objects()} if self.request.outlines else set()
        if has_outline == {False}:
            self.refuse_upright_boxes()
        if False in has_outline:
            warn_of_boxes_as_masks()
        if self.passed_over:
            warn(
                f"{self.annotations.path}: shapes that outline no object are not scored: {self._kinds_passed_over}",
                code="shapes-left-out",
            )
        return super().load(dataset)

    def read_objects(self, image: AnnotatedImage) -> Instances:
        shapes: list[Shape] = image.objects
        size = image.height, image.width
        boxes = [(left, top, right - left, bottom - top) for _, (left, top, right, bottom), _, _ in shapes]
        try:
            masks = [segmentation(each, *size) for each in shapes] if self.request.outlines else None
        except ValueError as fault:
            raise BadFile(f"{image.source or self.annotations.path}: {image.file_name}: {fault}") from None
        return Instances(
            np.array(boxes, np.float64).reshape(-1, 4),
            np.array([self._class_index[shape.name] for shape in shapes], np.int64),
            masks=masks,
            difficult=np.array([shape.difficult for shape in shapes], bool) if self._marks_difficult else None,
        )

    @cached_property
    def _class_index(self) -> dict[str, int]:
        return {name: index for index, name in enumerate(self.names)}

    @cached_property
    def _marks_difficult(self) -> bool:
        return not self.request.options.count_difficult and any(shape.difficult for shape in self.annotations.objects())

    @property
    def _kinds_passed_over(self) -> str:
        return some((f"{count} {kind}" for kind, count in self.passed_over.most_common()), 10)
