"""One batch through the model and its task, with a clock on each stage."""

from __future__ import annotations

import dataclasses
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from yolo_eval.backends.protocol import Backend
from yolo_eval.core.console import notice
from yolo_eval.core.errors import TooLargeError
from yolo_eval.core.records import Skipped
from yolo_eval.core.result import Speed
from yolo_eval.datasets.batches.batch import Batch
from yolo_eval.ops.arrays import to_host
from yolo_eval.report.plots.mosaics import make_preview
from yolo_eval.tasks.base import Task


@dataclass
class Work:
    """What came of some images, and the seconds that each stage spent on them."""

    records: list[Any] = field(default_factory=list)
    skipped: list[Skipped] = field(default_factory=list)
    seconds: defaultdict[str, float] = field(default_factory=lambda: defaultdict(float))

    def add(self, other: Work) -> None:
        self.records += other.records
        self.skipped += other.skipped
        for stage, seconds in other.seconds.items():
            self.seconds[stage] += seconds

    @classmethod
    def total(cls, parts: Iterable[Work]) -> Work:
        whole = cls()
        for part in parts:
            whole.add(part)
        return whole

    @contextmanager
    def timing(self, stage: str) -> Iterator[None]:
        start = time.perf_counter()
        yield
        self.seconds[stage] += time.perf_counter() - start

    def speed(self, shape: tuple[int, int, int, int], streams: int) -> Speed:
        images = len(self.records)
        ms = defaultdict(float, {stage: 1000 * each / max(images, 1) / streams for stage, each in self.seconds.items()})
        rate = images / self.seconds["wall"] if images else 0.0
        return Speed(ms["preprocess"], ms["inference"], ms["nms"], ms["load"], rate, shape, streams)


@dataclass
class Call:
    """One call of the model. A training loop's hooks and loss need more of it than the records."""

    work: Work
    selected: list[Any]
    for_loss: Any


class Stepper:
    """Feeds a batch to the model in parts of `images_per_call`, which it halves when memory runs out."""

    def __init__(self, backend: Backend, task: Task, previews: Mapping[str, int]) -> None:
        self._backend, self._task = backend, task
        self._previews = previews  # sample key -> the number of the mosaic that shows it

    def calls(self, batch: Batch) -> Iterator[Call]:
        done = 0
        while done < len(batch.samples):
            part = _slice(batch, done, done + self._backend.images_per_call)
            try:
                call = self._call(part)
            except (MemoryError, RuntimeError) as error:
                if not (isinstance(error, MemoryError) or "out of memory" in str(error)):
                    raise
                self._shrink(part)
            else:
                done += len(part.samples)
                yield call

    def _shrink(self, failed: Batch) -> None:
        device, count, (height, width) = self._backend.info.device, len(failed.samples), failed.images.shape[1:3]
        if count == 1:
            raise TooLargeError(f"one {width}x{height} image does not fit in the memory of {device}: lower --imgsz")
        self._backend.images_per_call = count // 2
        notice(f"Out of memory on {device}: running {count // 2} images at a time, on the same canvases")

    def _call(self, batch: Batch) -> Call:
        backend, work = self._backend, Work()
        with work.timing("preprocess"):
            inputs = backend.prepare(batch.images)
            backend.synchronize()
        with work.timing("inference"):
            prediction = backend.infer(inputs)
            backend.synchronize()
        with work.timing("nms"):
            selected = list(self._task.select(prediction, batch))
        work.records = self._task.record(batch, selected)
        for index, record in enumerate(work.records):
            if (number := self._previews.get(record.sample.key)) is not None:
                preview = make_preview(number, to_host(batch.images[index]), batch.placements[index])
                work.records[index] = dataclasses.replace(record, preview=preview)
        return Call(work, selected, prediction.for_loss)


def _slice(batch: Batch, start: int, stop: int) -> Batch:
    """Some of a batch's images. Every field but two holds an entry per image."""
    if stop - start >= len(batch.samples):
        return batch
    names = {column.name for column in dataclasses.fields(batch)} - {"number", "skipped"}
    columns = {name: getattr(batch, name) for name in names}
    return dataclasses.replace(batch, **{name: rows[start:stop] for name, rows in columns.items() if rows is not None})
