"""The little that metrics need from a group of processes. Anything with these four members will do."""

import sys
from typing import Any, Protocol, TypeVar

Item = TypeVar("Item")


class Communicator(Protocol):
    """Both methods are collective: every rank calls them, in the same order. Items are picklable."""

    rank: int
    size: int

    def all_gather(self, item: Item) -> list[Item]:
        """Every rank's item, by rank."""

    def broadcast(self, item: Item) -> Item:
        """Rank 0's item."""


class SingleProcess:
    """Waits for nobody, even inside a distributed job."""

    rank = 0
    size = 1

    def all_gather(self, item: Item) -> list[Item]:
        return [item]

    def broadcast(self, item: Item) -> Item:
        return item


class TorchCommunicator:
    """A `torch.distributed` process group; by default the whole job."""

    def __init__(self, group: Any = None) -> None:
        from torch import distributed

        self.group = group
        self.rank: int = distributed.get_rank(group)
        self.size: int = distributed.get_world_size(group)

    def all_gather(self, item: Item) -> list[Item]:
        from torch import distributed

        items = [item] * self.size
        distributed.all_gather_object(items, item, group=self.group)
        return items

    def broadcast(self, item: Item) -> Item:
        from torch import distributed

        holder = [item]
        source = 0 if self.group is None else distributed.get_global_rank(self.group, 0)
        distributed.broadcast_object_list(holder, source, group=self.group)
        return holder[0]


class MpiCommunicator:
    """An mpi4py communicator; by default `COMM_WORLD`."""

    def __init__(self, comm: Any = None) -> None:
        from mpi4py import MPI

        self.comm = MPI.COMM_WORLD if comm is None else comm
        self.rank: int = self.comm.Get_rank()
        self.size: int = self.comm.Get_size()

    def all_gather(self, item: Item) -> list[Item]:
        return self.comm.allgather(item)

    def broadcast(self, item: Item) -> Item:
        return self.comm.bcast(item)


def current_communicator() -> Communicator:
    """The job that this process has joined, through torch.distributed or else mpi4py. Imports neither."""
    torch_distributed, mpi = sys.modules.get("torch.distributed"), sys.modules.get("mpi4py.MPI")
    if torch_distributed and torch_distributed.is_available() and torch_distributed.is_initialized():
        return TorchCommunicator()
    if mpi and mpi.Is_initialized() and not mpi.Is_finalized():
        return MpiCommunicator()
    return SingleProcess()
