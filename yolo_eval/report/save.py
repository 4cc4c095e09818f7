"""Writes every file that a run's settings ask for."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from yolo_eval.core.files import write_bytes, writing
from yolo_eval.core.result import Result
from yolo_eval.core.threads import ordered_map, usable_cores
from yolo_eval.report import data_files, predictions, txt_files
from yolo_eval.report.results_json import is_results_file, result_as_json

if TYPE_CHECKING:
    from yolo_eval.report.canvas import Canvas

MAX_THREADS = 8
# What an earlier run in a reused folder may have left, and would now contradict results.json.
_EXPLANATIONS = ("*_curve.png", "confusion_matrix.png", "val_batch[0-9]_*.jpg", "curves.json", "report.html")

Writer = Callable[[Path], None]


def save_result(result: Result, *, training: bool = False) -> None:
    """Write into `result.save_dir`. A training loop's folder gets only what YOLOv5 puts there: txt, JSON and plots."""
    folder = result.save_dir
    assert folder is not None
    with writing(folder):
        after_earlier_run = not training and is_results_file(folder / "results.json")
        if after_earlier_run:
            for stale in [path for pattern in _EXPLANATIONS for path in folder.glob(pattern)]:
                stale.unlink(missing_ok=True)
    if not training:  # first, so that a disk that fills up keeps the scores
        write_bytes(folder / "results.json", f"{result_as_json(result)}\n".encode())
    writers = _writers(result, training, after_earlier_run)
    threads = min(usable_cores(), MAX_THREADS, len(writers))
    list(ordered_map(lambda name: writers[name](folder / name), writers, threads, ahead=len(writers)))


def _writers(result: Result, training: bool, after_earlier_run: bool) -> dict[str, Writer]:
    settings, writers = result.settings, dict[str, Writer]()
    if result.kind != "classify":
        if settings.save_json:
            stem = "" if training else Path(settings.weights[0]).stem
            writers[f"{stem}_predictions.json"] = partial(predictions.save_coco_json, result)
        if settings.save_txt or settings.save_hybrid:
            writers["labels"] = partial(txt_files.save_txt, result, after_earlier_run=after_earlier_run)
        if not training:
            writers["curves.json"] = partial(data_files.save_curves, result)
    if not training:
        writers["classes.csv"] = partial(data_files.save_classes, result)
        writers["images.csv"] = partial(data_files.save_images, result)
        writers["confusion_matrix.csv"] = partial(data_files.save_matrix, result)
    if settings.report and not training:
        from yolo_eval.report.html.page import save_report

        writers["report.html"] = partial(save_report, result)
    if settings.plots:
        from yolo_eval.report.mosaics import mosaic_makers
        from yolo_eval.report.plots import plot_makers

        for name, draw in (plot_makers(result) | mosaic_makers(result)).items():
            writers[name] = partial(_save_picture, draw)
    return writers


def _save_picture(draw: Callable[[], Canvas], path: Path) -> None:
    draw().save(path)
