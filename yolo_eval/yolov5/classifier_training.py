"""A classifier's validation inside a training loop: the caller's model, loader and criterion around our step."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sized
from contextlib import closing
from typing import Any

import numpy as np
import torch

from yolo_eval.backends.live import LiveModel, device_of, padded_names
from yolo_eval.backends.load import choose_precision
from yolo_eval.backends.options import ModelOptions
from yolo_eval.core.console import progress, warn
from yolo_eval.core.errors import InputError
from yolo_eval.core.records import Array, Instances, Sample
from yolo_eval.core.result import Result
from yolo_eval.core.settings import Settings
from yolo_eval.datasets.batches.batch import Batch
from yolo_eval.engine.step import Stepper, Work
from yolo_eval.ops.arrays import to_host
from yolo_eval.report.table import print_result
from yolo_eval.tasks.classification import ClassificationTask
from yolo_eval.yolov5.host_memory import HostMemory
from yolo_eval.yolov5.loader_batches import joined

_CPU_VALUES_PER_CALL = 16 * 3 * 224 * 224  # fewer pay for the call itself, and more fall out of the cache
_NO_BOXES = np.zeros((0, 4), np.float32)


class _LiveClassifier(LiveModel):
    def prepare(self, images: Array) -> torch.Tensor:
        """A classifier's loader gives the model's input itself."""
        return images.to(self.device, self.dtype, non_blocking=True)


def validate_live_classifier(
    settings: Settings, model: torch.nn.Module, dataloader: Iterable[Any], criterion: Any
) -> tuple[float, float, float]:
    """Top-1, top-5 and the mean loss over batches, on this rank alone. Classes match by index."""
    precision = choose_precision(settings.part(ModelOptions), device_of(model).type)
    try:
        with closing(_LiveClassifier(model, "classify", 0, precision, augment=False)) as backend, torch.no_grad():
            return _validate(settings, backend, dataloader, criterion)
    except FloatingPointError as error:
        if precision == "fp32":
            warn(f"{error}: this validation scores zero")
            return 0.0, 0.0, math.nan if criterion else 0.0
    warn(f"{precision.upper()} overflowed to NaN or infinity: running again in FP32")
    return validate_live_classifier(settings.replace(half=False, precision="fp32"), model, dataloader, criterion)


def _validate(
    settings: Settings, backend: LiveModel, dataloader: Iterable[Any], criterion: Any
) -> tuple[float, float, float]:
    memory = HostMemory()
    task = ClassificationTask(settings, backend.info, None)
    stepper, work, losses, class_count = Stepper(backend, task, {}), Work(), [], 0
    with progress(len(dataloader) if isinstance(dataloader, Sized) else None, "Validating", "batch") as bar:
        for number, (images, labels, *_) in enumerate(dataloader):
            if number == 0:
                backend.images_per_call = max(backend.images_per_call, _CPU_VALUES_PER_CALL // images[0].numel())
            call = joined(stepper.calls(_as_batch(number, images, labels)), len(images), memory)
            work.add(call.work)
            logits = call.for_loss
            class_count = logits.shape[1]
            if criterion is not None:
                losses.append(float(criterion(logits.float(), torch.as_tensor(labels, device=backend.device))))
            bar.update()
    if not work.records:
        raise InputError("the dataloader gave no images; an iterator is used up after one epoch")
    given = backend.info.names or ()
    class_count = max(class_count, *(record.label + 1 for record in work.records))
    result = task.score(work.records, padded_names(given, class_count), None)
    if settings.verbose:
        print_result(result, training=True)
    return result.metrics["top1"], result.metrics["top5"], float(np.mean(losses)) if losses else 0.0


def mean_loss(result: Result, criterion: Any) -> float:
    """Over the batches of a standalone run that kept its logits."""
    logits = torch.from_numpy(np.array([record.logits for record in result.class_records]))
    labels = torch.tensor([record.label for record in result.class_records])
    size = int(result.settings.batch_size)
    return float(
        np.mean([float(criterion(*batch)) for batch in zip(logits.split(size), labels.split(size), strict=True)])
    )


def _as_batch(number: int, images: Array, labels: Array) -> Batch:
    classes = to_host(labels)
    if classes.shape != (len(images),):
        raise InputError(f"the dataloader must give a class index for each image, not labels of shape {classes.shape}")
    samples = [Sample("", "", 0, 0, Instances(np.zeros((1, 4), np.float32), label)) for label in classes[:, None]]
    return Batch(number, samples, images, [], [], [])
