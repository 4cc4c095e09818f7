"""Test-time augmentation: the model runs at three scales, once mirrored, and all its boxes go into one NMS."""

from collections.abc import Sequence

import numpy as np

from yolo_eval.backends.protocol import Backend, BatchShape, Wrapper, whole_strides
from yolo_eval.core.records import Array
from yolo_eval.ops.arrays import namespace
from yolo_eval.ops.heads import ListedRows, Prediction, join_rows

PAD_VALUE = 0.447
# Each pass has a scale, says whether it is mirrored, and keeps some of the detection levels. As in YOLOv5, the largest
# pass drops its coarsest level and the smallest pass drops its finest.
PASSES = ((1.0, False, slice(None, -1)), (0.83, True, slice(None)), (0.67, False, slice(1, None)))


class Augmented(Wrapper):
    """Wraps the backend of a checkpoint, which takes NCHW input in 0-1 and gives one head for each level."""

    def __init__(self, inner: Backend, largest_stride: int, confidence: float) -> None:
        super().__init__(inner)
        self._stride, self._confidence = largest_stride, confidence

    def expect(self, shapes: Sequence[BatchShape]) -> None:
        self.inner.expect([(count, *self._canvas(sides, scale)) for count, *sides in shapes for scale, _, _ in PASSES])

    def infer(self, inputs: Array) -> Prediction:
        heads = []
        for scale, mirrored, kept_levels in PASSES:
            view = namespace(inputs).flip(inputs, axis=3) if mirrored else inputs
            levels = self.inner.infer(view if scale == 1 else self._shrunk(view, scale)).heads[kept_levels]
            if levels:
                # The rows are decoded now, because the next pass may reuse the output's memory.
                images, rows = join_rows(levels, self._confidence)
                rows[:, :4] /= scale
                if mirrored:
                    rows[:, 0] = inputs.shape[3] - rows[:, 0]
                heads.append(ListedRows(images, rows))
        return Prediction(heads)

    def _canvas(self, sides: Sequence[int], scale: float) -> tuple[int, int]:
        rows, columns = (whole_strides(side * scale, self._stride) for side in sides)
        return rows, columns

    def _shrunk(self, inputs: Array, scale: float) -> Array:
        """Resize bilinearly with half-pixel centres, then pad the right and the bottom to a multiple of the stride."""
        height, width = (int(side * scale) for side in inputs.shape[2:])
        rows, columns = self._canvas(inputs.shape[2:], scale)
        if isinstance(inputs, np.ndarray):
            import cv2

            canvas = np.full((*inputs.shape[:2], rows, columns), PAD_VALUE, np.float32)
            for plane in np.ndindex(inputs.shape[:2]):
                canvas[plane][:height, :width] = cv2.resize(inputs[plane], (width, height))
            return canvas
        from torch.nn import functional

        resized = functional.interpolate(inputs, (height, width), mode="bilinear", align_corners=False)
        return functional.pad(resized, (0, columns - width, 0, rows - height), value=PAD_VALUE)
