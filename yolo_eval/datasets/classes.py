"""Matching classes by name: a model's classes to a dataset's, and those that the user typed to either."""

import re
import unicodedata
from collections.abc import Sequence

import numpy as np

from yolo_eval.core.console import notice
from yolo_eval.core.errors import InputError
from yolo_eval.core.records import Ints
from yolo_eval.datasets.dataset import Dataset
from yolo_eval.datasets.files.reading import some
from yolo_eval.datasets.options import DataOptions

_NAMES_SHOWN = 100
# Chinese, Korean or Russian text in its own code page is read as a run of accented letters and signs.
_GARBLED = re.compile("[\x80-\xff]{4}|^[\x80-\xff]{2,}$")


def folded(name: str) -> str:
    """A name in the form used to compare it. Case, the encoding of accents, and `_` or `-` for a space are ignored."""
    return re.sub(r"[\s_-]+", " ", unicodedata.normalize("NFKC", name).casefold()).strip()


def join_names(names: Sequence[str], known: Sequence[str]) -> list[int]:
    """Each name's index in `known`, or -1. If a name is repeated, its occurrences are paired in order."""
    found = [-1] * len(names)
    for spelling in (str, folded):
        taken = set(found)
        free: dict[str, list[int]] = {}
        for index in reversed(range(len(known))):
            if index not in taken:
                free.setdefault(spelling(known[index]), []).append(index)
        for position, name in enumerate(names):
            if found[position] < 0 and (indices := free.get(spelling(name))):
                found[position] = indices.pop()
    return found


def select_classes(wanted: Sequence[str], names: Sequence[str]) -> frozenset[int] | None:
    """The class indices that `--classes` selects, or None for all of them."""
    return frozenset(index for word in wanted for index in _meant(word, names)) or None


def _meant(word: str, names: Sequence[str]) -> list[int]:
    name, number = word.removeprefix("name:"), word.strip().removeprefix("index:")
    by_name = [index for index, known in enumerate(names) if known == name]
    by_name = by_name or [index for index, known in enumerate(names) if folded(known) == folded(name)]
    by_index = [int(number)] if number.isdecimal() and int(number) < len(names) else []
    if by_name and by_index and by_name != by_index:
        raise InputError(f"--classes {word} is ambiguous, as class names are numbers. Give name:{word} or index:{word}")
    if by_name or by_index:
        return by_name or by_index
    if "," in word:
        return [index for part in word.split(",") if part.strip() for index in _meant(part, names)]
    raise InputError(
        f"--classes: the dataset has no class {word!r}. Give an index from 0 to {len(names) - 1}, "
        f"or one of: {some(names, _NAMES_SHOWN)}"
    )


def map_classes(
    model_names: Sequence[str] | None, model_class_count: int, dataset: Dataset, options: DataOptions
) -> Ints:
    """For each of the model's classes, the class that it is scored as, or -1 where it is dropped."""
    if options.single_cls and (dataset.selected is None or model_class_count == 1):
        return np.zeros(model_class_count, np.int64)
    mapping = np.array(_match(model_names, model_class_count, dataset, options.match_classes), np.int64)
    return dataset.as_scored(mapping, options.single_cls)


def side_by_side(model_names: Sequence[str] | None, count: int, title: str, names: Sequence[str], shown: int) -> str:
    """The model's classes and the data's on a line each, to end a message about a mismatch."""
    model = some(model_names or ["(no names)"], shown)
    return f"\n  model ({count}): {model}\n  {title} ({len(names)}): {some(names, shown)}"


def _match(model_names: Sequence[str] | None, count: int, dataset: Dataset, rule: str | None) -> list[int]:
    names = dataset.names
    by_index = [index if index < len(names) else -1 for index in range(count)]
    if rule == "index":
        return by_index
    both_lists = side_by_side(model_names, count, "data", names, _NAMES_SHOWN)
    by_name = join_names(model_names, names) if model_names else [-1] * count
    shared = sum(index >= 0 for index in by_name)
    if rule == "name":
        if not shared:
            raise InputError(f"--match-classes name: the model and the data have no class name in common{both_lists}")
        if shared < len(names):
            notice(
                f"The model lacks {len(names) - shared} of the data's classes; their labels count as missed.",
                code="classes-not-in-model",
            )
        return by_name
    if shared == len(names) < count:
        notice(
            f"Matched the data's {shared} classes by name; the model's other {count - shared} are dropped.",
            code="classes-matched-by-name",
        )
        return by_name
    if dataset.labels_name_classes and shared and dataset.labelled_classes() <= set(by_name):
        return by_name
    if not dataset.has_class_order and by_name != by_index:
        raise InputError(
            "the labels give their classes by name, and the model lacks some of those names. Give --data a YAML with "
            f"`names` in the model's order, or give --match-classes name or --single-cls{both_lists}"
        )
    if count != len(names):
        raise InputError(
            f"the model has {count} classes and the data {len(names)}. Use the data that the model was trained on, "
            f"or give --match-classes name, --match-classes index or --single-cls{both_lists}"
        )
    if model_names and by_name != by_index:
        if moved := [f"{model_names[at]} is {at} and {to}" for at, to in enumerate(by_name) if to not in (at, -1)]:
            raise InputError(
                f"the model and the data have class names in another order ({some(moved, 3)}). Give --match-classes "
                f"name if both lists are right, or --match-classes index if the labels follow the model's order"
                f"{both_lists}"
            )
        if any(_GARBLED.search(name) for at, name in enumerate(names) if by_name[at] != at):
            raise InputError(
                "the data's class names look garbled, so their order cannot be checked. Save their file as UTF-8, "
                f"or give --match-classes index{both_lists}"
            )
        differing = (f"{model_names[at]} = {names[at]}" for at in by_index if by_name[at] != at)
        notice(
            f"The model's class names differ from the data's; matched by index: {some(differing)}",
            code="classes-matched-by-index",
        )
    return by_index
