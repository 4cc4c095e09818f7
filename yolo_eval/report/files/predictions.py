"""Detections on disk as COCO's JSON."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import orjson

from yolo_eval.core.files import replacing
from yolo_eval.core.records import Instances, Sample, Segmentation
from yolo_eval.core.result import Result
from yolo_eval.datasets.files.locate import parts_of
from yolo_eval.metrics.detection.coco_inputs import coco_boxes

_FOLDERS_NAMED = 2  # enough for the split in both `images/val` and `valid/images`


def _json_items(array: Any) -> list[bytes]:
    """The JSON of each number of a vector, or of each row of a matrix without its brackets."""
    text = orjson.dumps(np.ascontiguousarray(array), option=orjson.OPT_SERIALIZE_NUMPY)
    return text[1:-1].split(b",") if array.ndim == 1 else text[2:-2].split(b"],[")


def _json_mask(mask: Segmentation) -> bytes:
    return orjson.dumps(mask, default=bytes.decode, option=orjson.OPT_SERIALIZE_NUMPY)


def _json_detections(image: bytes, categories: Sequence[bytes], detections: Instances) -> bytes:
    """One image's entries, each after a comma. They are joined from columns: a dict apiece is several times slower."""
    boxes, scores = coco_boxes(detections)
    columns = {
        b",\n{%s," % image: [categories[index] for index in detections.classes.tolist()],
        b',"bbox":[': _json_items(boxes),
        b'],"score":': _json_items(scores),
    }
    if detections.masks is not None:
        columns[b',"segmentation":'] = list(map(_json_mask, detections.masks))
    if detections.keypoints is not None:
        rows = _json_items(detections.keypoints.reshape(len(detections), -1))
        columns[b',"keypoints":'] = [b"[%s]" % row for row in rows]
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


def save_coco_json(result: Result, path: Path) -> None:
    """Ids mean nothing without the truth that they came from, so each entry also names its image and its class."""
    ids = result.coco_ids
    classes = zip(ids.categories if ids else range(len(result.names)), result.names, strict=False)
    categories = [_json_members(category_id=identifier, category_name=name) for identifier, name in classes]
    with replacing(path) as partial, partial.open("wb") as file:
        file.write(b"[")
        for position, record in enumerate(record for record in result.records if len(record.detections)):
            key = record.sample.key
            image_id = ids.images[key] if ids else int(key) if key.isdecimal() else key
            image = _json_members(image_id=image_id, file_name=_file_name(record.sample))
            entries = _json_detections(image, categories, record.detections)
            file.write(entries if position else entries[1:])
        file.write(b"\n]\n")
