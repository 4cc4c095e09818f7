"""What differs between detection, segmentation and classification. The loop does the rest."""

from __future__ import annotations

import importlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from yolo_eval.backends.protocol import ModelInfo
from yolo_eval.core.records import Ints, Pixels
from yolo_eval.core.result import Result
from yolo_eval.core.settings import Kind, Settings
from yolo_eval.datasets.batches.batch import Batch, load_batch
from yolo_eval.datasets.batches.plans import BatchPlan, plan_batches
from yolo_eval.datasets.dataset import Dataset
from yolo_eval.ops.heads import Prediction

if TYPE_CHECKING:
    from yolo_eval.datasets.coco.truth import CocoTruth

_TASKS = {
    "detect": ("detection", "DetectionTask"),
    "segment": ("segmentation", "SegmentationTask"),
    "classify": ("classification", "ClassificationTask"),
}


class Task(ABC):
    """Several streams call `load`, `select` and `record` at once, so those change no state."""

    def __init__(self, settings: Settings, info: ModelInfo, class_map: Ints | None) -> None:
        self.settings = settings
        self.info = info
        # For each of the model's classes the dataset's index, or -1 to drop it. None: classes match by index.
        self.class_map = class_map

    @classmethod
    @abstractmethod
    def open_dataset(cls, settings: Settings, info: ModelInfo) -> tuple[Dataset, Ints, CocoTruth | None]:
        """The data, the class map, and the truth of the COCO protocol where that applies."""

    def plan(self, dataset: Dataset) -> list[BatchPlan]:
        settings, info = self.settings, self.info
        rectangular = info.format == "pt" and info.fit.rule == "letterbox" and settings.task != "speed"
        rect = settings.rect if rectangular else "square"
        return plan_batches(dataset.samples, settings.imgsz, settings.batch_size, info.stride, rect, info.input_size)

    def load(self, plan: BatchPlan, read: Callable[[str], Pixels], allocate: Callable[..., Any]) -> Batch:
        return load_batch(plan, self.settings.imgsz, self.info.fit, read, allocate)

    @abstractmethod
    def select(self, prediction: Prediction, batch: Batch) -> Sequence[Any]:
        """Per image, what is kept of the model's output, on the host. This is timed as NMS."""

    @abstractmethod
    def record(self, batch: Batch, selected: Sequence[Any]) -> list[Any]:
        """Per image, its `ImageRecord` or `ClassRecord`."""

    @abstractmethod
    def score(self, records: Sequence[Any], names: Sequence[str], truth: CocoTruth | None) -> Result:
        """The metrics of all `records`, which come in the order of the plan."""


def task_class(kind: Kind) -> type[Task]:
    module, name = _TASKS[kind]
    return getattr(importlib.import_module(f"{__package__}.{module}"), name)
