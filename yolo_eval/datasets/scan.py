"""Reading each image's size and labels. Nothing is cached, so nothing is stale and nothing is written."""

import time
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass, field

from yolo_eval.core.console import progress
from yolo_eval.core.records import Sample, Skipped
from yolo_eval.core.threads import ordered_map
from yolo_eval.datasets.files.headers import Header
from yolo_eval.datasets.files.images import inspect_image
from yolo_eval.datasets.files.reading import BadFile, collector_paused

Labeller = Callable[[str, str, Header], Sample]  # path, key, header; raises `BadFile`

_CHUNK = 256
# Threads only fight over the interpreter when files are in memory, but hide the wait for a network drive.
_SLOW_STORAGE_SECONDS = 0.0004  # waited per image


@dataclass
class Scan:
    """What a pass over some images found."""

    samples: list[Sample] = field(default_factory=list)
    skipped: list[Skipped] = field(default_factory=list)
    deep_images: list[str] = field(default_factory=list)  # with more than 8 bits a channel

    def extend(self, other: "Scan") -> None:
        self.samples += other.samples
        self.skipped += other.skipped
        self.deep_images += other.deep_images


def scan_images(paths: Sequence[str], keys: Sequence[str], label: Labeller, workers: int) -> Scan:
    """The images in their order, less those with a bad header or bad labels."""

    def scan_chunk(start: int) -> Scan:
        found = Scan()
        for path, key in zip(paths[start : start + _CHUNK], keys[start : start + _CHUNK], strict=True):
            try:
                header = inspect_image(path)
                found.samples.append(label(path, key, header))
            except BadFile as error:
                found.skipped.append(Skipped(path, str(error)))
            else:
                if header.bits > 8:
                    found.deep_images.append(path)
        return found

    with collector_paused():
        idle = time.perf_counter() - time.thread_time()
        scan = scan_chunk(0)
        waited = time.perf_counter() - time.thread_time() - idle
        if len(paths) > _CHUNK:
            threads = workers if waited > _SLOW_STORAGE_SECONDS * _CHUNK else 0
            chunks = ordered_map(scan_chunk, range(_CHUNK, len(paths), _CHUNK), threads)
            with closing(chunks), progress(len(paths), "Scanning", initial=_CHUNK, delay=0.5) as bar:
                for chunk in chunks:
                    scan.extend(chunk)
                    bar.update(len(chunk.samples) + len(chunk.skipped))
    return scan
