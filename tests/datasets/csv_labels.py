"""Boxes in CSV files, with rows of `image,class,left,top,width,height` in pixels."""

import csv

import numpy as np

from yolo_eval.core.records import Instances
from yolo_eval.datasets.files.reading import MIB, BadFile, read_text
from yolo_eval.datasets.labels.annotation_reader import AnnotationReader
from yolo_eval.datasets.labels.annotations import AnnotatedImage, Annotations
from yolo_eval.datasets.labels.reader import LabelRequest


class CsvLabels(AnnotationReader):
    lists_empty_images = False  # an image without a row is a background image

    @staticmethod
    def recognises(request: LabelRequest) -> bool:
        return bool(request.files(".csv"))

    def read_annotations(self) -> Annotations:
        assert self.request.annotations
        images: dict[str, AnnotatedImage] = {}
        for file in self.request.files(".csv"):
            for line, row in enumerate(csv.reader(read_text(file, 512 * MIB).splitlines()), 1):
                if len(row) != 6:
                    raise BadFile(f"{file}:{line}: a row is `image,class,left,top,width,height`")
                images.setdefault(row[0], AnnotatedImage(row[0])).objects.append((f"{file}:{line}", row[1], row[2:]))
        names = sorted({name for image in images.values() for _, name, _ in image.objects})
        return Annotations(self.request.annotations, names, list(images.values()))

    def read_objects(self, image: AnnotatedImage) -> Instances:
        boxes, classes = [], []
        for place, name, box in image.objects:
            try:
                boxes.append([float(number) for number in box])
            except ValueError:
                raise BadFile(f"{place}: a box is four numbers") from None
            classes.append(self.names.index(name))
        return Instances(np.array(boxes).reshape(-1, 4), np.array(classes, np.int64))
