"""Validation inside a training loop: the caller's model, loader, loss and hooks around our step."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable, Mapping, Sequence, Sized
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

import numpy as np
import torch

from yolo_eval.backends.live import LiveModel, device_of, listed_names, names_of, padded_names
from yolo_eval.backends.load import choose_precision
from yolo_eval.backends.options import ModelOptions
from yolo_eval.core.console import progress, warn
from yolo_eval.core.errors import InputError, OutputError
from yolo_eval.core.records import ImageRecord
from yolo_eval.core.result import Result
from yolo_eval.core.settings import Kind, Settings
from yolo_eval.datasets.batches.batch import Batch
from yolo_eval.datasets.coco.truth import CocoTruth, coco_truth
from yolo_eval.datasets.files.listing import image_keys
from yolo_eval.datasets.load import load_dataset
from yolo_eval.datasets.options import DataOptions
from yolo_eval.datasets.source import open_source
from yolo_eval.engine.diagnosis.conclusion import concluded
from yolo_eval.engine.step import Call, Stepper, Work
from yolo_eval.ops.arrays import to_host
from yolo_eval.ops.heads import ListedRows, Prediction
from yolo_eval.report.files.save import save_result
from yolo_eval.report.plots.mosaics import PREVIEW_BATCHES, PREVIEW_IMAGES
from yolo_eval.report.table import print_result
from yolo_eval.tasks.base import task_class
from yolo_eval.yolov5.hooks import Hooks
from yolo_eval.yolov5.host_memory import HostMemory
from yolo_eval.yolov5.loader import Loader
from yolo_eval.yolov5.loader_batches import as_batch, checked, joined


def validate_live(
    kind: Kind,
    settings: Settings,
    model: torch.nn.Module,
    dataloader: Iterable[Any] | None,
    save_dir: str | Path,
    callbacks: Any,
    compute_loss: Any,
) -> Result:
    """One epoch's validation, on this rank alone. Classes match by index."""
    if settings.classes or settings.count:
        raise InputError("`classes` and `count` do not apply to a live model: its dataloader decides what is scored")
    # YOLOv5 takes the loss from a plain pass, so it does not augment when there is one.
    settings = settings.replace(augment=settings.augment and compute_loss is None)
    with closing(_Epoch(kind, settings, model, callbacks, compute_loss)) as epoch:
        if dataloader is None:
            loading = {name: getattr(settings, name) for name in ("imgsz", "batch_size", "rect", "task", "single_cls")}
            dataloader = Loader(settings.data, stride=epoch.backend.info.stride, **loading)
        epoch.run(dataloader)
    skipped = dataloader.skipped if isinstance(dataloader, Loader) else ()
    result = dataclasses.replace(epoch.score(), save_dir=Path(save_dir), skipped=skipped)
    print_result(result, training=True)
    try:
        save_result(result, training=True)
    except OutputError as error:
        warn(f"{error}; training goes on without that file")
    if settings.plots:
        epoch.hooks.validation_ended(result)
    return result


