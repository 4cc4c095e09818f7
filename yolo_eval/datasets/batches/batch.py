"""A planned batch, decoded and letterboxed."""

import dataclasses
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from yolo_eval.backends.protocol import Allocate, Fit
from yolo_eval.core.records import Floats, Layout, Pixels, Sample, Skipped
from yolo_eval.datasets.batches.letterbox import Canvas, fit_image, place_labels
from yolo_eval.datasets.batches.plans import BatchPlan
from yolo_eval.datasets.files.images import UnreadableImage, read_image


@dataclass(frozen=True)
class Batch:
    """The images of a plan that could be decoded, which may be none."""

    number: int
    samples: list[Sample]
    images: Pixels  # (B, H, W, 3) RGB
    placements: list[Layout]
    targets: list[Floats]  # per image, (L, 4) float32 cx, cy, w, h normalised to the canvas
    skipped: list[Skipped]


# The canvases of the images that could be decoded, and for every image its layout or why it was skipped.
Drawn = tuple[Pixels, list[Layout | Skipped]]


def load_batch(
    plan: BatchPlan,
    imgsz: int,
    fit: Fit = Fit(),  # noqa: B008 - frozen
    read: Callable[[str], Pixels] = read_image,
    allocate: Allocate = np.empty,
) -> Batch:
    """Safe to call from several threads. `read` gives BGR pixels, which stay unchanged, so it may cache them."""
    paths = [sample.path for sample in plan.samples]
    return with_labels(plan, fit, draw_images(paths, plan.canvas, imgsz, fit, read, allocate))


def draw_images(
    paths: Sequence[str],
    canvas: Canvas,
    imgsz: int,
    fit: Fit,
    read: Callable[[str], Pixels],
    allocate: Allocate = np.empty,
) -> Drawn:
    images, count = allocate((len(paths), *canvas, 3), np.uint8), 0
    outcomes: list[Layout | Skipped] = []
    for path in paths:
        try:
            outcomes.append(fit_image(read(path), images[count], imgsz, fit))
            count += 1
        except UnreadableImage as error:
            outcomes.append(Skipped(path, str(error)))
    return images[:count], outcomes


def draw_with_checksums(paths: Sequence[str], canvas: Canvas, imgsz: int, fit: Fit) -> tuple[Drawn, dict[str, int]]:
    checksums: dict[str, int] = {}
    return draw_images(paths, canvas, imgsz, fit, partial(read_image, checksums=checksums)), checksums


def with_labels(plan: BatchPlan, fit: Fit, drawn: Drawn) -> Batch:
    images, outcomes = drawn
    samples, layouts, skipped = [], [], []
    for sample, layout in zip(plan.samples, outcomes, strict=True):
        if isinstance(layout, Skipped):
            skipped.append(layout)
            continue
        if (sample.height, sample.width) != (layout.height, layout.width):  # the decoded size overrules the header's
            sample = dataclasses.replace(sample, height=layout.height, width=layout.width)
        samples.append(sample)
        layouts.append(layout)
    targets = place_labels(samples, layouts, plan.canvas, clip=not fit.letterbox.exact) if samples else []
    return Batch(plan.number, samples, images, layouts, targets, skipped)
