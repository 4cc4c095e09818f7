"""Telling which format `--predictions` is in, and reading it."""

import os
from collections.abc import Collection
from pathlib import Path

from yolo_eval.commands.score.columns import SavedColumns
from yolo_eval.commands.score.formats.json_file import read_saved_json
from yolo_eval.commands.score.formats.mask_files import read_mask_folder
from yolo_eval.commands.score.formats.txt_files import StatedShape, read_saved_txt
from yolo_eval.core.console import warn
from yolo_eval.core.errors import InputError
from yolo_eval.datasets.files.listing import is_image, visible_entries, walk_images
from yolo_eval.datasets.files.locate import native
from yolo_eval.datasets.files.reading import MIB, read_text, some


def read_predictions(given: str, iou_types: Collection[str], stated: StatedShape) -> SavedColumns:
    """Read a COCO JSON, or a folder of txt files or mask images. `iou_types` and `stated` explain long txt rows."""
    path = Path(native(given))
    if not os.path.exists(path):
        raise InputError(f"--predictions {given}: no such file or folder")
    if path.suffix.lower() == ".txt" and not path.is_dir():
        raise InputError(f"--predictions {given}: give the folder that holds a txt file for each image")
    saved = _read_folder(path, iou_types, stated) if path.is_dir() else read_saved_json(path)
    if not len(saved):
        warn(f"{path} holds no predictions, so every score is zero", code="no-predictions")
    return saved


def _read_folder(folder: Path, iou_types: Collection[str], stated: StatedShape) -> SavedColumns:
    if (folder / "labels").is_dir():  # a run's folder
        folder = folder / "labels"
    files = [Path(path) for path in sorted(walk_images(folder, (".txt", ".png", ".bmp", ".tif", ".tiff")))]
    texts = [file for file in files if not is_image(file.name) and file.name.lower() != "classes.txt"]
    others = sorted(entry.name for entry in visible_entries(folder))
    if not texts and (jsons := [name for name in others if name.endswith("_predictions.json")]):
        raise InputError(f"{folder} holds no txt files; give --predictions {folder / jsons[0]}")
    if not texts and (pictures := [file for file in files if is_image(file.name)]):
        return read_mask_folder(folder, pictures)
    if not files and others:
        raise InputError(f"{folder} holds neither txt files nor PNG masks, only {some(others)}")
    listing = next((file for file in files if file.name.lower() == "classes.txt" and file.parent == folder), None)
    class_names = [line.strip() for line in read_text(listing, MIB).strip().splitlines()] if listing else []
    return read_saved_txt(folder, texts, iou_types, class_names, stated)