class _Epoch:
    def __init__(self, kind: Kind, settings: Settings, model: Any, callbacks: Any, compute_loss: Any) -> None:
        self.kind, self.settings, self.model, self.compute_loss = kind, settings, model, compute_loss
        self.names = _class_names(settings, names_of(model))
        self.backend = self._open(choose_precision(settings.part(ModelOptions), device_of(model).type))
        self.task = task_class(kind)(settings, self.backend.info, None)
        self.memory = HostMemory()
        self.hooks = Hooks(callbacks, self.backend.info.names or self.names, self.backend.device, self.memory)
        self.work = Work()
        self.losses: list[Any] = []
        self.diverged = False

    def _open(self, precision: str) -> LiveModel:
        return LiveModel(self.model, self.kind, len(self.names), precision, self.settings.augment)

    def close(self) -> None:
        self.backend.close()

    def run(self, dataloader: Iterable[Any]) -> None:
        self.hooks.fire("on_val_start")
        total = len(dataloader) if isinstance(dataloader, Sized) else None
        with torch.no_grad(), self.work.timing("wall"), progress(total, "Validating", "batch") as bar:
            for number, loaded in enumerate(map(checked, dataloader)):
                self.hooks.fire("on_val_batch_start")
                self._step(as_batch(number, self.settings, *loaded), loaded)
                bar.update()

    def _step(self, batch: Batch, loaded: Sequence[Any]) -> None:
        call = self._call(batch)
        self.work.add(call.work)
        if self.compute_loss and not self.diverged:
            if call.for_loss is None:
                raise InputError("`compute_loss` needs the model's raw outputs, after its rows, in eval mode")
            # The targets, and a segmenter's masks.
            truth = [tensor.to(self.backend.device, torch.float32, copy=True) for tensor in (loaded[1], *loaded[4:])]
            self.losses.append(to_host(self.compute_loss(call.for_loss, *truth)[1]))
        kept = [selection.detections for selection in call.selected]
        self.hooks.batch_ended(batch.number, loaded, kept, call.work.records, self.backend.dtype)

    def _call(self, batch: Batch) -> Call:
        shown = batch.samples[:PREVIEW_IMAGES] if self.settings.plots and batch.number < PREVIEW_BATCHES else ()
        previews = {sample.key: batch.number for sample in shown}
        while not self.diverged:
            try:
                calls = Stepper(self.backend, self.task, previews).calls(batch)
                wanted = calls if self.compute_loss else (dataclasses.replace(call, for_loss=None) for call in calls)
                return joined(wanted, len(batch.samples), self.memory)
            except FloatingPointError as error:
                if self.backend.info.precision == "fp32":
                    warn(f"{error}: this validation scores zero", code="not-finite")
                    self.diverged = True
                else:
                    warn(
                        f"{self.backend.info.precision.upper()} overflowed to NaN or infinity: going on in FP32",
                        code="overflow",
                    )
                    self.backend.close()
                    self.backend = self._open("fp32")
        nothing = Prediction([ListedRows(np.zeros(0, np.int64), np.zeros((0, 6), np.float32))])
        selected = list(self.task.select(nothing, batch))
        return Call(Work(self.task.record(batch, selected)), selected, None)

    def score(self) -> Result:
        if not self.work.records:
            raise InputError("the dataloader gave no images; an iterator is used up after one epoch")
        keys = image_keys([record.sample.path for record in self.work.records])
        records = [self._finished(record, key) for record, key in zip(self.work.records, keys, strict=True)]
        seen = 1 + max(int(side.classes.max(initial=0)) for r in records for side in (r.labels, r.detections))
        names = padded_names(self.names, seen)
        shape = (int(self.settings.batch_size), 3, int(self.settings.imgsz), int(self.settings.imgsz))
        losses = np.mean(self.losses, axis=0).tolist() if self.losses else ()
        if self.diverged and self.compute_loss:
            losses = [float("nan")] * (4 if self.kind == "segment" else 3)
        result = self.task.score(records, names, self._truth(records))
        result = dataclasses.replace(result, losses=losses, speed=self.work.speed(shape, 1))
        return concluded(result, training=True)

    def _finished(self, record: ImageRecord, key: str) -> ImageRecord:
        record = dataclasses.replace(record, sample=dataclasses.replace(record.sample, key=key))
        return record.without_detections() if self.diverged else record

    def _truth(self, records: Sequence[ImageRecord]) -> CocoTruth | None:
        """A training's last call saves JSON, which needs the dataset's own ids and annotations."""
        if not self.settings.save_json:
            return None
        masks = self.kind == "segment"
        try:
            dataset = load_dataset(self.settings.part(DataOptions), outlines=masks, model_names=self.names)
            by_key = {sample.key: sample for sample in dataset.samples}
            if missing := [record.sample.path for record in records if record.sample.key not in by_key]:
                raise InputError(f"{missing[0]} is not in the {self.settings.split} split of `data`")
            return coco_truth(dataset, self.settings.part(DataOptions), masks=masks)
        except InputError as error:
            warn(f"no COCO figures, and the JSON's ids are file stems and class indices: {error}")
            return None


def _class_names(settings: Settings, model_names: Sequence[str] | None) -> list[str]:
    """The data's names where it has them, else the model's, for as many classes as the data states."""
    data = settings.data if isinstance(settings.data, Mapping) else {}
    if not isinstance(settings.data, Mapping):
        with suppress(InputError):  # the loader is the caller's, so `data` need not even exist
            data = {"names": open_source(settings.part(DataOptions)).config.names}
    names = list(model_names or ()) if data.get("names") is None else listed_names(data["names"])
    count = int(data.get("nc", len(names)))
    return padded_names(names, count)[:count]
