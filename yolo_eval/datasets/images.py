"""Image files to pixels, by OpenCV's decoders: another JPEG decoder gives other pixels and other scores."""

import os
from io import BytesIO

import cv2
import numpy as np

from yolo_eval.core.records import Pixels
from yolo_eval.datasets.headers import JPEG_END, Header, read_header
from yolo_eval.datasets.reading import MIB, BadFile, read_bytes

MAX_IMAGE_BYTES = 2047 * MIB  # OpenCV indexes its input with 32 bits


class UnreadableImage(BadFile):
    """An image that cannot be decoded. The message is `file: cause`."""


def read_image(path: str | os.PathLike[str]) -> Pixels:
    """(H, W, 3) 8-bit BGR with the EXIF orientation applied: what `cv2.imread` gives, for any path."""
    try:
        content = read_bytes(path, MAX_IMAGE_BYTES)
        if not read_header(BytesIO(content)).ends_properly:
            content += JPEG_END
        pixels = cv2.imdecode(np.frombuffer(content, np.uint8), cv2.IMREAD_COLOR)
    except BadFile as error:
        raise UnreadableImage(str(error)) from None
    except ValueError as error:
        raise UnreadableImage(f"{path}: {error}") from None
    except cv2.error:
        pixels = None
    if pixels is None:
        raise UnreadableImage(f"{path}: the image data is damaged")
    return pixels


def inspect_image(path: str) -> Header:
    """An image's header. Raises `UnreadableImage` for what can be told without decoding every file."""
    try:
        with open(path, "rb") as file:
            return read_header(file)
    except (OSError, ValueError) as error:
        raise UnreadableImage(f"{path}: {getattr(error, 'strerror', None) or error}") from None
