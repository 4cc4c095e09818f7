"""The backend of a function that takes images at their own size, and returns finished detections."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from yolo_eval.backends.converted.layouts import rows_of_one_class
from yolo_eval.backends.function.answers import read_answers
from yolo_eval.backends.protocol import Backend, Fit, ModelInfo
from yolo_eval.core.records import Array, Pixels
from yolo_eval.ops.boxes import corners_to_centres
from yolo_eval.ops.heads import ListedRows, Prediction

Predict: TypeAlias = Callable[[list[Pixels]], Any]


def _own_size(height: int, width: int, imgsz: int) -> tuple[int, int]:
    return height, width


class FunctionBackend(Backend):
    """Each image is its own canvas, so the function's boxes need no mapping. It gets one call at a time."""

    on_callers_thread = True

    def __init__(self, predict: Predict, names: Sequence[str] | None, class_count: int, batch_size: int) -> None:
        self._predict, self.images_per_call = predict, batch_size
        self.info = ModelInfo(
            kind="detect",
            class_count=class_count,
            names=names,
            format="function",
            engine="function",
            device="unknown",
            precision="unknown",
            fit=Fit("stretch", own_canvas=_own_size),
            selects_detections=True,
            uses_opencv=True,  # the function may call OpenCV, which then needs its threads
        )

    def prepare(self, images: Array) -> list[Pixels]:
        return [image.copy() for image in images]  # the function may change them, or keep them

    def infer(self, inputs: list[Pixels]) -> Prediction:
        answers = read_answers(self._predict(list(inputs)), len(inputs), self.info.class_count)
        boxes, scores, classes = map(np.concatenate, zip(*answers, strict=True))
        images = np.repeat(np.arange(len(answers)), [len(answer.scores) for answer in answers])
        rows = rows_of_one_class(corners_to_centres(boxes), scores, classes, self.info.class_count)
        return Prediction([ListedRows(images, rows)], suppressed=True)
