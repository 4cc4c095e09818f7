"""How each group of images that `--slice-by` names has changed."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from yolo_eval.commands.compare.result import Entry, SliceChange, unpaired
from yolo_eval.core.errors import InputError
from yolo_eval.core.result import Result
from yolo_eval.metrics.bootstrap import paired_difference
from yolo_eval.report.decisions.grouping import group_images
from yolo_eval.report.decisions.slices import Support, resamples_of_a_slice
from yolo_eval.report.gates import gated_figures


def slice_changes(baseline: Entry, entry: Entry, slice_by: Sequence[str]) -> list[SliceChange]:
    if not slice_by:
        return []
    if baseline.result and entry.result:
        return list(_paired(baseline.result, entry.result, slice_by))
    return list(_as_recorded(baseline, entry))


def _paired(baseline: Result, result: Result, slice_by: Sequence[str]) -> Iterator[SliceChange]:
    groups = group_images(slice_by, [record.sample for record in baseline.records])
    places = {record.sample.key: index for index, record in enumerate(result.records)}
    resamples = resamples_of_a_slice([baseline, result], len(groups))
    for name, indices in groups.items():
        before = baseline.restricted_to(indices)
        after = result.restricted_to(np.sort([places[record.sample.key] for record in before.records]))
        support = Support.of(before)
        scores = support.known(before.metrics)
        if support.allows_interval:
            metrics = paired_difference(before, after, resamples=resamples)
        else:
            metrics = unpaired(scores, after.metrics)
        old, new = gated_figures(before), gated_figures(after)
        gated = support.known({figure: (new[figure] or 0) - (old[figure] or 0) for figure in scores})
        yield SliceChange(name, len(indices), support.labels, scores, metrics, gated)


def _as_recorded(baseline: Entry, entry: Entry) -> Iterator[SliceChange]:
    """From results.json, where a run was sliced the same way."""
    sides = [each.scores.data.get("slices", []) for each in (baseline, entry)]
    old, new = ([(each["name"], each["images"], each["labels"]) for each in side] for side in sides)
    members = [[each.get("fingerprint") for each in side] for side in sides]
    if old != new or members[0] != members[1] or not old:
        raise InputError(f"--slice-by makes other slices of {entry.name} than of {baseline.name}")
    for (title, images, labels), *pair in zip(old, *sides, strict=True):
        before, after = (
            {name: math.nan if each["metrics"][name] is None else each["metrics"][name] for name in baseline.metrics}
            for each in pair
        )
        yield SliceChange(title, images, labels, before, unpaired(before, after), {})
