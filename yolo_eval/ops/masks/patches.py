"""Pixel values for many masks, stored only inside the window (the bounding rectangle) of each."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import DTypeLike, NDArray

from yolo_eval.core.records import Ints
from yolo_eval.ops.masks.runs import Runs, Size
from yolo_eval.ops.matching import run_starts


class Patches:
    """All the windows in one buffer. Each is stored column by column, with a border of zeros around it."""

    def __init__(self, windows: Ints, size: Size, dtype: DTypeLike) -> None:
        self.windows, self.size = windows, size
        self.strides, widths = windows[:, 3] - windows[:, 1] + 2, windows[:, 2] - windows[:, 0] + 2
        self._offsets = np.concatenate([[0], np.cumsum(self.strides * widths)])
        self.values = np.zeros(self._offsets[-1], dtype)

    def __iter__(self) -> Iterator[NDArray]:
        """Yield a writable (width, height) view of each window."""
        offsets = self._offsets.tolist()
        for start, stop, stride in zip(offsets, offsets[1:], self.strides.tolist(), strict=False):
            yield self.values[start:stop].reshape(-1, stride)[1:-1, 1:-1]

    def indices(self, owners: Ints, columns: Ints, rows: Ints) -> Ints:
        """Return the positions of pixels in `values`. A pixel may lie in the border around its window."""
        origins = self._offsets[:-1] + (1 - self.windows[:, 0]) * self.strides + 1 - self.windows[:, 1]
        return origins[owners] + columns * self.strides[owners] + rows

    def positive(self) -> Runs:
        """Return the masks of the pixels whose value is above zero."""
        starts, stops = run_starts(self.values > 0)[1:].reshape(-1, 2).T
        run_counts = np.diff(np.searchsorted(starts, self._offsets))
        owners = np.repeat(np.arange(len(self.windows), dtype=np.int64), run_counts)
        columns, tops = np.divmod(starts - self._offsets[owners], self.strides[owners])
        columns += self.windows[owners, 0] - 1
        tops += self.windows[owners, 1] - 1
        return Runs(len(self.windows), self.size, owners, columns, tops, tops + (stops - starts))


def windows_inside(corners: NDArray, size: Size) -> Ints:
    """Clip (N, 4) whole-numbered corners to a picture of `size`."""
    windows = np.clip(corners, 0, size[::-1] * 2).astype(np.int64)
    windows[:, 2:] = np.maximum(windows[:, 2:], windows[:, :2])
    return windows


def groups_of_area(windows: Ints, area: float) -> list[slice]:
    """Split windows into consecutive groups. Apart from its first window, a group covers less than `area` pixels."""
    areas = (windows[:, 2] - windows[:, 0]) * (windows[:, 3] - windows[:, 1])
    starts = run_starts(np.cumsum(areas) // area).tolist()
    return list(map(slice, starts, [*starts[1:], None]))
