"""What is known of each image: the sample that a dataset yields, and the record that the loop makes of it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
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


@dataclass(frozen=True, slots=True)
class Sample:
    """One image of a dataset, with its labels as they were read."""

    path: str
    key: str  # unique in the dataset: the stem, with folders in front only where stems collide
    height: int  # after EXIF orientation; 0 where a classifier's image was not opened
    width: int
    classes: Ints  # (L,); one entry for a classifier's image
    boxes: Floats  # (L, 4) float32 cx, cy, w, h, normalised to the image
    # Per label, only when masks were asked for: an (n, 2) normalised polygon from a label file, or COCO's own.
    outlines: Sequence[Floats | Segmentation] | None = None


@dataclass(frozen=True, slots=True)
class Skipped:
    """An image that was left out of the score."""

    image: str
    cause: str  # `file:line: cause`, or `file: cause`


@dataclass(frozen=True, slots=True)
class Instances:
    """The detected or labelled objects of one image, in its own pixels."""

    boxes: Floats  # (N, 4) x1, y1, x2, y2
    classes: Ints  # (N,)
    scores: Floats | None = None  # (N,), detections only
    masks: Sequence[Segmentation] | None = None
    keypoints: Floats | None = None  # (N, K, 3) x, y, visibility
    areas: Floats | None = None  # (N,) where the annotation states them
    crowd: Bools | None = None  # (N,) COCO's crowd regions
    difficult: Bools | None = None  # (N,) VOC's

    def __len__(self) -> int:
        return len(self.classes)


@dataclass(frozen=True, slots=True)
class Claims:
    """For each detection, the same-class label that it overlaps most: all that YOLOv5's matching needs at any IoU."""

    labels: Ints  # (D,) index of that label; -1 without one
    ious: Floats  # (D,) float32


@dataclass(frozen=True, slots=True)
class Placement:
    """Where an image lies on its canvas. YOLOv5's loaders give it as `((h0, w0), ((h / h0, w / w0), (padx, pady)))`."""

    height: int  # of the original image
    width: int
    gain_x: float  # canvas = original * gain + pad; YOLOv5's letterbox takes h / h0 for both axes
    gain_y: float
    pad_x: float  # may end in .5
    pad_y: float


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
    """A detector's or segmenter's work on one image. Every score, file and picture is computed from these."""

    sample: Sample
    detections: Instances  # by falling score, in the dataset's class indices; masks are `Rle` at the original size
    labels: Instances  # the boxes that the table scores against
    mask_claims: Claims | None = None  # segmenters only
    hybrid: Instances | None = None  # what --save-hybrid writes: labels and detections after one NMS
    preview: Preview | None = None
    listing: Listing | None = None

    def without_detections(self) -> ImageRecord:
        found, claims = self.detections, self.mask_claims
        masks: list[Segmentation] | None = None if found.masks is None else []
        nothing = Instances(found.boxes[:0], found.classes[:0], np.zeros(0, np.float32), masks)
        no_claims = claims and Claims(claims.labels[:0], claims.ious[:0])
        return ImageRecord(self.sample, nothing, self.labels, no_claims, preview=self.preview)


@dataclass(frozen=True, slots=True)
class ClassRecord:
    """A classifier's work on one image."""

    sample: Sample
    top_classes: Ints  # (at most 5,) best first
    top_scores: Floats  # their probabilities
    preview: Preview | None = None
    logits: Floats | None = None  # only with `Settings.keep_logits`

    @property
    def label(self) -> int:
        return int(self.sample.classes[0])


@dataclass(frozen=True, slots=True)
class Layout(Placement):
    """A placement with the image's true extent, which rounding sets apart from its size times the gain."""

    extent_x: float  # canvas = normalised * extent + pad
    extent_y: float
    width_ratio: float  # w / w0

    @property
    def yolo_shape(self) -> YoloShape:
        """An entry of the `shapes` that YOLOv5's loader yields."""
        return (self.height, self.width), ((self.gain_y, self.width_ratio), (self.pad_x, self.pad_y))


YoloShape = tuple[tuple[int, int], tuple[tuple[float, float], tuple[float, float]]]
