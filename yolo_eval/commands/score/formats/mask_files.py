"""Predicted masks: a folder of binary images, `IMAGE/CLASS_CONFIDENCE.png`, and any saved mask as a checked RLE."""

import math
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from yolo_eval.commands.score.columns import IdColumn, SavedColumns
from yolo_eval.core.records import Bools, Instances, Rle
from yolo_eval.datasets.files.images import MAX_IMAGE_BYTES, inspect_image
from yolo_eval.datasets.files.reading import BadFile, read_bytes
from yolo_eval.datasets.outlines import checked_segmentation
from yolo_eval.metrics.detection.coco_inputs import encode_mask

_CONFIDENCE = re.compile(r"(.+)_(\d+\.\d+(?:e-?\d+)?|\d+e-\d+)", re.IGNORECASE)


def read_mask_folder(folder: Path, files: Sequence[Path]) -> SavedColumns:
    """Read only the files' names. A class may still end in a running number, which `ClassJoin` removes."""
    if loose := [file for file in files if file.parent == folder]:
        raise BadFile(
            f"{loose[0]}: mask images go in a folder for each image, one for each object: IMAGE/CLASS_CONFIDENCE.png"
        )
    images, classes, scores = [], [], []
    for file in files:
        named = _CONFIDENCE.fullmatch(file.stem)
        images.append(file.parent.relative_to(folder).as_posix())
        classes.append(named[1] if named else file.stem)
        scores.append(float(named[2]) if named else math.nan)
    objects = Instances(np.full((len(files), 4), np.nan), scores=np.array(scores), masks=list(files))
    return SavedColumns(folder, "masks", lambda row: str(files[row]), _coded(images), _coded(classes), objects)


def _coded(words: list[str]) -> IdColumn:
    codes = {word: code for code, word in enumerate(dict.fromkeys(words))}
    return IdColumn(list(codes), np.array([codes[word] for word in words]), [None] * len(codes))


def as_rle(mask: Any, height: int, width: int) -> Rle:
    """Encode a mask image, (n, 2) normalised points or COCO's `segmentation`. Raises `ValueError` with the cause."""
    if isinstance(mask, Path):
        return encode_mask(_read_binary(mask, height, width), [height, width])
    if isinstance(mask, np.ndarray):
        return encode_mask([mask * (width, height)], [height, width])
    return encode_mask(checked_segmentation(mask, height, width), [height, width])


def _read_binary(file: Path, height: int, width: int) -> Bools:
    """The object is whatever is not black or, in a partly transparent image, whatever is not transparent."""
    import cv2

    inspect_image(str(file))
    # Unchanged, because reducing 16 bits to 8 would turn a mask of 0 and 1 black.
    pixels = cv2.imdecode(np.frombuffer(read_bytes(file, MAX_IMAGE_BYTES), np.uint8), cv2.IMREAD_UNCHANGED)
    if pixels is None:
        raise ValueError("the mask image is damaged")
    if pixels.shape[:2] != (height, width):
        raise ValueError(f"the mask is {pixels.shape[1]} x {pixels.shape[0]} pixels and its image {width} x {height}")
    if pixels.ndim == 3:
        cut_out = pixels.shape[2] == 4 and not pixels[..., 3].all()
        pixels = pixels[..., 3:] if cut_out else pixels[..., :3]
    planes = pixels.reshape(height * width, -1)
    inside = planes.any(axis=1)
    if (planes[inside] != planes[inside.argmax()]).any():
        raise ValueError("the mask has several shades besides black: threshold it, and save each object as its own PNG")
    return inside.reshape(height, width)
