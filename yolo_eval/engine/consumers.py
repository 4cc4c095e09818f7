"""The consumers that every run has: they keep the records and the times, save memory, and add pictures."""

from __future__ import annotations

import dataclasses
import mmap
import tempfile
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field

import numpy as np

from yolo_eval.core.records import ImageRecord, Instances, Skipped
from yolo_eval.core.result import Speed
from yolo_eval.engine.step import Seconds, Step
from yolo_eval.ops.arrays import to_host
from yolo_eval.report.plots.mosaics import PREVIEW_BATCHES, PREVIEW_IMAGES, make_preview

DETECTIONS_PER_FILE = 1_600_000  # COCO's validation has fewer, and never touches the disk

Consumer = Callable[[Step], object]


@dataclass
class Collector:
    records: list[ImageRecord] = field(default_factory=list)
    skipped: list[Skipped] = field(default_factory=list)
    seconds: Seconds = field(default_factory=Seconds)

    def add(self, part: Step | Collector) -> None:
        self.records += part.records
        self.skipped += part.batch.skipped if isinstance(part, Step) else part.skipped
        for stage, seconds in part.seconds.items():
            self.seconds[stage] += seconds

    def speed(self, shape: tuple[int, int, int, int], streams: int) -> Speed:
        images = len(self.records)
        stages = (1000 * self.seconds[name] / images / streams for name in ("preprocess", "inference", "nms", "load"))
        preprocess, inference, nms, load = stages
        return Speed(preprocess, inference, nms, load, images / self.seconds["wall"], shape, streams)


class DetectionsOnDisk:
    """Moves the arrays of a long run's detections into temporary files. The system reads back what is used."""

    def __init__(self) -> None:
        self._waiting: list[Instances] = []
        self._count = 0

    def __call__(self, step: Step) -> None:
        self._waiting += [record.detections for record in step.records]
        self._count += sum(len(record.detections) for record in step.records)
        if self._count >= DETECTIONS_PER_FILE:
            with suppress(OSError):  # without room on the disk they stay in memory
                self._move()
            self._waiting, self._count = [], 0

    def _move(self) -> None:
        arrays = [
            (each, name, column)
            for each in self._waiting
            for name, column in each.columns.items()
            if isinstance(column, np.ndarray) and column.size and not column.dtype.hasobject
        ]
        with tempfile.TemporaryFile() as file:
            file.writelines(column.tobytes() for _, _, column in arrays)
            file.flush()
            content, offset = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY), 0
        for each, name, column in arrays:
            setattr(each, name, np.ndarray(column.shape, column.dtype, content, offset))
            offset += column.nbytes


class Previews:
    """Gives the first images of the first batches a small copy of their canvas."""

    def __init__(self) -> None:
        self._made = Counter[int]()  # by the batch's number, since a planned batch may arrive in parts

    def __call__(self, step: Step) -> None:
        batch = step.batch
        if batch.number < PREVIEW_BATCHES:
            for index, record in enumerate(step.records[: PREVIEW_IMAGES - self._made[batch.number]]):
                preview = make_preview(batch.number, to_host(batch.images[index]), batch.placements[index])
                step.records[index] = dataclasses.replace(record, preview=preview)
                self._made[batch.number] += 1
