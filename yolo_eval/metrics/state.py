"""The three kinds of state that a metric can keep. Each merges to the same value however the samples were dealt out."""

import math
from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np

from yolo_eval.core.records import Array, Ints
from yolo_eval.metrics.arrays import as_numpy
from yolo_eval.metrics.table import Table
from yolo_eval.ops.arrays import namespace


class State(Protocol):
    """One named part of a metric's state. It lives on the host, and never holds on to the caller's arrays."""

    def add(self, batch: Any) -> None:
        """Take in what one batch contributes."""

    @staticmethod
    def alone(batch: Any) -> Any:
        """The value of that batch by itself, still in the caller's framework."""

    @staticmethod
    def merge(ranks: Sequence[Any], order: Ints | None) -> Any:
        """The value over the states of all ranks that had samples. `order` rearranges their samples, once joined."""


class Count:
    """Integer arrays that add up, in 64 bits."""

    def __init__(self) -> None:
        self.total: Any = None

    def add(self, batch: Array) -> None:
        if self.total is None:
            self.total = np.array(as_numpy(batch), np.int64)
        else:
            self.total += as_numpy(batch)

    @staticmethod
    def alone(batch: Array) -> Array:
        return batch

    @staticmethod
    def merge(ranks: Sequence["Count"], order: Ints | None) -> Ints:
        return np.asarray(sum(rank.total for rank in ranks))


class Sum:
    """One float per sample, added without any rounding, so that neither order nor batching can change the total."""

    def __init__(self) -> None:
        self.terms: list[float] = []  # a few floats whose exact sum is the total

    def add(self, batch: Array) -> None:
        remainder = self.terms + as_numpy(batch).astype(np.float64).tolist()
        self.terms = []
        while term := math.fsum(remainder):
            self.terms.append(term)
            if not math.isfinite(term):
                break
            remainder.append(-term)

    @staticmethod
    def alone(batch: Array) -> Array:
        return namespace(batch).sum(batch)

    @staticmethod
    def merge(ranks: Sequence["Sum"], order: Ints | None) -> np.float64:
        return np.float64(math.fsum(term for rank in ranks for term in rank.terms))


class Rows:
    """Rows kept for each sample, where no count will do because scores must be ranked over the whole dataset."""

    def __init__(self) -> None:
        self.tables: list[Table] = []

    def add(self, batch: Table) -> None:
        self.tables.append(batch)

    @staticmethod
    def alone(batch: Table) -> Table:
        return batch

    @staticmethod
    def merge(ranks: Sequence["Rows"], order: Ints | None) -> Table:
        joined = Table.join([table for rank in ranks for table in rank.tables])
        return joined if order is None else joined[order]
