"""A classifier's `--label-file`: lines of `name id`, or of `id` alone for the images in sorted order."""

from __future__ import annotations

import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from yolo_eval.core.console import notice
from yolo_eval.core.errors import InputError
from yolo_eval.core.records import Skipped
from yolo_eval.datasets.class_map import DROPPED, suggestion
from yolo_eval.datasets.classification.names import ModelClasses
from yolo_eval.datasets.classification.tables import PADDING, Row, table_under
from yolo_eval.datasets.files.listing import IMAGE_SUFFIXES, is_image
from yolo_eval.datasets.files.locate import existing, native, parts_of
from yolo_eval.datasets.files.names import ImageIndex, best, name_parts, without_suffix
from yolo_eval.datasets.files.reading import MAX_LIST_BYTES, read_text
from yolo_eval.datasets.files.splits import chosen_split, split_named
from yolo_eval.datasets.spelling import folded

SUFFIXES = (*IMAGE_SUFFIXES, ".ppm", ".pgm")  # YOLOv5's classifiers read two more than its detectors

_NUMBER = re.compile(r"[+-]?\d{1,18}((\.\d*)?(e[+-]?\d\d?)?|,00?)", re.IGNORECASE)
_DROPPED = -(1 << 62)  # the label of a class that only the file has, and that --class-map drops
# After an image's suffix the line can be split safely, even if the name or the class contains a separator.
_AFTER_SUFFIX = re.compile(rf"""(.*(?:{"|".join(map(re.escape, SUFFIXES))}))["']?[\s,;|]+(.+)""", re.IGNORECASE)
_LAST_FIELD = re.compile(r"(.*)[\t;|](.+)|(.*),(.+)|(.*)\s(.+)")


class Labelled(NamedTuple):
    path: str
    label: int


class _Line(NamedTuple):
    place: str  # `file:line`
    name: str  # empty where the file holds ids alone
    label: int
    named: int | None  # the model's class whose name is on the line, if any
    word: str  # the class as the line gives it
    fold: str


def read_label_file(
    file: Path, images: Sequence[str], root: Path, split: Path, model: ModelClasses, task: str = "val"
) -> list[Labelled | Skipped]:
    """The images that `file` labels, in its order. `task` is the value of --task.

    `images` are all the images under `root`, sorted. Where several have one name, the one under `split` is meant.
    """
    finder, classes, count = _Finder(images, root, split), _classes_by_name(model), model.count
    lines = list(_lines(file, finder, classes, model.rule))
    known_names = [*(model.names or map(str, range(count))), *{line.word for line in lines}]
    model.class_map.require_used(known_names, is_whole=False)
    if (fold := _fold_of(lines, task, file)) is not None:
        lines = [line for line in lines if line.fold == fold]
        notice(f"{task}: using the {len(lines)} rows of {file.name} that are marked {fold!r}")
        homes = (existing(home / fold) for home in (root, root / "images"))
        split = next((home for home in homes if fold and home and home.is_dir()), root)
        finder = _Finder(images, root, split)
    elif task != "val" and split == root:
        raise InputError(f"--task {task}: {root} has no such folder, and {file.name} no such split or fold")
    if not lines:
        raise InputError(f"{file}: holds no labels. Write lines of `name id`, or of `id`")
    if odd := next((line for line in lines if bool(line.name) != bool(lines[0].name)), None):
        raise InputError(f"{odd.place}: some lines are `name id` and others `id` alone; write them all one way")
    lines = _by_id_or_name(_named_by_folders(lines, classes), model)
    if beyond := next((line for line in lines if line.label != _DROPPED and not 0 <= line.label < count), None):
        hint = "; ids count from 0" if beyond.label == count else ""
        raise InputError(
            f"{beyond.place}: class {beyond.label} is out of range: the model's are 0 to {count - 1}{hint}"
        )
    if not lines[0].name:
        own = [path for path in images if path.startswith(f"{split}{os.sep}")]
        return [entry for entry in _in_sorted_order(file, lines, own, split) if entry.label != _DROPPED]
    entries: list[Labelled | Skipped] = []
    first_lines: dict[str, _Line] = {}
    for line in (line for line in lines if line.label != _DROPPED):
        paths = finder.find(line.name, line.place)
        if not paths:
            entries.append(Skipped(line.name, f"{line.place}: no image {line.name} under {root}"))
        for path in paths:
            earlier = first_lines.setdefault(path, line)
            if earlier is line:
                entries.append(Labelled(path, line.label))
            elif earlier.label != line.label:
                raise InputError(f"{line.place}: {path} is class {line.label} here, {earlier.label} at {earlier.place}")
    return entries


def _named_by_folders(lines: list[_Line], classes: Mapping[str, int]) -> list[_Line]:
    """In `cat/1.jpg 3`, the folder says that class 3 is `cat`, unless the images in that folder have several ids."""
    folders = [
        "/".join(native(line.name).split("/")[-2 if is_image(line.name, SUFFIXES) else -1 :][:1]) for line in lines
    ]
    id_counts = Counter(folder for folder, _ in set(zip(folders, (line.label for line in lines), strict=True)))
    named = {
        folder: classes.get(folded(folder)) for folder, ids in id_counts.items() if ids == 1 and not folder.isdecimal()
    }
    return [
        line._replace(named=named.get(folder)) if line.named is None else line
        for line, folder in zip(lines, folders, strict=True)
    ]


