"""The result of `yolo-eval bench`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Workload:
    """What every engine is timed on."""

    image: str
    batch_size: int = 1
    threads: int = 1
    warm_up: int = 5
    runs: int = 50


@dataclass(frozen=True)
class Figures:
    shape: tuple[int, int, int, int]  # of the input, as NCHW
    first_call_ms: float
    median_ms: float
    p95_ms: float
    images_per_second: float
    peak_memory_mb: float | None  # of the whole process, on the host; None where the system does not tell
    mean_error: float | None = None  # None where the outputs do not correspond to the reference's
    max_error: float | None = None
    versions: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Trial:
    """One engine, target and precision: its figures, or why it has none."""

    engine: str
    target: str
    precision: str
    figures: Figures | None = None
    failure: str | None = None


@dataclass(frozen=True)
class ModelSize:
    parameters: int
    weight_bytes: int  # as an engine holds them, which is in float32 for a checkpoint
    flops: int | None  # per image, two for each multiply-add


@dataclass(frozen=True)
class Bench:
    model: str
    workload: Workload
    size: ModelSize | None  # None for a format whose layers cannot be read
    reference: str  # what the errors are measured against
    trials: Sequence[Trial]
    not_installed: Sequence[str]
