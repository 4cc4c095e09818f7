"""Validation inside a training loop: the caller's model, loader, loss and hooks around our loop."""

from __future__ import annotations

import dataclasses
from collections.abc import Generator, Iterable, Sequence, Sized
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

from yolo_eval.backends.live import LiveModel, device_of, names_of, padded_names
from yolo_eval.backends.load import choose_precision
from yolo_eval.backends.options import ModelOptions
from yolo_eval.core.console import progress, warn
from yolo_eval.core.errors import InputError, OutputError
from yolo_eval.core.notices import first_time, showing_notices
from yolo_eval.core.records import ImageRecord
from yolo_eval.core.result import Result
from yolo_eval.core.settings import Settings
from yolo_eval.datasets.coco.truth import CocoTruth, coco_truth
from yolo_eval.datasets.files.listing import image_keys
from yolo_eval.datasets.load import load_dataset
from yolo_eval.datasets.options import DataOptions
from yolo_eval.engine.applicability import for_live_model
from yolo_eval.engine.consumers import Collector, Consumer
from yolo_eval.engine.diagnosis.conclusion import concluded
from yolo_eval.engine.loop import Load, Source, run_loop
from yolo_eval.engine.step import Step, Stepper
from yolo_eval.metrics.detection.cut_curves import check_conf_thres
from yolo_eval.report.files.save import save_result
from yolo_eval.report.gates import GateOptions, validate_gates
from yolo_eval.report.table import print_result
from yolo_eval.tasks.base import Scorer, Task
from yolo_eval.tasks.registry import task_named
from yolo_eval.tasks.scoring import scored_names
from yolo_eval.yolov5.hooks import Hooks
from yolo_eval.yolov5.host_memory import HostMemory
from yolo_eval.yolov5.loader import Loader
from yolo_eval.yolov5.loader_formats import LOADER_FORMATS, LoaderFormat
from yolo_eval.yolov5.tuples import DivergedError

_IN_THE_FIRST_EPOCH = first_time()


def validate_live(
    task_name: str,
    settings: Settings,
    model: torch.nn.Module,
    dataloader: Iterable[Any] | None,
    save_dir: str | Path = "",
    callbacks: Any = None,
    compute_loss: Any = None,
) -> Result:
    """One epoch's validation, on this rank alone. Classes match by index."""
    task_class, loader_format = task_named(task_name), LOADER_FORMATS[task_name]
    names = loader_format.class_names(settings, names_of(model))
    validate_gates(settings.part(GateOptions), task_class.shapes, scored_names(names, settings))
    with showing_notices(_IN_THE_FIRST_EPOCH):
        check_conf_thres(settings.replace(task="val"))  # here, `task="speed"` sets no threshold of its own
    if isinstance(dataloader, Loader) and dataloader.single_cls and not settings.single_cls and len(names) > 1:
        raise InputError("the Loader has merged all classes, so `run` needs single_cls=True too")
    # YOLOv5 takes the loss from a plain pass, so it does not augment when there is one.
    settings = settings.replace(augment=settings.augment and compute_loss is None)
    memory, losses = HostMemory(), []
    with ExitStack() as stack, torch.no_grad():

        def open_in(precision: str) -> LiveModel:
            live = loader_format.model_class(model, task_class.outputs, len(names), precision, settings.augment)
            return stack.enter_context(closing(live))

        backend = open_in(choose_precision(settings.part(ModelOptions), device_of(model).type))
        settings = for_live_model(settings, backend.info, has_loader=dataloader is not None)
        if dataloader is None:
            loading = {name: getattr(settings, name) for name in ("imgsz", "batch_size", "rect", "task", "single_cls")}
            dataloader = Loader(settings.data, stride=backend.info.stride, **loading)
        task = task_class(settings, backend.info, None)
        hooks = Hooks(callbacks, backend.info.names or names, backend.device, backend.dtype, memory)
        stepper = Stepper(backend, task, partial(open_in, "fp32"), memory.join if compute_loss is not None else None)
        total = len(dataloader) if isinstance(dataloader, Sized) else None
        bar = stack.enter_context(progress(total, "Validating", "batch"))

        def add_loss(step: Step) -> None:
            if compute_loss is not None:
                losses.append(loader_format.loss(compute_loss, step, backend.device))

        hooks.fire("on_val_start")
        source = _CallersBatches(dataloader, loader_format, settings, hooks)
        # Scoring keeps up on other threads, unless the images' keys are needed first.
        scorer = None if settings.saves_predictions else task.scorer(None)
        consumers: list[Consumer] = [add_loss, hooks.batch_ended, lambda _: bar.update()]
        if scorer:
            consumers.insert(0, lambda step: scorer.add(step.records))
        try:
            collected = run_loop(stepper, source, consumers)
        except FloatingPointError as error:
            warn(f"{error}: this validation scores zero", code="not-finite")
            raise DivergedError(len(scored_names(names, settings))) from None
    result = dataclasses.replace(
        _score(task, scorer, collected, padded_names(names, backend.info.class_count)),
        losses=np.mean(losses, axis=0).tolist() if losses else (),
        save_dir=Path(save_dir),
        skipped=dataloader.skipped if isinstance(dataloader, Loader) else (),
    )
    result = concluded(result, training=True)
    print_result(result, training=True, with_table=loader_format.prints_table or settings.verbose)
    try:
        save_result(result, training=True)
    except OutputError as error:
        warn(f"{error}; training goes on without that file")
    if settings.plots:
        hooks.validation_ended(result)
    return result


