"""What a task must supply. The loop, the table, the gates, the plots and the report do the rest."""

from __future__ import annotations

import dataclasses
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, ClassVar

from yolo_eval.backends.protocol import ModelInfo
from yolo_eval.core.records import ImageRecord, Ints
from yolo_eval.core.result import Result, Shape
from yolo_eval.core.settings import DefaultStr, Kind, Settings
from yolo_eval.datasets.batches.batch import Batch
from yolo_eval.datasets.batches.plans import BatchPlan, plan_batches
from yolo_eval.datasets.dataset import Dataset
from yolo_eval.metrics.detection.protocols import protocol_named
from yolo_eval.ops.heads import Prediction
from yolo_eval.tasks.trained_defaults import as_trained

if TYPE_CHECKING:
    from yolo_eval.datasets.coco.truth import CocoTruth


class Scorer(ABC):
    """Turns records into a `Result`. It may be given them as they arrive, so that little work is left at the end."""

    def add(self, records: Sequence[ImageRecord]) -> Sequence[ImageRecord]:
        """Take the next records, in the order of the plan, and return them as the result will hold them."""
        return records

    @abstractmethod
    def result(self, records: Sequence[ImageRecord], names: Sequence[str]) -> Result:
        """The scores of all `records`, of which the first may have been added already."""


class Task(ABC):
    """Several threads call `select` and `record` at once, so those change no state."""

    name: ClassVar[str]  # as in the registry, a model's metadata and results.json
    outputs: ClassVar[Kind]  # what its models' outputs hold
    shapes: ClassVar[Sequence[Shape]]  # what it scores
    options: ClassVar[frozenset[str]]  # the settings that it honours, of those that only some tasks do
    has_costly_records: ClassVar[bool] = False  # if so, `record` runs on other cores beside a GPU

    def __init__(self, settings: Settings, info: ModelInfo, class_map: Ints | None) -> None:
        self.settings, self.info = settings, info
        # For each of the model's classes the dataset's index, or -1 to drop it. None: classes match by index.
        self.class_map = class_map
        self.fit = dataclasses.replace(info.fit, letterbox=protocol_named(settings.protocol).letterbox)

    @classmethod
    def with_defaults(cls, settings: Settings, info: ModelInfo) -> Settings:
        """`settings` with the defaults of the protocol, this task and the model, wherever the user chose nothing."""
        settings = settings.with_defaults({"protocol": DefaultStr(info.protocol)})
        protocol = protocol_named(settings.protocol)
        settings = settings.with_defaults(protocol.defaults(cls.name)).for_kind(cls.outputs)
        settings = settings.switched_on(name for name in protocol.switches if name in cls.options | info.options)
        if settings.as_yolo_val:
            settings = settings.with_defaults({"project": DefaultStr(f"runs/{cls.name}")})
        return as_trained(settings, info.trained_with)

    @classmethod
    def for_dataset(cls, settings: Settings, dataset: Dataset) -> Settings:
        """`settings` with the defaults that depend on the data."""
        return settings

    @classmethod
    @abstractmethod
    def open_dataset(cls, settings: Settings, info: ModelInfo) -> tuple[Dataset, Ints, CocoTruth | None]:
        """The data, the class map, and the truth of the COCO protocol where that applies."""

    @staticmethod
    def has_free_canvas(settings: Settings, info: ModelInfo) -> bool:
        """Whether `--rect` chooses the canvas. Otherwise it is square, or the size that the model fixes."""
        return (info.is_checkpoint or info.rectangular) and info.fit.rule == "letterbox" and settings.task != "speed"

    def plan(self, dataset: Dataset) -> list[BatchPlan]:
        settings, info = self.settings, self.info
        rect = settings.rect if self.has_free_canvas(settings, info) else "square"
        return plan_batches(
            dataset.samples,
            settings.imgsz,
            settings.batch_size,
            info.stride,
            rect,
            info.input_size,
            info.fit.own_canvas,
        )

    @abstractmethod
    def select(self, prediction: Prediction, batch: Batch) -> Sequence[Any]:
        """For each image, what is kept of the model's output, on the host. This is timed as NMS."""

    @abstractmethod
    def record(self, batch: Batch, selected: Sequence[Any]) -> list[ImageRecord]:
        """For each image, its record. Of the canvases, it may read only the height and width."""

    @abstractmethod
    def scorer(self, truth: CocoTruth | None) -> Scorer: ...
