"""`compare`, from the settings to a `Comparison`."""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack

from yolo_eval.commands.compare.causes import find_causes
from yolo_eval.commands.compare.changes import UNALIGNED, find_changes, score_changes
from yolo_eval.commands.compare.entries import Entries
from yolo_eval.commands.compare.gates import drop_limits, drop_verdicts, layer_verdict
from yolo_eval.commands.compare.models import Model
from yolo_eval.commands.compare.result import Comparison, Difference, Entry, Layers, Tolerance
from yolo_eval.commands.compare.slices import slice_changes
from yolo_eval.commands.compare.sources.checks import reservations
from yolo_eval.commands.compare.sources.source import Given, identify_sources
from yolo_eval.core.console import warn
from yolo_eval.core.errors import InputError, OutputError, memory_failure
from yolo_eval.core.findings import Finding
from yolo_eval.core.notices import first_time, showing_notices
from yolo_eval.core.settings import Settings
from yolo_eval.report.symptoms import USUAL_CONFIDENCE


def compare(
    settings: Settings,
    given: Sequence[Given] | Mapping[str, Given] | None = None,
    sizes: Sequence[int] = (),
    *,
    layers: bool = False,
    tolerance: Tolerance | None = None,
    max_drops: Sequence[tuple[str | None, float]] = (),
) -> Comparison:
    """Each of `given`, or else of `settings.weights`, against the first. `sizes` gives each model its own."""
    sources = identify_sources(settings.weights if given is None else given, sizes)
    layer_flag = "--tolerance" if tolerance else "--layers" if layers else None
    if layer_flag and (len(set(sizes)) > 1 or not all(each.is_model for each in sources)):
        raise InputError(f"{layer_flag} does not apply unless all are models, at one size")
    if settings.at_iou is not None and settings.at_conf is None:  # or each would be read where its own F1 peaks
        settings = settings.replace(at_conf=USUAL_CONFIDENCE)
    with showing_notices(first_time()), ExitStack() as stack:
        opened = Entries(sources, settings, stack, strict=bool(max_drops or tolerance))
        names_slice = any("@" in (subject or "") for subject, _ in max_drops)
        limits = drop_limits(max_drops, opened.shapes, opened.slice_names() if names_slice else ())
        at_point = settings.at_conf is not None
        (baseline, *others), models = opened.score()
        differences = []
        for entry in others:
            model, similar = models.get(entry.name), None
            slices = slice_changes(baseline, entry, settings.slice_by)
            verdicts = list(drop_verdicts(baseline, entry, slices, limits, at_point))
            if layer_flag and model:
                similar = _layers(models[baseline.name], model, tolerance)
                verdicts += [layer_verdict(similar, models[baseline.name].result, model.result)] if tolerance else []
            metrics, changes = score_changes(baseline, entry), find_changes(baseline, entry, settings.at_conf)
            if settings.report and not changes:
                raise InputError(f"--report cannot pair the labels of {baseline.name} and {entry.name}: {UNALIGNED}")
            causes = find_causes(baseline, entry, model)
            difference = Difference(entry, metrics, changes, causes, similar, verdicts, slices)
            notes = [*reservations(baseline, entry), *_missing(baseline, difference)]
            differences.append(dataclasses.replace(difference, notes=notes))
    return Comparison(baseline, differences, settings=settings)


def _missing(baseline: Entry, difference: Difference) -> Iterator[Finding]:
    missing = [] if difference.has_intervals else ["paired intervals"]
    missing += [] if difference.changes else ["lost and gained labels"]
    if missing:
        headline = baseline.scores.shapes[0].headline[0]
        lacking = [each for each in (baseline, difference.entry) if each.lacks and not each.scores.outcomes(headline)]
        reasons = [f"{each.name} {each.lacks}" for each in lacking]
        why = ", and ".join(reasons) or UNALIGNED
        yield Finding("unpaired", f"There are no {' and no '.join(missing)}: {why}.")
    if baseline.scores.of_files != difference.entry.scores.of_files:
        message = "A validation's table is set against one of saved predictions, which alone can move the third decimal"
        yield Finding("other-scoring", f"{message}. COCO AP does not depend on that.")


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
