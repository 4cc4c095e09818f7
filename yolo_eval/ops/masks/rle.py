"""COCO's run-length encoding (RLE) of masks. No other module reads `counts` or calls a library's mask functions.

A mask is read column by column, and `counts` lists the lengths of its runs of zeros and ones in turn. The compressed
form writes those lengths as text. From the fourth on, each is stored as its difference from the length two before it.
"""

import itertools
from collections.abc import Mapping, Sequence
from types import ModuleType
from typing import Any

import numpy as np

from yolo_eval.core.errors import InputError
from yolo_eval.core.records import Bools, Floats, Ints, Pixels, Rle
from yolo_eval.ops.arrays import to_host
from yolo_eval.ops.masks.runs import Runs, Size, without_touching
from yolo_eval.ops.matching import joined_ranges

_GROUP_BITS = 5  # each character holds five bits of a number, and a sixth that says whether more follow
_MOST_GROUPS = 7  # enough for any 32-bit number
_FIRST_CHARACTER = ord("0")


def area(mask: Rle) -> int:
    return int(_pycocotools().area(mask))


def bounding_box(mask: Rle) -> Floats:
    """The left, top, width and height of the mask's pixels."""
    return _pycocotools().toBbox(mask)


def pairwise_iou(first: Sequence[Rle], second: Sequence[Rle]) -> Floats:
    """The (len(first), len(second)) IoUs of masks that all have one size."""
    return _pycocotools().iou(first, second, [False] * len(second))


def decode(mask: Rle) -> Pixels:
    """The mask as (height, width) zeros and ones, stored column by column."""
    from hotcoco import mask as hotcoco_mask

    return hotcoco_mask.decode(dict(mask))


def from_pixels(pixels: Bools) -> Rle:
    return _pycocotools().encode(np.asfortranarray(pixels).view(np.uint8))


def from_polygons(polygons: Sequence[Floats], size: list[int]) -> Rle:
    """The union of polygons, each given as x, y pairs, in an image of this height and width."""
    # pycocotools would read a polygon of two points as a box, and it fails on an empty list.
    flat = [polygon.ravel().tolist() for polygon in polygons if polygon.size >= 6]
    return _pycocotools().merge(_pycocotools().frPyObjects(flat or [[0.0] * 6], *size))


def union(masks: Sequence[Rle]) -> Rle:
    return _pycocotools().merge(masks)


def moved(masks: Sequence[Rle], corners: Ints, size: Size) -> list[Rle]:
    """The masks in a larger image of this `size`, each with its top left corner at its own x and y."""
    parts = []
    for mask, (left, top) in zip(masks, corners.tolist(), strict=True):
        height, edges = mask["size"][0], _run_lengths(mask["counts"]).cumsum()
        starts, stops = edges[:-1:2], edges[1::2]
        crossed = (stops - 1) // height - starts // height + 1  # a run may go on into the next columns
        columns = joined_ranges(starts // height, crossed)
        tops, bottoms = ((np.repeat(ends, crossed) - columns * height).clip(0, height) for ends in (starts, stops))
        parts.append(Runs(1, size, np.zeros_like(columns), columns + left, tops + top, bottoms + top))
    return encode(Runs.join(size, parts)) if parts else []


def stated_size(mask: Mapping[str, Any]) -> list[int]:
    """The height and width of a run-length mask that a user has given."""
    if not {"size", "counts"} <= mask.keys():
        raise InputError("a run-length mask must have `size` and `counts`")
    return list(mask["size"])


def is_compressed(mask: Any, size: list[int]) -> bool:
    """Whether `mask` is just what `encode` gives for this size. It costs a fraction of `compressed`."""
    is_plain = type(mask) is dict and len(mask) == 2 and type(mask.get("counts")) is bytes
    return is_plain and type(mask.get("size")) is list and mask["size"] == size


def compressed(mask: Mapping[str, Any], size: list[int], check_text: bool = False) -> Rle:
    """A user's run-length mask in the compressed form. Raises `ValueError` with the cause.

    Runs that do not fill the mask exactly can crash COCO's C code, so a list of them is always checked. Text that is
    already compressed is checked only with `check_text`, because that means decoding it.
    """
    counts, (height, width) = mask["counts"], size
    is_text = isinstance(counts, str | bytes)
    if check_text or not is_text:
        runs = _run_lengths(counts) if is_text else to_host(counts).astype(np.int64)
        pixel_count = height * width
        if runs.ndim != 1 or min(height, runs.min()) < 0 or runs.max() > pixel_count or runs.sum() != pixel_count:
            raise ValueError(f"its mask's runs do not add up to {width} x {height} pixels")
        if not is_text:
            counts = _pycocotools().frPyObjects({"size": size, "counts": runs.tolist()}, *size)["counts"].decode()
    return {"size": size, "counts": counts}


def encode(masks: Runs) -> list[Rle]:
    """Encode many masks at once. Each result is exactly what `pycocotools.mask.encode` gives."""
    height, width = masks.size
    step = height * width + 1  # a spare pixel after each mask keeps its runs apart from those of the next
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
    """Write signed numbers as text, low bits first. Also returns where the numbers at the indices `marks` begin."""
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


def _run_lengths(text: str | bytes) -> Ints:
    """Read the run lengths out of a compressed `counts`."""
    raw = text.encode() if isinstance(text, str) else text
    codes = np.frombuffer(raw, np.uint8).astype(np.int64) - _FIRST_CHARACTER
    ends = np.flatnonzero(codes & 32 == 0)
    groups = np.diff(ends, prepend=-1)
    is_whole = len(ends) and ends[-1] == len(codes) - 1
    if not is_whole or not 0 <= codes.min() <= codes.max() < 64 or groups.max() > _MOST_GROUPS:
        raise ValueError("its mask's `counts` is not a compressed RLE")
    starts = ends - groups + 1
    runs = np.add.reduceat((codes & 31) << _GROUP_BITS * (np.arange(len(codes)) - np.repeat(starts, groups)), starts)
    runs -= (codes[ends] >> 4 & 1) << _GROUP_BITS * groups  # the highest bit of the last group is the sign
    runs[1::2], runs[2::2] = runs[1::2].cumsum(), runs[2::2].cumsum()
    return runs


def _pycocotools() -> ModuleType:
    """Imported on first use, so that a run without masks does not pay for it."""
    import pycocotools.mask

    return pycocotools.mask
