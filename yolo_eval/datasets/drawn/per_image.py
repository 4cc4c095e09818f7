"""The base of the formats that have a file for each image."""

import os
from abc import abstractmethod
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import ClassVar

from yolo_eval.core.console import progress
from yolo_eval.core.records import Skipped
from yolo_eval.datasets.drawn.reader import ShapeReader
from yolo_eval.datasets.files.listing import is_image
from yolo_eval.datasets.files.names import loose_stem, without_suffix
from yolo_eval.datasets.files.reading import BadFile, collector_paused
from yolo_eval.datasets.labels.annotations import AnnotatedImage, Annotations
from yolo_eval.datasets.labels.nearby import IMAGE_FOLDERS, LABEL_FOLDERS
from yolo_eval.datasets.labels.reader import report_strays


class OtherFile(BadFile):
    """A file that has the format's suffix, but holds something else."""


class PerImageReader(ShapeReader):
    """A file belongs to the image that has its stem. The name inside it is often stale, from before a renaming."""

    suffix: ClassVar[str]
    lists_empty_images = False  # the tools save no file for an image on which nothing was drawn

    @abstractmethod
    def read_file(self, file: str) -> AnnotatedImage:
        """One image's shapes, with the name and size that the file states. `ValueError` gives the cause of a fault."""

    def label_files(self) -> Sequence[str]:
        return self.request.paths(self.suffix)

    def read_annotations(self) -> Annotations:
        files, images = self.label_files(), []
        self.lists_empty_images = files == [str(self.request.annotations)]  # one file says nothing of other images
        stems = {loose_stem(path) for path in self.request.images}
        with collector_paused(), progress(len(files), "Reading labels", delay=0.5) as bar:
            goes_by_stem = not stems or any(loose_stem(_named_after(file, "", stems)) in stems for file in files)
            for file in files:
                try:
                    image = self.read_file(file)
                except (BadFile, ValueError) as error:
                    if isinstance(error, OtherFile) and loose_stem(file) not in stems:
                        continue
                    image = AnnotatedImage("", fault=str(error) if isinstance(error, BadFile) else f"{file}: {error}")
                name = image.file_name
                if goes_by_stem or not name:
                    name = _named_after(file, name, stems)
                images.append(AnnotatedImage(name, image.objects, image.height, image.width, "", file, image.fault))
                bar.update()
            return replace(self.annotations_of(images), layout_folders=frozenset(IMAGE_FOLDERS + LABEL_FOLDERS))

    def absent_images(self, images: list[str]) -> list[Skipped]:
        """As with YOLO's txt files, the images decide what is scored: one folder may hold every split's labels."""
        report_strays([image.source for image in self.unmatched()])
        return []


def _named_after(file: str, stated: str, stems: Collection[str]) -> str:
    """The path that a label file's image would have beside it: `a.xml` and `a.jpg.xml` are both for `a.jpg`.

    The suffix of the `stated` name tells `a.png` from `a.jpg`. The images' `stems` show if one is called `a.jpg.png`.
    """
    bare = without_suffix(file)
    if is_image(bare) and loose_stem(file) not in stems and loose_stem(file) != loose_stem(stated):
        return bare
    return bare + (os.path.splitext(stated)[1] if is_image(stated) else ".jpg")
