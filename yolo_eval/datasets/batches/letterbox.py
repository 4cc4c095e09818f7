"""Putting an image, and its labels, on the network's canvas."""

import dataclasses
import functools
import itertools
from collections.abc import Sequence

import cv2
import numpy as np

from yolo_eval.backends.protocol import Fit
from yolo_eval.core.records import Floats, Layout, LetterboxRules, Pixels, Sample
from yolo_eval.ops.boxes import centres_to_corners, corners_to_centres

Canvas = tuple[int, int]  # height, width

_SLIVER = 200  # resizing an image this much longer than wide before cropping it could take gigabytes
_EDGE = 0.001  # YOLOv5 keeps labels this far inside the canvas


def fit_image(bgr: Pixels, out: Pixels, imgsz: int, fit: Fit = Fit()) -> Layout:  # noqa: B008 - frozen
    """Write the image into the (H, W, 3) canvas `out` as RGB, border included."""
    if fit.resize_dims:
        return _fit_then_crop(bgr, out, fit)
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
    """Where the letterbox puts an image of this size."""
    height, width = _loaded_size(original_h, original_w, canvas, imgsz, fit.letterbox)
    shrink = min(canvas[0] / height, canvas[1] / width, 1.0)  # float error can make `ceil` give one pixel too many
    pad_y, pad_x = (
        (side - max(round(size * shrink), 1)) / 2 for side, size in zip(canvas, (height, width), strict=True)
    )
    gain_x = gain_y = height / original_h
    if fit.letterbox.exact:
        gain_y, pad_x, pad_y = gain_y * shrink, int(pad_x), int(pad_y)
        gain_x = gain_y if fit.letterbox.one_gain else width * shrink / original_w
    extent = width * shrink, height * shrink
    layout = Layout(original_h, original_w, gain_x, gain_y, pad_x, pad_y, *extent, width / original_w)
    return dataclasses.replace(layout, pad_x=0, pad_y=0, centred=False) if fit.pad_type == "normal" else layout


def _loaded_size(height: int, width: int, canvas: Canvas, imgsz: int, rules: LetterboxRules) -> Canvas:
    """The size after the first resize. If that is too large for the canvas, a second follows."""
    ratio = imgsz / max(height, width)
    if not rules.exact:  # only a model's fixed, non-square input can be tighter than `imgsz`
        ratio = min(ratio, canvas[0] / height, canvas[1] / width)
    sides = (max(rules.round_side(side * ratio), 1) for side in (height, width))
    height, width = (min(side, imgsz) if rules.exact else side for side in sides)
    return height, width


def _letterbox(bgr: Pixels, out: Pixels, imgsz: int, fit: Fit) -> Layout:
    (original_h, original_w), (canvas_h, canvas_w) = bgr.shape[:2], out.shape[:2]
    layout = letterbox_layout(original_h, original_w, (canvas_h, canvas_w), imgsz, fit)
    inner_h, inner_w = max(round(layout.extent_y), 1), max(round(layout.extent_x), 1)
    top, left = int(layout.pad_y), int(layout.pad_x)
    inner = out[top : top + inner_h, left : left + inner_w]

    shrinks = imgsz < max(original_h, original_w) or canvas_h < original_h or canvas_w < original_w
    by_area = shrinks and fit.letterbox.shrinks_by_area and fit.interpolation == "linear"
    interpolation = "area" if by_area else fit.interpolation
    resized = _loaded_size(original_h, original_w, (canvas_h, canvas_w), imgsz, fit.letterbox)
    if resized != (inner_h, inner_w):
        bgr, interpolation = _resized(bgr, *resized, interpolation), fit.interpolation
    _resize_into(bgr, inner, interpolation)
    # One call writes all four borders, since each call gives up the interpreter lock. It leaves `inner` where it is.
    borders = top, canvas_h - top - inner_h, left, canvas_w - left - inner_w
    cv2.copyMakeBorder(inner, *borders, cv2.BORDER_CONSTANT, dst=out, value=(fit.pad_value,) * 3)
    return layout


def _fit_then_crop(bgr: Pixels, out: Pixels, fit: Fit) -> Layout:
    """TPU-MLIR's order: the image is fitted to `resize_dims`, and the input is the centre of that."""
    (height, width), larger = out.shape[:2], np.empty((*fit.resize_dims, 3), np.uint8)
    layout = fit_image(bgr, larger, max(fit.resize_dims), dataclasses.replace(fit, resize_dims=()))
    top, left = larger.shape[0] // 2 - height // 2, larger.shape[1] // 2 - width // 2
    out[:] = larger[top : top + height, left : left + width]
    return dataclasses.replace(layout, pad_x=layout.pad_x - left, pad_y=layout.pad_y - top)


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


def place_labels(samples: Sequence[Sample], layouts: Sequence[Layout], canvas: Canvas, clip: bool) -> list[Floats]:
    """For each sample, (L, 4) float32 cx, cy, w, h normalised to the canvas: exactly the targets of YOLOv5's loader."""
    (height, width), counts = canvas, [len(sample.labels) for sample in samples]
    values = [[(each.extent_x, each.extent_y) * 2, (each.pad_x, each.pad_y) * 2] for each in layouts]
    extent, pad = np.repeat(np.array(values, np.float32).swapaxes(0, 1), counts, axis=1)
    corners = centres_to_corners(np.concatenate([sample.labels.boxes for sample in samples])) * extent + pad
    if clip:
        corners = np.minimum(np.maximum(corners, 0), np.array([width - _EDGE, height - _EDGE] * 2, np.float32))
    targets = corners_to_centres(corners) / np.array([width, height] * 2, np.float32)
    return [targets[end - count : end] for count, end in zip(counts, itertools.accumulate(counts), strict=True)]


def place_outline(outline: Floats | list[list[float]], layout: Layout, point_count: int = 0) -> list[Floats]:
    """A label's polygons (not an RLE) as (n, 2) float32 points in canvas pixels, each with `point_count` or more."""
    size = [layout.width, layout.height]
    parts = [outline] if isinstance(outline, np.ndarray) else [np.reshape(part, (-1, 2)) / size for part in outline]
    return [place_points(_densified(part.astype(np.float32, copy=False), point_count), layout) for part in parts]


def _densified(polygon: Floats, point_count: int) -> Floats:
    """The closed polygon with evenly spaced points added between its vertices."""
    if len(polygon) >= point_count:
        return polygon
    closed = np.concatenate([polygon, polygon[:1]])
    places, vertices = _places_along(len(closed), point_count)
    return np.column_stack([np.interp(places, vertices, axis) for axis in closed.T]).astype(np.float32)


@functools.lru_cache(256)
def _places_along(vertex_count: int, point_count: int) -> tuple[Floats, Floats]:
    vertices = np.arange(vertex_count, dtype=np.float64)
    return np.sort(np.append(np.linspace(0, vertex_count - 1, point_count - vertex_count), vertices)), vertices
