"""YOLOv5's validation hooks, with the arguments that its loggers expect."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

from yolo_eval.core.records import Floats, Instances
from yolo_eval.core.result import Result
from yolo_eval.engine.step import Step
from yolo_eval.yolov5.host_memory import HostMemory


class Hooks:
    """Fires through `callbacks.run(name, *arguments)`; without `callbacks`, no argument is even built."""

    def __init__(
        self, callbacks: Any, names: Sequence[str], device: torch.device, dtype: torch.dtype, memory: HostMemory
    ) -> None:
        self._callbacks, self._names, self._device = callbacks, dict(enumerate(names)), device
        self._dtype, self._memory = dtype, memory

    def fire(self, name: str, *arguments: Any) -> None:
        if self._callbacks is not None:
            self._callbacks.run(name, *arguments)

    def batch_ended(self, step: Step) -> None:
        """`on_val_image_end` for each image with detections, then `on_val_batch_end`."""
        if self._callbacks is None:
            return
        (pixels, targets, paths, shapes), records = step.loaded[:4], step.records
        like = torch.empty(0, dtype=self._dtype, device=self._device)
        images = self._memory.empty(pixels.shape, like).copy_(pixels.to(self._device)).div_(255)
        kept = zip(step.selected, records, strict=True)
        on_canvas = [self._rows(selection.detections.boxes, record.detections) for selection, record in kept]
        for rows, record, path, image in zip(on_canvas, records, paths, images, strict=True):
            if len(rows):
                on_image = self._rows(record.detections.boxes, record.detections)
                self.fire("on_val_image_end", rows, on_image, Path(path), self._names, image)
        height, width = pixels.shape[2:]
        in_pixels = targets.to(self._device) * torch.tensor([1, 1, width, height, width, height], device=self._device)
        self.fire("on_val_batch_end", step.batch.number, images, in_pixels, paths, shapes, on_canvas)

    def validation_ended(self, result: Result) -> None:
        scored = result.boxes
        assert scored is not None
        labels = np.zeros(len(result.names), np.int64)
        labels[scored.classes] = scored.labels
        tp = (scored.recall * scored.labels).round()
        fp = (tp / (scored.precision + 1e-16) - tp).round()
        figures = scored.precision, scored.recall, scored.f1, scored.ap.mean(axis=1), scored.ap[:, 0]
        self.fire("on_val_end", labels, tp, fp, *figures, scored.classes, result.confusion)

    def _rows(self, boxes: Floats, detections: Instances) -> torch.Tensor:
        """x1, y1, x2, y2, confidence, class."""
        assert detections.scores is not None
        rows = np.column_stack([boxes, detections.scores, detections.classes]).astype(np.float32)
        return torch.from_numpy(rows).to(self._device)
