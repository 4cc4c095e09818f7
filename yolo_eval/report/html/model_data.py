"""One result as the data that the page's script draws."""

import dataclasses
from pathlib import PurePath
from typing import Any

import numpy as np

from yolo_eval.core.result import Result
from yolo_eval.metrics.bootstrap import score_intervals
from yolo_eval.metrics.error_costs import error_costs
from yolo_eval.report.figures import class_rows, image_count, most_confused, scored_shapes
from yolo_eval.report.html.gallery import lowest_step
from yolo_eval.report.html.verdicts import Verdicts
from yolo_eval.report.table import qualifying_lines
from yolo_eval.report.text import printable

_MATRIX_CLASSES = 100
_CURVE_STRIDE = 9  # of the 1,000 points, keeping both ends


def model_data(name: str, result: Result, verdicts: Verdicts) -> dict[str, Any]:
    """Everything but the gallery."""
    class_count = len(result.names)
    data = result.settings.annotations or result.settings.data
    records = result.records
    costs = error_costs([record.detections for record in records], [record.labels for record in records])
    curves = {
        scored.name: dict(
            zip(
                map(str, scored.scores.classes),
                scored.scores.pr_curve[:, ::_CURVE_STRIDE].round(3).tolist(),
                strict=True,
            )
        )
        for scored in scored_shapes(result)
    }
    return {
        "name": printable(name),
        "dataset": printable(PurePath(data).name) if isinstance(data, str) else "",
        "kind": result.kind,
        "names": list(map(printable, result.names)),
        "imageCount": image_count(result),
        "labelCounts": np.bincount(verdicts.labels.columns["classes"], minlength=class_count).tolist(),
        "intervals": {key: dataclasses.asdict(interval) for key, interval in score_intervals(result).items()},
        "notes": list(map(printable, qualifying_lines(result))),
        "classes": [{key: row[key] for key in row if key != "name"} for row in class_rows(result)],
        "views": {
            view: {"changes": verdicts.count_changes(view), "curves": curves.get(view)} for view in verdicts.hits
        },
        "matrix": {
            "changes": verdicts.matrix_changes(),
            "shown": most_confused(result.confusion, _MATRIX_CLASSES).tolist(),
        },
        "iou": verdicts.iou,
        "start": verdicts.start,
        "lowestGalleryStep": lowest_step(verdicts),
        "errors": dataclasses.asdict(costs) if records else None,
    }
