"""The scores of the groups of images that `--slice-by` names."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from yolo_eval.core.records import Ints
from yolo_eval.core.result import Result
from yolo_eval.metrics.bootstrap import FEWEST_RESAMPLES, Interval, affordable_resamples, score_intervals
from yolo_eval.report.decisions.grouping import group_images
from yolo_eval.report.figures import overall_figures, point_figures

FEWEST_FOR_INTERVAL = 10  # images with labels; resampling fewer gives a range that is too narrow, and for one, none
_RESAMPLES_OF_ALL_SLICES = 5000  # each has a cost for every class, however few its images


@dataclass(frozen=True)
class Slice:
    """Some of a run's images. `result.restricted_to(slice.indices)` gives their classes and curves too."""

    name: str
    indices: Ints  # into `Result.records`, ascending
    labels: int
    metrics: Mapping[str, float]  # as of a run on these images alone; NaN where they have no labels
    intervals: Mapping[str, Interval]  # of the table's figures; empty where too few images have labels
    counts: Mapping[str, float | None]  # tp, fp, fn and their rates, at the whole run's point


class Support(NamedTuple):
    """What a slice's labels allow: without any it has no scores, and with those of few images no intervals."""

    labels: int
    allows_interval: bool

    @classmethod
    def of(cls, piece: Result) -> "Support":
        counts = [len(record.labels) for record in piece.records if len(record.labels)]
        return cls(sum(counts), len(counts) >= FEWEST_FOR_INTERVAL)

    def known(self, figures: Mapping[str, float]) -> dict[str, float]:
        return {name: value if self.labels else math.nan for name, value in figures.items()}


def resamples_of_a_slice(results: list[Result], slice_count: int) -> int:
    return min(affordable_resamples(results), max(_RESAMPLES_OF_ALL_SLICES // slice_count, FEWEST_RESAMPLES))


def score_slices(result: Result) -> list[Slice]:
    groups = group_images(result.settings.slice_by, [record.sample for record in result.records])
    if not groups:
        return []
    resamples = resamples_of_a_slice([result], len(groups))
    slices = []
    for name, indices in groups.items():
        own = result.restricted_to(indices)
        support = Support.of(own)
        metrics = support.known(overall_figures(own))
        intervals = score_intervals(own, resamples=resamples) if support.allows_interval else {}
        slices.append(Slice(name, indices, support.labels, metrics, intervals, point_figures(own)))
    return slices
