"""Masks as rings of points in the image's pixels, which can be drawn at any size. A ring inside a ring is a hole."""

import cv2
import numpy as np

from yolo_eval.core.records import Floats, ImageRecord, Sample, Segmentation
from yolo_eval.ops.masks import rle

_DETAIL = 1 / 800  # of the image's longer side: finer wiggles are not seen at the sizes drawn


def detection_outline(record: ImageRecord, index: int) -> list[Floats]:
    masks = record.detections.masks
    return [] if masks is None else _rings(masks[index], record.sample)


def label_outline(record: ImageRecord, index: int) -> list[Floats]:
    masks = record.sample.labels.masks if record.labels.masks is None else record.labels.masks
    return [] if masks is None else _rings(masks[index], record.sample)


def _rings(mask: Floats | Segmentation, sample: Sample) -> list[Floats]:
    if isinstance(mask, np.ndarray):
        rings = [mask * (sample.width, sample.height)]
    elif isinstance(mask, dict):
        # The mask decodes column by column, so its transpose is traced without a copy.
        contours, _ = cv2.findContours(rle.decode(mask).T, cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)
        rings = [contour[:, 0, ::-1] + 0.5 for contour in contours]
    else:
        rings = [np.reshape(polygon, (-1, 2)) for polygon in mask]
    tolerance = max(sample.width, sample.height) * _DETAIL
    simple = (cv2.approxPolyDP(ring.astype(np.float32), tolerance, closed=True) for ring in rings if len(ring) > 2)
    return [ring[:, 0].astype(float) for ring in simple]
