"""Rows that belong to samples, stored column by column so that a whole dataset is one NumPy operation."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from yolo_eval.core.records import Ints
from yolo_eval.ops.matching import joined_ranges


@dataclass(frozen=True)
class Table:
    """Each sample's rows lie together, and samples follow one another. Its length is the number of samples."""

    counts: Ints  # (samples,) how many rows each has
    columns: dict[str, NDArray[Any]]

    @staticmethod
    def join(tables: Sequence[Table]) -> Table:
        """The samples of one or more tables, end to end."""
        if len(tables) == 1:
            return tables[0]
        filled = [table for table in tables if table.counts.any()] or tables[:1]  # an empty column's dtype is a guess
        columns = {name: np.concatenate([table.columns[name] for table in filled]) for name in filled[0].columns}
        return Table(np.concatenate([table.counts for table in tables]), columns)

    def __len__(self) -> int:
        return len(self.counts)

    def __getitem__(self, samples: slice | Ints) -> Table:
        rows = joined_ranges(self.starts[samples], self.counts[samples])
        return Table(self.counts[samples], {name: column[rows] for name, column in self.columns.items()})

    @cached_property
    def starts(self) -> Ints:
        """Each sample's first row."""
        return np.cumsum(self.counts) - self.counts

    @cached_property
    def owners(self) -> Ints:
        """Each row's sample, in 64 bits: keys are made by multiplying it, and NumPy 1 on Windows defaults to 32."""
        return np.repeat(np.arange(len(self.counts), dtype=np.int64), self.counts)

    def rows(self, samples: slice) -> slice:
        """The rows of one or more consecutive samples."""
        first = int(self.starts[samples][0])
        return slice(first, first + int(self.counts[samples].sum()))

    def only(self, *names: str) -> Table:
        """The same rows with fewer columns."""
        return Table(self.counts, {name: self.columns[name] for name in names})
