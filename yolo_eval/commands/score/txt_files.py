"""A folder of YOLO txt files: `class cx cy w h`, or `class x1 y1 x2 y2 ...`, with or without a confidence behind."""

import math
import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from yolo_eval.commands.score.columns import FARTHEST, Coded, SavedColumns
from yolo_eval.core.records import Floats, Ints
from yolo_eval.datasets.files.reading import BadFile, read_text
from yolo_eval.datasets.yolo.rows import MAX_LABEL_BYTES, row_numbers
from yolo_eval.ops.boxes import corners_to_centres

_NAMED_ROW = re.compile(r"\s*([^\W\d].*?)[\s,]+([-+.\d][-+.,\deE\s]*)")  # `traffic light 0.9 12 8 40 90`
_BOX_FIELDS = 5
_PERSON_KEYPOINTS = 17
_ROWS_ALIKE = 10  # traced polygons vary in length, so this many alike suggest keypoints


class _Rows(NamedTuple):
    """The rows of one file that are equally long."""

    lines: Ints
    values: Floats  # (rows, fields)


def read_saved_txt(
    folder: Path, files: Sequence[Path], iou_types: Collection[str], class_names: Sequence[str]
) -> SavedColumns:
    """With "keypoints" among `iou_types`, a box is followed by x, y and visibility triples.

    `class_names`, which may be empty, say what the class numbers mean.
    """
    row_names: dict[str, int] | None = {} if _rows_start_with_names(files) else None
    by_length: dict[int, list[tuple[int, _Rows]]] = defaultdict(list)
    for number, file in enumerate(files):
        for rows in _read_rows(file, row_names):
            by_length[rows.values.shape[1]].append((number, rows))
    keypoints = "keypoints" in iou_types
    if len(by_length) == 1 and not (keypoints or "segm" in iou_types):
        ((fields, parts),) = by_length.items()
        if _may_be_keypoints(fields, sum(len(rows.lines) for _, rows in parts)):
            raise BadFile(
                f"{folder}: rows of {fields} fields may be keypoints or polygons; give --iou-type keypoints or segm"
            )

    groups = [parts for _, parts in sorted(by_length.items())] or [[(0, _Rows(np.zeros(0, int), np.zeros((0, 6))))]]
    owners = np.concatenate([np.full(len(rows.lines), number) for parts in groups for number, rows in parts])
    lines = np.concatenate([rows.lines for parts in groups for _, rows in parts])
    order = np.lexsort((lines, owners))
    owners, lines, positions = owners[order], lines[order], np.argsort(order)

    def place(row: int) -> str:
        return f"{files[owners[row]]}:{lines[row]}"

    classes, scores, boxes = np.empty(len(order)), np.empty(len(order)), np.empty((len(order), 4))
    masks: list[Any] | None = None
    points, done = None, 0
    for parts in groups:
        values = np.concatenate([rows.values for _, rows in parts])
        where, done = positions[done : done + len(values)], done + len(values)
        try:
            shapes = _split_fields(values, keypoints, points)
        except _BadRow as fault:
            raise BadFile(f"{place(where[fault.row])}: {fault.cause}") from None
        classes[where], scores[where], boxes[where] = values[:, 0], shapes.scores, shapes.boxes
        if shapes.polygons is not None:
            masks = masks or [None] * len(order)
            for row, polygon in zip(where.tolist(), shapes.polygons, strict=True):
                masks[row] = polygon
        if shapes.keypoints is not None:
            points = np.empty((len(order), *shapes.keypoints.shape[1:])) if points is None else points
            points[where] = shapes.keypoints
    labels, codes = np.unique(classes, return_inverse=True)
    names = [file.relative_to(folder).as_posix()[: -len(".txt")] for file in files]
    indices = list(map(int, labels))
    class_column = Coded(indices, codes, [class_names[at] if at < len(class_names) else None for at in indices])
    if row_names:
        class_column = Coded(list(row_names), codes, list(row_names))
    image_column = Coded(names, owners, [None] * len(names))
    return SavedColumns(folder, "txt", place, image_column, class_column, boxes, scores, masks, points)


