"""`--want`: the confidence that gives a precision, a recall or a rate of false alarms, overall and for each class.

The report's script answers the same question, by the rules of `least_support` and `choose_step`.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from yolo_eval.core.errors import InputError
from yolo_eval.core.findings import Finding
from yolo_eval.core.records import Bools, Floats, Ints
from yolo_eval.core.result import Result, Shape
from yolo_eval.metrics.detection.ranking import rank_by_class
from yolo_eval.metrics.table import Table
from yolo_eval.report.figures import EVERY_CLASS, FALSE_ALARMS, count_figures, figure_name

OVERALL = "all"
FEWEST_CASES = 10
EXPECTED_ERRORS = 3  # n cases without an error show, at 95%, only that the rate of errors is below 3 / n
_STEPS = np.arange(1001) / 1000
_FIGURES = ("precision", "recall", FALSE_ALARMS)


@dataclass(frozen=True)
class Threshold:
    """A detection counts when its score is above `confidence`. That is None where `declined` says why there is none.

    Two are of no class. `all` gives every class one confidence. `*` gives one to the classes that have none of their
    own, and its counts are those of every class at its threshold, as `--thresholds` applies them.
    """

    index: int | None  # of the class
    name: str
    labels: int
    confidence: float | None
    counts: Mapping[str, Any]  # tp, fp, fn, precision, recall, f1, false_alarms_per_image; empty where declined
    declined: str | None


def least_support(figure: str, wanted: float) -> int:
    """How many cases must stand behind a goal: detections for a precision, labels for a recall, or else images."""
    error_rate = wanted if figure == FALSE_ALARMS else 1 - wanted
    return max(FEWEST_CASES, math.ceil(EXPECTED_ERRORS / error_rate - 1e-6))


def choose_step(goals: Mapping[str, float], hits: Ints, detected: Ints, labels: int, images: int) -> int | str:
    """The step that meets all `goals`, given the counts at each step of rising confidence; or why none is given.

    For a recall alone it is the highest step. Otherwise it is the step with the most hits, and the highest of those.
    Any goal but a recall needs `FEWEST_CASES` detections, since a model that says nothing raises no false alarm.
    """
    if not labels:
        return "no labels"
    for figure, cases, unit in (("recall", labels, "labels"), (FALSE_ALARMS, images, "images")):
        if figure in goals and cases < (needed := least_support(figure, goals[figure])):
            return f"too few {unit}: {cases}, and it takes {needed}"
    only_recall = set(goals) == {"recall"}
    needed = least_support("precision", goals.get("precision", 0))
    supported = detected >= (0 if only_recall else needed)
    if not supported.any():
        return f"too few detections: {detected.max()}, and it takes {needed}"
    meets = _meets(goals, figures := _figures(hits, detected, labels, images)) & (hits > 0)
    if len(steps := np.flatnonzero(meets & supported)):
        return int(steps[-1] if only_recall else steps[hits[steps] == hits[steps[0]]][-1])
    if meets.any():
        return f"too few detections: met by {detected[meets].max()}, and it takes {needed}"
    if len(goals) > 1 or FALSE_ALARMS in goals:
        return "out of reach"
    [figure] = goals
    return f"out of reach: the best {figure} is {math.floor(figures[figure][supported].max() * 1000) / 1000:.3f}"


def _figures(hits: Ints, detected: Ints, labels: int, images: int) -> dict[str, Floats]:
    precision = hits / np.maximum(detected, 1)
    return {"precision": precision, "recall": hits / labels, FALSE_ALARMS: (detected - hits) / images}


def _meets(goals: Mapping[str, float], figures: Mapping[str, Any]) -> Bools:
    met = [figures[name] <= goal if name == FALSE_ALARMS else figures[name] >= goal for name, goal in goals.items()]
    return np.all(met, axis=0)


def parse_goals(want: Sequence[str], shapes: Sequence[Shape]) -> tuple[Shape, dict[str, float]]:
    """The shape that the goals are about, and each wanted value by its figure's name without the prefix."""
    known = {shape.prefix + figure: (shape, figure) for shape in shapes for figure in _FIGURES}
    about, goals = None, {}
    for text in want:
        name, _, number = text.partition("=")
        if figure_name(name) not in known:
            raise InputError(f"--want {text}: write FIGURE=X, as in precision=0.9, with one of {', '.join(known)}")
        shape, figure = known[figure_name(name)]
        if figure in goals or (about and about is not shape):
            raise InputError(
                f"--want {text}: the goals are met at one confidence, so name each once, all for one shape"
            )
        about, goals[figure] = shape, _wanted(text, figure, number)
    return about or shapes[0], goals


