"""Runs a model on a few of the dataset's images before validation, to learn what a blank canvas cannot show."""

from collections.abc import Iterator, Sequence
from contextlib import suppress

import numpy as np

from yolo_eval.backends.protocol import Backend, ModelInfo
from yolo_eval.core.records import Pixels, Sample
from yolo_eval.core.sampling import spread
from yolo_eval.datasets.batches.letterbox import fit_image
from yolo_eval.datasets.files.images import UnreadableImage, read_image

EXAMINED_IMAGES = 16


def examine_model(backend: Backend, samples: Sequence[Sample], imgsz: int) -> None:
    """Images are read only if the model needs them.

    Every rank uses the same ones, and so reaches the same conclusion.
    """
    backend.examine(_canvases(samples, backend.info, imgsz))


def canvas_of(sample: Sample, info: ModelInfo, imgsz: int) -> Pixels:
    """Return one image as a batch, on the model's fixed canvas or else on a square one."""
    pixels = np.empty((1, *(info.input_size or (imgsz, imgsz)), 3), np.uint8)
    fit_image(read_image(sample.path), pixels[0], imgsz, info.fit)
    return pixels


def examined_samples(samples: Sequence[Sample]) -> list[Sample]:
    return spread([sample for sample in samples if len(sample.labels)] or samples, EXAMINED_IMAGES)


def _canvases(samples: Sequence[Sample], info: ModelInfo, imgsz: int) -> Iterator[Pixels]:
    for sample in examined_samples(samples):
        with suppress(UnreadableImage):  # the run reports it
            yield canvas_of(sample, info, imgsz)
