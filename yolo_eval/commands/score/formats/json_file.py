"""A COCO results file, read straight into columns: a million dicts would take longer than scoring them."""

import codecs
import dataclasses
import itertools
import json
import math
import re
import struct
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, BinaryIO

import msgspec
import numpy as np

from yolo_eval.commands.score.columns import IdColumn, SavedColumns
from yolo_eval.core.records import Floats, Instances
from yolo_eval.datasets.coco.document import id_key
from yolo_eval.datasets.files.json_file import MAX_JSON_BYTES
from yolo_eval.datasets.files.locate import native
from yolo_eval.datasets.files.reading import BadFile, collector_paused, read_text
from yolo_eval.ops.boxes import corners_to_coco
from yolo_eval.ops.rotated import enclosing_boxes, smallest_rotated_boxes

_CHUNK_BYTES = 1 << 16  # the objects decoded from this much fit in the CPU's cache, which halves the time
_BETWEEN_ENTRIES = re.compile(rb"\}\s*(,)\s*\{")
_pack_box = struct.Struct("4d").pack
_NO_BOX = _pack_box(*[math.nan] * 4)
_SHAPE = 'an entry is like {"image_id": 1, "category_id": 1, "bbox": [left, top, width, height], "score": 0.9}'


class _Entry(msgspec.Struct, gc=False):
    image_id: int | float | str
    category_id: int | float | str
    score: float
    bbox: tuple[float, ...] | None = None
    segmentation: Any = None
    keypoints: list[float] | None = None
    rbox: tuple[float, float, float, float, float] | None = None
    poly: tuple[float, float, float, float, float, float, float, float] | None = None
    file_name: str | None = None
    category_name: str | int | None = None


class _Image(msgspec.Struct):
    id: int | float | str
    file_name: str | None = None
    width: float | None = None
    height: float | None = None


class _Category(msgspec.Struct):
    id: int | float | str
    name: str | int | None = None


class _Lists(msgspec.Struct):
    """What a dataset JSON says of the ids in its annotations."""

    images: list[_Image] = []
    categories: list[_Category] = []


def read_saved_json(path: Path) -> SavedColumns:
    """Raises `BadFile` with the number of the first entry that is wrong."""
    with collector_paused():
        if path.is_file() and path.stat().st_size <= MAX_JSON_BYTES:
            with suppress(msgspec.DecodeError, UnicodeDecodeError, RecursionError, OSError), path.open("rb") as file:
                return _columns(path, _chunks(file))
        return _read_whole(path)


def _chunks(file: BinaryIO) -> Iterator[list[_Entry]]:
    """Decode the entries in chunks. If a cut falls inside an entry, decoding fails and the file is read whole."""
    decode = msgspec.json.Decoder(list[_Entry], strict=False).decode
    pending = bytearray(file.read(len(codecs.BOM_UTF8)).removeprefix(codecs.BOM_UTF8))
    while block := file.read(_CHUNK_BYTES):
        if cut := _BETWEEN_ENTRIES.search(block):
            yield decode(pending + block[: cut.start(1)] + b"]")
            pending, block = bytearray(b"["), block[cut.end(1) :]
        pending += block
    yield decode(pending)


def _read_whole(path: Path) -> SavedColumns:
    """The slow way, which can name the faulty entry. It uses Python's parser, because that accepts NaN."""
    try:
        document = json.loads(read_text(path, MAX_JSON_BYTES))
    except json.JSONDecodeError as error:
        raise BadFile(f"{path}:{error.lineno}:{error.colno}: not valid JSON: {error.msg}") from None
    except (ValueError, RecursionError):
        raise BadFile(f"{path}: not JSON. Predictions are a COCO JSON, or a folder of txt files") from None
    if isinstance(document, dict) and isinstance(document.get("annotations"), list):
        return _read_dataset(path, document)
    if not isinstance(document, list):
        raise BadFile(f"{path}: COCO results are a list, and {_SHAPE}")
    return _columns(path, [_entries(path, document)])


