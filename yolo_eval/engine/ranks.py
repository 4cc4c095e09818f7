"""The ranks of one run. What fails on one rank is raised on all, so none is left waiting."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from yolo_eval.core.errors import InputError, RunError
from yolo_eval.metrics.distributed import Communicator, SingleProcess

Value = TypeVar("Value")
_SHARED_ERRORS = (InputError, FloatingPointError)


class LostRankError(RunError):
    """Another rank has died."""


class Ranks:
    def __init__(self, communicator: Communicator | None = None) -> None:
        self.communicator = communicator or SingleProcess()
        self.leads = self.communicator.rank == 0

    def share(self, items: Sequence[Value]) -> Sequence[Value]:
        """This rank's items. Dealing them in turn gives each rank a like mix of small and large canvases."""
        return items[self.communicator.rank :: self.communicator.size]

    def from_leader(self, produce: Callable[[], Value]) -> Value:
        """What `produce` returns on rank 0, on every rank."""
        return _raised(self._exchange(self.communicator.broadcast, _caught(produce) if self.leads else None))

    def from_all(self, produce: Callable[[], Value]) -> list[Value]:
        """What `produce` returns on each rank, on every rank."""
        return [_raised(outcome) for outcome in self._exchange(self.communicator.all_gather, _caught(produce))]

    @staticmethod
    def _exchange(collective: Callable[[Any], Any], value: Any) -> Any:
        try:
            return collective(value)
        except RuntimeError as error:  # what torch.distributed raises when a connection closes
            raise LostRankError(f"another rank of this run has died: {str(error).splitlines()[0]}") from error


def _caught(produce: Callable[[], Any]) -> Any:
    try:
        return produce()
    except _SHARED_ERRORS as error:
        return error


def _raised(outcome: Any) -> Any:
    if isinstance(outcome, _SHARED_ERRORS):
        raise outcome
    return outcome
