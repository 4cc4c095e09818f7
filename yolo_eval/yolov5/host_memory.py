"""Memory for an epoch on a CPU, where fresh pages cost as much as a third of the network."""

import math
import weakref
from collections.abc import Sequence
from typing import Any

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
        # After each call of the model, glibc returns the free memory at the top of its heap to the system, and the
        # next call pays to get it back. Glibc can only return the top, so we allocate several blocks and keep just the
        # highest: the memory below it then stays ours. Unlike `mallopt`, this changes nothing for the caller.
        np.empty(_BLOCK, np.uint8)  # once one this large has been freed, the next ones come from the heap
        self._top_block = max([np.empty(_BLOCK, np.uint8) for _ in range(_BLOCKS)], key=lambda block: block.ctypes.data)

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

    def join(self, whole: Any, part: Any, images: slice, image_count: int) -> Any:
        """`whole`, made at the first part, with `part` in the rows `images` of each tensor that has a row per image."""
        if images == slice(0, image_count):
            return part
        if isinstance(part, torch.Tensor) and part.shape[:1] == (images.stop - images.start,):
            whole = self.empty((image_count, *part.shape[1:]), part) if images.start == 0 else whole
            whole = whole.to(torch.promote_types(whole.dtype, part.dtype))  # after an overflow, a part is in FP32
            whole[images] = part
            return whole
        if isinstance(part, list | tuple):
            pairs = zip(whole or [None] * len(part), part, strict=True)
            return (list if isinstance(part, list) else tuple)(self.join(*pair, images, image_count) for pair in pairs)
        if isinstance(part, dict):
            return {key: self.join(whole and whole[key], value, images, image_count) for key, value in part.items()}
        return part
