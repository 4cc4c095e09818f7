"""An image's size from its header, turned as OpenCV turns its pixels.

JPEG and PNG headers are read here, several times faster than by Pillow: a scan then needs no cache to go stale.
"""

import struct
from typing import Any, BinaryIO, NamedTuple

MAX_PIXELS = 1 << 28  # 16,384 squared
JPEG_START, JPEG_END = b"\xff\xd8\xff", b"\xff\xd9"
PNG_START, PNG_END = b"\x89PNG\r\n\x1a\n", b"IEND\xaeB`\x82"

_WIDTH_TAG, _HEIGHT_TAG, _BITS_TAG, _ORIENTATION_TAG = 256, 257, 258, 274
_FRAME_MARKERS = frozenset(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}
_segment = struct.Struct(">BBH").unpack
_frame = struct.Struct(">BHH").unpack


class Header(NamedTuple):
    """What an image file says of itself."""

    height: int
    width: int
    bits: int  # per channel
    # Where the pixel data starts in a JPEG or PNG that does not end with its end marker, else 0. Such a file may be
    # cut short, or lack only the marker, or have a trailer.
    unfinished_from: int = 0


def read_header(file: BinaryIO) -> Header:
    """Raises `ValueError` with the cause for a file that is no image, or one past the limit."""
    start = file.read(8)
    if not start:
        raise ValueError("the file is empty")
    try:
        header = _jpeg(file) if start[:3] == JPEG_START else _png(file) if start == PNG_START else _other(file)
    except struct.error:
        raise ValueError("the file is cut short") from None
    if not 0 < header.height * header.width <= MAX_PIXELS:
        raise ValueError(f"{header.width} x {header.height} pixels; the limit is {MAX_PIXELS:,} in all")
    return header


def _jpeg(file: BinaryIO) -> Header:
    exif = b""
    file.seek(2)
    for _ in range(10_000):
        prefix, marker, length = _segment(file.read(4))
        if prefix != 0xFF or marker in (0xFF, 0):  # padding or stray bytes, which decoders pass over
            file.seek(-3, 1)
        elif marker in _FRAME_MARKERS:
            bits, height, width = _frame(file.read(5))
            return _turned(height, width, bits, _orientation(exif), _unfinished_from(file, JPEG_END))
        elif marker == 0xE1 and not exif:
            segment = file.read(max(length - 2, 0))
            exif = segment if segment.startswith(b"Exif") else b""
        else:
            file.seek(length - 2, 1)
    raise ValueError("the JPEG header is damaged")


def _png(file: BinaryIO) -> Header:
    width, height, bits = struct.unpack(">8xIIB8x", file.read(25))
    exif = b""
    for _ in range(10_000):
        length, kind = struct.unpack(">I4s", file.read(8))
        if kind == b"eXIf":
            exif = file.read(min(length, 1 << 16))
        if kind in (b"eXIf", b"IDAT"):
            break
        file.seek(length + 4, 1)
    return _turned(height, width, bits, _orientation(exif), _unfinished_from(file, PNG_END))


def _unfinished_from(file: BinaryIO, marker: bytes) -> int:
    position = file.tell()
    file.seek(-len(marker), 2)
    return 0 if file.read(len(marker)) == marker else position


def _other(file: BinaryIO) -> Header:
    """The header of another format that OpenCV reads. Scraped files are often not what their suffix says."""
    from PIL import Image

    file.seek(0)
    start = file.read(64)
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
    return Header(height, width, bits, unfinished_from)


def _orientation(exif: bytes) -> int:
    if not (exif := exif.removeprefix(b"Exif\0\0")):
        return 1
    order = "<" if exif.startswith(b"II") else ">"
    try:
        (directory,) = struct.unpack_from(order + "I", exif, 4)
        (entries,) = struct.unpack_from(order + "H", exif, directory)
        for entry in range(entries):
            tag, value = struct.unpack_from(order + "H6xH", exif, directory + 2 + 12 * entry)
            if tag == _ORIENTATION_TAG:
                return int(value)
    except struct.error:
        pass  # damaged EXIF turns nothing
    return 1
