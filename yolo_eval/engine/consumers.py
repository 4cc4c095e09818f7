"""The consumers that every run has: they keep the records and the times, save memory, and add pictures."""

from __future__ import annotations

import dataclasses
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

BOXES_PER_FILE = 1 << 21  # COCO's validation has fewer, and never touches the disk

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


class BoxesOnDisk:
    """Moves the detections' boxes, which are two thirds of a long run's records, into temporary files.

    The arrays stay usable: the system reads a part back when it is used.
    """

    def __init__(self) -> None:
        self._waiting: list[Instances] = []
        self._count = 0

    def __call__(self, step: Step) -> None:
        located = [record.detections for record in step.records if "boxes" in record.detections.columns]
        self._waiting += located
        self._count += sum(map(len, located))
        if self._count >= BOXES_PER_FILE:
            with suppress(OSError), tempfile.TemporaryFile() as file:  # without room on the disk they stay in memory
                file.writelines(np.ascontiguousarray(each.boxes, np.float32).data for each in self._waiting)
                file.flush()
                boxes, start = np.asarray(np.memmap(file, np.float32, "c", shape=(self._count, 4))), 0
                for each in self._waiting:
                    each.boxes, start = boxes[start : start + len(each)], start + len(each)
            self._waiting, self._count = [], 0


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
