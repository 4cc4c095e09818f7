"""Saved predictions as they were read, before they are matched to the ground truth's images and classes."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

import numpy as np

from yolo_eval.core.records import Bools, Floats, Instances, Ints
from yolo_eval.datasets.files.reading import BadFile
from yolo_eval.datasets.labels.annotations import Id

NOT_SCORED = -1  # an image or class that is known, but left out by --count, by --classes, or as a bad image
FARTHEST = 2.0  # a normalised box may overhang its image, but a larger number must be in pixels


@dataclass(frozen=True)
class IdColumn:
    """Each prediction's image id or class id. An id is stored once, and rows refer to it by a code."""

    values: Sequence[Id]
    codes: Ints  # (N,) indices into `values`
    names: Sequence[str | None]  # the file name or class name that the file gives with each value


@dataclass(frozen=True)
class SavedColumns:
    """Rows are in the order of the file, or of the sorted files."""

    source: Path
    # A JSON has COCO's ids and pixels. Txt files have stems, class indices and normalised numbers. Masks have names.
    form: Literal["json", "txt", "masks"]
    locate: Callable[[int], str]  # a row's file and line or entry, for a message
    images: IdColumn
    classes: IdColumn
    # Boxes are float64, with their numbers in the file's order (see `BoxLayout`). A missing box or score is NaN.
    # A mask is still unchecked: it is COCO's `segmentation`, normalised points, a mask image's `Path`, or None.
    objects: Instances
    image_sizes: Mapping[int, tuple[float, float]] = field(default_factory=dict)  # width and height, by image code

    def __len__(self) -> int:
        return len(self.objects)

    @property
    def scores(self) -> Floats:
        assert self.objects.scores is not None
        return self.objects.scores

    @property
    def has_layout(self) -> bool:
        """Whether each box is four numbers of its own, whose order and units `--columns` and `--box-units` may give."""
        return self.form == "json" or (self.objects.masks is None and self.objects.keypoints is None)

    def refuse(self, faulty: Bools, cause: str) -> None:
        """Raise for the first row that is `faulty` in any column."""
        if faulty.any():
            rows = np.flatnonzero(faulty.reshape(len(faulty), -1).any(axis=1))
            others = f" (and {len(rows) - 1} more)" if len(rows) > 1 else ""
            raise BadFile(f"{self.locate(int(rows[0]))}: {cause}{others}")
