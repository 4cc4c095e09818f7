"""The consumers that every run has: one keeps the records and the times, and one adds pictures for the mosaics."""

from __future__ import annotations

import dataclasses
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field

from yolo_eval.core.records import ImageRecord, Skipped
from yolo_eval.core.result import Speed
from yolo_eval.engine.step import Seconds, Step
from yolo_eval.ops.arrays import to_host
from yolo_eval.report.plots.mosaics import PREVIEW_BATCHES, PREVIEW_IMAGES, make_preview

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
