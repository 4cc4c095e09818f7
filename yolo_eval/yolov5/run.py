"""`run()` with YOLOv5's signature. Importing this loads no heavy library."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from yolo_eval.core.console import warn
from yolo_eval.core.inputs import protecting_inputs
from yolo_eval.core.settings import DEFAULT_WEIGHTS, Kind, Settings
from yolo_eval.engine.evaluate import Data, Weights, run_standalone, settings_of_call

if TYPE_CHECKING:
    from yolo_eval.yolov5.tuples import RunTuple


def run(
    data: Data,
    weights: Weights = None,
    batch_size: int = Settings.batch_size,
    imgsz: int = Settings.imgsz,
    conf_thres: float = Settings.conf_thres,
    iou_thres: float = Settings.iou_thres,
    max_det: int = Settings.max_det,
    task: str = Settings.task,
    device: Any = Settings.device,
    workers: int = Settings.workers,
    single_cls: bool = Settings.single_cls,
    augment: bool = Settings.augment,
    verbose: bool = Settings.verbose,
    save_txt: bool = Settings.save_txt,
    save_hybrid: bool = Settings.save_hybrid,
    save_conf: bool = Settings.save_conf,
    save_json: bool = Settings.save_json,
    project: str | Path = Settings.project,
    name: str = Settings.name,
    exist_ok: bool = Settings.exist_ok,
    half: bool = True,
    dnn: bool = Settings.dnn,
    model: Any = None,
    dataloader: Iterable[Any] | None = None,
    save_dir: str | Path = Path(""),
    plots: bool = Settings.plots,
    callbacks: Any = None,
    compute_loss: Any = None,
    **options: Any,
) -> RunTuple:
    """YOLOv5's `val.run`: `((P, R, mAP50, mAP50-95, box, obj and cls loss), maps, (pre, inference, NMS ms))`.

    With `model`, that live module is validated on `dataloader`, as a training loop does each epoch.
    `options` are our own settings, as in `evaluate`.
    """
    return run_as_yolov5("detect", ["boxes"], locals())


def run_as_yolov5(kind: Kind, shapes: Sequence[str], arguments: Mapping[str, Any]) -> RunTuple:
    """The tuple of `shapes` for a `run()` with these `arguments`, its `locals()`. `kind` is that of a live model."""
    from yolo_eval.yolov5.tuples import DivergedError, as_tuple

    given = dict(arguments)
    given |= given.pop("options")
    live = {name: given.pop(name, None) for name in ("model", "dataloader", "save_dir", "callbacks", "compute_loss")}
    settings = settings_of_call(given | {"weights": given["weights"] or DEFAULT_WEIGHTS[kind]})
    if live["model"] is None:
        if unused := [name for name in ("dataloader", "callbacks", "compute_loss") if live[name] is not None]:
            warn(f"without a live `model`, these are not used: {', '.join(unused)}")
        return as_tuple(run_standalone(settings), shapes)
    from yolo_eval.yolov5.training import validate_live

    try:
        with protecting_inputs(settings.saves_predictions):
            return as_tuple(validate_live(kind, settings, **live), shapes)
    except DivergedError as diverged:
        return diverged.as_tuple(shapes, with_loss=live["compute_loss"] is not None)
