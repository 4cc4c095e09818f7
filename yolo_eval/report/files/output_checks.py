"""Refusing a run folder whose files would replace the run's inputs, or become part of a dataset."""

import os
import re
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path

from yolo_eval.core.errors import OutputError
from yolo_eval.core.inputs import is_input, protect, refuse_inputs
from yolo_eval.core.result import Shape
from yolo_eval.datasets.dataset import Dataset
from yolo_eval.datasets.yolo.label_files import label_folder, label_path
from yolo_eval.report.files.run_folder import LABELS, OutputOptions, is_unfinished, output_names, picture_names
from yolo_eval.report.files.study import study_files
from yolo_eval.report.files.txt_files import txt_files_in

_ADVICE = "choose another --project or --name"
_IMAGES = re.compile(r"(?<=[/\\])images(?=[/\\])", re.IGNORECASE)


def check_planned_outputs(options: OutputOptions, shapes: Sequence[Shape], dataset: Dataset) -> None:
    """Raise `OutputError` before the expensive work, once the dataset has been read."""
    folder, names = options.project_dir / options.name, output_names(options, shapes)
    images = [sample.path for sample in dataset.samples]
    protect(images)  # other ranks, or child processes, may be the ones that open them
    searched = dataset.searched
    if options.plots:
        refuse_searched_folder(planned_place(options), searched, "pictures")
    if options.task == "study":
        stems = [Path(weights).stem for weights in options.weights]
        refuse_inputs(study_files(stems, Path(str(options.data)).stem, Path.cwd()))
        refuse_searched_folder(Path.cwd(), searched, "study.png", "start the study from another folder")
    if options.exist_ok:
        sized = [folder / str(size) for size in options.study_sizes]
        for each in sized if options.task == "study" else [folder]:
            check_outputs(each, names, images)


def planned_place(options: OutputOptions) -> Path:
    """The run folder if it is reused, and otherwise the folder in which a new one will be made."""
    first = options.project_dir / options.name
    return first if options.exist_ok else first.parent


def check_outputs(folder: Path, names: set[str], images: Collection[str]) -> None:
    """Raise `OutputError` unless `names` can be written into `folder` without harm to the run's inputs or `images`."""
    refuse_inputs(folder / name for name in sorted(names))
    image_folders = set(map(os.path.dirname, images)) - {""}
    if not names.isdisjoint([LABELS, *picture_names()]) and _real(folder) in map(_real, image_folders):
        raise OutputError(f"{folder} holds the dataset's images, and the run's files would join them; {_ADVICE}")
    if LABELS in names:
        if os.path.isdir(folder / LABELS):
            protect(map(label_path, images))  # a training's own loader reads them out of our sight
        _check_txt_folder(folder / LABELS, image_folders)


def refuse_searched_folder(folder: Path, searched: Iterable[Path], written: str, advice: str = _ADVICE) -> None:
    """What is `written` below a folder that is searched for input would be taken for input by the next run."""
    for source in searched:
        if _real(folder).is_relative_to(_real(source)):
            raise OutputError(
                f"all of {source} is searched for input, which the {written} under {folder} would replace or join; "
                f"{advice}"
            )


def _check_txt_folder(folder: Path, image_folders: Collection[str]) -> None:
    """Even a file that is new would be truth for an image that had no labels."""
    present = txt_files_in(folder)
    if read := next((name for name in present if is_input(folder / name)), None):
        raise OutputError(f"this run reads {folder / read}, and --save-txt would replace what is there; {_ADVICE}")
    # A subfolder may be a link that leads out of the folder.
    written = {_real(folder), *map(_real, folder.glob("*/"))} if os.path.isdir(folder) else {_real(folder)}
    holds_truth = any(not written.isdisjoint((truth, *truth.parents)) for truth in _label_folders(image_folders))
    # Labels in another format may lie beside a folder of images of any name, such as JPEGImages.
    held_a_run = is_unfinished(folder.parent) or os.path.exists(folder.parent / "results.json")
    depths = 2 if present and not held_a_run else 1
    beside_images = any(_real(folder.parent) in _real(images).parents[:depths] for images in image_folders)
    if holds_truth or beside_images or any(map(os.path.isdir, folder.parent.glob("[Ii][Mm][Aa][Gg][Ee][Ss]"))):
        raise OutputError(f"detections written to {folder} would become a dataset's truth; {_ADVICE}")


def _label_folders(image_folders: Iterable[str]) -> set[Path]:
    """Every place where these images' labels may be looked for, whether or not any are there."""
    spellings = {
        spelling(folder) + os.sep for folder in image_folders for spelling in (os.path.abspath, os.path.realpath)
    }
    apart = {label_folder(each) for folder in spellings for each in (folder, _IMAGES.sub("images", folder))}
    return set(map(_real, apart | spellings))  # labels may also lie beside their images


def _real(folder: str | Path) -> Path:
    return Path(os.path.realpath(folder))
