"""Steps that the detection APs share."""

import numpy as np

from yolo_eval.core.records import Floats, Ints


def rank_by_class(ranking: Ints, classes: Ints, wanted: Ints) -> list[Ints]:
    """Split a ranking of all detections into one for each wanted class."""
    narrow = np.min_scalar_type(int(classes.max(initial=0)))  # NumPy sorts small integers in linear time
    ranked_classes = classes.astype(narrow)[ranking]
    grouped = ranking[np.argsort(ranked_classes, kind="stable")]
    counts = np.bincount(ranked_classes, minlength=int(wanted.max(initial=0)) + 1)
    ends = np.cumsum(counts)
    return [grouped[ends[index] - counts[index] : ends[index]] for index in wanted]


def envelope(precision: Floats) -> Floats:
    """The best precision at each rank or any later one, along the last axis."""
    return np.maximum.accumulate(precision[..., ::-1], axis=-1)[..., ::-1]
