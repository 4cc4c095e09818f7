"""Checking, before the model runs, what the user wants to be told afterwards."""

from collections.abc import Sequence

from yolo_eval.core.records import Sample
from yolo_eval.core.result import Shape
from yolo_eval.core.settings import Settings
from yolo_eval.report.decisions.class_confidences import with_thresholds_read
from yolo_eval.report.decisions.grouping import group_images
from yolo_eval.report.decisions.thresholds import parse_goals
from yolo_eval.report.gates import GateOptions, validate_gates


def with_requests_checked(
    settings: Settings,
    shapes: Sequence[Shape],
    names: Sequence[str],
    samples: Sequence[Sample],
    scored_as: Sequence[int] = (),
) -> Settings:
    """Refuse a bad slice, goal, threshold or gate, and return the settings to run with.

    `scored_as` holds the class that each class is scored as, or -1.
    """
    unscored = {} if settings.single_cls else {at: other for at, other in enumerate(scored_as) if other != at}
    settings = with_thresholds_read(settings, names, unscored)
    parse_goals(settings.want, shapes)
    validate_gates(settings.part(GateOptions), shapes, names, group_images(settings.slice_by, samples), unscored)
    return settings
