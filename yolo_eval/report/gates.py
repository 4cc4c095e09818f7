"""`--fail-under`: conditions on a score, written `METRIC=MINIMUM` or `CLASS:METRIC=MINIMUM`."""

import math
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from yolo_eval.core.errors import InputError
from yolo_eval.core.result import Gate, Result
from yolo_eval.core.settings import Kind
from yolo_eval.report.figures import OBJECT_SIZES, Row, class_rows, iou_suffix, overall_figures, rates, scored_shapes

EVERY_CLASS = "*"
_SIZED_AP = [f"ap_{size}" for size in OBJECT_SIZES]
_COCO_FIGURE = re.compile(r"(bbox|segm|keypoints)_(a[pr](50|75|_small|_medium|_large)?|ar_?\d+)")


class _Condition(NamedTuple):
    classes: list[int] | None  # None: overall; empty: every class with labels
    metric: str
    minimum: float


def _metrics(kind: Kind, eval_ious: Sequence[float], *, per_class: bool) -> list[str]:
    if kind == "classify":
        return ["top1", "top5"] + ["precision", "recall", "f1"] * per_class
    names = ["precision", "recall", "f1", "map50", "map75", "map50_95"]
    names += [f"map{iou_suffix(iou)}" for iou in eval_ious] + ["best_f1", *_SIZED_AP] * per_class
    return names + [f"mask_{name}" for name in names] * (kind == "segment")


def _find_classes(text: str, wanted: str, names: Sequence[str]) -> list[int]:
    for spellings in (names, map(str, range(len(names)))):
        if found := [index for index, name in enumerate(spellings) if name == wanted]:
            return found
    if wanted == EVERY_CLASS:
        return []
    shown = ", ".join(names[:10]) + (" ..." if len(names) > 10 else "")
    raise InputError(f"--fail-under {text}: no class is called {wanted!r}; the classes are {shown}")


def _parse(text: str, kind: Kind, names: Sequence[str], eval_ious: Sequence[float]) -> _Condition:
    subject, equals, minimum = text.rpartition("=")  # from the right: a class name may hold either sign
    class_name, colon, metric = subject.rpartition(":")
    if not equals or not re.fullmatch(r"\s*(\d+\.?\d*|\.\d+)([eE]-?\d+)?\s*", minimum) or float(minimum) > 1:
        raise InputError(f"--fail-under {text}: write METRIC=X or CLASS:METRIC=X with X from 0 to 1, as in map50=0.5")
    metric = re.sub(r"^(mask_)?ap(?=\d)", r"\1map", metric.strip().lower().replace("-", "_"))
    known = _metrics(kind, eval_ious, per_class=bool(colon))
    has_coco = kind != "classify" and not colon
    is_coco = has_coco and _COCO_FIGURE.fullmatch(metric) and (kind == "segment" or not metric.startswith("segm"))
    if metric not in known and not is_coco:
        coco = ", or a COCO figure such as bbox_ap or bbox_ap_small" if has_coco else ""
        raise InputError(f"--fail-under {text}: unknown metric {metric!r}; choose from {', '.join(known)}{coco}")
    return _Condition(_find_classes(text, class_name, names) if colon else None, metric, float(minimum))


def validate_gates(
    fail_under: Sequence[str], kind: Kind, names: Sequence[str], eval_ious: Sequence[float] = ()
) -> None:
    """Refuse a mistyped gate before the run has cost anything."""
    for text in fail_under:
        _parse(text, kind, names, eval_ious)


def _at_chosen_point(result: Result, metric: str) -> bool:
    """With --at-conf or --at-iou, a gate asks about that point and not about the table's, where F1 peaks."""
    chosen = result.settings.at_conf is not None or result.settings.at_iou is not None
    return chosen and result.counts is not None and metric.removeprefix("mask_") in ("precision", "recall", "f1")


def gated_point(result: Result, metric: str) -> str:
    """The words that follow a gate's metric where it is read at a chosen point."""
    counts = result.mask_counts if metric.startswith("mask_") else result.counts
    return (
        f" at confidence {counts.conf:g} and IoU {counts.iou:g}" if counts and _at_chosen_point(result, metric) else ""
    )


def gated_figures(result: Result) -> dict[str, float | None]:
    """Every overall figure that a gate may name."""
    figures = {f"{shape}_{name}": value for shape, of in result.coco.items() for name, value in of.figures.items()}
    figures |= overall_figures(result)
    for scored in scored_shapes(result):
        if scored.counts and _at_chosen_point(result, "recall"):
            figures |= {scored.prefix + name: rate for name, rate in rates(scored.counts.per_class.sum(axis=0)).items()}
    return figures


def _values(condition: _Condition, result: Result, rows: dict[int, Row]) -> Iterator[tuple[str, float | None]]:
    metric = condition.metric
    if condition.classes is None:
        yield metric, gated_figures(result).get(metric)
        return
    classes = condition.classes or [index for index, row in rows.items() if row["labels"]]
    column = (
        re.sub(r"^(mask_)?", r"\1point_", metric) if _at_chosen_point(result, metric) else metric.replace("map", "ap")
    )
    for index in classes:
        yield f"{result.names[index]}:{metric}", rows.get(index, {}).get(column)
    if not classes:
        yield f"{EVERY_CLASS}:{metric}", None


def check_gates(result: Result) -> list[Gate]:
    """How each gate came out. A score without a value, such as that of a class with no labels, fails its gate."""
    settings = result.settings
    conditions = [_parse(text, result.kind, result.names, settings.eval_ious) for text in settings.fail_under]
    rows = {row["class"]: row for row in class_rows(result)} if conditions else {}
    return [
        Gate(name, condition.minimum, math.nan if value is None else value, gated_point(result, condition.metric))
        for condition in conditions
        for name, value in _values(condition, result, rows)
    ]
