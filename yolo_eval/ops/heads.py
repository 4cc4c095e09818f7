"""A detector's output, decoded only where it is needed.

A row is `cx, cy, w, h, objectness, class scores..., mask coefficients...`, in canvas pixels. At the default
confidence a few rows in a hundred pass, so a head decodes just those. Arrays are NumPy's or torch's.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from yolo_eval.core.records import Array


class Head(Protocol):
    """Some of a model's rows for a batch: one level of the pyramid, or all of them."""

    def rows_above(self, objectness: float) -> tuple[Array, Array]:
        """The (K,) index in the batch and the (K, columns) float32 rows that pass, by image and then in row order.

        Raises `FloatingPointError` when the output holds NaN or infinity.
        """


@dataclass(frozen=True)
class Prediction:
    """What a model made of one batch. A classifier has only `logits`."""

    heads: Sequence[Head] = ()
    prototypes: Array | None = None  # (B, coefficients, h, w)
    logits: Array | None = None  # (B, classes)
    suppressed: bool = False  # the model ran NMS itself


@dataclass(frozen=True)
class DecodedRows:
    """Rows that the model decoded itself."""

    rows: Array  # (B, N, columns)

    def rows_above(self, objectness: float) -> tuple[Array, Array]:
        raise NotImplementedError


@dataclass(frozen=True)
class RawLevel:
    """One level's convolution output."""

    values: Array  # (B, anchors, ny, nx, columns), in any memory order
    anchors: Array  # (anchors, 2) width, height in pixels, beside `values` on its device
    stride: float
    coefficients: int = 0  # trailing mask columns, which take no sigmoid
    squashed: bool = False  # the sigmoid was applied already

    def rows_above(self, objectness: float) -> tuple[Array, Array]:
        raise NotImplementedError
