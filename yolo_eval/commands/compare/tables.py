"""A comparison in words and tables, for the terminal and for the HTML report alike."""

import math
import textwrap
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from yolo_eval.commands.compare.result import Comparison, Difference, Entry, Layers, Similarity
from yolo_eval.commands.compare.sources.checks import has_same_coco_rules
from yolo_eval.core.findings import Cause
from yolo_eval.core.result import Shape
from yolo_eval.metrics.bootstrap import Interval
from yolo_eval.report.decisions.slices import FEWEST_FOR_INTERVAL
from yolo_eval.report.figures import Row, figure_title, headlines, table_titles
from yolo_eval.report.html.page import SummaryTable
from yolo_eval.report.table import CLASS_ROWS_BELOW, skipped_lines
from yolo_eval.report.text import print_lines

CLASSES_SHOWN = 10  # of many, unless --verbose is given
LINE_WIDTH = 110
_NOTHING = {"-", "model"}  # a column of these says nothing
_COCO_TITLES = {"segm_ap": "COCO mask AP", "keypoints_ap": "COCO pose AP"}
ROUNDING_NOISE = 5e-5  # two exact engines differ by less, and may do so on every resample


def print_comparison(comparison: Comparison) -> None:
    """The conclusions come last, where a terminal leaves them in view."""
    tables = [*layer_tables(comparison), *class_tables(comparison), *slice_tables(comparison), models_table(comparison)]
    tables += [change_table(comparison, comparison.baseline.name), *detections_tables(comparison)]
    lines = [line for table in tables for line in (*table_lines(table), "")]
    if result := next((entry.result for entry in comparison.entries if entry.result), None):
        lines += skipped_lines(result)
    print_lines([*lines, *wrapped(findings(comparison))])


def wrapped(sentences: Iterable[str]) -> list[str]:
    """A command or a file name must survive being copied, so no word is broken."""
    wrapper = textwrap.TextWrapper(LINE_WIDTH, subsequent_indent="  ", break_long_words=False, break_on_hyphens=False)
    return [line for sentence in sentences for line in wrapper.wrap(sentence)]


def class_changes(comparison: Comparison, difference: Difference) -> list[Row]:
    """For each class with labels, its headline scores as (baseline, this model); the greatest loss first."""
    baseline = comparison.baseline.scores
    columns = _class_headlines(baseline.shapes)
    rows = [
        {key: row[key] for key in ("class", "name", "labels")} | {name: (row[name], now[name]) for name in columns}
        for row, now in baseline.classes_beside(difference.entry.scores)
    ]
    return sorted(rows, key=lambda row: min(row[column][1] - row[column][0] for column in columns))


def models_table(comparison: Comparison) -> SummaryTable:
    baseline, entries = comparison.baseline.scores, comparison.entries
    coco = {name: _COCO_TITLES.get(name, "COCO AP") for name in baseline.coco_ap}
    header = ["Model", "From", "Engine", "Input", *table_titles(baseline.shapes).values(), *coco.values()]
    rows = [
        [
            entry.name,
            _origin(entry),
            " ".join(entry.scores.runtime) or "-",
            entry.input_size,
            *(f"{value:.3f}" for value in entry.metrics.values()),
            *(
                f"{entry.scores.coco_ap[name]:.3f}" if has_same_coco_rules(baseline, entry.scores) else "-"
                for name in coco
            ),
            "-" if entry.latency_ms is None else f"{entry.latency_ms:.1f}",
            f"{entry.size_bytes / 1e6:.1f}" if entry.size_bytes else "-",
        ]
        for entry in entries
    ]
    columns = zip([*header, "Latency ms", "Size MB"], *rows, strict=True)
    titles, *shown = zip(*(column for column in columns if not set(column[1:]) <= _NOTHING), strict=True)
    return SummaryTable(f"Scores on {baseline.image_count} images", titles, shown)


def _origin(entry: Entry) -> str:
    created = entry.scores.data.get("created")
    return f"run of {created[:10]}" if entry.source == "run" and created else entry.source


