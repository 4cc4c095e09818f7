"""The task of oriented boxes: detection with an angle for each box, compared by probIoU."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from yolo_eval.backends.protocol import ModelInfo
from yolo_eval.core.errors import InputError
from yolo_eval.core.records import Floats, Instances, Ints, Layout, Sample
from yolo_eval.core.settings import Settings
from yolo_eval.datasets.batches.batch import Batch
from yolo_eval.datasets.batches.letterbox import place_outline
from yolo_eval.metrics.detection.shapes import ROTATED_BOXES
from yolo_eval.metrics.table import Table
from yolo_eval.ops.boxes import centres_to_corners, corners_to_centres, points_to_image
from yolo_eval.ops.rotated import enclosing_boxes, smallest_rotated_boxes
from yolo_eval.tasks.detection import COCO_OPTIONS, DetectionTask

OUTLINE_POINTS = 100  # where two sides give a box of the same area, the rounding of these points chooses


class RotatedTask(DetectionTask):
    name = outputs = "obb"
    shapes = (ROTATED_BOXES,)
    options = DetectionTask.options - COCO_OPTIONS
    with_masks = True

    def __init__(self, settings: Settings, info: ModelInfo, class_map: Ints | None) -> None:
        super().__init__(settings, info, class_map)
        if self.fit.rule == "stretch":
            raise InputError("--resize stretch would shear rotated boxes; their model takes letterbox")
        self.rules = dataclasses.replace(self.rules, rotated=True)

    def place_labels(self, batch: Batch) -> Table:
        rotated = rotated_labels(batch.samples, batch.placements)
        classes = Table.of([sample.labels for sample in batch.samples], "classes")
        columns = {"boxes": centres_to_corners(rotated[:, :4]), "extras": rotated[:, 4:]}
        return Table(classes.counts, classes.objects.replace(**columns))

    def on_images(self, objects: Table, batch: Batch) -> Instances:
        """The angle stays, although the two axes' ratios may differ by a pixel's rounding."""
        given = objects.objects
        corners = points_to_image(given.boxes.reshape(-1, 2, 2), batch.placements, objects.counts, clip=False)
        on_canvas, rotated = (
            np.hstack([corners_to_centres(boxes), given.extras]) for boxes in (given.boxes, corners.reshape(-1, 4))
        )
        boxes = enclosing_boxes(rotated).astype(np.float32)
        return Instances(boxes, given.classes, given.scores, rotated=rotated, on_canvas=on_canvas)


def rotated_labels(samples: Sequence[Sample], layouts: Sequence[Layout]) -> Floats:
    """(N, 5): the smallest rotated box around the outline of each of the samples' labels, on their canvases."""
    outlines = []
    for sample, layout in zip(samples, layouts, strict=True):
        for outline in sample.labels.masks or ():
            if isinstance(outline, dict):
                raise InputError(f"a label of {sample.path} is a run-length mask, and rotated boxes need polygons")
            outlines.append(np.concatenate(place_outline(outline, layout, OUTLINE_POINTS)))
    return smallest_rotated_boxes(outlines)
