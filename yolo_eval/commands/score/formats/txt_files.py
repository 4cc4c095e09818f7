"""A folder of YOLO txt files: `class cx cy w h`, or `class x1 y1 x2 y2 ...`, optionally followed by a confidence."""

import math
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from yolo_eval.commands.score.columns import FARTHEST, IdColumn, SavedColumns
from yolo_eval.core.records import Floats, Instances, Ints
from yolo_eval.datasets.files.reading import BadFile, read_text
from yolo_eval.datasets.yolo.rows import MAX_LABEL_BYTES, row_numbers
from yolo_eval.ops.boxes import corners_around, corners_to_centres

_NAMED_ROW = re.compile(r"\s*([^\W\d].*?)[\s,]+([-+.\d][-+.,\deE\s]*)")  # `traffic light 0.9 12 8 40 90`
_BOX_FIELDS = 5
_PERSON_KEYPOINTS = 17
_ROWS_ALIKE = 10  # traced polygons vary in length, so this many alike suggest keypoints
# Gives the dataset's `kpt_shape`. That means opening the dataset, so it is called only if the rows are long.
StatedShape = Callable[[], tuple[int, int] | None]


def read_saved_txt(
    folder: Path, files: Sequence[Path], iou_types: Collection[str], class_names: Sequence[str], stated: StatedShape
) -> SavedColumns:
    """A box is followed by keypoints if its row fits their `stated` shape, or if "keypoints" is among `iou_types`.

    `class_names`, which may be empty, say what the class numbers mean.
    """
    row_names: dict[str, int] | None = {} if _rows_start_with_names(files) else None
    by_length: dict[int, list[tuple[Ints, Ints, Floats]]] = defaultdict(list)
    for number, file in enumerate(files):
        for lines, values in _read_rows(file, row_names):
            by_length[values.shape[1]].append((np.full(len(lines), number), lines, values))
    groups = [list(map(np.concatenate, zip(*parts, strict=True))) for _, parts in sorted(by_length.items())]
    extra = min(by_length, default=0) - _BOX_FIELDS
    shape = stated() if extra > 1 and not {"segm", "rotated"} & set(iou_types) else None
    if not (shape and shape[0] and extra - math.prod(shape) in (0, 1)):
        shape = (extra // 3, 3) if "keypoints" in iou_types else None
    if len(groups) == 1 and not (shape or "segm" in iou_types):
        row_count, fields = groups[0][2].shape
        if _may_be_keypoints(fields, row_count):
            raise BadFile(
                f"{folder}: rows of {fields} fields may be keypoints or polygons; give --iou-type keypoints or segm"
            )

    parts: list[Instances] = []
    for owners, lines, values in groups or [[np.zeros(0, int), np.zeros(0, int), np.zeros((0, 6))]]:
        origins = np.column_stack([owners, lines])
        parts.append(_parse_rows(values, shape, partial(_locate, files, origins)).replace(origins=origins))
    if any(part.masks for part in parts):
        parts = [part.replace(masks=part.masks or [None] * len(part)) for part in parts]
    objects = parts[0]
    if len(parts) > 1:  # back into the order of the files and their lines
        objects = Instances.join(parts)
        objects = objects[np.lexsort(objects.columns["origins"].T[::-1])]

    origins = objects.columns["origins"]
    labels, codes = np.unique(objects.classes, return_inverse=True)
    indices = list(map(int, labels))
    classes = IdColumn(indices, codes, [class_names[at] if at < len(class_names) else None for at in indices])
    if row_names:
        classes = IdColumn(list(row_names), codes, list(row_names))
    stems = [file.relative_to(folder).as_posix()[: -len(".txt")] for file in files]
    images = IdColumn(stems, origins[:, 0], [None] * len(stems))
    objects = objects.replace(classes=None, origins=None)
    return SavedColumns(folder, "txt", partial(_locate, files, origins), images, classes, objects)


def _locate(files: Sequence[Path], origins: Ints, row: int) -> str:
    """`origins` holds each row's index into `files` and its line number."""
    return f"{files[origins[row, 0]]}:{origins[row, 1]}"


def _may_be_keypoints(fields: int, rows: int) -> bool:
    points, spare = divmod(fields - _BOX_FIELDS, 3)
    return spare < 2 and (points == _PERSON_KEYPOINTS or (points > 1 and rows >= _ROWS_ALIKE))


def _rows_start_with_names(files: Sequence[Path]) -> bool:
    rows = (line for file in files for line in read_text(file, MAX_LABEL_BYTES).splitlines() if line.strip())
    return bool(_NAMED_ROW.fullmatch(next(rows, "")))


def _with_numbered_classes(file: Path, lines: list[str], row_names: dict[str, int]) -> Iterator[str]:
    """Replace each row's class name by its number in `row_names`, adding new names to that."""
    for number, line in enumerate(lines, 1):
        if named := _NAMED_ROW.fullmatch(line):
            yield f"{row_names.setdefault(named[1], len(row_names))} {named[2]}"
        elif line.strip():
            raise BadFile(f"{file}:{number}: is not a class name followed by numbers, as the first row is")
        else:
            yield line


def _read_rows(file: Path, row_names: dict[str, int] | None) -> Iterator[tuple[Ints, Floats]]:
    """The line numbers and the values of a file's rows, in groups of equally long rows."""
    lines = read_text(file, MAX_LABEL_BYTES).splitlines()
    if row_names is not None:
        lines = list(_with_numbered_classes(file, lines, row_names))
    if lines and all(map(str.strip, lines)):
        with suppress(ValueError):  # in C, where rows are plain and alike
            yield np.arange(1, len(lines) + 1), np.loadtxt(lines, ndmin=2, comments=None)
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
        yield np.array(list(rows)), np.array(list(rows.values()))


def _parse_rows(values: Floats, keypoint_shape: tuple[int, int] | None, locate: Callable[[int], str]) -> Instances:
    """Split equally long rows into columns. One field more than the shape needs is the confidence."""

    def refuse(faulty: Any, cause: str) -> None:
        if np.any(faulty):
            raise BadFile(f"{locate(int(np.nonzero(np.atleast_1d(faulty))[0][0]))}: {cause}")

    count, keypoints = values.shape[1], keypoint_shape is not None
    spare = count - _BOX_FIELDS - math.prod(keypoint_shape) if keypoint_shape else (count - _BOX_FIELDS) % 2
    refuse(count < _BOX_FIELDS, f"too few fields ({count}); a row is `class cx cy w h confidence`, or a polygon")
    if keypoint_shape and len(values):
        fits = keypoint_shape[0] > 0 and spare in (0, 1)
        refuse(not fits, f"{count} fields are not a class, a box, and every keypoint's x y v")
    refuse(~np.isfinite(values), "a number is NaN or infinite")
    refuse((values[:, 0] < 0) | (values[:, 0] % 1 != 0), "the class, which comes first, is not a whole number from 0")
    coordinates = values[:, 1 : _BOX_FIELDS if keypoints else count - spare]
    objects = Instances(coordinates, values[:, 0], values[:, -1] if spare else np.full(len(values), np.nan))
    if coordinates.shape[1] > 4:
        refuse(np.abs(coordinates) > FARTHEST, "a point is far outside [0, 1]; for pixels, divide by the image's size")
        polygons = coordinates.reshape(len(values), -1, 2)
        return objects.replace(boxes=corners_to_centres(corners_around(polygons)), masks=list(polygons))
    if not (keypoint_shape and len(values)):
        return objects
    return objects.replace(keypoints=values[:, _BOX_FIELDS : count - spare].reshape(len(values), *keypoint_shape))
