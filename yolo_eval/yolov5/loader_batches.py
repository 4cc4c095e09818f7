"""Between a training loop's tensors and our step: its loader's tuple in, its loss function's argument out."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from yolo_eval.core.errors import InputError
from yolo_eval.core.records import Instances, Placement, Sample
from yolo_eval.core.settings import Settings
from yolo_eval.datasets.batches.batch import Batch
from yolo_eval.engine.step import Call, Work
from yolo_eval.ops.arrays import to_host
from yolo_eval.yolov5.host_memory import HostMemory


@dataclass(frozen=True)
class LoaderBatch(Batch):
    """A batch from the caller's loader."""

    # Per image, a segmenter's truth as the loader gave it: (L, h, w) masks, or with `overlap` a (h, w) index map.
    masks: Sequence[Any] | None = None


def checked(loaded: Any) -> tuple[Any, ...]:
    """A loader's item as YOLOv5's tuple of tensors. What would score wrongly, or not at all, is an error."""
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


def as_batch(
    number: int,
    settings: Settings,
    images: torch.Tensor,
    targets: torch.Tensor,
    paths: Sequence[Any],
    shapes: Sequence[Any],
    masks: torch.Tensor | None = None,
) -> LoaderBatch:
    """What `checked` returned. Nothing in it is changed."""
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


def joined(calls: Iterable[Call], image_count: int, memory: HostMemory) -> Call:
    """A batch's calls as if they had been one. Each is copied in and let go, so that the next reuses its memory."""
    whole = Call(Work(), [], None)
    for call in calls:
        span = slice(len(whole.selected), len(whole.selected) + len(call.selected))
        if len(call.selected) == image_count:
            return call
        whole.for_loss = _filled(whole.for_loss, call.for_loss, span, image_count, memory)
        whole.work.add(call.work)
        whole.selected += call.selected
        call.for_loss = None
    return whole


def _filled(whole: Any, part: Any, span: slice, image_count: int, memory: HostMemory) -> Any:
    """`whole`, made at the first part, with `part` in `span` of each tensor that has a row per image."""
    if isinstance(part, torch.Tensor) and part.shape[:1] == (span.stop - span.start,):
        whole = memory.empty((image_count, *part.shape[1:]), part) if span.start == 0 else whole
        whole[span] = part
        return whole
    if isinstance(part, list | tuple):
        pairs = zip(whole or [None] * len(part), part, strict=True)
        return (list if isinstance(part, list) else tuple)(_filled(*pair, span, image_count, memory) for pair in pairs)
    if isinstance(part, dict):
        return {key: _filled(whole and whole[key], value, span, image_count, memory) for key, value in part.items()}
    return part
