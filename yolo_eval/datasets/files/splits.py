"""Telling from a folder's or a list's name which split it holds."""

import os
import re
from collections.abc import Collection, Iterable
from pathlib import Path

from yolo_eval.core.errors import InputError
from yolo_eval.datasets.files.reading import some

_WORDS = r"(?P<train>train(ing|val)?)|(?P<val>val(id(ation)?)?)|(?P<test>test(ing)?)|(?P<eval>eval(uation)?)"
SPLIT_WORD = re.compile(rf"(?<![a-z])({_WORDS})(?![a-z])", re.IGNORECASE)
_SPLIT_NAME = re.compile(
    rf"(obj_|autosplit_|images[_-])?({_WORDS}|(?P<dev>dev|hold_?out))\d*([_ -]?(images|imgs|data|set|list))?",
    re.IGNORECASE,
)
VALIDATION_SPLITS = ("val", "eval", "dev")  # in order of preference


def split_named(name: str) -> str | None:
    """The split that the whole of `name` stands for, as `valid`, `val2017` and `val_images` do for `val`."""
    return _split_of(_SPLIT_NAME.fullmatch(name))


def _split_of(match: re.Match[str] | None) -> str | None:
    return next(split for split, word in match.groupdict().items() if word) if match else None


def image_folders(top: Path, images: Iterable[str]) -> set[tuple[str, ...]]:
    """The folders that hold `images`, each as the parts of its path relative to `top`."""
    return {Path(folder).relative_to(top).parts for folder in set(map(os.path.dirname, images))}


def require_one_split(top: Path, folders: Collection[tuple[str, ...]]) -> None:
    """Refuse to score `folders` together if some are for training and others not, or they are of several splits."""
    mentioned = {_split_of(SPLIT_WORD.search(name)) for names in folders for name in names} - {None}
    for_training = {"train" in map(split_named, names) for names in folders}
    if len(mentioned) > 1 or len(for_training) > 1:
        raise InputError(
            f"{top} holds several splits, and it is not clear which to score: "
            f"{some(sorted('/'.join(names) or '.' for names in folders))}. Give --data the folder of one split"
        )