def _read_dataset(path: Path, document: dict[str, Any]) -> SavedColumns:
    """Read annotations that have a `score`, as FiftyOne exports them. The file's own lists give their ids names."""
    annotations = document["annotations"]
    is_scored = any(isinstance(item, dict) and "score" in item for item in annotations)
    if not is_scored and (annotations or "images" not in document):
        raise BadFile(f"{path}: no annotation has a `score`; a file with the truth goes after --annotations")
    try:
        lists = msgspec.convert(document, _Lists, strict=False)
    except (msgspec.ValidationError, UnicodeError) as error:
        raise BadFile(f"{path}: {str(error).replace('$.', '')}") from None
    images = {id_key(image.id): image for image in lists.images}
    class_names = {id_key(category.id): category.name for category in lists.categories}
    if len(images) < len(lists.images) or len(class_names) < len(lists.categories):
        raise BadFile(f"{path}: several `images` or `categories` share an id")
    entries = _entries(path, annotations)
    for entry in entries:
        if image := images.get(id_key(entry.image_id)):
            entry.file_name = image.file_name or entry.file_name
        entry.category_name = class_names.get(id_key(entry.category_id), entry.category_name)
    saved = _columns(path, [entries])
    listed = enumerate(images.get(id_key(identifier)) for identifier in saved.images.values)
    sizes = {code: (image.width, image.height) for code, image in listed if image and image.width and image.height}
    return dataclasses.replace(saved, image_sizes=sizes)


def _entries(path: Path, items: list[Any]) -> list[_Entry]:
    entries = []
    for number, item in enumerate(items, 1):
        try:
            entries.append(msgspec.convert(item, _Entry, strict=False))
        except (msgspec.ValidationError, UnicodeError) as error:
            raise BadFile(f"{path}: entry {number}: {str(error).replace('$.', '')}; {_SHAPE}") from None
    return entries


class _Coder:
    """Numbers the distinct ids, or pairs of id and name, in the order of their first appearance."""

    def __init__(self) -> None:
        self.codes: dict[Any, int] = defaultdict(itertools.count().__next__)
        self.packed = bytearray()

    def add(self, keys: list[Any]) -> None:
        self.packed += _packed("i", list(map(self.codes.__getitem__, keys)))

    def column(self) -> IdColumn:
        pairs = [key if isinstance(key, tuple) else (key, None) for key in self.codes]
        names = [None if name in (None, "") else str(name) for _, name in pairs]
        return IdColumn([identifier for identifier, _ in pairs], np.frombuffer(self.packed, np.intc), names)


def _packed(code: str, numbers: list[Any]) -> bytes:
    """`struct` converts a list faster than NumPy does."""
    return struct.pack(f"{len(numbers)}{code}", *numbers)


