"""`run()` with the signature of YOLOv5's classify/val.py. Importing this loads no heavy library."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from yolo_eval.core.errors import InputError
from yolo_eval.core.settings import DEFAULT_WEIGHTS, KIND_DEFAULTS, Settings
from yolo_eval.engine.evaluate import Data, Weights, evaluate, settings_of_call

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
        from yolo_eval.yolov5.classifier_training import validate_live_classifier

        top1, top5, loss = validate_live_classifier(settings_of_call(given), model, dataloader, criterion)
    if pbar is not None:
        pbar.desc = pbar.desc[: -3 * _COLUMN] + "".join(f"{figure:>{_COLUMN}.3g}" for figure in (loss, top1, top5))
    return top1, top5, loss


def _standalone(given: dict[str, Any], criterion: Any) -> tuple[float, float, float]:
    result = evaluate(**given, keep_logits=criterion is not None)
    if result.kind != "classify":
        raise InputError(f"{result.settings.weights[0]} is not a classifier: use yolo_eval.run or evaluate")
    loss = 0.0
    if criterion is not None:
        from yolo_eval.yolov5.classifier_training import mean_loss

        loss = mean_loss(result, criterion)
    return result.metrics["top1"], result.metrics["top5"], loss
