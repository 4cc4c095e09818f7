"""What is known of each image: the sample that a dataset yields, and the record that the loop makes of it."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypeAlias, TypedDict

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = Any  # a NumPy array, or another framework's
Floats: TypeAlias = NDArray[np.floating[Any]]
Ints: TypeAlias = NDArray[np.integer[Any]]
Bools: TypeAlias = NDArray[np.bool_]
Pixels: TypeAlias = NDArray[np.uint8]


class Rle(TypedDict):
    """A mask in COCO's compressed run-length form."""

    size: list[int]  # height, width
    counts: str | bytes


# COCO's `segmentation`: a run-length mask, or polygons as flat x, y lists in pixels.
Segmentation: TypeAlias = Rle | list[list[float]]


class Instances:
    """Objects as named columns with a row each: labels, detections, or a file's predictions.

    Indexing, joining and splitting treat all columns alike, so a task or a label format may add columns of its own.
    Where it is used says what the boxes are: normalised or in pixels, corners or centres.
    """

    boxes: Floats  # (N, 4); a classifier's answers have none
    classes: Ints  # (N,)
    scores: Floats | None = None  # (N,), detections only
    masks: Sequence[Any] | None = None  # each a `Segmentation`, or a label file's (n, 2) normalised polygon
    extras: Floats  # (N, M) what follows the scores in a model's row: mask coefficients, keypoints or an angle
    keypoints: Floats | None = None  # (N, K, 3) x, y, visibility; (N, K, 2) from a model that predicts no visibility
    rotated: Floats | None = None  # (N, 5) cx, cy, w, h, radians; `boxes` then enclose these
    # The boxes, or the rotated ones, as they lie on the canvas and unclipped, for a protocol that compares them there.
    on_canvas: Floats | None = None
    areas: Floats | None = None  # (N,) where the annotation states them
    crowd: Bools | None = None  # (N,) COCO's crowd regions
    difficult: Bools | None = None  # (N,) VOC's, which neither count nor penalise

    def __init__(
        self, boxes: Any = None, classes: Any = None, scores: Any = None, masks: Any = None, **more: Any
    ) -> None:
        for name, column in (
            ("boxes", boxes),
            ("classes", classes),
            ("scores", scores),
            ("masks", masks),
            *more.items(),
        ):
            if column is not None:
                setattr(self, name, column)

    @property
    def columns(self) -> dict[str, Any]:
        return vars(self)

    def __len__(self) -> int:
        return len(next(iter(self.__dict__.values())))

    def __getitem__(self, rows: slice | Ints | Bools | list[int]) -> Instances:
        return Instances(**{name: _rows_of(column, rows) for name, column in self.columns.items()})

    def __repr__(self) -> str:
        return f"Instances({len(self)} objects: {', '.join(self.columns)})"

    def replace(self, **columns: Any) -> Instances:
        """These objects with some columns added or replaced. None removes one."""
        return Instances(**self.columns | columns)

    def split(self, counts: Ints) -> list[Instances]:
        """Views of consecutive rows, with `counts` in each."""
        ends = np.cumsum(counts).tolist()
        return [self[span] for span in map(slice, [0, *ends], ends)]

    @staticmethod
    def join(parts: Sequence[Instances], *names: str) -> Instances:
        """The rows of one or more parts end to end, in the columns `names`, or else in all."""
        filled = [part for part in parts if len(part)] or parts[:1]  # an empty column's dtype is only a guess
        return Instances(
            **{name: _joined([part.columns[name] for part in filled]) for name in names or filled[0].columns}
        )


def _rows_of(column: Any, rows: Any) -> Any:
    if isinstance(column, np.ndarray) and isinstance(rows, np.ndarray) and rows.dtype.kind == "i":
        return column.take(rows, axis=0)  # several times as fast as indexing, for a table
    if isinstance(rows, slice) or not isinstance(column, list | tuple):
        return column[rows]
    return [column[row] for row in np.arange(len(column))[rows].tolist()]


def _joined(columns: list[Any]) -> Any:
    return [row for column in columns for row in column] if isinstance(columns[0], list) else np.concatenate(columns)


@dataclass(frozen=True, slots=True)
class Sample:
    """One image of a dataset, with its labels as they were read."""

    path: str
    key: str  # unique in the dataset: the stem, with folders in front only where stems collide
    height: int  # after EXIF orientation; 0 where a classifier's image was not opened
    width: int
    # Boxes are float32 cx, cy, w, h, normalised to the image. Masks are there only if they were asked for.
    # A classifier's image has one row, with a class.
    labels: Instances
    # Boxes like those of `labels`, of objects that the user's files have but the run leaves out, as --classes does.
    left_out: Floats | None = None

    def leaving_out(self, boxes: Floats) -> Sample:
        """This sample with further boxes in `left_out`."""
        if not len(boxes):
            return self
        return replace(self, left_out=boxes if self.left_out is None else np.concatenate([self.left_out, boxes]))

    @property
    def name(self) -> str:
        """What users' files call it. An image that only an annotation file lists may have no path."""
        return self.path or self.key


@dataclass(frozen=True, slots=True)
class Skipped:
    """An image that was left out of the score."""

    image: str
    cause: str  # `file:line: cause`, or `file: cause`


