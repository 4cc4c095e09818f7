"""`run()` with the signature of YOLOv5's classify/val.py. Importing this loads no heavy library."""

from __future__ import annotations

import math
import statistics
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from yolo_eval.core.errors import InputError
from yolo_eval.core.settings import DEFAULT_WEIGHTS, KIND_DEFAULTS, Settings
from yolo_eval.engine.evaluate import Data, Weights, evaluate, settings_of_call

if TYPE_CHECKING:
    from yolo_eval.core.result import Result

_DEFAULTS = KIND_DEFAULTS["classify"]
_COLUMN = 12  # of a training loop's progress line, whose last three are the loss, top-1 and top-5


def run(
    data: Data = Settings.data,
    weights: Weights = DEFAULT_WEIGHTS["classify"],
    batch_size: int = _DEFAULTS["batch_size"],
    imgsz: int = _DEFAULTS["imgsz"],
    device: Any = Settings.device,
    workers: int = Settings.workers,
    verbose: bool = Settings.verbose,
    project: str | Path = _DEFAULTS["project"],
    name: str = Settings.name,
    exist_ok: bool = Settings.exist_ok,
    half: bool = Settings.half,
    dnn: bool = Settings.dnn,
    model: Any = None,
    dataloader: Iterable[Any] | None = None,
    criterion: Any = None,
    pbar: Any = None,
    **options: Any,
) -> tuple[float, float, float]:
    """YOLOv5's `classify.val.run`: `(top1, top5, mean loss over batches)`; the loss is 0 without a `criterion`.

    With `model`, that live module is validated on `dataloader`, which gives normalised images and class indices.
    `options` are our own settings, as in `yolo_eval.evaluate`.
    """
    given = dict(locals())
    given |= given.pop("options")
    for live in ("model", "dataloader", "criterion", "pbar"):
        del given[live]
    if model is None:
        top1, top5, loss = _standalone(given, criterion)
    elif dataloader is None:
        raise InputError("`model` needs a `dataloader` of normalised images and class indices")
    else:
        top1, top5, loss = _live(given, model, dataloader, criterion)
    if pbar is not None:
        pbar.desc = pbar.desc[: -3 * _COLUMN] + "".join(f"{figure:>{_COLUMN}.3g}" for figure in (loss, top1, top5))
    return top1, top5, loss


def _standalone(given: dict[str, Any], criterion: Any) -> tuple[float, float, float]:
    result = evaluate(**given, keep_logits=criterion is not None)
    if result.kind != "classify":
        raise InputError(f"{result.settings.weights[0]} is not a classifier: use yolo_eval.run or evaluate")
    return result.metrics["top1"], result.metrics["top5"], 0.0 if criterion is None else _mean_loss(result, criterion)


def _mean_loss(result: Result, criterion: Any) -> float:
    """Over the batches that YOLOv5 would have made, which ours need not be."""
    import torch

    logits = torch.cat([torch.from_numpy(record.detections.columns["logits"]) for record in result.records])
    labels = torch.tensor([int(record.labels.classes[0]) for record in result.records])
    size = int(result.settings.batch_size)
    return statistics.fmean(map(float, map(criterion, logits.split(size), labels.split(size))))


def _live(given: dict[str, Any], model: Any, dataloader: Iterable[Any], criterion: Any) -> tuple[float, float, float]:
    from yolo_eval.yolov5.training import validate_live
    from yolo_eval.yolov5.tuples import DivergedError

    settings = settings_of_call(given).replace(plots=False)  # its loader's images are no longer pictures
    try:
        result = validate_live("classify", settings, model, dataloader, compute_loss=criterion)
    except DivergedError:
        return 0.0, 0.0, 0.0 if criterion is None else math.nan
    return result.metrics["top1"], result.metrics["top5"], sum(result.losses, 0.0)
