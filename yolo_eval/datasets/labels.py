"""YOLO label files: a row is `class cx cy w h` or `class x1 y1 x2 y2 ...`, normalised to the image."""

import math
import re
import struct
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from yolo_eval.core.records import Floats
from yolo_eval.datasets.reading import MIB, BadFile, read_text

MAX_LABEL_BYTES = 16 * MIB
SLACK = 0.01  # converters' rounding puts coordinates this far outside the image

_ANY_CLASS = 1 << 62
_pack_row = struct.Struct("5f").pack
_DECIMAL_COMMAS = re.compile(r"\s*\d+(,0+)?([\s;]+-?\d+(,\d+)?([eE]-?\d+)?){4,}[\s;]*")
_SEPARATORS = str.maketrans(',;"\ufeff\x1a', "     ")  # the last two are what joining files on Windows leaves


class Labels(NamedTuple):
    """One file's labels."""

    rows: Floats  # (L, 5) float32 class, cx, cy, w, h
    polygons: list[Floats | None]  # empty unless asked for; per row (n, 2) float32, or None for a box


def read_labels(path: str, class_count: int | None, with_polygons: bool = False) -> Labels:
    """The labels of a file; see `parse_labels`."""
    return parse_labels(read_text(path, MAX_LABEL_BYTES), path, class_count, with_polygons)


def parse_labels(text: str, source: str, class_count: int | None, with_polygons: bool = False) -> Labels:
    """Raises `BadFile` at the first bad row. With `class_count` None, no class is out of range."""
    first_class, class_limit = (0, class_count) if class_count else (-_ANY_CLASS, _ANY_CLASS)
    rows: list[bytes] = []  # packed, so that duplicates are found as float32 without a NumPy call per file
    polygons: dict[int, Floats] = {}
    for number, line in enumerate(text.splitlines(), 1):
        if not line:
            continue
        try:  # nearly every row is a plain box
            name, x_text, y_text, w_text, h_text = line.split()
            label, x, y, w, h = int(name), float(x_text), float(y_text), float(w_text), float(h_text)
            if 0 <= label < class_limit and 0.0 <= x <= 1.0 and 0.0 <= y <= 1.0 and 0.0 <= w <= 1.0 and 0.0 <= h <= 1.0:
                rows.append(_pack_row(label, x, y, w, h))
                continue
        except ValueError:
            pass
        try:
            if values := row_numbers(line):
                if _is_run_on(values):
                    raise ValueError("several boxes on one line; each needs its own")
                box, polygon = _shape(values[1:])
                rows.append(_pack_row(_class(values[0], first_class, class_limit), *box))
                if with_polygons and polygon is not None:
                    polygons[len(rows) - 1] = polygon
        except ValueError as fault:
            raise BadFile(f"{source}:{number}: {fault}") from None
    table = np.ndarray((len(rows), 5), np.float32, bytearray().join(rows))
    kept: Iterable[int] = range(len(rows))
    if len(set(rows)) < len(rows):
        kept = np.unique(table, axis=0, return_index=True)[1].tolist()  # sorted by value, as YOLOv5's loader has them
        table = table[list(kept)]
    return Labels(table, [polygons.get(index) for index in kept] if with_polygons else [])


def row_numbers(line: str) -> list[float]:
    """The numbers on a line, whatever separates them. Raises `ValueError` for a field that is none."""
    line = line.partition("#")[0]
    if "," in line and _DECIMAL_COMMAS.fullmatch(line):
        line = line.replace(",", ".")
    fields = line.translate(_SEPARATORS).split()
    unread = iter(fields)
    try:
        return list(map(float, unread))
    except ValueError:
        field = fields[-1 - len(list(unread))]
        raise ValueError(f"{field[:30]!r} is not a number; a row is `class cx cy w h`") from None


def _is_run_on(values: list[float]) -> bool:
    """Whether a row is boxes that lost their line breaks, which can pass for a polygon when classes are 0 and 1."""
    if len(values) < 10 or len(values) % 5:
        return False
    return all(value.is_integer() == (at % 5 == 0) for at, value in enumerate(values))


def _shape(coordinates: list[float]) -> tuple[list[float], Floats | None]:
    """A row's box and, if it is one, its polygon."""
    count = len(coordinates)
    if count < 4 or count % 2:
        amount = "too few fields" if count < 4 else "an even number of fields"
        raise ValueError(f"{amount} ({count + 1}); a row is `class cx cy w h`, or a class and at least three points")
    if not math.isfinite(sum(coordinates)):
        raise ValueError("a coordinate is NaN or infinite")
    low, high = min(coordinates), max(coordinates)
    if low < -SLACK or high > 1 + SLACK:
        value, hint = (high, "; are these pixels? Divide by the image's size") if high > 1 + SLACK else (low, "")
        raise ValueError(f"coordinate {value:g} is outside [0, 1]{hint}")
    if low < 0 or high > 1:
        coordinates = [min(max(value, 0.0), 1.0) for value in coordinates]
    if count == 4:
        return coordinates, None
    polygon = np.array(coordinates, np.float32).reshape(-1, 2)
    xs, ys = coordinates[::2], coordinates[1::2]  # quicker than NumPy's reductions at this size
    left, top, right, bottom = np.array([min(xs), min(ys), max(xs), max(ys)], np.float32).tolist()
    return [(left + right) / 2, (top + bottom) / 2, right - left, bottom - top], polygon


def _class(label: float, first_class: int, class_limit: int) -> int:
    if not label.is_integer():
        raise ValueError(f"class {label:g} is not a whole number")
    if not first_class <= label < class_limit:
        raise ValueError(f"class {label:g} is out of range: the dataset's are 0 to {class_limit - 1}")
    return int(label)
