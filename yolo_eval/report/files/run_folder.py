"""The folder that a run writes into, the names of its files, and the mark that it carries until they are whole."""

import itertools
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from yolo_eval.core.files import writing
from yolo_eval.core.result import Shape
from yolo_eval.report.decisions.class_confidences import THRESHOLDS_FILE
from yolo_eval.report.plots.mosaics import PREVIEW_BATCHES

LABELS = "labels"
# Each with the setting that asks for it.
OPTIONAL_FILES = {
    "report.html": "report",
    "suspects.csv": "report",
    "objects.csv": "save_objects",
    "slices.csv": "slice_by",
    THRESHOLDS_FILE: "want",
}
UNFINISHED = "UNFINISHED"
_EXPLANATION = "A run failed while it wrote here. Files may be missing, or be an earlier run's.\n"


@dataclass(frozen=True)
class OutputOptions:
    """The settings that decide which files a run writes, and where. Made by `settings.part(OutputOptions)`."""

    project_dir: Path
    name: str
    exist_ok: bool
    plots: bool
    report: bool
    save_json: bool
    save_txt: bool
    save_hybrid: bool
    save_objects: bool
    slice_by: tuple[str, ...]
    want: tuple[str, ...]
    weights: tuple[str, ...]
    data: str | Mapping[str, Any]
    task: str
    study_sizes: tuple[int, ...]


def create_run_folder(options: OutputOptions) -> Path:
    """Make the first free one of `exp`, `exp2`, `exp3` ..., or reuse `exp` under `exist_ok`.

    Making the folder is the test of whether it is free, so two runs that start together never share one.
    """
    folder = first = options.project_dir / options.name
    with writing(first):
        if options.exist_ok:
            first.mkdir(parents=True, exist_ok=True)
            return first
        first.parent.mkdir(parents=True, exist_ok=True)
        for number in itertools.count(2):
            with suppress(FileExistsError):
                folder.mkdir()
                break
            folder = Path(f"{first}{number}")
    return folder


def picture_names(shapes: Sequence[Shape] = ()) -> set[str]:
    """The pictures that YOLOv5's scripts may write, and the curves of `shapes`."""
    titles = {"", "Box", "Mask", "Pose", *(shape.title for shape in shapes)}
    curves = {f"{title}{curve}_curve.png" for title in titles for curve in ("PR", "F1", "P", "R")}
    mosaics = {f"val_batch{number}_{side}.jpg" for number in range(PREVIEW_BATCHES) for side in ("labels", "pred")}
    return {"confusion_matrix.png", *curves, *mosaics}


def output_names(options: OutputOptions, shapes: Sequence[Shape], *, training: bool = False) -> set[str]:
    """Every name that a run may write in its folder. docs/run-folder.md lists them."""
    names = picture_names(shapes) if options.plots else set()
    if not training:
        names |= {"results.json", "classes.csv", "images.csv", "confusion_matrix.csv"}
        names |= {name for name, setting in OPTIONAL_FILES.items() if getattr(options, setting)}
    if shapes[0].located:
        names |= set() if training else {"curves.json"}
        if options.save_json:
            names.add(f"{'' if training else Path(options.weights[0]).stem}_predictions.json")
        if options.save_txt or options.save_hybrid:
            names.add(LABELS)
    return names


@contextmanager
def marked_unfinished(folder: Path) -> Iterator[None]:
    """Keep a file named UNFINISHED in `folder` until the block has succeeded, so that it outlasts any failure."""
    mark = folder / UNFINISHED
    with writing(folder):
        folder.mkdir(parents=True, exist_ok=True)
        mark.touch()
    try:
        yield
    except Exception:
        with suppress(OSError):  # on a full disk the name alone must do
            mark.write_text(_EXPLANATION)
        raise
    with writing(mark):
        mark.unlink(missing_ok=True)


def is_unfinished(folder: Path) -> bool:
    return os.path.exists(folder / UNFINISHED)
