"""Decodes the head of YOLOv8 and its successors, which has no anchor boxes and no objectness."""

import math
from dataclasses import dataclass
from typing import NamedTuple

from yolo_eval.core.records import Array
from yolo_eval.ops.arrays import namespace, sigmoid
from yolo_eval.ops.heads import finite_float32


class Keypoints(NamedTuple):
    """A point lies at `gain * raw + origin`, in cells from the top left corner of its cell."""

    shape: tuple[int, int]  # points, and 2 or 3 values for each
    gain: float
    origin: float

    @property
    def columns(self) -> int:
        return math.prod(self.shape)


class Angle(NamedTuple):
    """A box's rotation. It is in radians, unless it is a logit, whose sigmoid spans -45 to 135 degrees."""

    is_logit: bool

    @property
    def columns(self) -> int:
        return 1


@dataclass(frozen=True)
class AnchorFreeLevel:
    """One level's branches. Each is (B, channels, ny, nx) or, with `cells`, (K, channels)."""

    stride: float
    bins: Array | None  # the distance that each channel of a side stands for; None if a side has one channel
    meaning: Keypoints | Angle | None  # what `extras` are; None for mask coefficients, which need no decoding
    cells: Array | None  # (K, 3) image, y, x, where the model computed only the cells that may pass
    logits: Array
    sides: Array  # the distances to the box's left, top, right and bottom
    extras: Array | None = None

    def rows_above(self, objectness: float) -> tuple[Array, Array]:
        """Objectness is 1 in every row, so the threshold applies to a row's best class score."""
        xp = namespace(self.logits)
        passing = xp.nonzero(sigmoid(finite_float32(xp.max(self.logits, axis=1))) > objectness)
        images, y, x = passing if self.cells is None else self.cells[passing[0]].T
        at = (passing[0], slice(None), *passing[1:])
        branches = [branch[at] for branch in (self.logits, self.sides, self.extras) if branch is not None]
        values = finite_float32(xp.concat(branches, axis=1))  # checked at once, since each check waits for a GPU
        classes, end = self.logits.shape[1], self.logits.shape[1] + self.sides.shape[1]
        scores, extras = sigmoid(values[:, :classes]), values[:, end:]
        distances = self._distances(values[:, classes:end])
        corners = xp.astype(xp.stack([x, y], axis=1), xp.float32)
        near, far = distances[:, :2], distances[:, 2:]
        offsets = (far - near) / 2
        match self.meaning:
            case Keypoints() as keypoints:
                extras = self._keypoints(extras, corners, keypoints)
            case Angle(is_logit):
                extras = (sigmoid(extras) - 0.25) * math.pi if is_logit else extras
                across, down, cos, sin = offsets[:, :1], offsets[:, 1:], xp.cos(extras), xp.sin(extras)
                offsets = xp.concat([across * cos - down * sin, across * sin + down * cos], axis=1)
        boxes = xp.concat([corners + 0.5 + offsets, near + far], axis=1) * self.stride
        return images, xp.concat([boxes, xp.ones_like(boxes[:, :1]), scores, extras], axis=1)

    def _distances(self, sides: Array) -> Array:
        """(K, 4 * bins) logits to (K, 4) distances in cells: the mean bin under each side's softmax."""
        if self.bins is None:
            return sides
        xp = namespace(sides)
        logits = xp.reshape(sides, (len(sides), 4, len(self.bins)))
        odds = xp.exp(logits - xp.max(logits, axis=2, keepdims=True))
        return xp.sum(odds * self.bins, axis=2) / xp.sum(odds, axis=2)

    def _keypoints(self, raw: Array, corners: Array, keypoints: Keypoints) -> Array:
        xp = namespace(raw)
        points = xp.reshape(raw, (len(raw), *keypoints.shape))
        places = (points[..., :2] * keypoints.gain + (corners[:, None] + keypoints.origin)) * self.stride
        return xp.reshape(xp.concat([places, sigmoid(points[..., 2:])], axis=2), raw.shape)