def change_table(comparison: Comparison, baseline_name: str) -> SummaryTable:
    shapes = comparison.baseline.scores.shapes
    titles, is_paired = table_titles(shapes), any(each.has_intervals for each in comparison.differences)
    header = ["Model", "Score", "Change", *(["95% interval", ""] if is_paired else [])]
    rows = [
        [difference.entry.name, titles[name], *_interval_cells(change)][: len(header)]
        for difference in comparison.differences
        for name, change in difference.metrics.items()
    ]
    title = f"Change from {baseline_name}{', with a paired bootstrap over images' if is_paired else ''}"
    note = "P and R trade off: each model's are read where its own F1 peaks"
    return SummaryTable(title, header, rows, note if shapes[0].located else "")


def _interval_cells(change: Interval) -> list[str]:
    if math.isnan(change.low):
        return ["-" if math.isnan(change.value) else _signed(change.value), "-", ""]
    return [_signed(change.value), f"{_signed(change.low)} to {_signed(change.high)}", _direction(change)]


def _signed(change: float, decimals: int = 4) -> str:
    """Adding zero takes the minus off a change that rounds to nothing."""
    return f"{round(change, decimals) + 0.0:+.{decimals}f}"


def _direction(change: Interval) -> str:
    if not change.excludes_zero or abs(change.value) < ROUNDING_NOISE:
        return "within noise"
    return "higher" if change.value > 0 else "lower"


def slice_tables(comparison: Comparison) -> Iterator[SummaryTable]:
    """The headline scores of each slice."""
    shapes = comparison.baseline.scores.shapes
    titles, names = table_titles(shapes), headlines(shapes)
    header = ["Slice", "Model", "Images", "Labels", "Score", "Baseline", "Now", "Change", "95% interval", ""]
    rows: list[list[Any]] = [
        [
            *(each.name, difference.entry.name, each.images, each.labels, titles[name]),
            *(_pair(each.baseline[name], each.baseline[name] + each.metrics[name].value)[:2] if each.labels else "--"),
            *_interval_cells(each.metrics[name]),
        ]
        for difference in comparison.differences
        for each in sorted(difference.slices, key=lambda each: each.metrics[names[0]].value if each.labels else 2)
        for name in names
    ]
    if rows:
        note = f"An interval needs {FEWEST_FOR_INTERVAL} images with labels, and models or saved predictions to compare"
        lacks_intervals = any(row[-2] == "-" for row in rows)
        yield SummaryTable("Slices, the greatest loss first", header, rows, note if lacks_intervals else "")


def class_tables(comparison: Comparison) -> Iterator[SummaryTable]:
    columns = _class_headlines(comparison.baseline.scores.shapes)
    header = ["Class", "Labels", *(title for score in columns.values() for title in (score, "now", "Change"))]
    for difference in comparison.differences:
        changes = class_changes(comparison, difference)
        shown = changes if comparison.settings.verbose or len(changes) < CLASS_ROWS_BELOW else changes[:CLASSES_SHOWN]
        rows = [
            [row["name"], row["labels"], *(cell for name in columns for cell in _pair(*row[name]))] for row in shown
        ]
        hidden = f"{len(changes) - len(shown)} more with --verbose" if len(shown) < len(changes) else ""
        title = f"Classes from {comparison.baseline.name} to {difference.entry.name}, the greatest loss first"
        yield SummaryTable(title, header, rows, hidden)


def _pair(before: float, after: float) -> list[str]:
    return [f"{before:.3f}", f"{after:.3f}", _signed(after - before, 3)]


def detections_tables(comparison: Comparison) -> Iterator[SummaryTable]:
    """One table, unless no labels can be paired."""
    point = next((changes for each in comparison.differences for changes in each.changes.values()), None)
    if point is None:
        return
    counts = {"kept": "Kept", "lost": "Lost", "gained": "Gained"}
    title = "Images classified correctly" + ("" if point.confidence is None else f" at confidence {point.confidence:g}")
    if point.iou is not None:
        counts |= {"new_false_alarms": "New false alarms", "dropped_false_alarms": "Dropped false alarms"}
        title = f"Labels found at confidence {point.confidence:g} and IoU {point.iou:g}"
    rows: list[list[Any]] = [
        [difference.entry.name, shape, *map(changes.total, counts)]
        for difference in comparison.differences
        for shape, changes in difference.changes.items()
    ]
    yield SummaryTable(title, ["Model", "By", *counts.values()], rows, "compare.json lists the images that changed")


