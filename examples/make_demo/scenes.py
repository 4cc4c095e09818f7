"""Random pictures of flat shapes on cluttered backgrounds, with their boxes."""

from dataclasses import dataclass

import cv2
import numpy as np
from numpy.random import Generator

from yolo_eval.core.records import Floats, Ints, Pixels
from yolo_eval.ops.boxes import box_areas, box_intersections

OBJECT_SIZES = (13, 76)  # diameters in pixels, drawn log-uniformly
MOST_HIDDEN = 0.4  # of a box, by a later object or by the edge of the picture
SUBPIXEL_BITS = 4


def _spokes(count: int, radii: tuple[float, ...] = (1,)) -> Floats:
    angles = np.arange(count) * 2 * np.pi / count
    return np.stack([np.cos(angles), np.sin(angles)], axis=1) * np.resize(radii, count)[:, None]


_ARM = np.array([0.95 - 0.3j, 0.95 + 0.3j, 0.3 + 0.3j])
OUTLINES: dict[str, Floats] = {
    "circle": _spokes(32) * 0.85,
    "square": _spokes(4),
    "triangle": _spokes(3),
    "star": _spokes(10, (1, 0.45)),
    "cross": np.concatenate([_ARM * 1j**turn for turn in range(4)]).view(float).reshape(-1, 2),
}
NAMES = list(OUTLINES)


@dataclass(frozen=True)
class Scene:
    jpeg: bytes
    classes: Ints  # (N,)
    boxes: Floats  # (N, 4) corners in pixels


def draw_scene(random: Generator, height: int, width: int, attempts: int) -> Scene:
    """A picture with up to `attempts` objects; one that would hide another, or be hidden, is left out."""
    pixels = _background(random, height, width)
    classes, boxes = [], np.empty((0, 4))
    for _ in range(attempts):
        class_index = int(random.integers(len(NAMES)))
        outline = _placed(random, OUTLINES[NAMES[class_index]], height, width)
        whole = np.concatenate([outline.min(axis=0), outline.max(axis=0)])
        box = whole.clip(0, [width, height] * 2)
        covers_another = (box_intersections(boxes, box) > MOST_HIDDEN * box_areas(boxes)).any()
        if covers_another or box_areas(box) < (1 - MOST_HIDDEN) * box_areas(whole):
            continue
        _fill(random, pixels, outline)
        classes.append(class_index)
        boxes = np.vstack([boxes, box])
    jpeg = cv2.imencode(".jpg", pixels, [cv2.IMWRITE_JPEG_QUALITY, 75])[1].tobytes()
    return Scene(jpeg, np.array(classes, int), boxes)


def _background(random: Generator, height: int, width: int) -> Pixels:
    """Blended patches of colour, a finer mottle, and stray lines that are not objects."""

    def blotches(cell: float, spread: float, channels: int) -> Floats:
        grid = random.normal(0, spread, (int(height / cell) + 2, int(width / cell) + 2, channels)).astype(np.float32)
        smooth = cv2.resize(grid, (width, height), interpolation=cv2.INTER_CUBIC)
        return np.asarray(smooth, np.float32).reshape(height, width, channels)

    colour: Floats = (random.uniform(50, 205) + random.normal(0, 25, 3)).astype(np.float32)
    colour = (
        colour + blotches(random.uniform(60, 200), 18, 3) + blotches(random.uniform(8, 30), random.uniform(0, 9), 1)
    )
    pixels = colour.clip(0, 255).astype(np.uint8)
    for _ in range(random.integers(4)):
        start, end = random.integers([width, height], size=(2, 2)).tolist()
        cv2.line(pixels, start, end, random.uniform(30, 225, 3).tolist(), int(random.integers(1, 4)), cv2.LINE_AA)
    return pixels


def _placed(random: Generator, outline: Floats, height: int, width: int) -> Floats:
    """`outline` slightly squashed, then turned, scaled and moved at random."""
    radius = np.exp(random.uniform(*np.log(OBJECT_SIZES))) / 2
    angle = random.uniform(0, 2 * np.pi)
    turn = np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]])
    return outline * [radius, radius * random.uniform(0.85, 1)] @ turn + random.uniform(0, [width, height])


def _fill(random: Generator, pixels: Pixels, outline: Floats) -> None:
    """Paint a shape in a colour whose brightness stands out from what is behind it."""
    x, y = outline.mean(axis=0).astype(int).clip(0, [pixels.shape[1] - 1, pixels.shape[0] - 1])
    colours = random.uniform(0, 255, (16, 3))
    stands_out = np.abs((colours - pixels[y, x]) @ [0.114, 0.587, 0.299]) > 40
    # OpenCV puts a pixel's centre at whole coordinates; a box puts its corner there.
    points = np.round((outline - 0.5) * 2**SUBPIXEL_BITS).astype(np.int32)
    cv2.fillPoly(pixels, [points], colours[stands_out.argmax()].tolist(), cv2.LINE_AA, SUBPIXEL_BITS)
