"""Text as pixels, in the DejaVu Sans that matplotlib ships. Importing matplotlib would cost more than all the plots."""

import importlib.util
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from yolo_eval.core.records import Pixels
from yolo_eval.report.text import printable

# For scripts that DejaVu lacks. Pillow looks these up in the system's font folders.
_SYSTEM_FONTS = (
    *("NotoSansCJK-Regular.ttc", "wqy-microhei.ttc", "wqy-zenhei.ttc", "DroidSansFallbackFull.ttf"),
    *("msyh.ttc", "YuGothR.ttc", "malgun.ttf", "Nirmala.ttf", "LeelawUI.ttf", "Arial Unicode.ttf"),
)
_UNASSIGNED = "\U0010fffe"  # every font draws this as its "missing glyph"
_LONGEST = 200  # characters; no picture has room for more


def _bundled_font() -> str:
    package = importlib.util.find_spec("matplotlib")
    assert package is not None and package.origin is not None
    return str(Path(package.origin).parent / "mpl-data" / "fonts" / "ttf" / "DejaVuSans.ttf")


@lru_cache(64)
def _font(file: str | None, size: int) -> ImageFont.FreeTypeFont:
    return ImageFont.truetype(file or _bundled_font(), size)


@lru_cache(1)
def _system_fonts() -> list[str]:
    found = []
    for name in _SYSTEM_FONTS:
        with suppress(OSError):
            found.append(str(ImageFont.truetype(name).path))
    return found


def _font_files() -> Iterator[str | None]:
    yield None
    yield from _system_fonts()


@lru_cache(4096)
def _has_glyph(file: str | None, character: str) -> bool:
    font = _font(file, 16)
    return character.isascii() or bytes(font.getmask(character)) != bytes(font.getmask(_UNASSIGNED))


def _covering_fonts(text: str) -> Iterator[str | None]:
    return (file for file in _font_files() if all(_has_glyph(file, character) for character in text))


def legible_names(names: Sequence[str]) -> list[str]:
    """The names to draw. One that no installed font can show would be a row of empty boxes; its index says more."""
    shown = (printable(name)[:_LONGEST] for name in names)
    return [name if any(True for _ in _covering_fonts(name)) else f"class {index}" for index, name in enumerate(shown)]


def line_height(size: int) -> int:
    return round(size * 1.3)


def _margin(size: int) -> int:
    return size // 8 + 1  # for strokes that overhang their letter, as in "j" and "f"


@lru_cache(2048)
def _piece(text: str, size: int) -> Pixels:
    font = _font(next(_covering_fonts(text), None), size)
    image = Image.new("L", (round(font.getlength(text)) + 2 * _margin(size), line_height(size)))
    ImageDraw.Draw(image).text((_margin(size), size), text, fill=255, font=font, anchor="ls")
    return np.asarray(image)


@lru_cache(1024)
def lettering(text: str, size: int, max_width: int | None = None) -> Pixels:
    """The ink of one line, (height, width) from 0 to 255, cut short with an ellipsis if it exceeds `max_width`."""
    text = printable(text)[:_LONGEST]
    ink = _line(text, size)
    kept = len(text)
    while max_width is not None and ink.shape[1] > max_width and kept:
        kept = min(kept - 1, kept * max_width // ink.shape[1])
        ink = _line(text[:kept] + "…", size)
    return ink


def _line(text: str, size: int) -> Pixels:
    # Pillow draws every glyph anew, so ASCII is set from remembered letters. Other scripts may join theirs.
    pieces = [_piece(piece, size) for piece in (text if text.isascii() else [text])]
    overlap = 2 * _margin(size)
    ink = np.zeros((line_height(size), sum(piece.shape[1] - overlap for piece in pieces) + overlap), np.uint8)
    left = 0
    for piece in pieces:
        place = ink[:, left : left + piece.shape[1]]
        np.maximum(place, piece, out=place)
        left += piece.shape[1] - overlap
    return ink
