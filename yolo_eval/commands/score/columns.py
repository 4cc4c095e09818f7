"""Saved predictions as they were read: columns with a row for each object, not yet joined to any truth."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from yolo_eval.core.records import Bools, Floats, Ints
from yolo_eval.datasets.coco.document import Id
from yolo_eval.datasets.files.reading import BadFile

NOT_SCORED = -1  # an image or class that is known, but left out by --count, by --classes, or as a bad image
FARTHEST = 2.0  # a normalised box may overhang its image, but no further than this; beyond it lie pixels


@dataclass(frozen=True)
class Coded:
    """A column of few distinct values."""

    values: Sequence[Id]
    codes: Ints  # (N,) indices into `values`
    names: Sequence[str | None]  # the file name or class name that the file gives with each value


@dataclass(frozen=True)
class SavedColumns:
    """Rows are in the order of the file, or of the sorted files."""

    source: Path
    form: str  # "json" (COCO's ids, pixels), "txt" (file names, class indices, normalised) or "masks" (file names)
    place: Callable[[int], str]  # where a row stands, for a message
    images: Coded
    classes: Coded
    boxes: Floats  # (N, 4) float64 in the file's order (see `Layout`); NaN where only a mask or keypoints are given
    scores: Floats  # (N,) float64; NaN where none is given
    masks: Sequence[Any] | None = None  # unchecked: COCO's `segmentation`, a mask image's `Path`, or None
    keypoints: Floats | None = None  # (N, K, 3)
    image_sizes: Mapping[int, tuple[float, float]] = field(
        default_factory=dict
    )  # stated width and height, by image code

    def __len__(self) -> int:
        return len(self.scores)

    def refuse(self, faulty: Bools, cause: str) -> None:
        """Raise for the first row that is `faulty` in any column."""
        if faulty.any():
            rows = np.flatnonzero(faulty.reshape(len(faulty), -1).any(axis=1))
            others = f" (and {len(rows) - 1} more)" if len(rows) > 1 else ""
            raise BadFile(f"{self.place(int(rows[0]))}: {cause}{others}")
