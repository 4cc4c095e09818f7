"""The outcome of `compare`, as typed data."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from yolo_eval.core.findings import Cause
from yolo_eval.core.result import Result

if TYPE_CHECKING:
    from yolo_eval.metrics.bootstrap import Interval

OUTPUT = "output: "  # starts the name of a tensor that is one of the model's decoded outputs


class Tolerance(NamedTuple):
    """The least similarities that a converted tensor must keep."""

    cosine: float
    euclidean: float

    def __str__(self) -> str:
        return f"{self.cosine:g},{self.euclidean:g}"


@dataclass(frozen=True)
class Similarity:
    """A converted tensor x against the original y, over all the images that were tried. NaN where either holds NaN."""

    tensor: str
    cosine: float  # x.y / (|x| |y|)
    euclidean: float  # 1 - |x - y| / |(x + y) / 2|
    sqnr_db: float  # 10 log10(var(y) / var(x - y)); infinite for equal tensors

    def meets(self, tolerance: Tolerance) -> bool:
        return self.cosine >= tolerance.cosine and self.euclidean >= tolerance.euclidean


@dataclass(frozen=True)
class Layers:
    """The tensors that a model shares with the baseline, in network order, with the outputs last."""

    tensors: Sequence[Similarity]
    tolerance: Tolerance
    images: int

    @property
    def first_below(self) -> Similarity | None:
        return next((tensor for tensor in self.tensors if not tensor.meets(self.tolerance)), None)


@dataclass(frozen=True)
class ImageChange:
    """What became of one image's detections. A classifier's image is its one label, and has no false alarms."""

    image: str
    lost: int  # labels that only the baseline finds
    gained: int  # labels that only the other model finds
    kept: int
    new_false_alarms: int = 0
    dropped_false_alarms: int = 0


@dataclass(frozen=True)
class Changes:
    """Detections gained and lost at one operating point, which a classifier does not have."""

    images: Sequence[ImageChange]
    confidence: float | None = None
    iou: float | None = None

    def total(self, count: str) -> int:
        return sum(getattr(image, count) for image in self.images)


@dataclass(frozen=True)
class Verdict:
    """How one `--max-drop` or `--tolerance` came out for one model."""

    flag: str
    passed: bool
    reason: str


@dataclass(frozen=True)
class Entry:
    """One model's own figures."""

    name: str  # unique in the comparison
    path: str
    result: Result = field(repr=False)
    canvas: tuple[int, int] | None  # height, width; None for rectangular batches
    size_bytes: int
    latency_ms: float  # the median call with one image, on all cores


@dataclass(frozen=True)
class Difference:
    """One model against the baseline."""

    entry: Entry
    metrics: Mapping[str, Interval]  # this model's minus the baseline's
    changes: Mapping[str, Changes]  # by "boxes" and "masks", or "top1"
    causes: Sequence[Cause]
    layers: Layers | None = None
    verdicts: Sequence[Verdict] = ()


@dataclass(frozen=True)
class Comparison:
    baseline: Entry
    differences: Sequence[Difference]
    save_dir: Path | None = None

    @property
    def entries(self) -> list[Entry]:
        return [self.baseline, *(difference.entry for difference in self.differences)]

    @property
    def passed(self) -> bool:
        return all(verdict.passed for difference in self.differences for verdict in difference.verdicts)
