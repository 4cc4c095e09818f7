"""The classification task: each image's five best classes, then top-1 and top-5 accuracy."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypeAlias

import numpy as np

from yolo_eval.backends.protocol import ModelInfo
from yolo_eval.core.errors import InputError
from yolo_eval.core.records import ClassRecord, Floats, Ints
from yolo_eval.core.result import ClassAccuracy, Confusion, Result
from yolo_eval.core.settings import Settings
from yolo_eval.datasets.batches.batch import Batch
from yolo_eval.datasets.classification.folders import load_class_dataset
from yolo_eval.datasets.coco.truth import CocoTruth
from yolo_eval.datasets.dataset import Dataset
from yolo_eval.datasets.options import DataOptions
from yolo_eval.metrics import Accuracy, SingleProcess
from yolo_eval.ops.arrays import require_finite, to_host
from yolo_eval.ops.heads import Prediction
from yolo_eval.ops.nms_host import falling_order
from yolo_eval.tasks.base import Task

TOP = 5

Ranking: TypeAlias = tuple[Ints, Floats, Floats | None]  # the best classes, their probabilities, all logits


class ClassificationTask(Task):
    """Labels are in the model's own indices, and every class competes, whether or not it has images."""

    @classmethod
    def open_dataset(cls, settings: Settings, info: ModelInfo) -> tuple[Dataset, Ints, CocoTruth | None]:
        if settings.single_cls or info.class_count < 2:
            cause = "--single-cls" if settings.single_cls else "a model with one output"
            raise InputError(f"with {cause}, every image would be right: accuracy needs two classes or more")
        return (
            load_class_dataset(settings.part(DataOptions), info.names, info.class_count),
            np.arange(info.class_count),
            None,
        )

    def select(self, prediction: Prediction, batch: Batch) -> Sequence[Ranking]:
        logits = require_finite(to_host(prediction.logits).astype(np.float32, copy=False))
        best = falling_order(logits)[:, :TOP].copy()  # a view would keep every class's place for each image
        odds = np.exp(logits - logits.max(axis=1, keepdims=True))
        probabilities = np.take_along_axis(odds, best, axis=1) / odds.sum(axis=1, keepdims=True)
        kept = logits.copy() if self.settings.keep_logits else [None] * len(logits)
        return list(zip(best, probabilities, kept, strict=True))

    def record(self, batch: Batch, selected: Sequence[Ranking]) -> list[ClassRecord]:
        return [
            ClassRecord(sample, classes, probabilities, logits=logits)
            for sample, (classes, probabilities, logits) in zip(batch.samples, selected, strict=True)
        ]

    def score(self, records: Sequence[ClassRecord], names: Sequence[str], truth: CocoTruth | None) -> Result:
        rankings = np.stack([record.top_classes for record in records])
        labels = np.array([record.label for record in records])
        depth = rankings.shape[1]  # with fewer than five classes, all of them
        accuracy = Accuracy((1, depth), class_count=len(names), ranked=True, communicator=SingleProcess())
        accuracy.add(rankings, labels)
        # Not `ClassConfusion`, whose state grows with the square of the number of classes.
        pairs = np.unique(np.column_stack([rankings[:, 0], labels]), axis=0, return_counts=True)
        overall, each = accuracy.compute(), accuracy.per_class()
        present = np.flatnonzero(each["labels"])
        return Result(
            "classify",
            self.settings,
            names,
            {"top1": float(overall["top1"]), "top5": float(overall[f"top{depth}"])},
            Confusion(np.column_stack(pairs), len(names)),
            class_records=records,
            accuracy=ClassAccuracy(present, *(each[name][present] for name in ("labels", "top1", f"top{depth}"))),
        )
