"""Reading each image's size and label file. Nothing is cached, so nothing is stale and nothing is written."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from yolo_eval.core.records import Sample, Skipped
from yolo_eval.datasets.images import inspect_image
from yolo_eval.datasets.labels import Labels, read_labels
from yolo_eval.datasets.reading import BadFile, MissingFile

_IMAGES, _LABELS = f"{os.sep}images{os.sep}", f"{os.sep}labels{os.sep}"
_BACKGROUND = Labels(np.zeros((0, 5), np.float32), [])


def label_path(image: str) -> str:
    """Where YOLOv5 looks for an image's labels."""
    return _LABELS.join(image.rsplit(_IMAGES, 1)).rpartition(".")[0] + ".txt"


@dataclass
class Scan:
    """What a pass over a split found."""

    samples: list[Sample] = field(default_factory=list)
    skipped: list[Skipped] = field(default_factory=list)
    label_files: int = 0
    deep_images: list[str] = field(default_factory=list)  # more than 8 bits a channel
    boxes_as_outlines: int = 0


def scan_images(paths: Sequence[str], keys: Sequence[str], class_count: int | None, outlines: bool) -> Scan:
    """With `class_count` None, no class is out of range."""
    scan = Scan()
    for path, key in zip(paths, keys):
        try:
            try:
                labels = read_labels(label_path(path), class_count, outlines)
                scan.label_files += 1
            except MissingFile:
                labels = _BACKGROUND
            header = inspect_image(path)
        except BadFile as error:
            scan.skipped.append(Skipped(path, str(error)))
            continue
        rows = labels.rows
        scan.samples.append(
            Sample(path, key, header.height, header.width, rows[:, 0].astype(np.int64), rows[:, 1:], labels.polygons)
        )
    return scan
