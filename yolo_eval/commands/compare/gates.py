"""`--max-drop` and `--tolerance`."""

from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from yolo_eval.commands.compare.result import OUTPUT, Entry, Layers, SliceChange, Verdict
from yolo_eval.commands.compare.sources.checks import has_same_coco_rules
from yolo_eval.core.errors import InputError
from yolo_eval.core.result import Result, Shape
from yolo_eval.core.sampling import spread
from yolo_eval.datasets.files.reading import some
from yolo_eval.engine.diagnosis.trials import agreement
from yolo_eval.report.figures import figure_name, headlines, table_titles
from yolo_eval.report.gates import EVERY_SLICE, gated_figures, gated_point
from yolo_eval.report.symptoms import empty_boxes

_IMAGES_COMPARED, _LEAST_AGREEMENT = 200, 0.75
_ROUNDING = 1e-12  # 0.83 - 0.81 is not above 0.02


class Limit(NamedTuple):
    metric: str
    slice_name: str | None
    most: float
    implied: bool = False  # it holds only for a model whose short lists flatter its mAP


def drop_limits(
    max_drops: Sequence[tuple[str | None, float]], shapes: Sequence[Shape], slices: Collection[str]
) -> list[Limit]:
    """Each drop is of `[METRIC][@SLICE]`. One without a metric applies to the headline scores."""
    usual, table = headlines(shapes), list(table_titles(shapes))
    coco = [f"{shape.iou_type}_ap" for shape in shapes if shape.iou_type]
    limits = []
    for subject, most in max_drops:
        typed, at, name = (part.strip() for part in (subject or "").partition("@"))
        metric, known = figure_name(typed), table if at else table + coco
        if metric and metric not in known:
            raise InputError(
                f"--max-drop: these {'slices' if at else 'models'} have {', '.join(known)}, but no {typed}"
            )
        if at and not slices:
            raise InputError(f"--max-drop {subject}: `@` names a slice, which needs --slice-by")
        if at and name not in (*slices, EVERY_SLICE):
            raise InputError(f"--max-drop {subject}: no slice is called {name!r}; the slices are {some(slices, 10)}")
        limits += [Limit(each, name or None, most) for each in ([metric] if metric else usual)]
    of_headline = [limit for limit in limits if limit.metric == usual[0] and limit.slice_name is None]
    return limits + [Limit(name, None, limit.most, True) for limit in of_headline for name in coco[:1]]


def drop_verdicts(
    baseline: Entry, entry: Entry, slices: Sequence[SliceChange], limits: Sequence[Limit], at_point: bool
) -> Iterator[Verdict]:
    """`at_point`: the user chose where precision and recall are read."""
    is_flattered = any(finding.code == "limited-lists" for finding in entry.findings)
    has_coco = has_same_coco_rules(baseline.scores, entry.scores)
    for limit in limits:
        metric, point = limit.metric, gated_point(entry.result, limit.metric) if at_point and entry.result else ""
        if limit.implied and not (is_flattered and metric in entry.scores.coco_ap):
            continue
        if limit.slice_name is not None:
            for each in slices:
                if each.labels if limit.slice_name == EVERY_SLICE else each.name == limit.slice_name:
                    change = each.gated[metric] if point else each.metrics[metric].value
                    yield _verdict(f"{metric}@{each.name}{point}", change, limit.most)
        elif metric in entry.scores.coco_ap and not has_coco:
            yield Verdict("--max-drop", False, f"{metric} cannot be compared, since its truth or its cap differs")
        else:
            before, after = (
                gated_figures(side.result) if point and side.result else side.metrics | side.scores.coco_ap
                for side in (baseline, entry)
            )
            yield _verdict(metric + point, (after[metric] or 0) - (before[metric] or 0), limit.most)


def _verdict(subject: str, change: float, most: float) -> Verdict:
    """A figure without a value, such as that of a slice without labels, fails."""
    return Verdict(
        "--max-drop", -change <= most + _ROUNDING, f"{subject} changes by {change:+.6g}, and may drop by {most:g}"
    )


def layer_verdict(layers: Layers | None, baseline: Result, result: Result) -> Verdict:
    # The few confident rows weigh nothing among a head's thousands, so no similarity shows their loss.
    for cause in empty_boxes(result):
        return Verdict("--tolerance", False, cause.evidence)
    if layers is None:
        return Verdict("--tolerance", False, "no tensor could be compared")
    if layers.first_below:
        return Verdict("--tolerance", False, f"{layers.first_below.tensor} is below {layers.tolerance}")
    reason = f"all {len(layers.tensors)} tensors reach {layers.tolerance}"
    if any(each.tensor.startswith(OUTPUT) for each in layers.tensors):
        return Verdict("--tolerance", True, reason)
    # Finished boxes are no tensor to compare, and a fault may lie after the last layer.
    by_key = {record.sample.key: record for record in result.records}
    shown = spread(baseline.records, _IMAGES_COMPARED)
    alike = agreement(shown, [by_key[record.sample.key] for record in shown])
    least = min(layers.tolerance.euclidean, _LEAST_AGREEMENT)
    return Verdict("--tolerance", alike >= least, f"{reason}; its boxes agree to {alike:.0%}, and must to {least:.0%}")
