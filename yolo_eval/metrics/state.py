"""The kinds of state that a metric can keep. Each merges to the same value however the samples were dealt out."""

import math
from collections.abc import Sequence
from typing import Any, ClassVar, Protocol

import numpy as np
from numpy.typing import NDArray

from yolo_eval.core.errors import InputError
from yolo_eval.core.records import Array, Ints
from yolo_eval.metrics.arrays import as_numpy
from yolo_eval.metrics.table import Table
from yolo_eval.ops.arrays import namespace


class State(Protocol):
    """One named part of a metric's state. It lives on the host, and never holds on to the caller's arrays."""

    ordered: ClassVar[bool]  # whether `merge` needs the order of the samples

    def add(self, batch: Any) -> None:
        """Take in what one batch contributes."""

    @staticmethod
    def alone(batches: Sequence[Any]) -> Any:
        """The value of some contributions by themselves, still in the caller's framework."""

    @staticmethod
    def merge(ranks: Sequence[Any], order: Ints | None) -> Any:
        """The value over the states of all ranks that had samples. `order` rearranges their samples, once joined."""


class Count:
    """Integer arrays that add up, in 64 bits."""

    ordered: ClassVar = False

    def __init__(self) -> None:
        self.total: Any = None

    def add(self, batch: Array) -> None:
        counts = as_numpy(batch)
        if self.total is None:
            self.total = np.zeros(counts.shape, np.int64)
        _check_alike(self.total.shape, counts.shape)
        self.total += counts

    @staticmethod
    def alone(batches: Sequence[Array]) -> Array:
        for batch in batches:
            _check_alike(batches[0].shape, batch.shape)
        return sum(batches[1:], batches[0])

    @staticmethod
    def merge(ranks: Sequence["Count"], order: Ints | None) -> Ints:
        return np.array(Count.alone([rank.total for rank in ranks]))


class SparseCount:
    """How often each integer occurs, where few of the possible ones do: the ascending integers, and their counts."""

    ordered: ClassVar = False

    def __init__(self) -> None:
        self.keys: Ints = np.zeros(0, np.int64)
        self.counts: Ints = np.zeros(0, np.int64)
        self.waiting: list[int] = []

    def add(self, batch: Ints) -> None:
        self.waiting += batch.tolist()
        if len(self.waiting) > len(self.keys):  # so that a small batch does not pay for sorting all the keys
            self.keys, self.counts = SparseCount.merge([self], None)
            self.waiting = []

    @staticmethod
    def alone(batches: Sequence[Ints]) -> tuple[Ints, Ints]:
        return np.unique(np.concatenate(batches), return_counts=True)

    @staticmethod
    def merge(ranks: Sequence["SparseCount"], order: Ints | None) -> tuple[Ints, Ints]:
        waiting = np.array([key for rank in ranks for key in rank.waiting], np.int64)
        keys, places = np.unique(np.concatenate([waiting, *(rank.keys for rank in ranks)]), return_inverse=True)
        amounts = np.concatenate([np.ones_like(waiting), *(rank.counts for rank in ranks)])
        return keys, np.bincount(places, amounts, len(keys)).astype(np.int64)


class Sum:
    """One float per sample, added without any rounding, so that neither order nor batching can change the total."""

    ordered: ClassVar = False

    def __init__(self) -> None:
        self.terms: list[float] = []  # a few floats whose exact sum is the total

    def add(self, batch: Array) -> None:
        remainder = self.terms + as_numpy(batch).astype(np.float64).tolist()
        self.terms = []
        while term := _exact_sum(remainder):
            self.terms.append(term)
            if not math.isfinite(term):
                break
            remainder.append(-term)

    @staticmethod
    def alone(batches: Sequence[Array]) -> Array:
        return namespace(batches[0]).sum(Values.alone(batches))

    @staticmethod
    def merge(ranks: Sequence["Sum"], order: Ints | None) -> NDArray[np.float64]:
        return np.array(_exact_sum([term for rank in ranks for term in rank.terms]))


class Values:
    """An array with one entry per sample, kept whole."""

    ordered: ClassVar = True

    def __init__(self) -> None:
        self.batches: list[NDArray[Any]] = []

    def add(self, batch: Array) -> None:
        if self.batches:
            _check_alike(self.batches[0].shape[1:], tuple(batch.shape[1:]))
        self.batches.append(as_numpy(batch).copy())

    @staticmethod
    def alone(batches: Sequence[Array]) -> Array:
        return namespace(batches[0]).concat(list(batches))

    @staticmethod
    def merge(ranks: Sequence["Values"], order: Ints | None) -> NDArray[Any]:
        joined = Values.alone([batch for rank in ranks for batch in rank.batches])
        return joined if order is None else joined[order]


class Rows:
    """Any number of rows per sample, where no count will do because scores are ranked over the whole dataset."""

    ordered: ClassVar = True

    def __init__(self) -> None:
        self.tables: list[Table] = []

    def add(self, batch: Table) -> None:
        self.tables.append(batch)

    @staticmethod
    def alone(batches: Sequence[Table]) -> Table:
        return Table.join(batches)

    @staticmethod
    def merge(ranks: Sequence["Rows"], order: Ints | None) -> Table:
        joined = Table.join([table for rank in ranks for table in rank.tables])
        return joined if order is None else joined[order]


def _exact_sum(terms: list[float]) -> float:
    """NaN for infinities of both signs, which `fsum` refuses."""
    return math.nan if math.inf in terms and -math.inf in terms else math.fsum(terms)


def _check_alike(earlier: tuple[int, ...], shape: tuple[int, ...]) -> None:
    if shape != earlier:
        raise InputError(f"batches differ in their number of classes or keypoints (totals of {earlier} and {shape})")
