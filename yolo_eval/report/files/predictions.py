"""Detections on disk as COCO's JSON."""

import json
import os
import shutil
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO, Any

import numpy as np
import orjson

from yolo_eval.core.files import replacing
from yolo_eval.core.records import Floats, ImageRecord, Instances, Sample, Segmentation
from yolo_eval.core.result import CocoIds, Result
from yolo_eval.core.threads import Worker
from yolo_eval.datasets.files.locate import parts_of
from yolo_eval.metrics.detection.coco_inputs import coco_boxes, coco_keypoints
from yolo_eval.ops.rotated import corner_points

_FOLDERS_NAMED = 2  # enough for the split in both `images/val` and `valid/images`


def _json_items(array: Any) -> list[bytes]:
    """The JSON of each number of a vector, or of each row of a matrix without its brackets."""
    text = orjson.dumps(np.ascontiguousarray(array), option=orjson.OPT_SERIALIZE_NUMPY)
    return text[1:-1].split(b",") if array.ndim == 1 else text[2:-2].split(b"],[")


def _rounded(values: Floats) -> Floats:
    return values.astype(np.float64).round(3)


def _json_mask(mask: Segmentation) -> bytes:
    return orjson.dumps(mask, default=bytes.decode, option=orjson.OPT_SERIALIZE_NUMPY)


def _json_detections(image: bytes, categories: Sequence[bytes], detections: Instances) -> bytes:
    """One image's entries, each after a comma. They are joined from columns: a dict apiece is several times slower."""
    (boxes, scores), rotated = coco_boxes(detections), detections.rotated
    columns = {
        b",\n{%s," % image: [categories[index] for index in detections.classes.tolist()],
        b',"bbox":[' if rotated is None else b',"rbox":[': _json_items(boxes if rotated is None else _rounded(rotated)),
        b'],"score":': _json_items(scores),
    }
    if detections.masks is not None:
        columns[b',"segmentation":'] = list(map(_json_mask, detections.masks))
    corners = None if rotated is None else corner_points(rotated)
    for lead, points in ((b',"keypoints":', coco_keypoints(detections)), (b',"poly":', corners)):
        if points is not None:
            columns[lead] = [b"[%s]" % row for row in _json_items(_rounded(points).reshape(len(points), -1))]
    pieces = [piece for lead in columns for piece in (lead, b"")] + [b"}"]
    step, pieces = len(pieces), pieces * len(detections)
    for position, column in enumerate(columns.values()):
        pieces[2 * position + 1 :: step] = column
    return b"".join(pieces)


def _json_members(**members: int | str) -> bytes:
    return json.dumps(members, separators=(",", ":")).encode()[1:-1]


def _file_name(sample: Sample) -> str:
    """The end of an image's path, with the folders that tell it from a namesake in this split or another."""
    parts = parts_of(sample.path)
    return "/".join(parts[-(_FOLDERS_NAMED + len(sample.key.split("/"))) :])


class JsonEntries:
    """Encodes records one after another. Ids mean nothing without their truth, so entries also give the names."""

    def __init__(self, file: IO[bytes], ids: CocoIds | None, names: Sequence[str]) -> None:
        self._file, self._ids, self._is_first = file, ids, True
        classes = zip(ids.categories if ids else range(len(names)), names, strict=False)
        self._categories = [_json_members(category_id=identifier, category_name=name) for identifier, name in classes]

    def add(self, records: Sequence[ImageRecord]) -> None:
        for record in (each.as_predicted for each in records if len(each.as_predicted.detections)):
            key = record.sample.key
            image_id = self._ids.images[key] if self._ids else int(key) if key.isdecimal() else key
            image = _json_members(image_id=image_id, file_name=_file_name(record.sample))
            entries = _json_detections(image, self._categories, record.detections)
            self._file.write(entries[1:] if self._is_first else entries)
            self._is_first = False


class EarlyJson:
    """Encodes the records while the model runs, into a nameless file on the disk where `place` will be."""

    def __init__(self, place: Path, ids: CocoIds | None, names: Sequence[str]) -> None:
        self._worker, self._place, self._ids, self._names = Worker(), place, ids, names
        self._file: IO[bytes] | None = None
        self._failed = False  # the JSON is then encoded at the end, and any error is reported there

    def add(self, records: Sequence[ImageRecord]) -> None:
        self._worker.submit(self._encode, records)

    def _encode(self, records: Sequence[ImageRecord]) -> None:
        if self._failed:
            return
        try:
            if self._file is None:
                folder = next(filter(os.path.isdir, (self._place, *self._place.absolute().parents)))
                self._file = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115 - `finish` hands it on
                self._entries = JsonEntries(self._file, self._ids, self._names)
            self._entries.add(records)
            self._file.flush()
        except OSError:
            self._failed = True

    def finish(self) -> IO[bytes] | None:
        """The file, which the caller must close."""
        self._worker.wait()
        if self._failed and self._file:
            with suppress(OSError):
                self._file.close()
        return None if self._failed else self._file


def save_coco_json(result: Result, path: Path) -> None:
    with replacing(path) as partial, partial.open("wb") as file:
        file.write(b"[")
        if result.prepared.json_entries:
            with result.prepared.json_entries as entries:
                entries.seek(0)
                shutil.copyfileobj(entries, file, 1 << 20)
        else:
            JsonEntries(file, result.coco_ids, result.names).add(result.records)
        file.write(b"\n]\n")
