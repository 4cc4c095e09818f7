"""Between a training loop's tensors and our step: its loader's tuple in, its loss function's argument out."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from yolo_eval.core.errors import InputError
from yolo_eval.core.records import Placement, Sample
from yolo_eval.datasets.batch import Batch
from yolo_eval.ops.arrays import to_host


@dataclass(frozen=True)
class LoaderBatch(Batch):
    """A batch from the caller's loader."""

    # Per image, a segmenter's truth as the loader gave it: (L, h, w) masks, or with `overlap` a (h, w) index map.
    masks: Sequence[Any] | None = None


def as_batch(
    number: int,
    overlap: bool,
    images: torch.Tensor,
    targets: torch.Tensor,
    paths: Sequence[Any],
    shapes: Sequence[Any],
    masks: torch.Tensor | None = None,
) -> LoaderBatch:
    """YOLOv5's `(images, targets, paths, shapes[, masks])`. Nothing in it is changed."""
    rows = to_host(targets).astype(np.float32).reshape(-1, 6)
    if masks is not None and len(masks) != (len(images) if overlap else len(rows)):
        wanted = "an index map per image" if overlap else "a mask per label"
        raise InputError(f"the dataloader's masks are not {wanted}: `overlap` must be what the loader was made with")
    owned = [np.flatnonzero(rows[:, 0] == index) for index in range(len(images))]
    samples, placements = [], []
    for own, path, ((height, width), ((gain, _), pad)) in zip(owned, paths, shapes, strict=True):
        classes = rows[own, 1].astype(np.int64)
        samples.append(Sample(str(path), str(path), int(height), int(width), classes, rows[own, 2:]))
        placements.append(Placement(int(height), int(width), float(gain), float(gain), *map(float, pad)))
    per_image = None if masks is None else list(to_host(masks)) if overlap else [to_host(masks[own]) for own in owned]
    boxes = [sample.boxes for sample in samples]
    return LoaderBatch(number, samples, images.permute(0, 2, 3, 1), placements, boxes, [], per_image)  # type: ignore[arg-type]


def joined(parts: Sequence[Any]) -> Any:
    """The outputs of several calls as if one call had made them, however they nest."""
    first = parts[0]
    if len(parts) == 1:
        return first
    if isinstance(first, torch.Tensor):
        return torch.cat(list(parts), out=large_empty((sum(map(len, parts)), *first.shape[1:]), first))
    if isinstance(first, list | tuple):
        return (list if isinstance(first, list) else tuple)(map(joined, zip(*parts, strict=True)))
    if isinstance(first, dict):
        return {key: joined([part[key] for part in parts]) for key in first}
    return first


def large_empty(shape: Sequence[int], like: torch.Tensor) -> torch.Tensor:
    """`like.new_empty(shape)`. On a CPU the memory is NumPy's, which asks for huge pages and so faults far less."""
    if like.device.type == "cpu" and like.dtype == torch.float32:
        return torch.from_numpy(np.empty(shape, np.float32))
    return like.new_empty(shape)