@dataclasses.dataclass
class _CallersBatches(Source):
    """The caller's module may not be called from another thread, nor its hooks fired out of turn."""

    dataloader: Iterable[Any]
    loader_format: LoaderFormat
    settings: Settings
    hooks: Hooks

    def batches(self) -> Generator[Load, None, None]:
        for number, loaded in enumerate(self.dataloader):
            self.hooks.fire("on_val_batch_start")
            yield partial(self._read, number, loaded)

    def _read(self, number: int, loaded: Any) -> Step:
        step = self.loader_format.read(number, loaded, self.settings)
        if isinstance(self.dataloader, Loader):
            samples = list(map(self.dataloader.with_difficult, step.batch.samples))
            step.batch = dataclasses.replace(step.batch, samples=samples)
        return step


def _score(task: Task, scorer: Scorer | None, collected: Collector, names: Sequence[str]) -> Result:
    settings, records = task.settings, collected.records
    if not records:
        raise InputError("the dataloader gave no images; an iterator is used up after one epoch")
    if scorer is None:
        keys = image_keys([record.sample.path for record in records])
        samples = (dataclasses.replace(record.sample, key=key) for record, key in zip(records, keys, strict=True))
        records = [dataclasses.replace(record, sample=sample) for record, sample in zip(records, samples, strict=True)]
        scorer = task.scorer(_truth(task, records, names) if settings.save_json else None)
    seen = np.concatenate([side.classes for record in records for side in (record.labels, record.detections)])
    result = scorer.result(records, padded_names(names, 1 + int(seen.max(initial=0))))
    shape = (int(settings.batch_size), 3, int(settings.imgsz), int(settings.imgsz))
    return dataclasses.replace(result, speed=collected.speed(shape, 1))


def _truth(task: Task, records: Sequence[ImageRecord], names: Sequence[str]) -> CocoTruth | None:
    """A training's last call saves JSON, which needs the dataset's own ids and annotations."""
    settings, masks = task.settings, any(shape.iou_type == "segm" for shape in task.shapes)
    try:
        dataset = load_dataset(settings.part(DataOptions), outlines=masks, model_names=names)
        keys = {sample.key for sample in dataset.samples}
        if missing := [record.sample.path for record in records if record.sample.key not in keys]:
            raise InputError(f"{missing[0]} is not in the {settings.split} split of `data`")
        return coco_truth(dataset, masks=masks)
    except InputError as error:
        warn(f"no COCO figures, and the JSON's ids are file stems and class indices: {error}")
        return None
