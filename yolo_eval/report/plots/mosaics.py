"""The first batches as mosaics: what the network saw, once with the labels and once with its predictions."""

import math
from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from pathlib import PurePath
from typing import cast

import cv2
import numpy as np

from yolo_eval.core.records import ImageRecord, Pixels, Placement, Preview
from yolo_eval.ops.boxes import image_to_canvas
from yolo_eval.ops.rotated import corner_points
from yolo_eval.report.outlines import detection_outline, label_outline, skeleton
from yolo_eval.report.plots.canvas import INK, MUTED, WHITE, Canvas, Colour, class_colour, colour
from yolo_eval.report.plots.lettering import legible_names, lettering, line_height

PREVIEW_BATCHES = 3
PREVIEW_IMAGES = 16
TILE_SIDE = 448
SHOWN_ABOVE = 0.25  # confidence
_MOST_CAPTIONS, _CAPTIONS_IN_A_CROWD = 40, 8  # on one tile; more would hide the picture
_MASK_OPACITY = 0.45
_FONT, _GAP = 13, 6
_RIGHT, _WRONG, _LIMB = colour("1b7f3b"), colour("c62f2f"), colour("ffd23f")


def make_preview(batch_number: int, rgb_canvas: Pixels, placement: Placement) -> Preview:
    """A copy of a canvas, no larger than a mosaic's tile."""
    height, width = rgb_canvas.shape[:2]
    scale = min(TILE_SIDE / max(height, width), 1)
    size = max(round(width * scale), 1), max(round(height * scale), 1)
    pixels = cv2.resize(rgb_canvas, size, interpolation=cv2.INTER_LINEAR if scale >= 0.5 else cv2.INTER_AREA)
    x, y, old = size[0] / width, size[1] / height, placement
    moved = Placement(old.height, old.width, old.gain_x * x, old.gain_y * y, old.pad_x * x, old.pad_y * y)
    return Preview(batch_number, cast(Pixels, pixels), moved)


def mosaic_makers(records: Sequence[ImageRecord], class_names: Sequence[str]) -> dict[str, Callable[[], Canvas]]:
    """By file name, what draws each mosaic."""
    batches: dict[int, list[tuple[ImageRecord, Preview]]] = {}
    for record in records:
        if record.preview is not None:
            batches.setdefault(record.preview.batch, []).append((record, record.preview))
    names = legible_names(class_names)
    return {
        f"val_batch{number}_{suffix}.jpg": partial(_mosaic, tiles[:PREVIEW_IMAGES], names, suffix == "pred")
        for number, tiles in batches.items()
        for suffix in ("labels", "pred")
    }


def _mosaic(tiles: Sequence[tuple[ImageRecord, Preview]], names: list[str], predicted: bool) -> Canvas:
    columns = math.ceil(math.sqrt(len(tiles)))
    heading = line_height(_FONT) + 2
    step_x = max(preview.pixels.shape[1] for _, preview in tiles) + _GAP
    step_y = max(preview.pixels.shape[0] for _, preview in tiles) + _GAP + heading
    canvas = Canvas.blank(columns * step_x + _GAP, math.ceil(len(tiles) / columns) * step_y + _GAP)
    for position, (record, preview) in enumerate(tiles):
        left, top = _GAP + position % columns * step_x, _GAP + position // columns * step_y + heading
        tile = Canvas(cast(Pixels, cv2.cvtColor(preview.pixels, cv2.COLOR_RGB2BGR)))
        height, width = tile.pixels.shape[:2]
        if "boxes" in record.detections.columns:
            _draw_objects(tile, record, preview.placement, names, predicted)
        elif predicted:
            best, score = record.detections.classes[0], record.detections.columns["scores"][0]
            _caption(tile, 0, 0, [names[best], f"{score:.2f}"], _RIGHT if best == record.labels.classes[0] else _WRONG)
        else:
            _caption(tile, 0, 0, [names[record.labels.classes[0]]], MUTED)
        canvas.pixels[top : top + height, left : left + width] = tile.pixels
        canvas.text(PurePath(record.sample.path).name, left, top - heading / 2, _FONT, MUTED, max_width=width)
    return canvas


def _draw_objects(tile: Canvas, record: ImageRecord, placement: Placement, names: list[str], predicted: bool) -> None:
    objects = record.detections if predicted else record.labels
    scores = objects.scores if predicted else None
    count = len(objects) if scores is None else int((scores > SHOWN_ABOVE).sum())
    boxes = image_to_canvas(objects.boxes[:count], placement).round().astype(int).tolist()
    classes = objects.classes[:count].tolist()
    best_last = range(count - 1, -1, -1)

    gain, pad = (placement.gain_x, placement.gain_y), (placement.pad_x - 0.5, placement.pad_y - 0.5)
    if record.detections.masks is not None:
        painted = Canvas(tile.pixels.copy())
        for index in best_last:
            rings = (detection_outline if predicted else label_outline)(record, index)
            painted.area([ring * gain + pad for ring in rings], class_colour(classes[index]))
        cv2.addWeighted(painted.pixels, _MASK_OPACITY, tile.pixels, 1 - _MASK_OPACITY, 0, dst=tile.pixels)
    for index in best_last:
        (left, top, right, bottom), paint = boxes[index], class_colour(classes[index])
        if objects.rotated is None:
            tile.frame(left, top, right, bottom, paint, 2)
        else:
            tile.ring(corner_points(objects.rotated[index : index + 1])[0] * gain + pad, paint, 2)
        if objects.keypoints is not None:
            points, limbs = skeleton(objects.keypoints[index])
            for limb in limbs * gain + pad:
                tile.line(limb, _LIMB, 2)
            for point in points * gain + pad:
                tile.dot(point, 2, paint, rim=1)
    for index in best_last if count <= _MOST_CAPTIONS else best_last[-_CAPTIONS_IN_A_CROWD:]:
        words = [names[classes[index]]] + ([] if scores is None else [f"{scores[index]:.2f}"])
        _caption(tile, boxes[index][0], boxes[index][1] - line_height(_FONT), words, class_colour(classes[index]))


@lru_cache(512)
def _tag(word: str, paint: Colour) -> Pixels:
    widest = TILE_SIDE // 2
    tag = Canvas(np.full((*lettering(word, _FONT, widest).shape, 3), paint, np.uint8))
    is_light = np.dot(paint, (0.114, 0.587, 0.299)) > 150
    tag.text(word, 0, 0, _FONT, INK if is_light else WHITE, anchor=(0, 0), max_width=widest)
    return tag.pixels


def _caption(tile: Canvas, left: int, top: int, words: list[str], paint: Colour) -> None:
    """Words on a coloured strip, moved inside the tile where they would stick out."""
    height, width = tile.pixels.shape[:2]
    strip = np.hstack([_tag(word, paint) for word in words])[:height, :width]
    left, top = max(min(left, width - strip.shape[1]), 0), max(min(top, height - strip.shape[0]), 0)
    tile.pixels[top : top + strip.shape[0], left : left + strip.shape[1]] = strip
