"""The `model-eval` command, which runs a validation from TPU-MLIR's dataset and post-processing flags."""

import dataclasses
import os
import tempfile
from contextlib import closing
from pathlib import Path

from yolo_eval.backends.kinds import KINDS
from yolo_eval.backends.protocol import ModelInfo
from yolo_eval.backends.runtimes.file_formats import format_of
from yolo_eval.core.errors import InputError
from yolo_eval.core.files import write_bytes
from yolo_eval.core.result import Result
from yolo_eval.core.settings import Settings
from yolo_eval.datasets.classification.label_file import Labelled, read_label_file
from yolo_eval.datasets.classification.names import ModelClasses
from yolo_eval.datasets.files.listing import is_image, walk_images
from yolo_eval.datasets.files.locate import native
from yolo_eval.datasets.files.reading import MAX_LIST_BYTES, read_lines, some
from yolo_eval.engine.publish import publish
from yolo_eval.engine.validation import open_model, validate
from yolo_eval.report.files.run_folder import OutputOptions, create_run_folder


def model_eval(settings: Settings, dataset_type: str | None, postprocess: str | None, data_list: str | None) -> Result:
    """Print top-1 and top-5, or the 12 COCO figures, and write the run's files."""
    if data_list and (settings.annotations or postprocess == "coco_mAP"):
        data = {"path": os.path.abspath(str(settings.data)), "val": os.path.abspath(data_list)}
        settings, data_list = settings.replace(data=data), None
    with closing(open_model(settings)) as backend:
        if protocol := format_of(Path(settings.weights[0])).model_eval_protocol:
            backend.info = dataclasses.replace(backend.info, protocol=protocol)
        classifies = not KINDS[backend.info.kind].has_boxes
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
        folder, labels, rule = _listed_with_labels(Path(data_list), settings, backend.info)
        settings = settings.replace(match_classes=rule)
        with tempfile.TemporaryDirectory() as scratch:
            write_bytes(Path(scratch, "labels.txt"), labels)
            result = validate(settings.replace(data=folder, label_file=Path(scratch, "labels.txt")), backend)
    # The results name a label file that lasts, so that the run can be repeated.
    run_folder = create_run_folder(result.settings.part(OutputOptions))
    write_bytes(run_folder / "labels.txt", labels)
    repeatable = result.settings.replace(label_file=run_folder / "labels.txt")
    return publish(dataclasses.replace(result, settings=repeatable), run_folder)


def _listed_with_labels(data_list: Path, settings: Settings, info: ModelInfo) -> tuple[Path, bytes, str | None]:
    """Turn a --data_list into a folder, the text of a `name id` label file, and the --match-classes to read it by."""
    entries = read_lines(data_list, MAX_LIST_BYTES)
    if not settings.label_file:  # the list may carry the ids itself
        if not entries or any(is_image(entry) or len(entry.split()) < 2 for entry in entries):
            raise InputError(f"{data_list} needs --label_file, or a class id after each image")
        entries, ids = map(list, zip(*(entry.rsplit(maxsplit=1) for entry in entries), strict=True))
    else:
        ids = read_lines(settings.label_file, MAX_LIST_BYTES)
    by_line = not settings.label_file or all(map(str.isdecimal, ids))
    if not entries or (by_line and len(ids) != len(entries)):
        raise InputError(f"{settings.label_file} has {len(ids)} ids for the {len(entries)} images of {data_list}")
    paths = [_find(entry, data_list, Path(str(settings.data))) for entry in entries]
    folder = Path(os.path.commonpath([os.path.dirname(path) for path in paths]))
    if not by_line:
        root = Path(os.path.commonpath([folder, os.path.abspath(str(settings.data) or folder)]))
        ids = _ids_by_name(paths, root, settings, info)
    lines = (f"{os.path.relpath(path, folder)} {label}\n" for path, label in zip(paths, ids, strict=True))
    return folder, "".join(lines).encode(errors="surrogateescape"), settings.match_classes if by_line else "index"


def _find(entry: str, data_list: Path, dataset: Path) -> str:
    for home in (dataset, data_list.parent, Path()):
        if os.path.isfile(path := home / native(entry)):
            return os.path.abspath(path)
    raise InputError(f"{data_list}: there is no image {entry}; --dataset says where relative paths start")


def _ids_by_name(paths: list[str], root: Path, settings: Settings, info: ModelInfo) -> list[str]:
    label_file, images = Path(str(settings.label_file)), sorted(walk_images(root))
    classes = ModelClasses(info.names or (), info.class_count, settings.match_classes)
    entries = read_label_file(label_file, images, root, root, classes)
    labels = {entry.path: str(entry.label) for entry in entries if isinstance(entry, Labelled)}
    if unlabelled := [path for path in paths if path not in labels]:
        raise InputError(f"{label_file} gives no class for {len(unlabelled)} listed image(s): {some(unlabelled, 3)}")
    return [labels[path] for path in paths]
