"""A result's scores by name, overall and per class: what results.json, the CSV, the gates and the report all show."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from yolo_eval.core.records import Ints
from yolo_eval.core.result import ClassAP, CocoScores, Confusion, Counts, Result

Row = dict[str, Any]
OBJECT_SIZES = ("small", "medium", "large")
_WHOLE_MATRIX_CLASSES = 2000


class Scored(NamedTuple):
    """All that a result holds on boxes, or on masks."""

    name: str  # "boxes" or "masks"
    prefix: str  # of its figures' names
    title: str  # "Box" or "Mask" where the result has masks, else nothing
    scores: ClassAP
    counts: Counts | None
    coco: CocoScores | None
    other_ious: ClassAP | None


def scored_shapes(result: Result) -> Iterator[Scored]:
    for name, prefix, title, scores, counts, iou_type in (
        ("boxes", "", "" if result.masks is None else "Box", result.boxes, result.counts, "bbox"),
        ("masks", "mask_", "Mask", result.masks, result.mask_counts, "segm"),
    ):
        if scores is not None:
            yield Scored(name, prefix, title, scores, counts, result.coco.get(iou_type), result.other_ious.get(name))


def iou_suffix(iou: float) -> str:
    """How a threshold appears in a figure's name: 0.75 in `map75`, 0.125 in `map12.5`."""
    return f"{iou * 100:.5g}"


def number(value: Any) -> float | None:
    """`value` as a plain float, with None for "no value"."""
    return float(value) if value is not None and math.isfinite(value) else None


def rates(counts: Ints) -> dict[str, float | None]:
    """Precision, recall and F1 of a TP, FP and FN; None where there is nothing to divide by."""
    hits, false_alarms, misses = counts.tolist()
    wholes = {"precision": hits + false_alarms, "recall": hits + misses, "f1": hits + (false_alarms + misses) / 2}
    return {name: hits / whole if whole else None for name, whole in wholes.items()}


def _ap_at_ious(scored: Scored) -> dict[str, Any]:
    """Each labelled class's AP at 0.5, 0.75 and the thresholds of --eval-ious, by suffix."""
    usual = dict(zip(map(iou_suffix, scored.scores.ious), scored.scores.ap.T, strict=True))
    columns = {"50": usual["50"], "75": usual["75"], "50_95": scored.scores.ap.mean(axis=1)}
    if scored.other_ious is not None:
        columns.update(zip(map(iou_suffix, scored.other_ious.ious), scored.other_ious.ap.T, strict=True))
    return columns


def overall_figures(result: Result) -> dict[str, float]:
    """The table's `all` row, then mean F1 and the mAP at further thresholds."""
    figures = dict(result.metrics)
    for scored in scored_shapes(result):
        columns = {"f1": scored.scores.f1} | {f"map{suffix}": ap for suffix, ap in _ap_at_ious(scored).items()}
        for name, column in columns.items():
            figures.setdefault(scored.prefix + name, column.mean() if len(column) else 0)
    return {name: float(value) for name, value in figures.items()}


def _shape_columns(scored: Scored, class_count: int) -> dict[str, list[Any]]:
    scores = scored.scores
    best_f1 = scores.f1_curve.max(axis=1)
    best_confidence = scores.f1_curve.argmax(axis=1) / (scores.f1_curve.shape[1] - 1)
    labelled = {"precision": scores.precision, "recall": scores.recall, "f1": scores.f1}
    labelled |= {f"ap{suffix}": ap for suffix, ap in _ap_at_ious(scored).items()}
    labelled |= {"best_f1": best_f1, "best_f1_confidence": np.where(best_f1 > 0, best_confidence, np.nan)}

    columns: dict[str, list[Any]] = {}
    if scored.counts is not None:
        columns.update(zip(("tp", "fp", "fn"), scored.counts.per_class.T.tolist(), strict=True))
    for name, values in labelled.items():
        column = np.full(class_count, np.nan)
        column[scores.classes] = values
        columns[name] = list(map(number, column))
    if scored.coco is not None:
        for size in OBJECT_SIZES:
            columns[f"ap_{size}"] = list(map(number, scored.coco.class_ap[size]))
    return {scored.prefix + name: column for name, column in columns.items()}


def _detector_rows(result: Result) -> list[Row]:
    class_count = len(result.names)
    labels = np.zeros(class_count, int)
    columns: dict[str, list[Any]] = {}
    for scored in scored_shapes(result):
        labels[scored.scores.classes] = scored.scores.labels
        columns |= _shape_columns(scored, class_count)
    for scored in scored_shapes(result):
        each = list(map(rates, scored.counts.per_class)) if scored.counts else []
        columns |= {f"{scored.prefix}point_{name}": [row[name] for row in each] for name in (each[0] if each else ())}
    rows = (
        {"class": index, "name": name, "labels": int(labels[index])} | {key: columns[key][index] for key in columns}
        for index, name in enumerate(result.names)
    )
    return [row for row in rows if row["labels"] or row.get("fp") or row.get("mask_fp")]


def _classifier_rows(result: Result) -> list[Row]:
    assert result.accuracy is not None
    accuracy = result.accuracy
    top = dict(zip(accuracy.classes.tolist(), zip(accuracy.top1, accuracy.top5, strict=True), strict=True))
    return [
        {
            "class": index,
            "name": result.names[index],
            "labels": labels,
            "tp": hits,
            "fp": predicted - hits,
            "fn": labels - hits,
            "precision": hits / predicted if predicted else None,
            "recall": hits / labels if labels else None,
            "f1": 2 * hits / (labels + predicted),
            "top1": float(top[index][0]) if index in top else None,
            "top5": float(top[index][1]) if index in top else None,
        }
        for index, (hits, predicted, labels) in enumerate(result.confusion.totals().T.tolist())
        if labels or predicted
    ]


def class_rows(result: Result) -> list[Row]:
    """A row for each class that has labels or false positives. A score that needs labels is None without them."""
    return _classifier_rows(result) if result.kind == "classify" else _detector_rows(result)


def image_count(result: Result) -> int:
    return len(result.records) + len(result.class_records)


def background_count(result: Result) -> int:
    """How many of the scored images have no labels."""
    return sum(not len(record.labels) for record in result.records)


def matrix_names(result: Result) -> list[str]:
    """The names of the confusion matrix's rows, and of its columns."""
    background = "no object" if "background" in map(str.lower, result.names) else "background"
    return [*result.names] + [background] * (result.kind != "classify")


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
