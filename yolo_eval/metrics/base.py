"""What all metrics share: one batch at a time or many, in one process or several."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence, Sized
from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np

from yolo_eval.core.errors import InputError
from yolo_eval.core.records import Ints
from yolo_eval.metrics.arrays import as_numpy
from yolo_eval.metrics.checks import common_length
from yolo_eval.metrics.distributed import Communicator, current_communicator
from yolo_eval.metrics.state import State


@dataclass
class _Share:
    """What one rank has been given since the last reset."""

    states: dict[str, State]
    samples: int = 0
    padding: int = 0
    indices: list[Ints] = field(default_factory=list)


class Metric(ABC):
    """Call it on one batch; or `add` batches, `compute`, and `reset`.

    `communicator` defaults to the torch.distributed or mpi4py job that the process has joined, if any.
    `dataset_size` removes the padding of a `DistributedSampler`, which deals sample i to rank i % ranks.

    A subclass declares `STATE`, measures a batch in `_measure`, and turns totals into figures in `_figures`.
    """

    STATE: ClassVar[Mapping[str, type[State]]]
    _totals: dict[str, Any] | None

    def __init__(self, *, communicator: Communicator | None = None, dataset_size: int | None = None) -> None:
        self._communicator = communicator
        self.dataset_size = dataset_size
        self.reset()

    @property
    def communicator(self) -> Communicator:
        return self._communicator or current_communicator()

    def __call__(self, predictions: Any, labels: Any, **extras: Any) -> dict[str, Any]:
        """The figures of this batch alone, in the inputs' framework. Touches neither the state nor other ranks."""
        batch, size = self._read(_named(predictions, labels, extras))
        if not size:
            raise InputError(f"{type(self).__name__} was called on an empty batch")
        parts = self._measure_parts(batch)
        totals = {name: kind.alone([part[name] for part in parts]) for name, kind in self.STATE.items()}
        return _plain(self._figures(totals))

    def add(self, predictions: Any, labels: Any, *, indices: Sequence[int] | None = None, **extras: Any) -> None:
        """Count one batch. `indices` are its samples' places in the dataset, which decide ties in score."""
        batch, size = self._read(_named(predictions, labels, extras), adding=True)
        share, places = self._share, None if indices is None else as_numpy(indices).astype(np.int64)
        if places is not None and places.shape != (size,):
            raise InputError(f"{places.size} indices were given for {size} samples")
        real = size if self.dataset_size is None else self._real_samples(size, self.dataset_size)
        if real:
            if real < size:
                batch = {name: _head(values, real) for name, values in batch.items()}
            for part in self._measure_parts(batch):
                for name, state in share.states.items():
                    state.add(part[name])
            if places is not None:
                share.indices.append(places[:real])
        share.samples += real
        share.padding += size - real
        self._totals = None

    def compute(self) -> dict[str, Any]:
        """The figures over everything added on all ranks, as Python numbers. Every rank must call it."""
        return _plain(self._figures(self._gather()))

    def reset(self) -> None:
        """Forget what was added."""
        self._share = _Share({name: kind() for name, kind in self.STATE.items()})
        self._totals = None

    @abstractmethod
    def _measure(self, *batch: Any, **extras: Any) -> Mapping[str, Any]:
        """What a batch of at least one sample contributes to each part of `STATE`."""

    @abstractmethod
    def _figures(self, totals: dict[str, Any]) -> Mapping[str, Any]:
        """The result, from the merged state. It may keep costly work in `totals`, which lasts until the next `add`."""

    def _read(self, batch: dict[str, Any], adding: bool = False) -> tuple[dict[str, Any], int]:
        """A batch's inputs, by name, in a form that can be sliced by sample; and the number of samples."""
        for name, values in batch.items():
            if isinstance(values, Mapping) or not isinstance(values, Sized):
                raise InputError(f"{name} must be a list with an entry for each sample, not a {type(values).__name__}")
        return batch, common_length({name: len(values) for name, values in batch.items()})

    def _measure_parts(self, batch: dict[str, Any]) -> list[Mapping[str, Any]]:
        """The contributions of a batch, which a subclass may have to take in pieces."""
        return [self._measure(**batch)]

    def _real_samples(self, size: int, dataset_size: int) -> int:
        """How many of this rank's next `size` samples are not padding."""
        communicator, share = self.communicator, self._share
        dealt = len(range(0, dataset_size, communicator.size))
        if share.samples + share.padding + size > dealt:
            raise InputError(
                f"rank {communicator.rank} was given more than its {dealt} of the {dataset_size} samples: "
                "correct dataset_size, or call reset() between epochs"
            )
        return min(size, len(range(communicator.rank, dataset_size, communicator.size)) - share.samples)

    def _gather(self) -> dict[str, Any]:
        """The state merged over all ranks."""
        communicator = self.communicator
        # A rank cannot know whether the others have added since, so only a lone process may reuse its totals.
        if self._totals is None or communicator.size > 1:
            everyone = communicator.all_gather(self._share)
            shares = [share for share in everyone if share.samples]
            if not shares:
                raise InputError(f"{type(self).__name__} has nothing to compute: call add() first")
            samples = sum(share.samples for share in shares)
            if any(share.padding for share in everyone) and samples != self.dataset_size:
                raise InputError(
                    f"{samples} of {self.dataset_size} samples were counted: dataset_size expects a DistributedSampler"
                )
            order = self._order(shares)
            self._totals = {
                name: kind.merge([share.states[name] for share in shares], order) for name, kind in self.STATE.items()
            }
        return self._totals

    def _order(self, shares: Sequence[_Share]) -> Ints | None:
        """How to rearrange the ranks' samples, once joined, into a single process's order."""
        given = [indices for share in shares for indices in share.indices]
        if given:
            indices = np.concatenate(given)
            if len(indices) != sum(share.samples for share in shares):
                raise InputError("give `indices` with every batch on every rank, or with none")
            if len(np.unique(indices)) != len(indices):
                raise InputError("some `indices` were added twice: give dataset_size to remove a sampler's padding")
            return np.argsort(indices)
        if len(shares) == 1 or not any(kind.ordered for kind in self.STATE.values()):
            return None
        return np.argsort(np.concatenate([np.arange(share.samples) for share in shares]), kind="stable")


def _named(predictions: Any, labels: Any, extras: dict[str, Any]) -> dict[str, Any]:
    batch = {"predictions": predictions, "labels": labels}
    if extras:
        batch.update((name, values) for name, values in extras.items() if values is not None)
    return batch


def _head(values: Any, count: int) -> Any:
    return values[:count] if isinstance(values, Sequence) else values[:count, ...]


def _plain(figures: Mapping[str, Any]) -> dict[str, Any]:
    """NumPy's scalars become Python's; other frameworks keep theirs, with their gradients."""
    return {
        name: value.tolist() if isinstance(value, np.generic | np.ndarray) and value.ndim == 0 else value
        for name, value in figures.items()
    }
