"""The interface of a label format."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar

from yolo_eval.core.console import notice, warn
from yolo_eval.core.sampling import spread
from yolo_eval.datasets.dataset import Dataset
from yolo_eval.datasets.files.listing import walk_images
from yolo_eval.datasets.files.reading import some
from yolo_eval.datasets.labels.annotations import Annotations
from yolo_eval.datasets.options import DataOptions

if TYPE_CHECKING:
    from yolo_eval.datasets.coco.truth import CocoTruth

_FILES_EXAMINED = 32


@dataclass(frozen=True)
class LabelRequest:
    """What is known about a split before its labels are read."""

    options: DataOptions
    annotations: Path | None  # the file or folder given as `--annotations`, or in the YAML
    outlines: bool  # whether the labels must have masks
    images: Sequence[str] = ()  # sorted paths; there are none when `score` is given only annotations
    names: Sequence[str] | None = None  # the class names, if the dataset states them
    keypoint_shape: tuple[int, int] | None = None  # an object's points, and 2 or 3 values for each, if it is known
    unknown_side: int = 0  # without images, the placeholder for a height or width that is not stated
    keypoints: bool = False  # whether the labels must have keypoints
    places: Sequence[Path] = ()  # the parts of `annotations` that are meant, if not all of it is
    unread_labels: str | None = None  # says which labels lie near the images in a format that is not read
    _listings: dict[tuple[str, ...], list[str]] = field(default_factory=dict, init=False)  # `paths`, by suffixes

    def files(self, suffix: str) -> list[Path]:
        """The annotation files that have this suffix: the file that was given, or all those under the folder."""
        return list(map(Path, self.paths(suffix)))

    def paths(self, *suffixes: str) -> list[str]:
        """Like `files`, but as strings, which are much quicker to make and sort than `Path`s."""
        if suffixes not in self._listings:
            places = self.places or list(filter(None, [self.annotations]))
            found = (walk_images(place, suffixes) if place.is_dir() else [str(place)] for place in places)
            self._listings[suffixes] = sorted({path for path in chain(*found) if path.lower().endswith(suffixes)})
        return self._listings[suffixes]

    def some_paths(self, *suffixes: str) -> list[str]:
        """A sample of `paths` that is large enough to recognise their format."""
        return spread(self.paths(*suffixes), _FILES_EXAMINED)


class LabelReader(ABC):
    """Reads the labels of one split. A format that names its images and classes extends `AnnotationReader`."""

    title: ClassVar[str] = "another format"  # its name in messages
    embeds_images: ClassVar[bool] = False  # its files can hold the images too
    follows_split = False  # the labels are divided into splits, and those of --task were taken
    annotations: Annotations | None = None  # the images and classes that the format lists, if it lists any

    def __init__(self, request: LabelRequest) -> None:
        self.request = request

    @staticmethod
    @abstractmethod
    def recognises(request: LabelRequest) -> bool:
        """Whether the labels are in this format. This is asked in every run, so it must be quick."""

    @abstractmethod
    def load(self, dataset: Dataset) -> Dataset:
        """Add the samples to a dataset that has only its class names so far, usually with `scan_images`."""

    @property
    def names(self) -> Sequence[str]:
        return self.annotations.names if self.annotations else ()

    def coco_truth(self, dataset: Dataset, masks: bool, keypoints: bool) -> CocoTruth | None:
        """The truth for the COCO figures, or None to have it built from the labels."""
        return None


def warn_of_boxes_as_masks() -> None:
    warn("some labels are boxes, not polygons; their masks are rectangles", code="boxes-as-masks")


def report_strays(files: Sequence[str]) -> None:
    """Tell the user of label files that have no image."""
    if files:
        notice(
            f"Label files without an image of the same name are not scored ({len(files)}): {some(files, 1)}",
            code="labels-without-images",
        )


def warn_of_empty_boxes(counts: Mapping[str, int]) -> None:
    """`counts` holds the number of boxes that were dropped from each file."""
    if counts:
        warn(
            f"{sum(counts.values())} label(s) have no width or no height inside their image, and are left out: "
            f"{some(sorted(counts), 3)}",
            code="empty-labels",
        )
