"""YOLO label files: a row is `class cx cy w h` or `class x1 y1 x2 y2 ...`, normalised to the image."""

import math
import re
import struct
from array import array
from collections.abc import Callable, Iterator
from functools import cache
from itertools import starmap
from typing import Annotated, Any

import msgspec
import numpy as np

from yolo_eval.core.records import Floats, Instances
from yolo_eval.core.text import decode_text
from yolo_eval.datasets.files.reading import MIB, BadFile

MAX_LABEL_BYTES = 16 * MIB
SLACK = 0.01  # converters' rounding puts coordinates this far outside the image

_ANY_CLASS = 1 << 62
_Unit = Annotated[float, msgspec.Meta(ge=0, le=1)]
_Side = Annotated[float, msgspec.Meta(gt=0, le=1)]
_decode_numbers = msgspec.json.Decoder(list[float]).decode  # faster than `float`, but strict about spelling
_pack_row = struct.Struct("5f").pack
_DECIMAL_COMMAS = re.compile(r"\s*\d+(,0+)?([\s;]+-?\d+(,\d+)?([eE]-?\d+)?){4,}[\s;]*")
_BLANKS_TO_COMMAS = bytes.maketrans(b" \t", b",,")
_SEPARATORS = str.maketrans(',;"\ufeff\x1a', "     ")  # the last two are what joining files on Windows leaves


def parse_labels(
    content: bytes, source: str, class_count: int | None, with_polygons: bool = False, keypoint_values: int = 0
) -> tuple[Instances, int]:
    """A file's labels, and how many rows were dropped for having no width or no height. Raises `BadFile` for a bad row.

    If `class_count` is None, no class is out of range. With `with_polygons`, each mask is (n, 2) points, or None for a
    box. With `keypoint_values`, a long row is a box followed by that many values, which are ignored.
    """
    polygons: dict[int, Floats] = {}
    empty_count = 0
    try:  # nearly every file is plain boxes, which a JSON parser reads and checks twice as fast as Python
        boxes = _box_decoder(class_count)(_as_json(content))
    except msgspec.DecodeError:
        boxes = []
        for box, polygon in _checked_rows(decode_text(content), source, class_count, keypoint_values):
            if not (box[3] and box[4]):
                empty_count += 1
                continue
            if with_polygons and polygon:
                polygons[len(boxes)] = np.array(polygon, np.float32).reshape(-1, 2)
            boxes.append(box)
    rows = list(starmap(_pack_row, boxes))  # so that duplicates are found as float32 without a NumPy call per file
    table = np.ndarray((len(rows), 5), np.float32, bytearray().join(rows))
    masks = list(map(polygons.get, range(len(rows)))) if with_polygons else None
    labels = Instances(table[:, 1:], table[:, 0].astype(np.int64), masks=masks)
    if len(set(rows)) < len(rows):
        labels = labels[np.unique(table, axis=0, return_index=True)[1]]  # sorted by value, as in YOLOv5's loader
    return labels, empty_count


def _as_json(content: bytes) -> bytes:
    rows = b"],[".join(filter(None, map(bytes.strip, content.split(b"\n"))))
    return b"[[%b]]" % rows.translate(_BLANKS_TO_COMMAS) if rows else b"[]"


@cache
def _box_decoder(class_count: int | None) -> Callable[[bytes], list[Any]]:
    label: Any = Annotated[float, msgspec.Meta(ge=0, lt=class_count or _ANY_CLASS, multiple_of=1)]
    return msgspec.json.Decoder(list[tuple[label, _Unit, _Unit, _Side, _Side]]).decode


def _checked_rows(
    text: str, source: str, class_count: int | None, keypoint_values: int
) -> Iterator[tuple[list[float], list[float] | None]]:
    """Each row as class, cx, cy, w, h, with its polygon if it is one."""
    for number, line in enumerate(text.splitlines(), 1):
        try:
            if values := row_numbers(line):
                values = _without_keypoints(values, keypoint_values) if keypoint_values else values
                _check_line_breaks(values)
                box, polygon = _shape(values[1:])
                _check_class(values[0], class_count)
                yield [values[0], *box], polygon
        except ValueError as fault:
            raise BadFile(f"{source}:{number}: {fault}") from None


def row_numbers(line: str) -> list[float]:
    """The numbers on a line, whatever separates them. Raises `ValueError` for a field that is not a number."""
    line = line.partition("#")[0]
    if "," not in line:
        try:
            return _decode_numbers(f"[{line.rstrip().replace(' ', ',')}]")
        except msgspec.DecodeError:
            pass
    elif _DECIMAL_COMMAS.fullmatch(line):
        line = line.replace(",", ".")
    fields = line.translate(_SEPARATORS).split()
    unread = iter(fields)
    try:
        return list(map(float, unread))
    except ValueError:
        field = fields[-1 - len(list(unread))]
        raise ValueError(f"{field[:30]!r} is not a number; a row is `class cx cy w h`") from None


def _without_keypoints(values: list[float], keypoint_values: int) -> list[float]:
    if len(values) not in (5, 5 + keypoint_values):
        raise ValueError(
            f"{len(values)} fields; a class, a box and this dataset's keypoints make {5 + keypoint_values}"
        )
    return values[:5]


def _check_line_breaks(values: list[float]) -> None:
    """Boxes that lost their line breaks can pass for a polygon when classes are 0 and 1."""
    whole_boxes = len(values) >= 10 and len(values) % 5 == 0
    if whole_boxes and all(value.is_integer() == (at % 5 == 0) for at, value in enumerate(values)):
        raise ValueError("several boxes on one line; each needs its own")


def _shape(coordinates: list[float]) -> tuple[list[float], list[float] | None]:
    """A row's box and, if it is one, its polygon."""
    count = len(coordinates)
    if count < 4 or count % 2:
        amount = "too few fields" if count < 4 else "an even number of fields"
        hint = ". Remove any confidence, track id or angle; keypoints need `kpt_shape` in the YAML"
        fault = f"{amount} ({count + 1}); a row is `class cx cy w h`, or a class and at least three points"
        raise ValueError(fault + hint if count > 4 else fault)
    if not math.isfinite(sum(coordinates)):
        raise ValueError("a coordinate is NaN or infinite")
    xs, ys = sorted(coordinates[::2]), sorted(coordinates[1::2])  # quicker than `min` and `max`, or NumPy
    left, top, right, bottom = array("f", (xs[0], ys[0], xs[-1], ys[-1]))
    box = coordinates if count == 4 else [(left + right) / 2, (top + bottom) / 2, right - left, bottom - top]
    low, high = min(xs[0], ys[0]), max(xs[-1], ys[-1])
    if low < 0 or high > 1:
        if low >= -SLACK and high <= 1 + SLACK:
            return _shape([min(max(value, 0.0), 1.0) for value in coordinates])
        # As in YOLOv5, a polygon may overhang the image, as a rotated box does, while its box's numbers are in range.
        if not all(0 <= value <= 1 for value in box):
            value, hint = (high, "; are these pixels? Divide by the image's size") if high > 1 + SLACK else (low, "")
            raise ValueError(f"coordinate {value:g} is outside [0, 1]{hint}")
    return box, None if count == 4 else coordinates


def _check_class(label: float, class_count: int | None) -> None:
    if not label.is_integer():
        raise ValueError(f"class {label:g} is not a whole number")
    if not (0 <= label < class_count if class_count else abs(label) < _ANY_CLASS):
        raise ValueError(f"class {label:g} is out of range: the dataset's are 0 to {(class_count or _ANY_CLASS) - 1}")
