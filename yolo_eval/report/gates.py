"""`--fail-under` and `--fail-over`: conditions on a figure, written `[CLASS:]METRIC[@SLICE]=LIMIT`."""

import functools
import math
import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from yolo_eval.core.errors import InputError
from yolo_eval.core.result import Counts, Gate, Result, Shape
from yolo_eval.datasets.files.reading import some
from yolo_eval.metrics.detection.shapes import iou_suffix
from yolo_eval.report.figures import (
    EVERY_CLASS,
    FALSE_ALARMS,
    class_rows,
    count_figures,
    figure_name,
    find_classes,
    overall_figures,
    point_in_words,
)

EVERY_SLICE = "*"
_RATES = ("precision", "recall", "f1")
_COCO_FIGURE = re.compile(r"(bbox|segm|keypoints)_(a[pr](50|75|_small|_medium|_large)?|ar_?\d+)")
_NUMBER = re.compile(r"\s*(\d+\.?\d*|\.\d+)([eE]-?\d{1,2})?\s*")


@dataclass(frozen=True)
class GateOptions:
    """Made by `settings.part(GateOptions)`."""

    fail_under: tuple[str, ...]
    fail_over: tuple[str, ...]
    at_conf: float | None
    eval_ious: tuple[float, ...]


class _Condition(NamedTuple):
    classes: list[int] | None  # None: overall; empty: every class
    metric: str
    slice_name: str | None
    minimum: float | None
    maximum: float | None


class _Parser:
    def __init__(
        self, options: GateOptions, shapes: Sequence[Shape], names: Sequence[str], slices: Collection[str]
    ) -> None:
        self._options, self._shapes, self._names, self._slices = options, shapes, names, slices

    def conditions(self) -> list[_Condition]:
        given = {"--fail-under": self._options.fail_under, "--fail-over": self._options.fail_over}
        return [self._parse(f"{flag} {text}", text, flag == "--fail-over") for flag in given for text in given[flag]]

    def _parse(self, place: str, text: str, is_upper: bool) -> _Condition:
        subject, equals, limit = text.rpartition("=")  # from the right: a name may hold any of the signs
        subject, slice_name = self._without_slice(place, subject)
        class_name, colon, typed = subject.rpartition(":")
        metric = figure_name(typed)
        if equals and metric.endswith(FALSE_ALARMS) != is_upper:
            raise InputError(f"{place}: --fail-over limits {FALSE_ALARMS}, and --fail-under every other figure")
        if not equals or not _NUMBER.fullmatch(limit) or (float(limit) > 1 and not is_upper):
            example = f"X from 0 up, as in {FALSE_ALARMS}=0.5" if is_upper else "X from 0 to 1, as in map50=0.5"
            raise InputError(f"{place}: write METRIC=X or CLASS:METRIC=X with {example}")
        known = [shape.prefix + name for shape in self._shapes for name in self._metrics(shape, bool(colon), is_upper)]
        if not known:
            raise InputError(f"{place} does not apply to a classifier without --at-conf or --thresholds")
        metric = next((name for name in known if name.replace("map", "ap") == metric), metric)  # as in classes.csv
        if slice_name is not None:  # the COCO figures are of the whole run
            known = [name for name in known if not name.endswith(("_small", "_medium", "_large"))]
        iou_types = {shape.iou_type for shape in self._shapes} - {None}
        has_coco = bool(iou_types) and not (colon or is_upper) and slice_name is None
        coco_figure = _COCO_FIGURE.fullmatch(metric) if has_coco else None
        if metric not in known and not (coco_figure and coco_figure[1] in iou_types):
            coco = ", or a COCO figure such as bbox_ap or bbox_ap_small" if has_coco else ""
            raise InputError(f"{place}: unknown metric {metric!r}; choose from {', '.join(known)}{coco}")
        classes = find_classes(place, class_name, self._names) if colon else None
        return _Condition(classes, metric, slice_name, *((None, float(limit)) if is_upper else (float(limit), None)))

    def _without_slice(self, place: str, subject: str) -> tuple[str, str | None]:
        splits = [(subject[: at.start()], subject[at.end() :].strip()) for at in re.finditer("@", subject)]
        for rest, name in splits:
            if self._slices and (name in self._slices or name == EVERY_SLICE):
                return rest, name
        if not splits or (subject.rpartition(":")[0] in self._names and "@" not in subject.rpartition(":")[2]):
            return subject, None
        if not self._slices:
            raise InputError(f"{place}: `@` names a slice, which needs --slice-by; the mAP at IoU 0.5 is map50")
        raise InputError(f"{place}: no slice is called {splits[-1][1]!r}; the slices are {some(self._slices, 10)}")

    def _metrics(self, shape: Shape, per_class: bool, is_upper: bool) -> list[str]:
        has_counts = shape.located or self._options.at_conf is not None
        if is_upper:
            return [FALSE_ALARMS] if has_counts else []
        other_ious = [f"map{iou_suffix(iou)}" for iou in self._options.eval_ious if shape.located]
        names = [*shape.table, *shape.more_figures, *other_ious, *(shape.class_figures if per_class else ())]
        return list(dict.fromkeys([*names, *(_RATES if has_counts else ())]))


