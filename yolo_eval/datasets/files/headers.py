"""An image's size from its header, with the EXIF orientation applied as OpenCV applies it to the pixels.

JPEG and PNG headers are parsed here, several times faster than by Pillow, so that a scan needs no cache.
"""

import struct
from typing import Any, BinaryIO, NamedTuple

MAX_PIXELS = 1 << 28  # 16,384 squared
JPEG_START, JPEG_END = b"\xff\xd8\xff", b"\xff\xd9"
PNG_START, PNG_END = b"\x89PNG\r\n\x1a\n", b"IEND\xaeB`\x82"

_WIDTH_TAG, _HEIGHT_TAG, _BITS_TAG, _ORIENTATION_TAG = 256, 257, 258, 274
_FRAME_MARKERS = frozenset(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}
_WINDOW = 4096  # holds most JPEG headers whole
_MOST_SEGMENTS = 10_000
_segment = struct.Struct(">BBH").unpack_from
_frame = struct.Struct(">BHH").unpack_from


class Header(NamedTuple):
    height: int
    width: int
    bits: int  # per channel
    # Where the pixel data starts in a JPEG or PNG that does not end with its end marker, else 0. Such a file may be
    # cut short, or lack only the marker, or have a trailer.
    unfinished_from: int = 0
    orientation: int = 1  # EXIF's


def read_header(file: BinaryIO) -> Header:
    """Raises `ValueError` with the cause if the file is not an image, or has too many pixels."""
    start = file.read(_WINDOW)
    if not start:
        raise ValueError("the file is empty")
    try:
        reader = _jpeg if start.startswith(JPEG_START) else _png if start.startswith(PNG_START) else _other
        header = reader(file, start)
    except struct.error:
        raise ValueError("the file is cut short") from None
    if not 0 < header.height * header.width <= MAX_PIXELS:
        raise ValueError(f"{header.width} x {header.height} pixels; the limit is {MAX_PIXELS:,} in all")
    return header


def _jpeg(file: BinaryIO, window: bytes) -> Header:
    orientation, origin, at = 0, 0, 2  # `window` starts at `origin` in the file, and `at` counts from there
    for _ in range(_MOST_SEGMENTS):
        if at + 9 > len(window):
            origin, at = file.seek(origin + at), 0
            window = file.read(_WINDOW)
        prefix, marker, length = _segment(window, at)
        if prefix != 0xFF or marker in (0xFF, 0):  # padding or stray bytes, which decoders pass over
            at += 1
            continue
        if marker in _FRAME_MARKERS:
            bits, height, width = _frame(window, at + 4)
            return _turned(height, width, bits, orientation, 0 if _ends_with(file, JPEG_END) else origin + at)
        if marker == 0xE1 and not orientation and window.startswith(b"Exif", at + 4):
            orientation = _orientation(window[at + 4 : at + 2 + length])
            if not orientation:  # its directory may lie beyond the window
                file.seek(origin + at + 4)
                orientation = _orientation(file.read(max(length - 2, 0))) or 1
        at += 2 + length
    raise ValueError("the JPEG header is damaged")


def _png(file: BinaryIO, window: bytes) -> Header:
    width, height, bits = struct.unpack_from(">IIB", window, 16)
    orientation, at = 1, file.seek(33)
    for _ in range(_MOST_SEGMENTS):
        length, kind = struct.unpack(">I4s", file.read(8))
        if kind == b"eXIf":
            orientation = _orientation(file.read(min(length, 1 << 16)))
        if kind in (b"eXIf", b"IDAT"):
            break
        at = file.seek(length + 4, 1)
    return _turned(height, width, bits, orientation, 0 if _ends_with(file, PNG_END) else at)


def _ends_with(file: BinaryIO, marker: bytes) -> bool:
    file.seek(-len(marker), 2)
    return file.read(len(marker)) == marker


def _other(file: BinaryIO, start: bytes) -> Header:
    """The header of another format that OpenCV reads. Scraped files are often not what their suffix says."""
    from PIL import Image

    if start[:2] in (b"PF", b"Pf"):  # Pillow reads no colour PFM
        _, width, height = start.split()[:3]
        return Header(int(height), int(width), 32)
    Image.init()
    for name in ("BMP", "TIFF", "WEBP", "GIF", "AVIF", "PPM"):
        reader, accepts = Image.OPEN.get(name, (None, None))
        if reader and accepts and accepts(start) is True:
            file.seek(0)
            try:
                return _pillow_header(reader(file, ""))  # unlike `Image.open`, this leaves the limit on pixels to us
            except MemoryError:  # the image is sound, and leaving it out would change the score
                raise
            except Exception as error:  # each reader has its own ways to fail
                raise ValueError(f"a damaged or unsupported {name} file") from error
    raise ValueError("a Git LFS pointer; run `git lfs pull`" if start.startswith(b"version http") else "not an image")


def _pillow_header(image: Any) -> Header:
    if image.format != "TIFF":
        return _turned(image.height, image.width, 8, _orientation(image.info.get("exif", b"")))
    tags = image.tag_v2
    bits = max(tags.get(_BITS_TAG, (1,)))
    return _turned(int(tags[_HEIGHT_TAG]), int(tags[_WIDTH_TAG]), bits, tags.get(_ORIENTATION_TAG, 1))


def _turned(height: int, width: int, bits: int, orientation: int, unfinished_from: int = 0) -> Header:
    if orientation in (5, 6, 7, 8):
        height, width = width, height
    return Header(height, width, bits, unfinished_from, orientation)


def _orientation(exif: bytes) -> int:
    """EXIF's orientation: 1 where it states none, and 0 where `exif` is damaged or incomplete."""
    exif = exif.removeprefix(b"Exif\0\0")
    order = "<" if exif.startswith(b"II") else ">"
    try:
        (directory,) = struct.unpack_from(order + "I", exif, 4)
        (entries,) = struct.unpack_from(order + "H", exif, directory)
        for entry in range(entries):
            tag, value = struct.unpack_from(order + "H6xH", exif, directory + 2 + 12 * entry)
            if tag == _ORIENTATION_TAG:
                return int(value)
    except struct.error:
        return 0
    return 1
