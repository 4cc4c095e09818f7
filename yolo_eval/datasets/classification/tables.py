"""A label file that is a CSV table, whose header says which columns hold what."""

import csv
import re
from contextlib import suppress
from typing import NamedTuple

from yolo_eval.core.errors import InputError
from yolo_eval.datasets.files.reading import some
from yolo_eval.datasets.spelling import folded

ROBOFLOW_TABLE = "_classes.csv"
PADDING = " \t,;|\"'\ufeff\x1a\xa0"  # left by spreadsheets, and by joining files on Windows

# The titles of each kind of column, in order of preference.
_PATH_TITLES = ("path", "filepath", "file path", "image path")
_FILE_TITLES: tuple[str, ...] = ("filename", "file name", "file", "image", "image name", "image id", "fname", "img")
_FILE_TITLES += tuple(
    f"{of} {word}" for of in ("image", "img", "photo", "picture") for word in ("name", "file", "path")
)
NAME_TITLES = (*_PATH_TITLES, *_FILE_TITLES, "name", "id")
_ID_TITLES = ("class id", "label id", "category id")
_CLASS_TITLES = (*_ID_TITLES, "label", "class", "target", "category", "class name", "label name", "category name")
_FOLD_TITLES = ("split", "subset", "set", "partition", "fold", "kfold")
_WHOLE = re.compile(r"^(\d+)[.,]0+$")  # as a column of integers is saved once it has a gap
_WORDS = {"": 0.0, "false": 0.0, "true": 1.0}


class Row(NamedTuple):
    name: str  # of the image; empty where the file holds ids alone
    words: tuple[str, ...]  # the class, and then any other cells that may name it; empty if the row has no class
    fold: str = ""


class LabelTable(NamedTuple):
    delimiter: str
    name: int  # the column of the images' names
    labels: list[int]  # the columns that give the class, the preferred one first
    fold: int | None  # the column of the split or fold
    one_hot: dict[int, str]  # where each class has a column of ones and zeros, its title

    def row(self, line: str, place: str, by_index: bool) -> Row | None:
        """None if the line is no row of this table. With `by_index`, the order of one-hot columns numbers them."""
        cells = dict(enumerate(_cells(line, self.delimiter)))
        name = _WHOLE.sub(r"\1", cells.get(self.name, ""))
        fold = "" if self.fold is None else folded(_WHOLE.sub(r"\1", cells.get(self.fold, ""))).rstrip(".")
        if not self.one_hot:
            return Row(name, tuple(cells.get(column, "") for column in self.labels), fold)
        if len(cells) < 2:
            return None
        marks = [_is_marked(cells.get(column, ""), title, place) for column, title in self.one_hot.items()]
        titles = [str(at) if by_index else title for at, title in enumerate(self.one_hot.values()) if marks[at]]
        if len(titles) > 1:
            raise InputError(f"{place}: {name} has several classes ({some(titles)}), and accuracy needs one")
        return Row(name, tuple(titles), fold)


def _is_marked(cell: str, title: str, place: str) -> bool:
    with suppress(ValueError):
        if (value := _WORDS[cell.lower()] if cell.lower() in _WORDS else float(cell.replace(",", "."))) in (0, 1):
            return bool(value)
    raise InputError(
        f"{place}: the column {title[:60]!r} holds {cell[:60]!r}. A table needs a column `label`, "
        "or else nothing but the images' names and a column of ones and zeros for each class"
    )


def table_under(header: str) -> LabelTable | None:
    """The table that this line is the header of, or None if it is no header."""
    for delimiter in "\t;,":
        cells = _cells(header, delimiter)
        titles = list(map(folded, cells))
        names, labels, folds = (
            [titles.index(title) for title in known if title in titles]
            for known in (NAME_TITLES, _CLASS_TITLES, _FOLD_TITLES)
        )
        if not names:
            continue
        # Roboflow gives the images without a class a column too.
        others = {at: cells[at] for at, title in enumerate(titles) if title not in ("", "unlabeled", *NAME_TITLES)}
        fold = folds[0] if folds else None
        if labels:
            return LabelTable(delimiter, names[0], labels, fold, {})
        if folds and len(rest := others.keys() - set(folds)) == 1:
            return LabelTable(delimiter, names[0], list(rest), fold, {})
        if len(others) > 1:
            return LabelTable(delimiter, names[0], [], fold, {at: others[at] for at in others if at not in folds})
    return None


def _cells(line: str, delimiter: str) -> list[str]:
    readable = line[: csv.field_size_limit()].replace("\0", "")
    return [cell.strip(PADDING) for cell in next(csv.reader([readable], delimiter=delimiter, skipinitialspace=True))]
