"""The figures that the page's script draws: all that covers every image of a run."""

import dataclasses
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import PurePath
from typing import Any

import numpy as np
import orjson

from yolo_eval.core.records import Ints
from yolo_eval.core.result import ClassAP, Result, Shape
from yolo_eval.report.decisions.tables import threshold_rows
from yolo_eval.report.decisions.thresholds import EXPECTED_ERRORS, FEWEST_CASES, parse_goals
from yolo_eval.report.figures import class_rows, matrix_names, most_confused
from yolo_eval.report.html.runs import Run
from yolo_eval.report.html.slices import slice_tables
from yolo_eval.report.html.verdicts import lowest_step, tally
from yolo_eval.report.table import gate_line, qualifying_lines
from yolo_eval.report.text import printable

_MOST_DRAWN_CLASSES = 100  # in the matrix, and as curves
_MOST_FAILED_GATES = 5  # the notes hold them all
_CURVE_STRIDE = 9  # of the 1,000 points, keeping both ends
_STEP_SIZES = (1, 5, 10, 50, 100)  # of the slider, in thousandths
_WIDEST_STEP_FOR_SLICES = 10  # rather than a coarser slider, some slices are no filters
_SHOWN_COLUMNS = re.compile(
    r"class|top[15]|(\w+_)?(precision|recall|ap(50|75|50_95|_small|_medium|_large)|best_f1_confidence)"
)


def model_data(runs: Sequence[Run], filters: Mapping[str, Ints], budget: int) -> tuple[dict[str, Any], list[Run]]:
    """The runs' figures with the finest slider that fits in `budget` bytes, and the runs at that slider's steps.

    All have the same steps, so that a confidence means the same under every model.
    """
    fixed = [_fixed_data(run) | slice_tables(run, runs) for run in runs]
    for thousandths in _STEP_SIZES:
        coarse = [dataclasses.replace(run, verdicts=run.verdicts.coarsened(thousandths)) for run in runs]
        first = coarse[0].verdicts
        data: dict[str, Any] = {
            "confidences": first.confidences.tolist(),
            "stepSize": thousandths / 1000,
            "start": first.start,
            "classSteps": None if first.class_steps is None else first.class_steps.tolist(),
            "lowestStoredStep": lowest_step(first),
            "support": {"fewestCases": FEWEST_CASES, "expectedErrors": EXPECTED_ERRORS},
            "models": [own | _counts(run, coarse[0]) for own, run in zip(fixed, coarse, strict=True)],
            "slices": [],
        }
        room = budget - len(orjson.dumps(data))
        slices = data["slices"] = list(_slice_counts(coarse, filters, room))
        has_enough = len(slices) == len(filters) or (thousandths >= _WIDEST_STEP_FOR_SLICES and room > budget / 4)
        if room >= 0 and has_enough:
            break
    return data, coarse


def _slice_counts(runs: Sequence[Run], filters: Mapping[str, Ints], budget: int) -> Iterator[dict[str, Any]]:
    for name, images in filters.items():
        counts = {"name": name, "models": [_counts(run, runs[0], images) for run in runs]}
        budget -= len(orjson.dumps(counts)) + 1
        if budget < 0:
            return
        yield counts


def _fixed_data(run: Run) -> dict[str, Any]:
    result, verdicts = run.result, run.verdicts
    data = result.settings.annotations or result.settings.data
    scores = (record.detections.columns["scores"] for record in result.records)
    failed = [gate_line(gate) for gate in result.gates if not gate.passed]
    alerts = [*(finding.message for finding in result.findings), *failed[:_MOST_FAILED_GATES]]
    rows = class_rows(result)
    columns = list(filter(_SHOWN_COLUMNS.fullmatch, rows[0] if rows else ()))
    return {
        "name": printable(run.name),
        "dataset": printable(PurePath(data).name) if isinstance(data, str) else "",
        "located": result.located,
        "names": list(map(printable, result.names)),
        "backgroundName": matrix_names(result)[-1] if result.located else "no answer",
        "intervals": {key: dataclasses.asdict(interval) for key, interval in result.intervals.items()},
        "alerts": list(map(printable, alerts)),
        "notes": list(map(printable, qualifying_lines(result))),
        "classes": [{key: row[key] for key in columns} for row in rows if row["labels"]],
        "views": list(verdicts.hits),
        "shapes": {shape.name: _shape(shape) for shape in result.shape_definitions},
        "curves": {name: _curves(scored.curves) for name, scored in result.shapes.items() if scored.curves},
        "matrixClasses": most_confused(result.confusion, _MOST_DRAWN_CLASSES).tolist(),
        "iou": verdicts.iou,
        "ownPoint": result.counts.conf if result.counts else 0,
        "wanted": _wanted(result),
        "lowestConfidence": min((float(each[-1]) for each in scores if len(each)), default=0),
        "plottedMatrix": {"confidence": result.confusion.conf, "iou": result.confusion.iou_thres},
        "errors": dataclasses.asdict(result.error_costs) if result.error_costs else None,
    }


def _wanted(result: Result) -> dict[str, Any] | None:
    """What --want asked for, and was answered."""
    if not result.thresholds:
        return None
    shape, goals = parse_goals(result.settings.want, result.shape_definitions)
    overall, *others = (row | {"name": None} for row in threshold_rows(result))
    rows = [overall, *(row for row in others if row["class"] is not None)]  # the page's slider has one confidence
    return {"view": shape.name, "goals": goals, "rows": rows}


def _shape(shape: Shape) -> dict[str, Any]:
    overlap = "OKS" if shape.iou_type == "keypoints" else "IoU"
    return {"prefix": shape.prefix, "title": shape.title, "outlined": shape.iou_type == "segm", "overlap": overlap}


def _curves(scores: ClassAP) -> dict[str, Any]:
    """Precision envelopes: their mean, and each class's unless there are too many to draw."""
    points = scores.pr_curve[:, ::_CURVE_STRIDE]
    drawn = zip(scores.classes, points, strict=True) if len(points) <= _MOST_DRAWN_CLASSES else ()
    return {
        "mean": points.mean(axis=0).round(3).tolist() if len(points) else [],
        "classes": {str(index): curve.round(3).tolist() for index, curve in drawn},
    }


def _counts(run: Run, baseline: Run, images: Ints | None = None) -> dict[str, Any]:
    """What the slider changes, on all images or on some. `kept` counts the labels that the baseline finds too.

    Those of some images hold only from the lowest stored step up.
    """
    chosen = np.arange(len(run.places)) if images is None else images
    changes = run.verdicts.changes if images is None else run.verdicts.of_images(run.places[images]).count()
    classes = baseline.verdicts.labels[chosen].columns["classes"]
    shared = () if run is baseline else run.verdicts.hits
    kept = {view: np.minimum(*(each.found_levels(view, chosen) for each in (run, baseline))) for view in shared}
    return {
        "imageCount": len(chosen),
        "labelCounts": np.bincount(classes, minlength=len(run.result.names)).tolist(),
        "changes": {name: each.tolist() for name, each in changes.items()},
        "kept": {view: tally(classes, levels).tolist() for view, levels in kept.items()},
    }