def _may_be_keypoints(fields: int, rows: int) -> bool:
    points, spare = divmod(fields - _BOX_FIELDS, 3)
    return spare < 2 and (points == _PERSON_KEYPOINTS or (points > 1 and rows >= _ROWS_ALIKE))


def _rows_start_with_names(files: Sequence[Path]) -> bool:
    rows = (line for file in files for line in read_text(file, MAX_LABEL_BYTES).splitlines() if line.strip())
    return bool(_NAMED_ROW.fullmatch(next(rows, "")))


def _with_numbered_classes(file: Path, lines: list[str], row_names: dict[str, int]) -> Iterator[str]:
    """Each row with its class name's place in `row_names`, to which new names are added."""
    for number, line in enumerate(lines, 1):
        if named := _NAMED_ROW.fullmatch(line):
            yield f"{row_names.setdefault(named[1], len(row_names))} {named[2]}"
        elif line.strip():
            raise BadFile(f"{file}:{number}: is not a class name followed by numbers, as the first row is")
        else:
            yield line


def _read_rows(file: Path, row_names: dict[str, int] | None) -> Iterator[_Rows]:
    lines = read_text(file, MAX_LABEL_BYTES).splitlines()
    if row_names is not None:
        lines = list(_with_numbered_classes(file, lines, row_names))
    if lines and all(map(str.strip, lines)):
        try:
            plain = np.loadtxt(lines, ndmin=2, comments=None)  # in C, where rows are plain and alike
        except ValueError:
            pass
        else:
            yield _Rows(np.arange(1, len(lines) + 1), plain)
            return
    by_length: dict[int, dict[int, list[float]]] = defaultdict(dict)
    for number, line in enumerate(lines, 1):
        try:
            values = row_numbers(line)
        except ValueError as fault:
            raise BadFile(f"{file}:{number}: {fault}") from None
        if values:
            by_length[len(values)][number] = values
    for rows in by_length.values():
        yield _Rows(np.array(list(rows)), np.array(list(rows.values())))


class _BadRow(Exception):
    def __init__(self, row: int, cause: str) -> None:
        self.row, self.cause = row, cause


class _Shapes(NamedTuple):
    scores: Floats | float
    boxes: Floats  # as the row has them; a polygon's is its centre and size
    polygons: Floats | None = None  # (rows, points, 2)
    keypoints: Floats | None = None


def _split_fields(values: Floats, keypoints: bool, earlier_points: Floats | None) -> _Shapes:
    """What equally long rows hold. One field more than the shape needs is the confidence."""

    def refuse(faulty: Any, cause: str) -> None:
        if np.any(faulty):
            raise _BadRow(int(np.nonzero(np.atleast_1d(faulty))[0][0]), cause)

    count = values.shape[1]
    triples, spare = divmod(count - _BOX_FIELDS, 3) if keypoints else (0, (count - _BOX_FIELDS) % 2)
    refuse(count < _BOX_FIELDS, f"too few fields ({count}); a row is `class cx cy w h confidence`, or a polygon")
    if keypoints and len(values):
        alike = earlier_points is None or earlier_points.shape[1] == triples
        refuse(
            not (triples and spare < 2 and alike), f"{count} fields are not a class, a box, and every keypoint's x y v"
        )
    refuse(~np.isfinite(values), "a number is NaN or infinite")
    refuse((values[:, 0] < 0) | (values[:, 0] % 1 != 0), "the class, which comes first, is not a whole number from 0")
    scores = values[:, -1] if spare else math.nan
    coordinates = values[:, 1 : _BOX_FIELDS if keypoints else count - spare]
    if coordinates.shape[1] > 4:
        refuse(np.abs(coordinates) > FARTHEST, "a point is far outside [0, 1]; for pixels, divide by the image's size")
        polygons = coordinates.reshape(len(values), -1, 2)
        return _Shapes(scores, corners_to_centres(np.hstack([polygons.min(axis=1), polygons.max(axis=1)])), polygons)
    points = values[:, _BOX_FIELDS : count - spare].reshape(len(values), triples, 3) if triples else None
    return _Shapes(scores, coordinates, keypoints=points)
