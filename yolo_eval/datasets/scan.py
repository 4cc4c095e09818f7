"""Reading each image's size and labels. Nothing is cached, so nothing is stale and nothing is written."""

import time
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import replace

from yolo_eval.core.console import notice, progress
from yolo_eval.core.errors import InputError
from yolo_eval.core.records import Instances, Sample, Skipped
from yolo_eval.core.threads import ordered_map
from yolo_eval.datasets.classes import with_samples
from yolo_eval.datasets.dataset import Dataset
from yolo_eval.datasets.files.images import inspect_image
from yolo_eval.datasets.files.listing import image_keys
from yolo_eval.datasets.files.reading import BadFile, collector_paused, some
from yolo_eval.datasets.options import DataOptions

# From an image's path, height and width to its `Sample.labels`. It raises `BadFile` to have the image left out.
ReadLabels = Callable[[str, int, int], Instances]

_CHUNK = 256
# Threads only compete for the interpreter when the files are in memory, but they hide the wait for a network drive.
_SLOW_STORAGE_SECONDS = 0.0004  # of waiting for each image
_CAUSES_SHOWN = 10


def scan_images(dataset: Dataset, images: Sequence[str], read_labels: ReadLabels, options: DataOptions) -> Dataset:
    """Fill `dataset` with a sample for each image. An image with a bad header or bad labels goes into `skipped`."""
    named = list(zip(images, image_keys(images), strict=True))[: options.count or None]
    deep: list[str] = []

    def read_image(path: str, key: str) -> Sample | Skipped:
        try:
            header = inspect_image(path)
            labels = read_labels(path, header.height, header.width)
        except BadFile as error:
            return Skipped(path, str(error))
        if header.bits > 8:
            deep.append(path)
        return Sample(path, key, header.height, header.width, labels)

    with collector_paused():
        found = _read_all(read_image, named, options.workers)
    samples = [each for each in found if isinstance(each, Sample)]
    skipped = [each for each in found if isinstance(each, Skipped)]
    if not samples:
        raise InputError(f"no image of {some(dataset.sources)} can be used{_causes(skipped)}")
    reject_bad_files(skipped, options)
    if deep:
        example = some(sorted(deep), 1)
        notice(
            f"Images with more than 8 bits a channel are reduced to 8, as in YOLOv5 ({len(deep)}): {example}",
            code="deep-images",
        )
    return with_samples(replace(dataset, skipped=skipped), samples, options)


def _read_all(
    read_image: Callable[[str, str], Sample | Skipped], named: Sequence[tuple[str, str]], workers: int
) -> list[Sample | Skipped]:
    """Read the images in order. The time spent waiting for the first chunk decides whether threads read the rest."""

    def read_chunk(start: int) -> list[Sample | Skipped]:
        return [read_image(path, key) for path, key in named[start : start + _CHUNK]]

    idle = time.perf_counter() - time.thread_time()
    found = read_chunk(0)
    waited = time.perf_counter() - time.thread_time() - idle
    if len(named) > _CHUNK:
        threads = workers if waited > _SLOW_STORAGE_SECONDS * _CHUNK else 0
        chunks = ordered_map(read_chunk, range(_CHUNK, len(named), _CHUNK), threads)
        with closing(chunks), progress(len(named), "Scanning", initial=_CHUNK, delay=0.5) as bar:
            for chunk in chunks:
                found += chunk
                bar.update(len(chunk))
    return found


def reject_bad_files(skipped: Sequence[Skipped], options: DataOptions) -> None:
    """Under `--strict` or a gate, an image that would be left out is an error."""
    if skipped and options.rejects_bad_files:
        raise InputError(f"bad images or labels, which --strict and gates do not allow{_causes(skipped)}")


def _causes(skipped: Sequence[Skipped]) -> str:
    lines = "".join(f"\n  {entry.cause}" for entry in skipped[:_CAUSES_SHOWN])
    return f":{lines}\n  and {len(skipped) - _CAUSES_SHOWN} more" if len(skipped) > _CAUSES_SHOWN else f":{lines}"
