"""A picture to draw on: smooth lines, text, and a quick way to disk."""

from typing import Any

import cv2
import numpy as np

from yolo_eval.core.records import Floats, Pixels
from yolo_eval.report.plots.lettering import lettering

Colour = tuple[int, int, int]  # blue, green, red
_SUBPIXEL_BITS = 4
JPEG_QUALITY = 88


def colour(hex_rgb: str) -> Colour:
    red, green, blue = bytes.fromhex(hex_rgb)
    return blue, green, red


WHITE, INK, MUTED, GRID, ACCENT = map(colour, ("ffffff", "1c2430", "5b6675", "e6e9ed", "1252b3"))
_PALETTE = (
    "e6553a 2f7ed8 2ca02c f2a413 9457c9 17b0c4 e361b4 8c564b a3b421 5c6b7a "
    "f78f6b 7fb2f0 7fd07a c98a00 c3a1e6 0b7f74 a8174f c9a48f 5a7d12 3c3cb4"
)
PALETTE = tuple(map(colour, _PALETTE.split()))


def class_colour(index: int) -> Colour:
    return PALETTE[index % len(PALETTE)]


def _subpixels(points: Any) -> Any:
    return np.rint(np.asarray(points) * (1 << _SUBPIXEL_BITS)).astype(np.int32)


class Canvas:
    """Positions are in pixels from the top left. What falls outside is cut off."""

    def __init__(self, pixels: Pixels) -> None:
        self.pixels = pixels  # (height, width, 3) BGR

    @classmethod
    def blank(cls, width: int, height: int) -> "Canvas":
        return cls(np.full((height, width, 3), 255, np.uint8))

    def fill(self, left: float, top: float, width: int, height: int, paint: Colour) -> None:
        x, y = round(left), round(top)
        cv2.rectangle(self.pixels, (x, y), (x + width - 1, y + height - 1), paint, cv2.FILLED)

    def frame(self, left: int, top: int, right: int, bottom: int, paint: Colour, width: int = 1) -> None:
        for inset in range(width):
            cv2.rectangle(self.pixels, (left + inset, top + inset), (right - inset, bottom - inset), paint)

    def line(self, points: Floats, paint: Colour, width: int) -> None:
        """A smooth line through (N, 2) points, less those that move it by under a quarter of a pixel."""
        corners = cv2.approxPolyDP(_subpixels(points), (1 << _SUBPIXEL_BITS) / 4, closed=False)
        cv2.polylines(self.pixels, [corners], False, paint, width, cv2.LINE_AA, _SUBPIXEL_BITS)

    def ring(self, points: Floats, paint: Colour, width: int) -> None:
        cv2.polylines(self.pixels, [_subpixels(points)], True, paint, width, cv2.LINE_AA, _SUBPIXEL_BITS)

    def area(self, rings: list[Floats], paint: Colour) -> None:
        if rings:
            cv2.fillPoly(self.pixels, list(map(_subpixels, rings)), paint, cv2.LINE_AA, _SUBPIXEL_BITS)

    def dot(self, centre: Floats, radius: int, paint: Colour, rim: int = 3) -> None:
        for size, shade in ((radius + rim, WHITE), (radius, paint)):
            x, y, reach = _subpixels([*centre, size]).tolist()
            cv2.circle(self.pixels, (x, y), reach, shade, cv2.FILLED, cv2.LINE_AA, _SUBPIXEL_BITS)

    def text(
        self,
        text: str,
        x: float,
        y: float,
        size: int,
        paint: Colour = INK,
        *,
        anchor: tuple[float, float] = (0, 0.5),
        upward: bool = False,
        max_width: int | None = None,
    ) -> None:
        """Write one line. `anchor` is the point of its box that lands on (x, y), as fractions of width and height."""
        ink = lettering(text, size, max_width)
        ink = np.rot90(ink) if upward else ink
        left, top = round(x - anchor[0] * ink.shape[1]), round(y - anchor[1] * ink.shape[0])
        ink = ink[max(-top, 0) :, max(-left, 0) :]
        place = self.pixels[max(top, 0) :, max(left, 0) :][: ink.shape[0], : ink.shape[1]]
        if place.size:
            cover = ink[: place.shape[0], : place.shape[1]] * np.float32(1 / 255)
            solid = np.empty_like(place)
            cv2.rectangle(solid, (0, 0), place.shape[1::-1], paint, cv2.FILLED)
            place[:] = cv2.blendLinear(solid, place, cover, 1 - cover)

    def encoded(self, name: str) -> bytes:
        """The content of a PNG or a JPEG file, as its name says."""
        options = [cv2.IMWRITE_JPEG_QUALITY, JPEG_QUALITY] if name.endswith(".jpg") else []
        return cv2.imencode(name, self.pixels, options)[1].tobytes()
