"""What a detection's confidence is worth on this data.

A model may be timid in general, or about one class or size. And where nearly every image has a label, a detection in
an image without one deserves more belief. The run's own matches show all that: this is a logistic regression of whether
a detection finds a label, with its confidence as the starting point.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import cast

import numpy as np

from yolo_eval.core.records import Floats, Ints
from yolo_eval.core.result import Result
from yolo_eval.core.sampling import spread
from yolo_eval.metrics.detection.shapes import ScoredObjects
from yolo_eval.metrics.table import Table
from yolo_eval.ops.boxes import box_areas
from yolo_eval.ops.matching import joined_ranges

_SIZE_STEPS = 2.0 ** np.arange(-8, 0)  # of the image's longer side
_COMPANY_STEPS = (1, 2, 3, 5, 9, 17)  # of the number of other labels in the image
CREDIBLE = 0.05  # a detection below this confidence is never taken for a new object
_IMAGES_SAMPLED, _ROUNDS = 2000, 8
_STIFFNESS = 2.0  # how hard each term is held to zero, so that a few detections move it little
# Labels that are missing in bulk look like a model that is too sure. They must still be listed, so trust has a floor.
_LEAST_TRUST, _MOST_TRUST = 0.5, 30.0


@dataclass(frozen=True)
class Trust:
    """Log odds to add to a detection's own, by each of its `_traits`."""

    terms: Sequence[Floats]

    @classmethod
    def of(cls, result: Result, sides: Ints, counts: Ints) -> Trust:
        """`sides` has the longer side of each image, and `counts` its number of detections."""
        matches = cast(ScoredObjects, result.main).matches[:, 0]
        is_hit = np.zeros(counts.sum(), bool)
        is_hit[matches[matches >= 0]] = True
        images = np.array(spread(range(len(counts)), _IMAGES_SAMPLED))
        records = [result.records[image] for image in images.tolist()]
        detections = Table.of([record.detections for record in records], "scores", "classes", "boxes")
        rows = np.flatnonzero(detections.columns["scores"] >= CREDIBLE)
        is_hit = is_hit[joined_ranges((np.cumsum(counts) - counts)[images], counts[images])[rows]]
        detections = detections.where(rows)
        label_counts = np.array([len(record.labels) for record in records])
        traits = _traits(detections, sides[images], label_counts[detections.owners] - is_hit)

        terms = [np.zeros(count) for count in (1, len(result.names), len(_SIZE_STEPS) + 1, len(_COMPANY_STEPS) + 1)]
        odds = odds_of(detections.columns["scores"])
        for _ in range(_ROUNDS):
            for term, trait in zip(terms, traits, strict=True):  # a step of Newton's for each in turn
                chances = odds / (1 + odds)
                slope = np.bincount(trait, is_hit - chances, len(term)) - _STIFFNESS * term
                step = (slope / (np.bincount(trait, chances * (1 - chances), len(term)) + _STIFFNESS)).clip(-1, 1)
                term += step
                odds *= np.exp(step)[trait]
        return cls(terms)

    def factors(self, detections: Table, sides: Ints, label_counts: Ints) -> Floats:
        """By how much each detection's odds of being an object grow, if none of its image's labels is its own."""
        rows, factors = np.flatnonzero(detections.columns["scores"] >= CREDIBLE), np.zeros(len(detections.objects))
        credible = detections.where(rows)
        traits = _traits(credible, sides, label_counts[credible.owners])
        total = sum(term[trait] for term, trait in zip(self.terms, traits, strict=True))
        factors[rows] = np.exp(total).clip(_LEAST_TRUST, _MOST_TRUST)
        return factors


def odds_of(scores: Floats) -> Floats:
    scores = scores.astype(np.float64).clip(1e-4, 0.99)
    return scores / (1 - scores)


def size_steps(objects: Table, sides: Ints) -> Ints:
    return np.digitize(np.sqrt(box_areas(objects.objects.boxes).clip(0)) / sides[objects.owners], _SIZE_STEPS)


def _traits(detections: Table, sides: Ints, other_labels: Ints) -> list[Ints]:
    """For each detection: one that all share, its class, its size, and how many other labels its image has."""
    classes = detections.objects.classes
    return [np.zeros_like(classes), classes, size_steps(detections, sides), np.digitize(other_labels, _COMPANY_STEPS)]
