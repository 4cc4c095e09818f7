"""TPU-MLIR's kinds of dataset and of post-processing, mapped onto a validation."""

import dataclasses
import os
import tempfile
from contextlib import closing
from pathlib import Path

from yolo_eval.core.errors import InputError
from yolo_eval.core.files import write_bytes
from yolo_eval.core.result import Result
from yolo_eval.core.settings import Settings
from yolo_eval.datasets.listing import MAX_LIST_BYTES, is_image
from yolo_eval.datasets.locate import native, parts_of
from yolo_eval.datasets.reading import read_text
from yolo_eval.report.run_folder import create_run_folder
from yolo_eval.workflows.standalone import publish
from yolo_eval.workflows.validation import open_model, validate


def model_eval(settings: Settings, dataset_type: str | None, postprocess: str | None, data_list: str | None) -> Result:
    """Print top-1 and top-5, or the 12 COCO figures, and write the run's files."""
    if data_list and (settings.annotations or postprocess == "coco_mAP"):
        data = {"path": os.path.abspath(str(settings.data)), "val": os.path.abspath(data_list)}
        settings, data_list = settings.replace(data=data), None
    with closing(open_model(settings)) as backend:
        classifies = backend.info.kind == "classify"
        what = f"{settings.weights[0]} is a {'classifier' if classifies else 'detector'}"
        for flag, for_classifier in (
            (postprocess and f"--postprocess_type {postprocess}", postprocess == "topx"),
            (settings.annotations and "--coco_annotation", False),
            (settings.label_file and "--label_file", True),
        ):
            if flag and for_classifier != classifies:
                raise InputError(f"{what}, so {flag} does not apply")
        if not classifies:
            if not settings.annotations and (dataset_type or data_list):
                raise InputError(f"{what}, so it needs --coco_annotation, with --dataset_type coco or user_define")
            return publish(validate(settings.replace(save_json=True), backend))

        settings = settings.replace(conf_thres=None)  # NMS plays no part
        if not data_list:
            return publish(validate(settings, backend))
        folder, labels = _listed_with_labels(Path(data_list), settings)
        with tempfile.TemporaryDirectory() as scratch:
            write_bytes(Path(scratch, "labels.txt"), labels)
            result = validate(settings.replace(data=folder, label_file=Path(scratch, "labels.txt")), backend)
    # The results name a label file that lasts, so that the run can be repeated.
    run_folder = create_run_folder(result.settings)
    write_bytes(run_folder / "labels.txt", labels)
    repeatable = result.settings.replace(label_file=run_folder / "labels.txt")
    return publish(dataclasses.replace(result, settings=repeatable), run_folder)


def _lines(file: Path) -> list[str]:
    return list(filter(None, map(str.strip, read_text(file, MAX_LIST_BYTES).splitlines())))


def _listed_with_labels(data_list: Path, settings: Settings) -> tuple[str, bytes]:
    """The folder of the listed images, and a label file of `name id` for exactly those."""
    entries = _lines(data_list)
    if not settings.label_file:  # the list may carry the ids itself
        if not entries or any(is_image(entry) or len(entry.split()) < 2 for entry in entries):
            raise InputError(f"{data_list} needs --label_file, or a class id after each image")
        entries, ids = map(list, zip(*(entry.rsplit(maxsplit=1) for entry in entries), strict=True))
    else:
        ids = _ids_of(entries, Path(settings.label_file), data_list)
    homes = [Path(str(settings.data)), data_list.parent, Path()]
    paths = []
    for entry in entries:
        places = [home / native(entry) for home in homes]
        if not (found := next(filter(os.path.isfile, places), None)):
            raise InputError(f"{data_list}: there is no image {entry}; --dataset says where relative paths start")
        paths.append(os.path.abspath(found))
    folder = os.path.commonpath([os.path.dirname(path) for path in paths])
    lines = (f"{os.path.relpath(path, folder)} {label}\n" for path, label in zip(paths, ids, strict=True))
    return folder, "".join(lines).encode(errors="surrogateescape")


def _ids_of(entries: list[str], label_file: Path, data_list: Path) -> list[str]:
    """Ids alone go with the list line by line; `name id` goes by the file's name."""
    fields = [line.rsplit(maxsplit=1) for line in _lines(label_file)]
    if all(len(line) == 1 for line in fields):
        if not 0 < len(fields) == len(entries):
            raise InputError(f"{label_file} has {len(fields)} ids for the {len(entries)} images of {data_list}")
        return [label for (label,) in fields]
    by_path = {line[0]: line[-1] for line in fields}
    by_name: dict[str, set[str]] = {}
    for path, label in by_path.items():
        by_name.setdefault(parts_of(path)[-1], set()).add(label)
    ids = []
    for entry in entries:
        found = {by_path[entry]} if entry in by_path else by_name.get(parts_of(entry)[-1], set())
        if len(found) != 1:
            raise InputError(f"{label_file} gives {len(found)} classes for {entry}, which {data_list} lists")
        ids += found
    return ids