def _wanted(text: str, figure: str, number: str) -> float:
    with suppress(ValueError):
        if 1e-9 < float(number) < (math.inf if figure == FALSE_ALARMS else 1):
            return float(number)
    allowed = "above 0" if figure == FALSE_ALARMS else "above 0 and below 1"
    raise InputError(f"--want {text}: give a number {allowed}; no set of images can show that a model never errs")


def find_thresholds(result: Result) -> list[Threshold]:
    """`all`, then each class that has labels, and last `*` if `all` and any class have a confidence."""
    if not result.settings.want:
        return []
    shape, goals = parse_goals(result.settings.want, result.shape_definitions)
    detections = Table.of([record.detections for record in result.records], "scores", "classes").objects
    label_classes = Table.of([record.labels for record in result.records], "classes").objects.classes
    scores, found_by = detections.columns["scores"], result.shapes[shape.name].found_by
    is_hit = np.zeros(len(scores), bool)
    is_hit[found_by[found_by >= 0]] = True

    images = len(result.records)

    def tally(rows: Ints | slice) -> Ints:
        """The hits and the detections above each step."""
        own = scores[rows]
        return np.stack([_count_above(own[is_hit[rows]]), _count_above(own)])

    def threshold(index: int | None, name: str, labels: int, counts: Ints, step: int | str) -> Threshold:
        if isinstance(step, str):
            return Threshold(index, name, labels, None, {}, step)
        hits, detected = counts[:, step]
        figures = count_figures(np.array([hits, detected - hits, labels - hits]), images)
        return Threshold(index, name, labels, float(_STEPS[step]), figures, None)

    classes, label_counts = np.unique(label_classes, return_counts=True)
    by_class = rank_by_class(np.arange(len(scores), dtype=np.int32), detections.classes, classes)
    total, together = len(label_classes), tally(slice(None))
    overall = choose_step(goals, together[0], together[1], total, images)
    found = [threshold(None, OVERALL, total, together, overall)]
    for index, labels, counts in zip(classes.tolist(), label_counts.tolist(), map(tally, by_class), strict=True):
        step = choose_step(goals, counts[0], counts[1], labels, images)
        found.append(threshold(index, result.names[index], labels, counts, step))
        if not isinstance(step, str):  # this class now stays at its own step
            together += counts[:, [step]] - counts
    if isinstance(overall, str) or all(each.declined for each in found[1:]):
        return found
    # The classes that are left are mostly the weak ones, so the overall confidence moves as far as the goal needs.
    steps = np.flatnonzero(_meets(goals, _figures(together[0], together[1], total, images)))
    nearest = int(steps[np.abs(steps - overall).argmin()]) if len(steps) else overall
    return [*found, threshold(None, EVERY_CLASS, total, together, nearest)]


def unmet_goal(result: Result) -> Iterator[Finding]:
    """Each class may meet a goal that all of them together miss, above all since their false alarms add up."""
    if not result.thresholds:
        return
    overall, together = result.thresholds[0], result.thresholds[-1]
    shape, goals = parse_goals(result.settings.want, result.shape_definitions)
    if together.index is None and together.counts and not _meets(goals, together.counts):
        reached = " and ".join(f"{shape.prefix}{name} {together.counts[name]:.3f}" for name in goals)
        yield Finding(
            "thresholds-miss-goal",
            f"Each class's threshold meets the goal for that class alone. Together, as --thresholds applies them, they "
            f"give {reached}. To meet it over all classes, use --at-conf {overall.confidence:g} instead.",
        )


def _count_above(scores: Floats) -> Ints:
    """How many lie above each step. The counts of a run compare in the scores' own precision, so this does too."""
    return len(scores) - np.searchsorted(np.sort(scores), _STEPS.astype(scores.dtype), "right")
