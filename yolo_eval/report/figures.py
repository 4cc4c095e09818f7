"""A result's scores by name, overall and per class: what results.json, the CSV, the gates and the report all show."""

import math
from typing import Any

import numpy as np

from yolo_eval.core.records import Ints
from yolo_eval.core.result import Confusion, Result, Shape

Row = dict[str, Any]
_WHOLE_MATRIX_CLASSES = 2000
_TITLES = {"precision": "P", "recall": "R", "map50": "mAP50", "map50_95": "mAP50-95", "ap50_95": "AP50-95"}
_TITLES |= {"top1": "Top-1", "top5": "Top-5"}


def figure_title(shape: Shape, name: str) -> str:
    """A shape's figure, or a class's, as it is written in a sentence or a heading."""
    title = _TITLES.get(name, name)
    return f"{shape.title} {title}" if shape.prefix else title


def number(value: Any) -> float | None:
    """`value` as a plain float, with None for "no value"."""
    return float(value) if value is not None and math.isfinite(value) else None


def rates(counts: Ints) -> dict[str, float | None]:
    """Precision, recall and F1 of a TP, FP and FN; None where there is nothing to divide by."""
    hits, false_alarms, misses = counts.tolist()
    wholes = {"precision": hits + false_alarms, "recall": hits + misses, "f1": hits + (false_alarms + misses) / 2}
    return {name: hits / whole if whole else None for name, whole in wholes.items()}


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
