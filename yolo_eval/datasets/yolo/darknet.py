"""The labels of a Darknet dataset: YOLO's txt files, found from the paths that its `obj.data` lists."""

import os
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from yolo_eval.core.console import notice
from yolo_eval.core.errors import InputError
from yolo_eval.core.records import Instances
from yolo_eval.datasets.dataset import Dataset
from yolo_eval.datasets.files.listing import read_list
from yolo_eval.datasets.files.locate import Spellings, native, parts_of, path_endings
from yolo_eval.datasets.files.names import without_suffix
from yolo_eval.datasets.files.reading import BadFile, some
from yolo_eval.datasets.labels.annotation_reader import AnnotationReader
from yolo_eval.datasets.labels.annotations import AnnotatedImage, Annotations
from yolo_eval.datasets.labels.reader import LabelRequest
from yolo_eval.datasets.spelling import folded
from yolo_eval.datasets.yolo.darknet_data import is_darknet_data, read_darknet_data
from yolo_eval.datasets.yolo.reader import scan_label_files


class DarknetLabels(AnnotationReader):
    """The images may lie elsewhere, as they do beside an export that holds only the labels."""

    title = "Darknet's obj.data"

    @staticmethod
    def recognises(request: LabelRequest) -> bool:
        return any(map(is_darknet_data, request.some_paths(".data")))

    def read_annotations(self) -> Annotations:
        request, disk = self.request, Spellings()
        if len(files := list(filter(is_darknet_data, request.paths(".data")))) > 1:
            raise BadFile(f"{request.annotations} holds several Darknet datasets; give one of {some(files)}")
        config = read_darknet_data(Path(files[0]), request.options.split)
        listing, names = Path(config.splits[request.options.split][0]), config.names or ()
        if request.names and list(map(folded, request.names)) != list(map(folded, names)):
            raise BadFile(f"{files[0]}: its classes ({some(names)}) are not the YAML's ({some(request.names)})")
        notice(f"{request.options.split}: using {listing}")
        images = []
        for written, image_names in read_list(listing).items():
            wanted = [without_suffix(name) + ".txt" for name in image_names]
            folder = disk.folder_holding(_label_folders(written, [listing.parent, *config.folders]), wanted) or ""
            for image_name, label_name in zip(image_names, wanted, strict=True):
                found = folder and disk.name(folder, label_name)
                images.append(AnnotatedImage(written + image_name, source=os.path.join(folder, found) if found else ""))
        self.follows_split = True
        return Annotations(Path(files[0]), names, list({image.file_name: image for image in images}.values()))

    def read_objects(self, image: AnnotatedImage) -> Instances:
        """`scan` reads the label files itself, so this is called only when there are no images."""
        raise InputError(f"{self.annotations.path}: Darknet's labels need their images' sizes; give it as --data")

    def load(self, dataset: Dataset) -> Dataset:
        return replace(super().load(dataset), labels_name_classes=False, has_class_order=True)

    def scan(self, dataset: Dataset, images: list[str]) -> Dataset:
        files = {path: self.entries[path].source for path in images}
        return scan_label_files(replace(self.request, images=images), dataset, files)


def _label_folders(written: str, homes: Sequence[Path]) -> list[Path]:
    """Darknet looks in `labels` instead of `images` or `JPEGImages`, and otherwise beside the images."""
    spellings = dict.fromkeys([re.sub(r"(.*)\b(JPEGImages|images)/", r"\1labels/", written, flags=re.I), written])
    places = [home / native(spelling) for home in (*homes, Path.cwd()) for spelling in spellings]
    for spelling in spellings:
        places += [home / tail for tail in path_endings(parts_of(spelling), 0) for home in homes]
    return places