def layer_tables(comparison: Comparison) -> Iterator[SummaryTable]:
    for entry, layers in [(each.entry, each.layers) for each in comparison.differences if each.layers]:
        rows = [
            [
                each.tensor,
                f"{each.cosine:.5f}",
                f"{each.euclidean:.5f}",
                "exact" if each.sqnr_db == math.inf else f"{each.sqnr_db:.1f}",
                "<- first below" if each is layers.first_below else "" if each.meets(layers.tolerance) else "below",
            ]
            for each in layers.tensors
        ]
        title = f"Tensors of {entry.name} on {layers.images} images; tolerance {layers.tolerance}"
        yield SummaryTable(title, ["Tensor", "Cosine", "Euclidean", "SQNR dB", ""], rows)


def findings(comparison: Comparison) -> list[str]:
    """What the figures point at, then the gates."""
    return [*finding_lines(comparison), *gate_lines(comparison)]


def finding_lines(comparison: Comparison, with_shown: bool = False) -> Iterator[str]:
    """`with_shown` repeats the findings that were printed when they were made."""
    baseline = comparison.baseline
    yield from _own_findings(baseline, (), with_shown)
    for difference in comparison.differences:
        entry, name = difference.entry, difference.entry.name
        if difference.layers:
            yield f"{name}: {_layer_finding(difference.layers)}"
        yield from (f"{name}: {cause.evidence} {cause.remedy}" for cause in difference.causes)
        yield from (own := list(_own_findings(entry, difference.causes, with_shown)))
        yield from (f"{name}: {note.message}" for note in difference.notes)
        lower = any(_direction(difference.metrics[score]) == "lower" for score in headlines(entry.scores.shapes))
        if lower and baseline.is_model and entry.is_model and not (difference.causes or own):
            hint = "" if difference.layers else "; --layers shows where the tensors part"
            yield f"{name}: It scores lower, but shows none of the usual faults{hint}."


def gate_lines(comparison: Comparison) -> Iterator[str]:
    for difference in comparison.differences:
        for verdict in difference.verdicts:
            outcome = "passed" if verdict.passed else "FAILED"
            yield f"Gate {outcome}: {difference.entry.name} {verdict.flag}: {verdict.reason}"


def _own_findings(entry: Entry, causes: Sequence[Cause], with_shown: bool) -> Iterator[str]:
    """What the model's run found by itself, unless the comparison has said it with better evidence."""
    said = {cause.code for cause in causes} | ({"near-zero-score"} if causes else set())
    unsaid = [each for each in entry.findings if each.code not in said and (with_shown or not each.shown)]
    return (f"{entry.name}: {each.message}" for each in unsaid)


def _layer_finding(layers: Layers) -> str:
    def described(each: Similarity) -> str:
        return f"`{each.tensor}` (cosine {each.cosine:.4f}, Euclidean {each.euclidean:.4f})"

    worst = min(layers.tensors, key=lambda each: -math.inf if math.isnan(each.euclidean) else each.euclidean)
    if layers.first_below is None:
        return f"Every tensor reaches {layers.tolerance}; the least alike is {described(worst)}."
    first = f"The first tensor below {layers.tolerance} is {described(layers.first_below)}"
    return f"{first}." if worst is layers.first_below else f"{first}; the least alike is {described(worst)}."


def _class_headlines(shapes: Sequence[Shape]) -> dict[str, str]:
    """The title of each shape's main column in the table of classes, by its name."""
    return {shape.prefix + shape.headline[1]: figure_title(shape, shape.headline[1]) for shape in shapes}


def table_lines(table: SummaryTable) -> Iterator[str]:
    rows: list[Sequence[str]] = [table.header, *([str(cell) for cell in row] for row in table.rows)]
    first, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
    yield table.title
    for name, *cells in rows:
        yield "  ".join(["", name.ljust(first), *map(str.rjust, cells, widths)]).rstrip()
    if table.note:
        yield f"  ({table.note})"
