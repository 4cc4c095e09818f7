"""COCO's compressed run-length encoding, for many masks at once."""

import itertools

import numpy as np

from yolo_eval.core.records import Ints, Rle
from yolo_eval.ops.masks.runs import Runs, without_touching

_GROUP_BITS = 5  # of a number, per character; a sixth says that more follow
_FIRST_CHARACTER = ord("0")


def encode(masks: Runs) -> list[Rle]:
    """What `pycocotools.mask.encode` gives for each mask, to the byte."""
    height, width = masks.size
    step = height * width + 1  # between masks; the spare pixel keeps their runs apart
    columns = masks.owners * step + masks.columns * height
    edges = np.column_stack(without_touching(columns + masks.tops, columns + masks.bottoms)).ravel()
    origins = np.arange(masks.count, dtype=np.int64) * step
    ends = origins + step - 1
    spans = np.searchsorted(edges, ends, "right")
    open_ended = np.searchsorted(edges, ends) == spans  # a mask whose last pixel is clear ends with a run of zeros
    edges = np.insert(edges, spans[open_ended], ends[open_ended])
    spans = np.concatenate([[0], spans + np.cumsum(open_ended)])

    firsts = spans[:-1]
    counts = np.diff(edges, prepend=0)
    counts[firsts] = edges[firsts] - origins
    numbers = counts.copy()
    numbers[2:] -= counts[:-2]
    leading = np.minimum(firsts[:, None] + np.arange(3), spans[1:, None] - 1)  # the first three are not differences
    numbers[leading] = counts[leading]

    text, offsets = _characters(numbers, spans)
    size = [height, width]
    return [{"size": size, "counts": text[start:stop]} for start, stop in itertools.pairwise(offsets)]


def _characters(numbers: Ints, marks: Ints) -> tuple[bytes, list[int]]:
    """Signed numbers as text, low bits first, and where in it the numbers with the indices `marks` begin."""
    levels, unfinished = [], np.arange(len(numbers))
    lengths = np.ones(len(numbers) + 1, np.int64)
    while len(numbers):
        more = (numbers < -16) | (numbers >= 16)
        levels.append((unfinished, (numbers.astype(np.uint8) & 31 | more.view(np.uint8) << 5) + _FIRST_CHARACTER))
        going_on = np.flatnonzero(more)
        numbers, unfinished = numbers[going_on] >> _GROUP_BITS, unfinished[going_on]
        lengths[unfinished] += 1
    offsets = np.cumsum(lengths) - lengths
    text = np.empty(offsets[-1], np.uint8)
    for level, (indices, characters) in enumerate(levels):
        text[level:][offsets[indices] if level else offsets[:-1]] = characters
    return text.tobytes(), offsets[marks].tolist()
