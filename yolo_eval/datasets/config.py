"""A dataset's YAML, or the dict that a training loop made of one."""

import os
import re
import reprlib
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import chain
from pathlib import Path
from typing import Any

from yolo_eval.core.class_names import MAX_CLASSES, parse_class_names
from yolo_eval.core.console import warn
from yolo_eval.core.errors import InputError
from yolo_eval.datasets.files.reading import read_lines, some
from yolo_eval.datasets.files.yaml_file import MAX_YAML_BYTES, NULLS, QUOTES_HINT, read_yaml

USUAL_YAMLS = ("data.yaml", "dataset.yaml")
SPLIT_NAMES = {"train": ("train",), "val": ("val", "valid", "validation"), "test": ("test",)}
_NO_SPLITS = frozenset({"path", "names", "nc", "annotations", "download", "kpt_shape", "kpt_oks_sigmas", "flip_idx"})


@dataclass(frozen=True)
class DataConfig:
    """What a YAML says, with its paths still as they were written."""

    source: str  # for messages
    folder: Path  # the YAML's
    splits: Mapping[str, Sequence[str]]
    path: str = ""
    names: Sequence[str] | None = None
    class_count: int | None = None
    annotations: Mapping[str, str] = field(default_factory=dict)  # by split
    download: Sequence[str] = ()  # URLs, or one script
    keypoint_shape: tuple[int, int] | None = None  # an object's points, and 2 or 3 values for each, if it is stated
    sigmas: Sequence[float] = ()  # each keypoint's spread
    other_folder: Path | None = None  # a second base for relative paths, such as the real folder of a linked YAML
    is_inferred: bool = False  # there is no YAML
    is_undivided: bool = False  # nothing here names a split, so all the images stand for whichever was asked for

    @property
    def folders(self) -> list[Path]:
        return [self.folder, self.other_folder] if self.other_folder else [self.folder]


def read_config(file: Path) -> DataConfig:
    fields = read_yaml(file, "a dataset YAML", distinct="names")
    if not isinstance(fields, dict):
        raise InputError(f"{file}: not a dataset YAML, which has the keys `val` and `names`")
    if isinstance(merged := fields.get("<<"), dict):  # the base loader leaves YAML's merge key alone
        fields = merged | fields
    config = parse_config(fields, str(file), file.absolute().parent)
    used = chain([config.path], config.names or (), config.annotations.values(), *config.splits.values())
    if garbled := [value for value in used if "\ufffd" in value]:
        raise InputError(f"{file}: {some(garbled, 3)} cannot be read; save the file as UTF-8")
    return replace(config, other_folder=file.resolve().parent) if file.is_symlink() else config


def parse_config(fields: Mapping[str, Any], source: str, folder: Path) -> DataConfig:
    """Check the values that are used, and bring each into one form."""

    def texts(key: str, value: Any) -> list[str]:
        entries = value if isinstance(value, list | tuple) else [value]
        if not all(entry is None or isinstance(entry, str | os.PathLike) for entry in entries):
            raise InputError(f"{source}: `{key}` must be a path or a list of paths")
        if key != "download" and any(char < " " for entry in entries for char in str(entry).strip()):
            raise InputError(f"{source}: `{key}` holds a control character{QUOTES_HINT}")
        return [text for entry in entries if (text := str(entry).strip()) not in NULLS]

    def text(key: str, value: Any) -> str:
        if len(found := texts(key, value)) > 1:
            raise InputError(f"{source}: `{key}` must be one path")
        return found[0] if found else ""

    fields = {key: value for key, value in fields.items() if not (isinstance(value, str) and value in NULLS)}
    splits = {}
    for split, keys in SPLIT_NAMES.items():
        if entries := next(filter(None, (texts(key, fields.get(key)) for key in keys)), None):
            splits[split] = entries
    for key in (key for key in fields if isinstance(key, str) and key not in _NO_SPLITS and key not in splits):
        with suppress(InputError):  # any other key may be a split, or may be something that only another tool reads
            if (entries := texts(key, fields[key])) and not re.search("://|\ufffd", "".join(entries)):
                splits[key] = entries
    annotations = fields.get("annotations")
    if not isinstance(annotations, Mapping):
        annotations = dict.fromkeys(splits, annotations)
    stated = (split for split, entry in annotations.items() if isinstance(entry, str | os.PathLike))
    names = _names(fields.get("names"), source, folder)
    return DataConfig(
        source,
        folder,
        splits,
        text("path", fields.get("path")),
        names,
        _class_count(fields.get("nc"), names, source),
        {split: text("annotations", annotations[split]) for split in stated},
        texts("download", fields.get("download")),
        _keypoint_shape(fields.get("kpt_shape"), source),
        _sigmas(fields.get("kpt_oks_sigmas"), source),
    )


def _keypoint_shape(shape: Any, source: str) -> tuple[int, int] | None:
    """`kpt_shape: []` states that there are no keypoints."""
    if shape is None:
        return None
    if isinstance(shape, list | tuple) and not shape:
        return 0, 0
    # YAML's aliases can nest a list that would fill the memory if it were written out in full.
    text = reprlib.repr(shape) if isinstance(shape, list | Mapping) else str(shape)
    if not (match := re.fullmatch(r"\W*(\d{1,6})[^\w.]+([23])\W*", text)):
        raise InputError(f"{source}: `kpt_shape` must be the number of keypoints, then 2 or 3, as in [17, 3]")
    return int(match[1]), int(match[2])


def _sigmas(given: Any, source: str) -> list[float]:
    try:
        return [] if given is None else list(map(float, given))
    except (TypeError, ValueError):
        raise InputError(f"{source}: `kpt_oks_sigmas` must be a list with a number for each keypoint") from None


def _names(given: Any, source: str, folder: Path) -> list[str] | None:
    if given is None:
        return None
    if isinstance(given, str) and given.lower().endswith((".txt", ".names")):
        return read_lines(folder / given, MAX_YAML_BYTES) or None
    try:
        return parse_class_names(given) or None
    except ValueError as expected:
        raise InputError(f"{source}: `names` must be {expected}") from None


def _class_count(given: Any, names: Sequence[str] | None, source: str) -> int | None:
    text = "a collection" if isinstance(given, list | Mapping) else str(given).strip().removesuffix(".0")
    if text in NULLS:
        return len(names) if names else None
    if not (text.isdecimal() and len(text) < 10 and 0 < int(text) <= MAX_CLASSES):
        raise InputError(f"{source}: `nc` must be a number of classes from 1 to {MAX_CLASSES:,}, not {text[:30]!r}")
    if names and len(names) != int(text):
        warn(
            f"{source}: `nc` is {text}, but `names` has {len(names)} entries; as in YOLOv5, `names` counts",
            code="class-count-differs",
        )
    return len(names) if names else int(text)
