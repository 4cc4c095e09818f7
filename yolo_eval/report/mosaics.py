"""The first batches as mosaics: what the network saw, once with the labels and once with its predictions."""

import cv2

from yolo_eval.core.records import Pixels, Placement, Preview

PREVIEW_BATCHES = 3
PREVIEW_IMAGES = 16
TILE_SIDE = 448


def make_preview(batch_number: int, rgb_canvas: Pixels, placement: Placement) -> Preview:
    """A copy of a canvas, no larger than a mosaic's tile."""
    height, width = rgb_canvas.shape[:2]
    scale = min(TILE_SIDE / max(height, width), 1)
    size = max(round(width * scale), 1), max(round(height * scale), 1)
    pixels = cv2.resize(rgb_canvas, size, interpolation=cv2.INTER_LINEAR if scale >= 0.5 else cv2.INTER_AREA)
    x, y, old = size[0] / width, size[1] / height, placement
    moved = Placement(old.height, old.width, old.gain_x * x, old.gain_y * y, old.pad_x * x, old.pad_y * y)
    return Preview(batch_number, pixels, moved)
