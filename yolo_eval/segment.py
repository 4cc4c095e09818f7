"""`run()` with the signature of YOLOv5's segment/val.py. Importing this loads no heavy library."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from yolo_eval.core.settings import KIND_DEFAULTS, Settings
from yolo_eval.engine.evaluate import Data, Weights
from yolo_eval.yolov5.run import run_as_yolov5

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
    project: str | Path = KIND_DEFAULTS["segment"]["project"],
    name: str = Settings.name,
    exist_ok: bool = Settings.exist_ok,
    half: bool = True,
    dnn: bool = Settings.dnn,
    model: Any = None,
    dataloader: Iterable[Any] | None = None,
    save_dir: str | Path = Path(""),
    plots: bool = Settings.plots,
    overlap: bool = Settings.overlap,
    mask_downsample_ratio: int = Settings.mask_downsample_ratio,
    compute_loss: Any = None,
    callbacks: Any = None,
    **options: Any,
) -> RunTuple:
    """YOLOv5's `segment.val.run`: `((four box scores, four mask scores, four losses), box AP + mask AP, times)`.

    With `model`, that live module is validated on `dataloader`, whose masks are an index map per image if `overlap`.
    As in YOLOv5, no hook of `callbacks` fires. `options` are our own settings, as in `yolo_eval.evaluate`.
    """
    return run_as_yolov5("segment", ["boxes", "masks"], locals() | {"callbacks": None})