def _columns(path: Path, chunks: Iterable[list[_Entry]]) -> SavedColumns:
    images, classes, boxes, scores = _Coder(), _Coder(), bytearray(), bytearray()
    odd_boxes: dict[int, int] = {}  # by row, the length of a `bbox` that is not four numbers
    masks: dict[int, Any] = {}
    keypoints: dict[int, Any] = {}
    rotated: dict[int, _Entry] = {}
    done = 0
    for entries in chunks:
        if [e for e in entries if e.segmentation or e.keypoints or e.file_name or e.category_name or e.rbox or e.poly]:
            images.add([(e.image_id, e.file_name) if e.file_name else e.image_id for e in entries])
            classes.add(
                [e.category_id if e.category_name is None else (e.category_id, e.category_name) for e in entries]
            )
            masks |= {row: entry.segmentation for row, entry in enumerate(entries, done) if entry.segmentation}
            keypoints |= {row: entry.keypoints for row, entry in enumerate(entries, done) if entry.keypoints}
            rotated |= {row: entry for row, entry in enumerate(entries, done) if entry.rbox or entry.poly}
        else:  # most files hold nothing but ids, boxes and scores
            images.add([entry.image_id for entry in entries])
            classes.add([entry.category_id for entry in entries])
        scores += _packed("d", [entry.score for entry in entries])
        given = [entry.bbox or () for entry in entries]
        try:
            boxes += b"".join(itertools.starmap(_pack_box, given))
        except struct.error:
            odd_boxes |= {row: len(box) for row, box in enumerate(given, done) if len(box) != 4}
            boxes += b"".join(_pack_box(*box) if len(box) == 4 else _NO_BOX for box in given)
        done += len(entries)
    image_ids = images.column()

    def locate(row: int) -> str:
        return f"{path}: entry {row + 1} (image {image_ids.values[image_ids.codes[row]]!r})"

    outlines = [_beside(path, masks.get(row)) for row in range(done)] if masks else None
    objects = Instances(np.frombuffer(boxes).reshape(-1, 4), scores=np.frombuffer(scores), masks=outlines)
    saved = SavedColumns(path, "json", locate, image_ids, classes.column(), objects)
    _check_numbers(saved, odd_boxes, masks.keys() | keypoints.keys() | rotated.keys())
    points = _keypoints(saved, keypoints) if keypoints else None
    return dataclasses.replace(saved, objects=saved.objects.replace(keypoints=points, **_rotated(saved, rotated)))


def _rotated(saved: SavedColumns, entries: dict[int, _Entry]) -> dict[str, Floats]:
    """The columns of rotated boxes, from each entry's `rbox` or else its `poly`, with the boxes that enclose them."""
    if not entries:
        return {}
    saved.refuse(~np.isin(np.arange(len(saved)), list(entries)), "has no `rbox` or `poly`, unlike other entries")
    sums = np.array([sum(entry.rbox or entry.poly or ()) for entry in entries.values()])
    saved.refuse(~(np.abs(sums) < 1e9), "the box is not finite")
    outlines = np.array([entry.poly for entry in entries.values() if not entry.rbox], np.float32).reshape(-1, 4, 2)
    fitted = iter(smallest_rotated_boxes(outlines).tolist())
    rotated = np.array([entry.rbox or next(fitted) for entry in entries.values()])
    saved.refuse(rotated[:, 2:4] < 0, "`rbox` has a negative width or height")
    saved.refuse(np.abs(rotated[:, 4]) > 2 * math.pi, "the angle of `rbox` must be in radians")
    return {"rotated": rotated, "boxes": corners_to_coco(enclosing_boxes(rotated))}


def _beside(file: Path, segmentation: Any) -> Any:
    """A string is the path of a mask image, relative to the JSON's folder."""
    return file.parent / native(segmentation) if isinstance(segmentation, str) else segmentation


def _check_numbers(saved: SavedColumns, odd_boxes: dict[int, int], shaped: set[int]) -> None:
    for row, length in odd_boxes.items():
        if length:
            raise BadFile(f"{saved.locate(row)}: `bbox` has {length} numbers, not left, top, width and height")
        if row not in shaped:
            raise BadFile(f"{saved.locate(row)}: has no `bbox`, `segmentation`, `keypoints` or `rbox`")
    unusable = ~np.isfinite(saved.objects.boxes)
    unusable[list(odd_boxes)] = False
    saved.refuse(unusable, "`bbox` holds NaN or infinity")
    saved.refuse(~np.isfinite(saved.scores), "`score` is NaN or infinite")


def _keypoints(saved: SavedColumns, given: dict[int, Any]) -> Floats:
    count = len(next(iter(given.values())))
    for row in range(len(saved)):
        if (amount := len(given.get(row, ()))) != count or count % 3:
            raise BadFile(
                f"{saved.locate(row)}: `keypoints` has {amount} numbers; every entry needs an x, y and visibility "
                "for each keypoint"
            )
    return np.array(list(given.values()), np.float64).reshape(len(saved), -1, 3)
