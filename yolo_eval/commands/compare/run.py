"""`compare`, from the settings to a `Comparison`."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack

from yolo_eval.commands.compare.causes import find_causes
from yolo_eval.commands.compare.changes import find_changes
from yolo_eval.commands.compare.models import Model, OpenModels
from yolo_eval.commands.compare.result import OUTPUT, Comparison, Difference, Layers, Tolerance, Verdict
from yolo_eval.core.console import warn
from yolo_eval.core.errors import InputError, OutputError, memory_failure
from yolo_eval.core.notices import first_time, showing_notices
from yolo_eval.core.result import Result, Shape
from yolo_eval.core.sampling import spread
from yolo_eval.core.settings import Settings
from yolo_eval.engine.diagnosis.trials import agreement
from yolo_eval.metrics.bootstrap import paired_difference
from yolo_eval.report.gates import gated_figures, gated_point
from yolo_eval.report.symptoms import empty_boxes

_IMAGES_COMPARED, _LEAST_AGREEMENT = 200, 0.75
_ROUNDING = 1e-12  # 0.83 - 0.81 is not above 0.02


def compare(
    settings: Settings,
    *,
    layers: bool = False,
    tolerance: Tolerance | None = None,
    max_drops: Sequence[tuple[str | None, float]] = (),
) -> Comparison:
    """Each of `settings.weights` against the first. A drop without a metric's name applies to the headline scores."""
    gated = bool(max_drops or tolerance)
    with ExitStack() as stack:
        stack.enter_context(showing_notices(first_time()))
        models = OpenModels(settings.replace(strict=settings.strict or gated, plots=False), stack)
        limits = _drop_limits(max_drops, models.task.shapes)
        baseline, *others = models.score()
        differences = []
        for model in others:
            metrics = paired_difference(baseline.result, model.result)
            similar = _layers(baseline, model, tolerance) if layers or tolerance else None
            changes, causes = find_changes(baseline.result, model.result), find_causes(baseline, model)
            # Where short lists flatter mAP, a drop without a name guards the COCO figure too.
            flattered = any(finding.code == "limited-lists" for finding in model.result.findings)
            coco_limits = [("bbox_ap", most) for metric, most in max_drops if flattered and not metric]
            verdicts = list(_drop_verdicts(baseline.result, model.result, limits + coco_limits))
            if tolerance:
                verdicts.append(_layer_verdict(similar, baseline.result, model.result))
            differences.append(Difference(model.entry, metrics, changes, causes, similar, verdicts))
    return Comparison(baseline.entry, differences)


def _drop_limits(max_drops: Sequence[tuple[str | None, float]], shapes: Sequence[Shape]) -> list[tuple[str, float]]:
    headlines = [shape.prefix + shape.headline[0] for shape in shapes]
    known = [shape.prefix + name for shape in shapes for name in shape.table]
    known += [f"{shape.iou_type}_ap" for shape in shapes if shape.iou_type]
    limits = [(name, most) for metric, most in max_drops for name in ([metric] if metric else headlines)]
    for name, _ in limits:
        if name not in known:
            raise InputError(f"--max-drop: these models have {', '.join(known)}, but no {name}")
    return limits


def _layers(baseline: Model, model: Model, tolerance: Tolerance | None) -> Layers | None:
    """The scores are worth showing even where the layers cannot be compared."""
    from yolo_eval.commands.compare.layers import compare_layers

    try:
        return compare_layers(baseline, model, tolerance)
    except (InputError, FloatingPointError) as error:
        if tolerance and (isinstance(error, OutputError) or memory_failure(error)):
            raise  # a full disk or a lack of memory is not the model's fault, and must not fail its gate
        warn(f"the layers of {baseline.entry.name} and {model.entry.name} cannot be compared: {error}")
        return None


def _drop_verdicts(baseline: Result, result: Result, limits: Sequence[tuple[str, float]]) -> Iterator[Verdict]:
    before, after = gated_figures(baseline), gated_figures(result)
    for name, most in limits:
        change = (after[name] or 0) - (before[name] or 0)
        reason = f"{name}{gated_point(result, name)} changes by {change:+.6g}, and may drop by {most:g}"
        yield Verdict("--max-drop", -change <= most + _ROUNDING, reason)


def _layer_verdict(layers: Layers | None, baseline: Result, result: Result) -> Verdict:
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
