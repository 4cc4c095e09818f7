"""Slices and thresholds as rows: for the terminal, and for their CSV files and results.json."""

import math
from collections.abc import Iterator, Sequence

from yolo_eval.core.result import Result
from yolo_eval.report.decisions.slices import FEWEST_FOR_INTERVAL, Slice
from yolo_eval.report.decisions.thresholds import parse_goals
from yolo_eval.report.figures import FALSE_ALARMS, Row, headlines, number, table_titles
from yolo_eval.report.text import printable

_THRESHOLD_COUNTS = {"tp": "TP", "fp": "FP", "fn": "FN", "precision": "P", "recall": "R", FALSE_ALARMS: "FP/image"}
_THRESHOLDS_SHOWN = 50  # more classes need --verbose


def slice_rows(result: Result) -> list[Row]:
    """The rows of slices.csv."""
    rows = []
    for each in result.slices:
        row: Row = {"name": each.name, "images": len(each.indices), "labels": each.labels}
        for name, value in each.metrics.items():
            row[name] = number(value)
            if name in result.metrics:
                row |= {f"{name}_{end}": getattr(each.intervals.get(name), end, None) for end in ("low", "high")}
        rows.append(row | {f"point_{name}" if name in row else name: value for name, value in each.counts.items()})
    return rows


def threshold_rows(result: Result) -> list[Row]:
    counts = result.counts
    return [
        {"class": each.index, "name": each.name, "labels": each.labels, "confidence": each.confidence}
        | {name: each.counts.get(name) for name in _THRESHOLD_COUNTS}
        | {"declined": each.declined, "iou": counts.iou if counts else None}
        for each in result.thresholds
    ]


def slice_lines(result: Result) -> Iterator[str]:
    if not result.slices:
        return
    shapes = result.shape_definitions
    titles, ranged = table_titles(shapes), headlines(shapes)

    def cells(each: Slice) -> Iterator[tuple[str, str]]:
        """Each column's title, and the slice's cell in it."""
        yield "Slice", each.name
        yield "Images", str(len(each.indices))
        if result.located:
            yield "Instances", str(each.labels)
        for name, title in titles.items():
            yield title, _cell(each.metrics[name])
            if name in ranged:
                interval = each.intervals.get(name)
                yield "95% interval", f"{interval.low:.3f} to {interval.high:.3f}" if interval else "n/a"
        if result.located:
            yield _THRESHOLD_COUNTS[FALSE_ALARMS], _cell(each.counts[FALSE_ALARMS])

    header = [title for title, _ in cells(result.slices[0])]
    yield from _aligned([header, *([cell for _, cell in cells(each)] for each in result.slices)])
    if not all(each.intervals for each in result.slices):
        yield f"A slice needs {FEWEST_FOR_INTERVAL} images with labels to have an interval"


def threshold_lines(result: Result) -> Iterator[str]:
    if not result.thresholds:
        return
    shape, goals = parse_goals(result.settings.want, result.shape_definitions)
    wanted = (
        f"{shape.prefix}{name} at {'most' if name == FALSE_ALARMS else 'least'} {goals[name]:g}" for name in goals
    )
    counts = result.shapes[shape.name].counts
    iou = f", at IoU {counts.iou:g}" if counts and counts.iou is not None else ""
    yield f"Thresholds for {' and '.join(wanted)} on these images{iou}:"
    overall, *rows = threshold_rows(result)
    together = rows.pop() if rows and rows[-1]["class"] is None else None
    shown = [overall, *rows] if result.settings.verbose or len(rows) < _THRESHOLDS_SHOWN else [overall]
    table = [["Class", "Instances", "Confidence", *_THRESHOLD_COUNTS.values()]]
    for row in shown:
        figures = [] if row["declined"] else [row[name] for name in ("confidence", *_THRESHOLD_COUNTS)]
        table.append([row["name"], *map(_cell, [row["labels"], *figures])])
    reasons = [f"  declined, {row['declined']}" if row["declined"] else "" for row in shown]
    yield from map(str.__add__, _aligned(table), ["", *reasons])
    given = sum(not row["declined"] for row in rows)
    if len(shown) <= len(rows):
        yield f"{given} of {len(rows)} classes have a threshold of their own; --verbose prints them"
    if together:
        others = f", and {together['confidence']:.3f} for the others" if given < len(result.names) else ""
        totals = ", ".join(f"{title} {_cell(together[name])}" for name, title in _THRESHOLD_COUNTS.items())
        yield f"With each class's threshold{others}: {totals}"


def _cell(value: float | None) -> str:
    return "n/a" if value is None or math.isnan(value) else str(value) if isinstance(value, int) else f"{value:.3f}"


def _aligned(rows: Sequence[Sequence[str]]) -> Iterator[str]:
    """Right-aligned, as the run's table is. A row may end early."""
    rows = [list(map(printable, row)) for row in rows]
    widths = [max(len(row[at]) for row in rows if at < len(row)) + 2 for at in range(len(rows[0]))]
    widths[0] = max(widths[0], 22)
    return ("".join(map(str.rjust, row, widths)) for row in rows)
