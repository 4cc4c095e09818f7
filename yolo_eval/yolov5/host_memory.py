"""Memory for an epoch on a CPU, where fresh pages cost as much as a third of the network."""

import math
import weakref
from collections.abc import Sequence

import numpy as np
import torch

from yolo_eval.core.records import Floats

_BLOCK = 30 << 20  # glibc maps anything from 32 MiB on its own
_BLOCKS = 8
_HEADROOM = 1.75  # for later batches' larger canvases; a page costs nothing until it is touched


class HostMemory:
    """Keeps pages from going back to the system between calls and batches, for as long as it lives."""

    def __init__(self) -> None:
        self._idle: list[Floats] = []
        # glibc gives back the free top of its heap after each call of the model, and the next call faults it in
        # again. A block held above a hole keeps the hole, and unlike `mallopt` changes nothing for the caller.
        np.empty(_BLOCK, np.uint8)  # once one this large has been freed, the next ones come from the heap
        self._lid = max([np.empty(_BLOCK, np.uint8) for _ in range(_BLOCKS)], key=lambda block: block.ctypes.data)

    def empty(self, shape: Sequence[int], like: torch.Tensor) -> torch.Tensor:
        """`like.new_empty(shape)`, in the memory of an earlier one that nobody refers to any more."""
        if like.device.type != "cpu" or like.dtype != torch.float32:
            return like.new_empty(shape)
        size = math.prod(shape)
        self._idle.sort(key=len)
        fitting = [index for index, block in enumerate(self._idle) if size <= len(block)]
        if not fitting:
            self._idle.clear()
        block = self._idle.pop(fitting[0]) if fitting else np.empty(int(size * _HEADROOM), np.float32)
        view = block[:size].reshape(shape)
        weakref.finalize(view, self._idle.append, block)
        return torch.from_numpy(view)
