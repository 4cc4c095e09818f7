"""An image's size from its header, turned as OpenCV turns its pixels.

JPEG and PNG headers are read here, several times faster than by Pillow: a scan then needs no cache to go stale.
"""

import struct
from typing import BinaryIO, NamedTuple

MAX_PIXELS = 1 << 28  # 16,384 squared
JPEG_START, JPEG_END = b"\xff\xd8\xff", b"\xff\xd9"
PNG_START, PNG_END = b"\x89PNG\r\n\x1a\n", b"IEND\xaeB`\x82"

_ORIENTATION_TAG = 0x0112
_FRAME_MARKERS = frozenset(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}
_segment = struct.Struct(">BBH").unpack
_frame = struct.Struct(">BHH").unpack


class Header(NamedTuple):
    """What an image file says of itself."""

    height: int
    width: int
    bits: int  # per channel
    ends_properly: bool = True  # False for a file that may be cut short, or may only have a trailer


def read_header(file: BinaryIO) -> Header:
    """Raises `ValueError` with the cause for a file that is no image, or one past the limit."""
    start = file.read(8)
    if not start:
        raise ValueError("the file is empty")
    try:
        header = _jpeg(file) if start[:3] == JPEG_START else _png(file) if start == PNG_START else _other(file, start)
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
            file.seek(-2, 2)
            return _turned(height, width, bits, exif, file.read(2) == JPEG_END)
        elif marker == 0xE1 and not exif:
            segment = file.read(max(length - 2, 0))
            exif = segment[6:] if segment.startswith(b"Exif") else b""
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
    file.seek(-8, 2)
    return _turned(height, width, bits, exif, file.read(8) == PNG_END)


def _other(file: BinaryIO, start: bytes) -> Header:
    """The header of any other format, through Pillow's own reader for it."""
    from PIL import BmpImagePlugin, GifImagePlugin, TiffImagePlugin, WebPImagePlugin

    file.seek(0)
    if start[:2] in (b"PF", b"Pf"):  # Pillow reads no colour PFM
        _, width, height = file.read(64).split()[:3]
        return Header(int(height), int(width), 32)
    readers = {
        b"BM": BmpImagePlugin.BmpImageFile,
        b"II": TiffImagePlugin.TiffImageFile,
        b"MM": TiffImagePlugin.TiffImageFile,
        b"RI": WebPImagePlugin.WebPImageFile,
        b"GI": GifImagePlugin.GifImageFile,
    }
    if start[:2] not in readers:
        raise ValueError("not an image")
    image = readers[start[:2]](file)
    return Header(image.height, image.width, 8)


def _turned(height: int, width: int, bits: int, exif: bytes, ends_properly: bool) -> Header:
    if exif and _orientation(exif) in (5, 6, 7, 8):
        height, width = width, height
    return Header(height, width, bits, ends_properly)


def _orientation(exif: bytes) -> int:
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
