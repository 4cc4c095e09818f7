"""YOLOv5's validation hooks, with the arguments that its loggers expect."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

from yolo_eval.core.records import Instances
from yolo_eval.core.result import Result
from yolo_eval.engine.step import Step
from yolo_eval.yolov5.host_memory import HostMemory


class Hooks:
    """Fires through `callbacks.run(name, *arguments)`. Arguments are built only for a hook that somebody listens to."""

    def __init__(
        self, callbacks: Any, names: Sequence[str], device: torch.device, dtype: torch.dtype, memory: HostMemory
    ) -> None:
        self._callbacks, self._names, self._device = callbacks, dict(enumerate(names)), device
        self._dtype, self._memory = dtype, memory

    def fire(self, name: str, *arguments: Any) -> None:
        if self._callbacks is not None:
            self._callbacks.run(name, *arguments)

    def _is_heard(self, name: str) -> bool:
        """YOLOv5's `Callbacks` lists its listeners. Any other `run`, such as a subclass's own, may want every hook."""
        owner = next(
            (
                each
                for each in (self._callbacks, *type(self._callbacks).__mro__)
                if "run" in getattr(each, "__dict__", ())
            ),
            None,
        )
        if isinstance(owner, type) and "get_registered_actions" in vars(owner):
            return bool(self._callbacks.get_registered_actions(name))
        return self._callbacks is not None

    def batch_ended(self, step: Step) -> None:
        """`on_val_image_end` for each image with detections, then `on_val_batch_end`."""
        wants_images, wants_batch = map(self._is_heard, ("on_val_image_end", "on_val_batch_end"))
        if not (wants_images or wants_batch):
            return
        (pixels, targets, paths, shapes), found = step.loaded[:4], [record.detections for record in step.records]
        like = torch.empty(0, dtype=self._dtype, device=self._device)
        images = self._memory.empty(pixels.shape, like).copy_(pixels.to(self._device)).div_(255)
        on_canvas = self._rows([selection.detections for selection in step.selected], found)
        if wants_images:
            for rows, on_image, path, image in zip(on_canvas, self._rows(found, found), paths, images, strict=True):
                if len(rows):
                    self.fire("on_val_image_end", rows, on_image, Path(path), self._names, image)
        height, width = pixels.shape[2:]
        in_pixels = (targets * targets.new_tensor([1, 1, width, height, width, height])).to(self._device)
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

    def _rows(self, placed: Sequence[Instances], found: Sequence[Instances]) -> list[torch.Tensor]:
        """For each image, x1, y1, x2, y2 of `placed`, and confidence and class of `found`. One copy serves a batch."""
        joined = Instances.join(found, "scores", "classes").columns
        columns = Instances.join(placed, "boxes").boxes, joined["scores"], joined["classes"]
        rows = torch.from_numpy(np.column_stack(columns).astype(np.float32)).to(self._device)
        return list(rows.split(list(map(len, found))))
