"""Putting an image, and its labels, on the network's canvas."""

import itertools
from collections.abc import Sequence

import cv2
import numpy as np

from yolo_eval.backends.protocol import Fit
from yolo_eval.core.records import Floats, Layout, Pixels, Sample
from yolo_eval.ops.boxes import centres_to_corners, corners_to_centres

Canvas = tuple[int, int]  # height, width

_SLIVER = 200  # resizing an image this much longer than wide before cropping it could take gigabytes
_EDGE = 0.001  # YOLOv5 keeps labels this far inside the canvas


def fit_image(bgr: Pixels, out: Pixels, imgsz: int, fit: Fit = Fit()) -> Layout:  # noqa: B008 - frozen
    """Write the image into the (H, W, 3) canvas `out` as RGB, border included."""
    if fit.rule == "letterbox":
        return _letterbox(bgr, out, imgsz, fit)
    height, width = bgr.shape[:2]
    canvas_h, canvas_w = out.shape[:2]
    extent_x, extent_y, left, top = float(canvas_w), float(canvas_h), 0.0, 0.0
    if fit.rule == "stretch":
        _resize_into(bgr, out, fit.interpolation)
    elif (fit.crop_fraction == 1 and fit.interpolation == "linear") or max(height, width) > _SLIVER * min(
        height, width
    ):
        scale = min(height / canvas_h, width / canvas_w)
        crop_h, crop_w = max(round(canvas_h * scale), 1), max(round(canvas_w * scale), 1)
        y, x = (height - crop_h) // 2, (width - crop_w) // 2
        _resize_into(bgr[y : y + crop_h, x : x + crop_w], out, fit.interpolation)
        extent_x, extent_y = width * canvas_w / crop_w, height * canvas_h / crop_h
        left, top = x * canvas_w / crop_w, y * canvas_h / crop_h
    else:
        extent_y, extent_x, top, left = _resize_then_crop(bgr, out, fit)
    gain_x, gain_y = extent_x / width, extent_y / height
    return Layout(height, width, gain_x, gain_y, -left, -top, extent_x, extent_y, gain_x)


def letterbox_layout(original_h: int, original_w: int, canvas: Canvas, imgsz: int, fit: Fit = Fit()) -> Layout:  # noqa: B008 - frozen
    """Where YOLOv5's letterbox puts an image of this size."""
    # Only a model's fixed, non-square input can be tighter than `imgsz`.
    ratio = min(imgsz / max(original_h, original_w), canvas[0] / original_h, canvas[1] / original_w)
    height, width = max(fit.round_side(original_h * ratio), 1), max(fit.round_side(original_w * ratio), 1)
    shrink = min(canvas[0] / height, canvas[1] / width, 1.0)  # float error can make `ceil` give one pixel too many
    pad_y, pad_x = (
        (side - max(round(size * shrink), 1)) / 2 for side, size in zip(canvas, (height, width), strict=True)
    )
    gain = height / original_h
    return Layout(original_h, original_w, gain, gain, pad_x, pad_y, width * shrink, height * shrink, width / original_w)


def _letterbox(bgr: Pixels, out: Pixels, imgsz: int, fit: Fit) -> Layout:
    (original_h, original_w), (canvas_h, canvas_w) = bgr.shape[:2], out.shape[:2]
    layout = letterbox_layout(original_h, original_w, (canvas_h, canvas_w), imgsz, fit)
    inner_h, inner_w = canvas_h - round(2 * layout.pad_y), canvas_w - round(2 * layout.pad_x)
    top, left = int(layout.pad_y), int(layout.pad_x)
    rows = out[top : top + inner_h]
    out.fill(fit.pad_value)  # one call for all four borders, since each gives up the interpreter lock

    shrinks = imgsz < max(original_h, original_w) or canvas_h < original_h or canvas_w < original_w
    interpolation = "area" if shrinks and fit.interpolation == "linear" else fit.interpolation
    resized = round(original_h * layout.gain_y), round(original_w * layout.width_ratio)
    if resized != (inner_h, inner_w):
        bgr, interpolation = _resized(bgr, *resized, interpolation), fit.interpolation
    _resize_into(bgr, rows[:, left : left + inner_w], interpolation)
    return layout


