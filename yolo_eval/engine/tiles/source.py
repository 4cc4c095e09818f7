"""A source of batches that cuts large images into tiles, and gives the consumers one record for each image."""

from __future__ import annotations

import copy
import dataclasses
import itertools
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from typing import cast

import numpy as np

from yolo_eval.backends.protocol import Backend
from yolo_eval.core.records import ImageRecord, LetterboxRules, Pixels, Sample
from yolo_eval.core.settings import Settings
from yolo_eval.core.threads import ordered_map
from yolo_eval.datasets.batches.batch import load_batch
from yolo_eval.datasets.batches.plans import BatchPlan, plan_batches
from yolo_eval.datasets.files.images import UnreadableImage
from yolo_eval.engine.loop import Load
from yolo_eval.engine.planned_batches import PlannedBatches
from yolo_eval.engine.step import Seconds, Step
from yolo_eval.engine.tiles.grid import tile_windows
from yolo_eval.engine.tiles.merging import Views, merged
from yolo_eval.metrics.detection.cut_curves import joined_listing
from yolo_eval.metrics.detection.overlaps import box_overlaps
from yolo_eval.metrics.detection.protocols.base import DETECTIONS_PER_LABEL
from yolo_eval.tasks.base import Task
from yolo_eval.tasks.dense_scenes import tiles_worth
from yolo_eval.tasks.detection import DetectionTask

DECODED_AHEAD_BYTES = 1 << 28  # of large images that wait for their turn; one may always wait
# A protocol's rounding is a pixel of the canvas, which is many of a large image. Views must agree better than that.
_EXACT_LETTERBOX = LetterboxRules(exact=True, one_gain=False)


@dataclass
class _View(Step):
    """Some tiles of a large image, or the whole of it, which comes after its last tile."""

    whole: Sample | None = None


class TiledBatches(PlannedBatches):
    """An image that fits in one tile is run as it would be without tiles."""

    def __init__(self, backend: Backend, task: Task, plans: Sequence[BatchPlan], read: Callable[[str], Pixels]) -> None:
        self._tile = task.settings.tile
        super().__init__(backend, task, [part for plan in plans for part in self._large_ones_alone(plan)], read)
        self._view_fit = dataclasses.replace(task.fit, letterbox=_EXACT_LETTERBOX)
        self.ahead = 2 * self.threads  # a waiting view keeps its whole image in memory

    def batches(self) -> Generator[Load, None, None]:
        largest = max((3 * each.height * each.width for part in self._parts for each in part.samples), default=1)
        ahead = max(min(self.loaders, DECODED_AHEAD_BYTES // largest), 1)
        with closing(ordered_map(self._loads_of, self._parts, min(self.loaders, ahead), ahead)) as decoded:
            yield from itertools.chain.from_iterable(decoded)

    def warm_up_batches(self) -> Sequence[Load]:
        loads = super().warm_up_batches()
        return [*loads, *itertools.islice(self._loads_of(self._parts[0]), self.threads)] if loads else ()

    def finished(self, steps: Iterable[Step]) -> Iterator[Step]:
        views: list[ImageRecord] = []
        seconds = Seconds()
        for step in steps:
            if not isinstance(step, _View):
                yield step
                continue
            views += step.records
            for stage, spent in step.seconds.items():
                seconds[stage] += spent
            if step.whole:
                with seconds.timing("nms"):
                    record = self._merged(step.whole, views)
                yield Step(step.batch, seconds, records=[record])
                views, seconds = [], Seconds()

    def _is_large(self, sample: Sample) -> bool:
        return max(sample.height, sample.width) > self._tile

    def _large_ones_alone(self, plan: BatchPlan) -> Iterator[BatchPlan]:
        for is_large, run in itertools.groupby(plan.samples, self._is_large):
            for samples in ([sample] for sample in run) if is_large else [list(run)]:
                yield dataclasses.replace(plan, samples=samples)

    def _calls_for(self, part: BatchPlan) -> Sequence[BatchPlan]:
        return [*self._plans_of_tiles(part.samples[0]), part] if self._is_large(part.samples[0]) else [part]

    def _plans_of_tiles(self, sample: Sample) -> list[BatchPlan]:
        windows = tile_windows(sample.height, sample.width, self._tile).tolist()
        left, top, right, bottom = windows[0]
        tiles = [Sample(sample.path, sample.key, bottom - top, right - left, sample.labels[:0])] * len(windows)
        info, size, imgsz = self._backend.info, self._backend.images_per_call, self._task.settings.imgsz
        return plan_batches(tiles, imgsz, size, info.stride, "square", info.input_size, info.fit.own_canvas)

    def _loads_of(self, part: BatchPlan) -> list[Load]:
        """Decodes a large image once. Its views are put on their canvases by the threads that run them."""
        seconds, sample = Seconds(), part.samples[0]
        try:
            with seconds.timing("load"):
                pixels = self._read(sample.path) if self._is_large(sample) else None
        except UnreadableImage:  # the usual way reports it
            pixels = None
        if pixels is None:
            step = self._load(part)
            return [lambda: step]
        sample = dataclasses.replace(sample, height=pixels.shape[0], width=pixels.shape[1])
        windows = tile_windows(sample.height, sample.width, self._tile).tolist()
        crops = (pixels[top:bottom, left:right] for left, top, right, bottom in windows)
        plans, view = self._plans_of_tiles(sample), partial(self._view, self._task_for_views(sample))
        loads = [partial(view, plan, list(itertools.islice(crops, len(plan.samples))), Seconds()) for plan in plans]
        whole = dataclasses.replace(part, samples=plans[0].samples[:1])  # without labels, like a tile
        return [*loads, partial(view, whole, [pixels], seconds, sample)]

    def _task_for_views(self, sample: Sample) -> DetectionTask:
        """--conf-thres and --max-det cut the merged list. A view keeps more, since its weak detections vote too."""
        task = cast(DetectionTask, copy.copy(self._task))
        cells = sample.labels.boxes[:, :2] * (sample.width, sample.height) // self._tile
        densest = int(np.unique(cells, axis=0, return_counts=True)[1].max(initial=0))
        rules, needed = task.rules, DETECTIONS_PER_LABEL * densest
        most = max(Settings.max_det, round(rules.max_det / tiles_worth(sample, self._tile)), min(rules.max_det, needed))
        task.rules = dataclasses.replace(rules, confidence=min(rules.confidence, Settings.conf_thres), max_det=most)
        return task

    def _view(
        self, task: Task, plan: BatchPlan, crops: list[Pixels], seconds: Seconds, whole: Sample | None = None
    ) -> Step:
        backend, remaining = self._backend, iter(crops)
        with seconds.timing("load"):
            batch = load_batch(plan, task.settings.imgsz, self._view_fit, lambda _: next(remaining), backend.allocate)
            batch = dataclasses.replace(batch, images=backend.upload(batch.images))
        return _View(batch, seconds, task=task, whole=whole)

    def _merged(self, sample: Sample, records: Sequence[ImageRecord]) -> ImageRecord:
        task, found = cast(DetectionTask, self._task), [record.detections for record in records]
        views = Views(found, sample.height, sample.width, self._tile, task.settings.imgsz)
        detections = merged(views, task.rules, task.shapes[0].measure or box_overlaps)
        listing = joined_listing([record.listing for record in records if record.listing])
        return dataclasses.replace(task.record_in_own_pixels(sample, detections), listing=listing)
