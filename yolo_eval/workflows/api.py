"""`run()` with YOLOv5's signature, and `evaluate()` for new code. Importing this loads no heavy library."""

from __future__ import annotations

import dataclasses
import difflib
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

from yolo_eval.core.console import warn
from yolo_eval.core.inputs import protecting_inputs
from yolo_eval.core.settings import DEFAULT_WEIGHTS, Kind, Settings

if TYPE_CHECKING:
    from yolo_eval.core.result import Result
    from yolo_eval.workflows.tuples import RunTuple

Data: TypeAlias = str | Path | Mapping[str, Any]
Weights: TypeAlias = str | Path | Sequence[str | Path] | None


def evaluate(data: Data, weights: Weights = None, **options: Any) -> Result:
    """Validate a detector, segmenter or classifier as the command does: print the table and write a run folder.

    `options` are the command's flags with underscores: `imgsz=1280`, `plots=False`, `classes=["person"]`.
    Bad input raises `InputError`.
    """
    return _standalone(settings_of_call({"data": data, "weights": weights, **options}))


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
    result = result_of_call("detect", locals())
    from yolo_eval.workflows.tuples import detection_tuple

    return detection_tuple(result)


def result_of_call(kind: Kind, arguments: Mapping[str, Any]) -> Result:
    """What a `run()` with these `arguments`, its `locals()`, comes to. `kind` is that of a live model."""
    given = dict(arguments)
    given |= given.pop("options")
    live = {name: given.pop(name, None) for name in ("model", "dataloader", "save_dir", "callbacks", "compute_loss")}
    settings = settings_of_call(given | {"weights": given["weights"] or DEFAULT_WEIGHTS[kind]})
    if live["model"] is None:
        if unused := [name for name in ("dataloader", "callbacks", "compute_loss") if live[name] is not None]:
            warn(f"without a live `model`, these are not used: {', '.join(unused)}")
        return _standalone(settings)
    from yolo_eval.workflows.training import validate_live

    with protecting_inputs(settings.saves_predictions):
        return validate_live(kind, settings, **live)


def settings_of_call(given: Mapping[str, Any]) -> Settings:
    known = [setting.name for setting in dataclasses.fields(Settings)]
    for name in given.keys() - known:
        hint = "".join(f"; did you mean {close!r}?" for close in difflib.get_close_matches(name, known, 1))
        raise TypeError(f"unexpected keyword argument {name!r}{hint}")
    return Settings(**given)


def _standalone(settings: Settings) -> Result:
    from yolo_eval.workflows.jobs import run_once
    from yolo_eval.workflows.launch import launch

    with protecting_inputs(settings.exist_ok):  # a new folder holds no input
        return launch(run_once, settings)[0]
