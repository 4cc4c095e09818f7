"""A result's scores by name, overall and per class: what results.json, the CSV, the gates and the report all show."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from yolo_eval.core.errors import InputError
from yolo_eval.core.records import Ints
from yolo_eval.core.result import Confusion, Counts, Result, Shape
from yolo_eval.datasets.files.reading import some

Row = dict[str, Any]
EVERY_CLASS = "*"
FALSE_ALARMS = "false_alarms_per_image"
_WHOLE_MATRIX_CLASSES = 2000
_TITLES = {"precision": "P", "recall": "R", "map50": "mAP50", "map50_95": "mAP50-95", "ap50_95": "AP50-95"}
_TITLES |= {"top1": "Top-1", "top5": "Top-5"}


def figure_title(shape: Shape, name: str) -> str:
    """A shape's figure, or a class's, as it is written in a sentence or a heading."""
    title = _TITLES.get(name, name)
    return f"{shape.title} {title}" if shape.prefix else title


def table_titles(shapes: Sequence[Shape]) -> dict[str, str]:
    """The title of each figure of the table, by its whole name."""
    return {shape.prefix + name: figure_title(shape, name) for shape in shapes for name in shape.table}


def headlines(shapes: Sequence[Shape]) -> list[str]:
    """The whole name of each shape's main figure."""
    return [shape.prefix + shape.headline[0] for shape in shapes]


def find_classes(place: str, wanted: str, names: Sequence[str]) -> list[int]:
    """The classes that the user means by a name or an index, and none for `*`. `place` starts the error."""
    for spellings in (names, map(str, range(len(names)))):
        if found := [index for index, name in enumerate(spellings) if name == wanted]:
            return found
    if wanted == EVERY_CLASS:
        return []
    raise InputError(f"{place}: no class is called {wanted!r}; the classes are {some(names, 10)}")


def figure_name(typed: str) -> str:
    """The name of a figure that the user typed, in any case and with hyphens, or shortened to `false_alarms`."""
    name = typed.strip().lower().replace("-", "_")
    return name + "_per_image" if name.endswith("false_alarms") else name


def number(value: Any) -> float | None:
    """`value` as a plain float, with None for "no value"."""
    return float(value) if value is not None and math.isfinite(value) else None


def rates(counts: Ints) -> dict[str, float | None]:
    """Precision, recall and F1 of a TP, FP and FN; None where there is nothing to divide by."""
    hits, false_alarms, misses = counts.tolist()
    wholes = {"precision": hits + false_alarms, "recall": hits + misses, "f1": hits + (false_alarms + misses) / 2}
    return {name: hits / whole if whole else None for name, whole in wholes.items()}


def count_figures(counts: Ints, image_count: int) -> dict[str, Any]:
    """A TP, FP and FN by name, with what follows from them."""
    totals = dict(zip(("tp", "fp", "fn"), counts.tolist(), strict=True))
    return totals | rates(counts) | {FALSE_ALARMS: totals["fp"] / image_count}


def point_in_words(counts: Counts, class_index: int | None = None) -> str:
    """Where the counts of all classes, or of one, were taken."""
    words = f"confidence {counts.conf:g}"
    if counts.class_conf is not None:
        words = "each class's confidence" if class_index is None else f"confidence {counts.class_conf[class_index]:g}"
    return words if counts.iou is None else f"{words} and IoU {counts.iou:g}"


def point_figures(result: Result) -> dict[str, Any]:
    """The `count_figures` of all classes together, after each shape's prefix."""
    return {
        scored.shape.prefix + name: value
        for scored in result.shapes.values()
        if scored.counts
        for name, value in count_figures(scored.counts.per_class.sum(axis=0), len(result.records)).items()
    }


def overall_figures(result: Result) -> dict[str, float]:
    """The table's `all` row, then the further figures of each shape, such as mean F1 and mAP75."""
    shapes = result.shapes.values()
    return result.metrics | {
        each.shape.prefix + name: value for each in shapes for name, value in each.figures().items()
    }


def class_rows(result: Result) -> list[Row]:
    """A row for each class that has labels or false positives. A score that needs labels is None without them."""
    columns = {
        scored.shape.prefix + name: column
        for scored in result.shapes.values()
        for name, column in scored.class_columns(result).items()
    }
    labels = columns[result.main.shape.prefix + "tp"] + columns[result.main.shape.prefix + "fn"]
    false_alarms = sum(columns[scored.shape.prefix + "fp"] for scored in result.shapes.values())
    shown = np.flatnonzero(labels + false_alarms)
    cells = {
        "class": shown.tolist(),
        "name": [result.names[index] for index in shown.tolist()],
        "labels": labels[shown].tolist(),
    }
    for name, column in columns.items():
        cells[name] = list(map(number, column[shown])) if column.dtype.kind == "f" else column[shown].tolist()
    rows = [dict(zip(cells, values, strict=True)) for values in zip(*cells.values(), strict=True)]
    for scored in result.shapes.values():
        for row, counts in zip(rows, scored.counts.per_class[shown] if scored.counts else (), strict=False):
            row |= {f"{scored.shape.prefix}point_{name}": rate for name, rate in rates(counts).items()}
    if result.counts and result.counts.class_conf is not None:
        for row in rows:
            row["point_confidence"] = float(result.counts.class_conf[row["class"]])
    return rows


def background_count(result: Result) -> int:
    """How many of the scored images have no labels."""
    return sum(not len(record.labels) for record in result.records)


def matrix_names(result: Result) -> list[str]:
    """The names of the confusion matrix's rows, and of its columns."""
    background = "no object" if "background" in map(str.lower, result.names) else "background"
    return [*result.names, background] if result.located else list(result.names)


def lists_cells(result: Result) -> bool:
    """Whether files hold the confusion matrix as its cells that are not 0, because all of it would be too large."""
    return result.confusion.nc > _WHOLE_MATRIX_CLASSES


def most_confused(confusion: Confusion, count: int) -> Ints:
    """`count` classes, ascending: both sides of the commonest mix-ups, then those with the most counts of any kind."""
    cells = confusion.cells[(confusion.cells[:, :2] < confusion.nc).all(axis=1)]
    cells = cells[cells[:, 0] != cells[:, 1]]
    pairs = cells[np.argsort(-cells[:, 2], kind="stable"), :2]
    busiest = np.argsort(-confusion.totals()[1:, : confusion.nc].sum(axis=0), kind="stable")
    return np.sort(list(dict.fromkeys([*pairs.ravel().tolist(), *busiest.tolist()]))[:count])
