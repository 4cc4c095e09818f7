"""The columns that follow a row's box and scores: mask coefficients, keypoints or an angle."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from yolo_eval.backends.converted.feature_maps import FeatureMap
from yolo_eval.backends.converted.outputs import Outputs, Probe
from yolo_eval.backends.row_evidence import Canvas, looks_normalised
from yolo_eval.core.records import Floats
from yolo_eval.core.settings import Kind
from yolo_eval.ops.heads import Head, Prediction


@dataclass(frozen=True)
class Extras:
    """The defaults are those of a plain detector, which has no such columns."""

    kind: Kind = "detect"
    columns: int = 0
    prototypes: FeatureMap | None = None
    keypoint_shape: tuple[int, int] | None = None  # the number of points, and 2 or 3 values for each
    rotated: bool = False  # then a box is always a centre and a size, because two corners cannot describe it

    def prediction(self, heads: Sequence[Head], outputs: Outputs, suppressed: bool = False) -> Prediction:
        if self.prototypes:
            return Prediction(heads, self.prototypes.view(outputs.real(self.prototypes.output)), suppressed=suppressed)
        return Prediction(heads, suppressed=suppressed, extra_columns=self.columns)

    def scale_keypoints(self, rows: Floats, canvas: Canvas) -> None:
        """Put keypoints in pixels, in place. Beside normalised boxes, some exporters normalise them and some do not."""
        if self.keypoint_shape and len(rows):
            x, y = (rows[:, axis - self.columns :: self.keypoint_shape[1]] for axis in (0, 1))
            if looks_normalised(np.abs(x)):
                x *= canvas[1]
                y *= canvas[0]


NO_EXTRAS = Extras()


def extras_of(probe: Probe, prototypes: FeatureMap | None) -> Extras:
    """A model with prototypes is a segmenter. Only the metadata can say that columns are keypoints or an angle."""
    task, shape = probe.metadata.task, probe.metadata.kpt_shape
    if prototypes:
        return Extras("segment", prototypes.channels[0], prototypes)
    if task == "pose":
        if not shape:
            raise probe.refusal("its metadata says pose, but has no `kpt_shape`, such as [17, 3]")
        return Extras("pose", math.prod(shape), keypoint_shape=shape)
    return Extras("obb", 1, rotated=True) if task == "obb" else NO_EXTRAS