def validate_gates(
    options: GateOptions,
    shapes: Sequence[Shape],
    names: Sequence[str],
    slices: Collection[str] = (),
    unscored: Collection[int] = (),
) -> None:
    """Refuse a mistyped gate before the run has cost anything. `unscored` are the classes left out or merged away."""
    for condition in _Parser(options, shapes, names, slices).conditions():
        for index in condition.classes or ():
            if condition.maximum is not None and index in unscored:  # it has no false alarms, so it would pass
                raise InputError(f"--fail-over names {names[index]}, which --classes or --class-map leaves unscored")


def _read_from_counts(result: Result) -> dict[str, tuple[str, Counts]]:
    """By the metric's name: that name without its shape's prefix, and the counts that it is read from.

    False alarms always are. P, R and F1 are the table's, where F1 peaks, unless the user chose another point.
    """
    chosen = result.settings.at_conf is not None or result.settings.at_iou is not None
    return {
        scored.shape.prefix + rate: (rate, scored.counts)
        for scored in result.shapes.values()
        for rate in (FALSE_ALARMS, *(_RATES if chosen else ()))
        if scored.counts
    }


def gated_point(result: Result, metric: str, class_index: int | None = None) -> str:
    """The words that follow a gate's metric where it is read from the counts."""
    point = _read_from_counts(result).get(metric)
    return f" at {point_in_words(point[1], class_index)}" if point else ""


def gated_figures(result: Result) -> dict[str, float | None]:
    """Every overall figure that a gate may name."""
    figures = {f"{shape}_{name}": value for shape, of in result.coco.items() for name, value in of.figures.items()}
    figures |= overall_figures(result)
    for metric, (rate, counts) in _read_from_counts(result).items():
        figures[metric] = count_figures(counts.per_class.sum(axis=0), len(result.records))[rate]
    return figures


class _Figures:
    """What gates read of a whole run, or of one slice."""

    def __init__(self, result: Result) -> None:
        self._result = result
        self._rows = {row["class"]: row for row in class_rows(result)}
        self._labelled = [index for index, row in self._rows.items() if row["labels"]]

    def values(self, condition: _Condition) -> Iterator[tuple[int | None, float | None]]:
        """For each class that the condition means, or for None. Only false alarms can be read without labels."""
        result, metric, needs_labels = self._result, condition.metric, condition.maximum is None
        skips_unlabelled = needs_labels and condition.slice_name == EVERY_SLICE
        if condition.classes is None:
            if self._labelled or not needs_labels or condition.slice_name is None:
                yield None, gated_figures(result).get(metric)
            return
        point = _read_from_counts(result).get(metric)
        for index in condition.classes or (self._labelled if needs_labels else list(self._rows) or [0]):
            if skips_unlabelled and index not in self._labelled:
                continue
            if point:
                yield index, count_figures(point[1].per_class[index], len(result.records))[point[0]]
            else:
                yield index, self._rows.get(index, {}).get(metric.replace("map", "ap"))


def check_gates(result: Result) -> list[Gate]:
    """How each gate came out. A score without a value, such as that of a class with no labels, fails its gate."""
    slices = {each.name: each.indices for each in result.slices}

    @functools.lru_cache(maxsize=32)
    def figures_of(slice_name: str | None) -> _Figures:
        return _Figures(result if slice_name is None else result.restricted_to(slices[slice_name]))

    def gate(condition: _Condition, index: int | None, slice_name: str | None, value: float | None) -> Gate:
        of_class = "" if condition.classes is None else f"{EVERY_CLASS if index is None else result.names[index]}:"
        name = of_class + condition.metric + ("" if slice_name is None else f"@{slice_name}")
        point = gated_point(result, condition.metric, index)
        return Gate(name, condition.minimum, math.nan if value is None else value, point, condition.maximum)

    gates = []
    parser = _Parser(result.settings.part(GateOptions), result.shape_definitions, result.names, slices)
    for condition in parser.conditions():
        meant = slices if condition.slice_name == EVERY_SLICE else [condition.slice_name]
        read = [
            gate(condition, index, name, value) for name in meant for index, value in figures_of(name).values(condition)
        ]
        gates += read or [gate(condition, next(iter(condition.classes or ()), None), condition.slice_name, None)]
    return gates