def _by_id_or_name(lines: list[_Line], model: ModelClasses) -> list[_Line]:
    """Where a line's id and its class name disagree, choose one as --match-classes says, or refuse the file."""
    moved = next((line for line in lines if line.named not in (None, line.label)), None)
    if model.rule == "index" or not moved:
        return lines
    if model.rule is None:
        raise InputError(
            f"{moved.place}: {model.names[moved.named or 0]!r} is class {moved.label} here, and the model's class "
            f"{moved.named}. Give --match-classes name to go by the names, or --match-classes index to go by the ids"
        )
    if nameless := next((line for line in lines if line.named is None), None):
        raise InputError(f"{nameless.place}: --match-classes name, but the line names none of the model's classes")
    return [line._replace(label=line.named or 0) for line in lines]


def _classes_by_name(model: ModelClasses) -> dict[str, int]:
    """The class of each folded name, also of those in `--class-map`. A name that several classes share is left out."""
    names, class_map = model.names, model.class_map
    by_name: dict[str, list[int]] = defaultdict(list)
    for index, name in enumerate(names):
        by_name[folded(name)].append(index)
    ruled = [*class_map.rules, *filter(None, class_map.rules.values())]
    classes = {folded(old): _DROPPED for old, new in class_map.rules.items() if new == DROPPED}
    classes |= {folded(name): at for name, at in zip(ruled, class_map.join(ruled, names), strict=True) if at >= 0}
    return classes | {name: indices[0] for name, indices in by_name.items() if len(indices) == 1}


def _fold_of(lines: Sequence[_Line], task: str, file: Path) -> str | None:
    """The value of a table's split or fold column that --task means. Numbered folds are by default scored together."""
    folds = list(dict.fromkeys(line.fold for line in lines))
    if (task := folded(task)) in folds or (len(folds) > 1 and (task != "val" or any(map(split_named, folds)))):
        return chosen_split(folds, task, str(file))
    return None


def _lines(file: Path, finder: _Finder, classes: Mapping[str, int], rule: str | None) -> Iterator[_Line]:
    started, table = False, None
    for number, line in enumerate(read_text(file, MAX_LIST_BYTES).splitlines(), 1):
        if not (text := line.strip(PADDING)) or (text.startswith("#") and not _AFTER_SUFFIX.fullmatch(text)):
            continue
        place = f"{file}:{number}"
        if not started and (header := table_under(line)):
            table = header
            continue
        row = table.row(line, place, by_index=rule == "index") if table else None
        name, words, fold = row or (Row("", (text,)) if folded(text) in classes else _fields(text))
        if not words:
            continue
        name, word = os.fsdecode(name.encode()), words[0]  # as the folder's listing spells it, in any locale
        if _NUMBER.fullmatch(word) and (value := float(word.replace(",", "."))).is_integer():
            label = int(value)
        elif folded(word) in classes:
            label = classes[folded(word)]
        elif started or any(is_image(field, SUFFIXES) or finder.has_image(field) for field in (name, word)):
            fault = f"{place}: {word[:60]!r} is neither a class id nor the name of one of the model's classes"
            raise InputError(fault + suggestion([word[:60]], list(classes)))
        else:  # a title
            continue
        started = True
        named = next((classes[key] for key in map(folded, (*words[1:], word)) if key in classes), None)
        yield _Line(place, name, label, named, word, fold)


def _fields(text: str) -> Row:
    """A line's name, which may be empty, and its class."""
    match = _AFTER_SUFFIX.fullmatch(text) or _LAST_FIELD.fullmatch(text)
    name, word = (field.strip(PADDING) for field in match.groups() if field is not None) if match else ("", text)
    return Row(name, (word,))


def _in_sorted_order(file: Path, lines: Sequence[_Line], images: list[str], folder: Path) -> list[Labelled]:
    if len(lines) != len(images):
        raise InputError(
            f"{file}: {len(lines)} ids for the {len(images)} images under {folder}. "
            "Give an id for every image, or write lines of `name id`"
        )
    by_value = sorted(images, key=lambda path: re.sub(r"\d+", lambda digits: digits[0].zfill(24), path))
    for first, second in zip(images, by_value, strict=True):
        if first != second:
            raise InputError(
                f"{file}: ids alone need the images' order, but {first} sorts before {second} as text and after it "
                "by number. Write lines of `name id`"
            )
    return [Labelled(path, line.label) for path, line in zip(images, lines, strict=True)]


class _Finder:
    """Finds an image by the end of its path, with or without its suffix, or else a folder's images."""

    def __init__(self, images: Sequence[str], root: Path, split: Path) -> None:
        self._root, self._split = str(root), f"{split}{os.sep}"
        self._contents: dict[str, list[str]] = defaultdict(list)  # by folder, at any depth
        files = []
        for path in images:
            name, *folders = name_parts(path[len(self._root) :])  # the folders above the root may be anything
            files += [((spelling, *folders), path) for spelling in (name, without_suffix(name))]
            folder = path
            while len(folder := os.path.dirname(folder)) > len(self._root):
                self._contents[folder].append(path)
        self._files = ImageIndex(files)
        self._folders = ImageIndex((name_parts(folder[len(self._root) :]), folder) for folder in self._contents)

    def has_image(self, name: str) -> bool:
        return bool(self._files.nearest(name_parts(name)[:1]))

    def find(self, name: str, place: str) -> list[str]:
        written = parts_of(name) or ("",)
        parts, under_root = name_parts("/".join(written)), os.path.join(self._root, *written)
        paths = best(
            self._files.agreeing(parts) or self._folders.agreeing(parts),
            lambda path: (path == under_root, path.startswith(self._split), os.path.basename(path) == written[-1]),
        )
        if len(paths) > 1:
            raise InputError(f"{place}: {written[-1]} may be {paths[0]} or {paths[1]}; give more of its path")
        return self._contents.get(paths[0], paths) if paths else []
