"""Writes every file that a run's settings ask for."""

from __future__ import annotations

import csv
from collections.abc import Callable
from contextlib import nullcontext, suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from yolo_eval.core.errors import OutputError
from yolo_eval.core.files import remove_stale, write_bytes, writing
from yolo_eval.core.inputs import protecting_inputs
from yolo_eval.core.result import Result
from yolo_eval.core.threads import ordered_map, usable_cores
from yolo_eval.report.decisions.class_confidences import THRESHOLDS_FILE
from yolo_eval.report.decisions.tables import slice_rows, threshold_rows
from yolo_eval.report.figures import class_rows
from yolo_eval.report.files import data_files, predictions, txt_files
from yolo_eval.report.files.objects_csv import save_objects
from yolo_eval.report.files.output_checks import check_outputs
from yolo_eval.report.files.results_json import analysis_keys, is_results_file, json_text, result_as_data
from yolo_eval.report.files.run_folder import (
    LABELS,
    OPTIONAL_FILES,
    OutputOptions,
    is_unfinished,
    marked_unfinished,
    output_names,
    picture_names,
)

if TYPE_CHECKING:
    from yolo_eval.report.plots.canvas import Canvas

MAX_THREADS = 8

Writer = Callable[[Path], None]


def save_result(result: Result, *, training: bool = False) -> Result:
    """Write into `result.save_dir`. A training loop's folder gets only what YOLOv5 puts there: txt, JSON and plots.

    Returns `result`, with what was computed for its report.
    """
    assert result.save_dir is not None
    shapes, images = result.shape_definitions, [record.sample.path for record in result.records]
    names = output_names(result.settings.part(OutputOptions), shapes, training=training)
    return (_save_epoch if training else _save_run)(result, result.save_dir, names, picture_names(shapes), images)


def _save_run(result: Result, folder: Path, names: set[str], pictures: set[str], images: list[str]) -> Result:
    check_outputs(folder, names, images)
    with writing(folder), protecting_inputs(False):  # what an earlier run wrote is no input of this one
        after_earlier_run = is_unfinished(folder) or is_results_file(folder / "results.json")
        earlier_images = _earlier_images(folder) if after_earlier_run and LABELS in names else []
    with marked_unfinished(folder):
        if after_earlier_run:  # what that left would now contradict results.json
            remove_stale(
                folder / name for name in (*pictures, "curves.json", *OPTIONAL_FILES.keys() - {THRESHOLDS_FILE})
            )
        # The scores come first, so that a disk that fills up keeps them.
        write_bytes(folder / "results.json", f"{json_text(data := result_as_data(result))}\n".encode())
        if result.settings.report:
            from yolo_eval.report.decisions.analysis import analysed

            result = analysed(result)
            write_bytes(folder / "results.json", f"{json_text(data | analysis_keys(result))}\n".encode())
        _write_all(folder, _writers(result, names, earlier_images))
    return result


def _save_epoch(result: Result, folder: Path, names: set[str], pictures: set[str], images: list[str]) -> Result:
    """The training goes on whatever happens here, so a refusal costs only the files that it concerns."""
    refusal = None
    for group in filter(None, (names & {LABELS}, names & pictures, names - pictures - {LABELS})):
        try:
            check_outputs(folder, group, images)
        except OutputError as error:
            names, refusal = names - group, error
    with marked_unfinished(folder) if names - pictures else nullcontext():
        _write_all(folder, _writers(result, names, []))
    if refusal:
        raise refusal
    return result


def _earlier_images(folder: Path) -> list[str]:
    with (
        suppress(OSError, ValueError, csv.Error),
        (folder / "images.csv").open(encoding="utf-8-sig", newline="") as file,
    ):
        return [row[0] for row in list(csv.reader(file))[1:] if row]
    return []


def _write_all(folder: Path, writers: dict[str, Writer]) -> None:
    """A file that cannot be written does not keep the others from being tried."""

    def attempt(name: str) -> OutputError | None:
        try:
            writers[name](folder / name)
        except OutputError as error:
            return error
        return None

    threads = min(usable_cores(), MAX_THREADS, len(writers))
    if errors := list(filter(None, ordered_map(attempt, writers, threads, ahead=len(writers)))):
        raise errors[0]


def _writers(result: Result, names: set[str], earlier_images: list[str]) -> dict[str, Writer]:
    """What writes each of `names`, with the slowest first."""
    writers: dict[str, Writer] = {
        "objects.csv": partial(save_objects, result),
        **{name: partial(predictions.save_coco_json, result) for name in names if name.endswith("_predictions.json")},
        LABELS: partial(txt_files.save_txt, result, earlier_images=earlier_images),
        "curves.json": partial(data_files.save_curves, result),
        "classes.csv": partial(data_files.save_rows, class_rows, result),
        "slices.csv": partial(data_files.save_rows, slice_rows, result),
        THRESHOLDS_FILE: partial(data_files.save_rows, threshold_rows, result),
        "images.csv": partial(data_files.save_images, result),
        "confusion_matrix.csv": partial(data_files.save_matrix, result),
    }
    if "report.html" in names:
        from yolo_eval.report.html.page import save_report
        from yolo_eval.report.suspects.csv_file import save_suspects

        writers["report.html"] = partial(save_report, result)
        writers["suspects.csv"] = partial(save_suspects, result)
    if not names.isdisjoint(picture_names()):
        from yolo_eval.report.plots.curves import plot_makers
        from yolo_eval.report.plots.mosaics import mosaic_makers

        for name, draw in (plot_makers(result) | mosaic_makers(result.records, result.names)).items():
            writers[name] = partial(_save_picture, draw, result.prepared.mosaics.get(name))
    return {name: writer for name, writer in writers.items() if name in names}


def _save_picture(draw: Callable[[], Canvas], prepared: bytes | None, path: Path) -> None:
    write_bytes(path, prepared or draw().encoded(path.name))