def _resize_then_crop(bgr: Pixels, out: Pixels, fit: Fit) -> tuple[int, int, int, int]:
    """torchvision's `Resize` and `CenterCrop`, with their rounding. Returns the resized size and the crop's corner."""
    height, width = bgr.shape[:2]
    canvas_h, canvas_w = out.shape[:2]
    least_h, least_w = (max(int(side / fit.crop_fraction), side) for side in (canvas_h, canvas_w))
    if least_h * width >= least_w * height:
        height, width = least_h, least_h * width // height
    else:
        height, width = least_w * height // width, least_w
    top, left = round((height - canvas_h) / 2), round((width - canvas_w) / 2)
    resized = _resized(bgr, height, width, fit.interpolation)
    _resize_into(resized[top : top + canvas_h, left : left + canvas_w], out, fit.interpolation)
    return height, width, top, left


def _resize_into(bgr: Pixels, rgb: Pixels, interpolation: str) -> None:
    height, width = rgb.shape[:2]
    cv2.cvtColor(_resized(bgr, height, width, interpolation, rgb), cv2.COLOR_BGR2RGB, dst=rgb)


def _resized(pixels: Pixels, height: int, width: int, interpolation: str, out: Pixels | None = None) -> Pixels:
    """`pixels` at another size. The result may be `out`, or `pixels` itself."""
    if pixels.shape[:2] == (height, width):
        return pixels
    if interpolation.startswith("pil-"):
        from PIL import Image

        resampling = Image.Resampling[interpolation.removeprefix("pil-").upper()]
        return np.asarray(Image.fromarray(pixels).resize((width, height), resampling))
    method = getattr(cv2, f"INTER_{interpolation.upper()}")
    return np.asarray(cv2.resize(pixels, (width, height), dst=out, interpolation=method))


def place_points(points: Floats, layout: Layout) -> Floats:
    """(..., 2) float32 points, normalised to the image, in canvas pixels. They are not clipped."""
    extent = np.array([layout.extent_x, layout.extent_y], np.float32)
    return points * extent + np.array([layout.pad_x, layout.pad_y], np.float32)


def place_labels(samples: Sequence[Sample], layouts: Sequence[Layout], canvas: Canvas) -> list[Floats]:
    """For each sample, (L, 4) float32 cx, cy, w, h normalised to the canvas: exactly the targets of YOLOv5's loader."""
    (height, width), counts = canvas, [len(sample.labels) for sample in samples]
    values = [[(each.extent_x, each.extent_y) * 2, (each.pad_x, each.pad_y) * 2] for each in layouts]
    extent, pad = np.repeat(np.array(values, np.float32).swapaxes(0, 1), counts, axis=1)
    corners = centres_to_corners(np.concatenate([sample.labels.boxes for sample in samples])) * extent + pad
    corners = np.minimum(np.maximum(corners, 0), np.array([width - _EDGE, height - _EDGE] * 2, np.float32))
    targets = corners_to_centres(corners) / np.array([width, height] * 2, np.float32)
    return [targets[end - count : end] for count, end in zip(counts, itertools.accumulate(counts), strict=True)]


def place_outline(outline: Floats | list[list[float]], layout: Layout) -> list[Floats]:
    """A label's polygons (not an RLE) as (n, 2) float32 points in canvas pixels."""
    if isinstance(outline, np.ndarray):
        return [place_points(outline, layout)]
    size = [layout.width, layout.height]
    return [place_points((np.reshape(part, (-1, 2)) / size).astype(np.float32), layout) for part in outline]
