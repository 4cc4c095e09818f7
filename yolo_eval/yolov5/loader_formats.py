"""What each task's training loader yields, and what its loss function takes."""

import dataclasses
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import torch

from yolo_eval.backends.live import LiveModel, listed_names, padded_names
from yolo_eval.core.errors import InputError
from yolo_eval.core.records import Array, Floats, Instances, Placement, Sample
from yolo_eval.core.settings import Settings
from yolo_eval.datasets.batches.batch import Batch
from yolo_eval.datasets.options import DataOptions
from yolo_eval.datasets.source import open_source
from yolo_eval.engine.step import Step
from yolo_eval.ops.arrays import to_host
from yolo_eval.ops.heads import Prediction

_CPU_VALUES_PER_CALL = 16 * 3 * 224 * 224  # of a classifier: fewer pay for the call itself, and more leave the cache


class LoaderFormat(ABC):
    model_class = LiveModel
    prints_table = True  # without `verbose`

    def class_names(self, settings: Settings, model_names: Sequence[str] | None) -> list[str]:
        return list(model_names or ())

    @abstractmethod
    def read(self, number: int, loaded: Any, settings: Settings) -> Step:
        """One item of the loader, which stays unchanged. What would score wrongly, or not at all, is an error."""

    @abstractmethod
    def loss(self, compute_loss: Any, step: Step, device: torch.device) -> Floats:
        """The parts of a batch's loss."""


class _Objects(LoaderFormat):
    """`(images, targets, paths, shapes)`, and for a segmenter `masks`."""

    def class_names(self, settings: Settings, model_names: Sequence[str] | None) -> list[str]:
        """The data's names where it has them, else the model's, for as many classes as the data states."""
        data = settings.data if isinstance(settings.data, Mapping) else {}
        if not isinstance(settings.data, Mapping):
            with suppress(InputError):  # the loader is the caller's, so `data` need not even exist
                data = {"names": open_source(settings.part(DataOptions)).config.names}
        names = list(model_names or ()) if data.get("names") is None else listed_names(data["names"])
        count = int(data.get("nc", len(names)))
        return padded_names(names, count)[:count]

    def read(self, number: int, loaded: Any, settings: Settings) -> Step:
        loaded = _checked(loaded)
        return Step(_as_batch(number, settings, *loaded), loaded=loaded)

    def loss(self, compute_loss: Any, step: Step, device: torch.device) -> Floats:
        if step.for_loss is None:
            raise InputError("`compute_loss` needs the model's raw outputs, after its rows, in eval mode")
        truth = [tensor.to(device, torch.float32, copy=True) for tensor in (step.loaded[1], *step.loaded[4:])]
        return to_host(compute_loss(step.for_loss, *truth)[1])


class _LiveClassifier(LiveModel):
    """Its loader gives the model's input itself, and its first call shows its size and its number of classes."""

    _called = False

    def prepare(self, images: Array) -> torch.Tensor:
        return images.to(self.device, self.dtype, non_blocking=True)

    def infer(self, inputs: torch.Tensor) -> Prediction:
        prediction = super().infer(inputs)
        if not self._called:
            self._called, self.info = True, dataclasses.replace(self.info, class_count=prediction.for_loss.shape[1])
            self.images_per_call = max(self.images_per_call, _CPU_VALUES_PER_CALL // inputs[0].numel())
        return prediction


class _Classes(LoaderFormat):
    """`(normalised images, class indices)`."""

    model_class = _LiveClassifier
    prints_table = False

    def read(self, number: int, loaded: Any, settings: Settings) -> Step:
        images, classes = loaded[0], to_host(loaded[1])
        if classes.shape != (len(images),):
            given = f"labels of shape {classes.shape}"
            raise InputError(f"the dataloader must give a class index for each image, not {given}")
        samples = [Sample("", "", 0, 0, Instances(classes=label)) for label in classes[:, None]]
        return Step(Batch(number, samples, images, [], [], []), loaded=loaded)

    def loss(self, compute_loss: Any, step: Step, device: torch.device) -> Floats:
        return np.array([float(compute_loss(step.for_loss.float(), torch.as_tensor(step.loaded[1], device=device)))])


LOADER_FORMATS: dict[str, LoaderFormat] = {"detect": _Objects(), "segment": _Objects(), "classify": _Classes()}


@dataclasses.dataclass(frozen=True)
class LoaderBatch(Batch):
    """A batch from the caller's loader."""

    # Per image, a segmenter's truth as the loader gave it: (L, h, w) masks, or with `overlap` a (h, w) index map.
    masks: Sequence[Any] | None = None


def _checked(loaded: Any) -> tuple[Any, ...]:
    if not isinstance(loaded, list | tuple) or len(loaded) not in (4, 5):
        raise InputError("the dataloader must yield (images, targets, paths, shapes), as yolo_eval.Loader does")
    images, targets, paths, shapes, *masks = loaded
    images, targets = torch.as_tensor(images), torch.as_tensor(targets)
    if images.ndim != 4 or (images.is_floating_point() and 0 < images.max() <= 1):
        raise InputError("the dataloader's images must be (B, 3, H, W) RGB in 0-255; they are divided by 255 here")
    if targets.numel() and (targets.shape[1:] != (6,) or targets[:, 2:].max() > 1.01):
        raise InputError("the dataloader's targets must be rows of (image, class, cx, cy, w, h), normalised to 0-1")
    if any(each is None or len(each) != len(images) for each in (paths, shapes)) or shapes[0] is None or not all(paths):
        raise InputError(
            "the dataloader must give each image a path and ((h0, w0), ((h / h0, w / w0), (padx, pady))); "
            "a training loader with mosaics has no such shapes"
        )
    return images, targets.reshape(-1, 6), paths, shapes, *map(torch.as_tensor, masks)


def _as_batch(
    number: int,
    settings: Settings,
    images: torch.Tensor,
    targets: torch.Tensor,
    paths: Sequence[Any],
    shapes: Sequence[Any],
    masks: torch.Tensor | None = None,
) -> LoaderBatch:
    rows = to_host(targets).astype(np.float32)
    overlap = settings.overlap
    if masks is not None and len(masks) != (len(images) if overlap else len(rows)):
        wanted = "an index map per image" if overlap else "a mask per label"
        raise InputError(f"the dataloader's masks are not {wanted}: `overlap` must be what the loader was made with")
    owned = [np.flatnonzero(rows[:, 0] == index) for index in range(len(images))]
    samples, placements = [], []
    for own, path, ((height, width), ((gain, _), pad)) in zip(owned, paths, shapes, strict=True):
        classes = rows[own, 1].astype(np.int64) * (not settings.single_cls)
        samples.append(Sample(str(path), str(path), int(height), int(width), Instances(rows[own, 2:], classes)))
        placements.append(Placement(int(height), int(width), float(gain), float(gain), *map(float, pad)))
    per_image = None if masks is None else list(to_host(masks)) if overlap else [to_host(masks[own]) for own in owned]
    boxes = [sample.labels.boxes for sample in samples]
    return LoaderBatch(number, samples, images.permute(0, 2, 3, 1), placements, boxes, [], per_image)  # type: ignore[arg-type]