@dataclass(frozen=True, slots=True)
class Overlaps:
    """Pairs of a detection and a label that overlap. Most pairs do not, and are left out."""

    detections: Ints  # (P,) rows, ascending
    labels: Ints
    ious: Floats  # or whatever stands for IoU in a task, from 0 to 1

    def __getitem__(self, pairs: Ints | Bools) -> Overlaps:
        return Overlaps(self.detections[pairs], self.labels[pairs], self.ious[pairs])

    @staticmethod
    def join(parts: Sequence[Overlaps]) -> Overlaps:
        nothing = Overlaps(np.zeros(0, np.int64), np.zeros(0, np.int64), np.zeros(0, np.float32))
        columns = zip(*((part.detections, part.labels, part.ious) for part in (nothing, *parts)), strict=True)
        return Overlaps(*map(np.concatenate, columns))


@dataclass(frozen=True, slots=True)
class BestLabels:
    """For each detection, the label that it overlaps most."""

    labels: Ints  # (D,) the row of that label; -1 without one
    ious: Floats  # (D,)


@dataclass(frozen=True, slots=True)
class Placement:
    """Where an image lies on its canvas. YOLOv5's loaders give it as `((h0, w0), ((h / h0, w / w0), (padx, pady)))`."""

    height: int  # of the original image
    width: int
    gain_x: float  # canvas = original * gain + pad; YOLOv5's letterbox takes h / h0 for both axes
    gain_y: float
    pad_x: float  # may end in .5
    pad_y: float
    centred: bool = field(default=True, kw_only=True)  # the padding is the same on opposite sides


@dataclass(frozen=True)
class LetterboxRules:
    """The details in which tools differ when they put an image and its labels on the canvas. These are YOLOv5's."""

    round_side: Callable[[float], int] = math.ceil
    shrinks_by_area: bool = True  # and not linearly
    # Labels are shifted by the whole-pixel borders, so they lie exactly on their objects.
    # They are not clipped, and are compared with the detections on the canvas.
    exact: bool = False
    one_gain: bool = True  # the way back to the image divides both axes by the height's ratio


@dataclass(frozen=True)
class MaskRules:
    """The details in which tools differ when they make masks. These are YOLOv5's."""

    outline_points: int = 0  # a true polygon is filled up to this many points before they are truncated to pixels
    enlarges_logits: bool = False  # and not their sigmoid
    rounds_crops_below: int = 0  # with fewer detections in an image, each mask is cut to its box rounded to pixels
    saves_full_pixels: bool = False  # a saved mask keeps only the pixels that it covers wholly
    strips_even_borders: bool = True  # a saved mask loses as much below and on the right as above and on the left
    saves_outlines: bool = False  # txt files hold polygons, which needs the masks at the canvas's size


@dataclass(frozen=True, slots=True)
class Preview:
    """A small copy of what the network saw, kept for the mosaics of the first batches."""

    batch: int
    pixels: Pixels  # (h, w, 3) RGB
    placement: Placement  # of the original image on `pixels`


@dataclass(frozen=True, slots=True)
class Listing:
    """What a model with its own NMS listed for one image, before any threshold or limit of ours."""

    count: int
    lowest_scores: Floats  # a few


@dataclass(frozen=True, slots=True)
class ImageRecord:
    """A model's work on one image. Every score, file and picture is computed from these.

    Boxes are corners in the image's own pixels, and classes are the dataset's. A classifier's image has one label
    and one detection, its best answer, whose column `ranking` holds its five best classes.
    """

    sample: Sample
    detections: Instances  # by falling score; masks are `Rle` at the image's size
    labels: Instances
    # By shape, the overlaps that had to be measured while the model's output was at hand, as those of masks must be.
    overlaps: Mapping[str, Overlaps] | None = None
    hybrid: Instances | None = None  # what --save-hybrid writes: labels and detections after one NMS
    preview: Preview | None = None
    listing: Listing | None = None
    excusal: Excusal | None = None  # where difficult objects, and the detections on them, were taken out

    @property
    def as_predicted(self) -> ImageRecord:
        """The record with all its detections, which is what is saved."""
        return self.excusal.whole if self.excusal else self


@dataclass(frozen=True, slots=True)
class Excusal:
    """A record as it was with its difficult objects, and which of its rows are scored."""

    whole: ImageRecord
    detections: Bools
    labels: Bools


@dataclass(frozen=True, slots=True)
class Layout(Placement):
    """A placement with the image's true extent, which rounding sets apart from its size times the gain."""

    extent_x: float  # canvas = normalised * extent + pad
    extent_y: float
    width_ratio: float  # w / w0

    @staticmethod
    def unchanged(height: int, width: int) -> Layout:
        """An image that is its own canvas."""
        return Layout(height, width, 1, 1, 0, 0, width, height, 1)

    @property
    def yolo_shape(self) -> YoloShape:
        """An entry of the `shapes` that YOLOv5's loader yields."""
        return (self.height, self.width), ((self.gain_y, self.width_ratio), (self.pad_x, self.pad_y))


YoloShape = tuple[tuple[int, int], tuple[tuple[float, float], tuple[float, float]]]
