"""Finds or downloads the file that `--weights` names, and opens it."""

import os
import re
from pathlib import Path
from typing import Any

from yolo_eval.backends.formats import files_of, model_file, server_address
from yolo_eval.backends.load import open_backend
from yolo_eval.backends.options import ModelOptions
from yolo_eval.backends.protocol import Backend
from yolo_eval.core.class_names import parse_class_names
from yolo_eval.core.errors import InputError
from yolo_eval.core.files import BUNDLED_DATA, replacing
from yolo_eval.core.settings import Settings
from yolo_eval.datasets.downloads import can_create
from yolo_eval.datasets.files.cache import cache_folder
from yolo_eval.datasets.files.fetch import fetch, is_url
from yolo_eval.datasets.files.locate import native
from yolo_eval.datasets.load import load_dataset
from yolo_eval.datasets.options import DataOptions
from yolo_eval.metrics.detection.protocols import protocol_named

# The names of the official checkpoints, by the release that holds them.
_OFFICIAL_WEIGHTS = {
    "https://github.com/ultralytics/yolov5/releases/download/v7.0/": r"yolov5[nsmlx](6|-seg|-cls)?\.pt",
    "https://github.com/ultralytics/assets/releases/download/v8.4.0/": (
        r"(yolo(v8|11|26)[nsmlx](-seg|-cls|-pose|-obb)?|yolov8[nsmlx]-oiv7|yolov8x-pose-p6|yolo12[nsmlx]"
        r"|yolov5[nsmlx]6?u|yolov3(-spp|-tiny)?u|yolov9[tsmce]|yolov9[ce]-seg|yolov10[nsmblx])\.pt"
    ),
}


def open_model(settings: Settings) -> Backend:
    """Open `settings.weights`, which the caller must close. Missing official weights are downloaded first."""
    settings = settings.switched_on(protocol_named(settings.protocol).switches)  # one of them picks the head
    paths = [find_weights(name, settings.root) for name in settings.weights]
    if len(settings.anchors) == 1 and settings.anchors[0].endswith(".pt"):
        settings = settings.replace(anchors=_existing(settings.anchors[0], settings.root) or settings.anchors)
    if settings.tile:  # a network skips the cells below its threshold, and a view's weak detections vote too
        settings = settings.replace(conf_thres=min(settings.conf_thres, Settings.conf_thres))
    options, data = settings.part(ModelOptions), settings.part(DataOptions)
    backend = open_backend(paths, options, lambda: len(load_dataset(data).names))
    backend.files = [file for path in paths for file in files_of(model_file(path))]
    return backend


def open_function(predict: Any, names: Any, settings: Settings) -> Backend:
    """A function as a model. Without `names`, it numbers the classes as the dataset does."""
    from yolo_eval.backends.function.backend import FunctionBackend

    if not callable(predict):
        raise InputError(f"predict must be a function, not a {type(predict).__name__}; give a model file as weights")
    try:
        names = None if names is None else parse_class_names(names)
    except ValueError as expected:
        raise InputError(f"names must be {expected}") from None
    class_count = len(names or load_dataset(settings.part(DataOptions)).names)
    return FunctionBackend(predict, names, class_count, settings.batch_size)


def _existing(name: str, root: Path) -> Path | None:
    """A model's file, as it was typed, or under `root`, or among the bundled ones."""
    given = Path(native(name))
    places = [Path(name), given, root / given]
    if given.parent in (Path(), Path("data")):
        places.append(BUNDLED_DATA / given.name)
    return next((place for place in places if os.path.exists(place)), None)


def find_weights(name: str, root: Path) -> Path:
    """The file, folder or server that `--weights` names. An official checkpoint is fetched if it is missing."""
    if address := server_address(name):
        return address
    given = Path(native(name))
    if found := _existing(name, root):
        return found
    destination = root / given if given.parent == Path() else given
    # At most one missing folder, such as weights/, is created. More suggest a mistyped path to the user's own model.
    release = next((url for url, names in _OFFICIAL_WEIGHTS.items() if re.fullmatch(names, given.name)), "")
    if not (release and os.path.isdir(destination.parent.parent)):
        raise InputError(f"--weights {name}: no such file" + ("; download it first" if is_url(name) else ""))
    if not can_create(destination):
        destination = cache_folder() / "weights" / given.name
    if not _is_whole_checkpoint(destination):
        with replacing(destination) as partial:
            fetch(release + given.name, partial)
            if not _is_whole_checkpoint(partial):
                raise InputError(
                    f"cannot download {given.name}: what arrived is not a whole checkpoint (a login page, perhaps)"
                )
    return destination


def _is_whole_checkpoint(path: Path) -> bool:
    import zipfile

    try:
        with zipfile.ZipFile(path) as file:
            return file.testzip() is None
    except Exception:  # whatever is wrong with it, it must not be used
        return False
