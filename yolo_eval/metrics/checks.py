"""Checks of arguments that several metrics share."""

from collections.abc import Mapping, Sequence
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from yolo_eval.core.errors import InputError
from yolo_eval.core.records import Array
from yolo_eval.metrics.kernels import all_below
from yolo_eval.ops.arrays import namespace

CLASS_LIMIT = 1 << 24  # classes index arrays; this also keeps keys of (image, class, position) within 64 bits

_ClassCount = TypeVar("_ClassCount", bound=int | None)


def check_range(indices: Array, count: int | None, what: str, advice: str = "") -> None:
    """Refuse integers that are not the index of one of `count` classes."""
    if 0 in indices.shape or all_below(indices, count or CLASS_LIMIT):
        return
    xp = namespace(indices)
    stray = int(xp.min(indices)) if int(xp.min(indices)) < 0 else int(xp.max(indices))
    raise InputError(f"{what} hold class {stray}, but classes run from 0 to {(count or CLASS_LIMIT) - 1}{advice}")


def are_probabilities(scores: Array) -> bool:
    """Whether all of some floats lie from 0 to 1."""
    xp = namespace(scores)
    return 0 in scores.shape or bool(xp.min(scores) >= 0 and xp.max(scores) <= 1)


def known_true(flag: Array) -> bool:
    """False for a flag without a value, as under `jax.jit` or `torch.vmap`, where a check has to let the input pass."""
    try:
        return bool(flag)
    except (TypeError, RuntimeError):
        return False


def check_same_shape(predictions: Array, labels: Array) -> None:
    """Refuse what would otherwise broadcast silently."""
    if predictions.shape != labels.shape:
        raise InputError(f"predictions have shape {tuple(predictions.shape)} but labels have {tuple(labels.shape)}")


def common_length(lengths: Mapping[str, int]) -> int:
    """How many samples a batch has, given the length of its `labels` and of each other input."""
    for name, length in lengths.items():
        if length != lengths["labels"]:
            raise InputError(f"{name} hold {length} samples but labels hold {lengths['labels']}")
    return lengths["labels"]


def check_choice(name: str, value: str, choices: Sequence[str]) -> str:
    if value not in choices:
        raise InputError(f"{name} must be one of {', '.join(choices)}, not {value!r}")
    return value


def check_class_count(class_count: _ClassCount) -> _ClassCount:
    if class_count is not None and not (isinstance(class_count, int | np.integer) and 0 < class_count <= CLASS_LIMIT):
        raise InputError(f"class_count must be a whole number from 1 to {CLASS_LIMIT}, not {class_count!r}")
    # A NumPy integer of 32 bits may overflow when it is squared.
    return class_count.item() if isinstance(class_count, np.integer) else class_count


def check_counts(name: str, counts: int | Sequence[int]) -> list[int]:
    """One or more positive whole numbers as a list."""
    given = np.atleast_1d(counts)
    if given.ndim != 1 or given.dtype.kind not in "iu" or not len(given) or given.min() < 1:
        raise InputError(f"{name} must be one or more whole numbers from 1 up, not {counts!r}")
    return given.tolist()


def check_thresholds(ious: float | Sequence[float] | NDArray[Any]) -> NDArray[np.float64]:
    """One or more IoU thresholds as an array."""
    thresholds = np.atleast_1d(np.asarray(ious, np.float64))
    if thresholds.ndim != 1 or not len(thresholds) or not ((thresholds >= 0) & (thresholds <= 1)).all():
        raise InputError(f"IoU thresholds must be one or more numbers from 0 to 1, not {ious}")
    return thresholds
