"""The JSON of LabelMe, and of AnyLabeling and the other tools that write it."""

import base64
import hashlib
import math
import os
import re
from functools import partial
from io import BytesIO
from typing import Any

import cv2
import msgspec
import numpy as np

from yolo_eval.core.console import notice
from yolo_eval.core.files import write_bytes
from yolo_eval.core.inputs import protecting_inputs
from yolo_eval.core.records import Bools
from yolo_eval.datasets.drawn import shapes
from yolo_eval.datasets.drawn.per_image import OtherFile, PerImageReader
from yolo_eval.datasets.files.cache import cache_folder
from yolo_eval.datasets.files.headers import read_header
from yolo_eval.datasets.files.json_file import read_json
from yolo_eval.datasets.files.reading import BadFile, read_start
from yolo_eval.datasets.labels.annotations import AnnotatedImage, Entries
from yolo_eval.datasets.labels.reader import LabelRequest
from yolo_eval.datasets.spelling import folded

_WITHOUT_AREA = ("point", "points", "line", "linestrip")
_POLYGONS = ("polygon", "rotation", "oriented rectangle", "quadrilateral")
_NO_CLASSES = ("__ignore__", "_background_")


class _File(msgspec.Struct, rename="camel"):
    shapes: list[dict[str, Any]] | None = None
    image_path: str | None = None
    image_height: Any = None
    image_width: Any = None


class _Embedded(msgspec.Struct, rename="camel"):
    image_data: str | None = None


class LabelMeLabels(PerImageReader):
    title, suffix = "LabelMe JSON", ".json"
    embeds_images = True

    @staticmethod
    def recognises(request: LabelRequest) -> bool:
        starts = map(read_start, request.some_paths(".json"))
        return any(re.search(r'"shapes"\s*:\s*\[|"imageData"\s*:', start) for start in starts)

    def read_file(self, file: str) -> AnnotatedImage:
        document = read_json(file, _File | list[msgspec.Raw], f"not {self.title}")
        if isinstance(document, list) or document.shapes is None:
            raise OtherFile(f"{file}: not {self.title}, which has a list of `shapes`")
        found = []
        for entry in document.shapes:
            name, kind = entry.get("label"), folded(str(entry.get("shape_type") or "polygon"))  # the oldest have none
            if name is None or not (name := str(name).strip()):
                raise ValueError("a shape has no `label`")
            if kind in _WITHOUT_AREA or name in _NO_CLASSES:
                self.passed_over[name if name in _NO_CLASSES else kind] += 1
                continue
            shape, group = _shape(name, kind, entry), entry.get("group_id")
            is_difficult = shapes.is_set(entry.get("difficult"), "`difficult`")
            found.append((None if group in (None, "") else str(group), shape._replace(difficult=is_difficult)))
        size = shapes.image_size(document.image_height, document.image_width)
        return AnnotatedImage(document.image_path or "", shapes.grouped(found), *size)

    def embedded_images(self, images: list[AnnotatedImage]) -> Entries:
        """Copies go to the cache folder, in a folder for each folder of label files."""
        entries = {}
        for image in images:
            if not image.fault and (text := read_json(image.source, _Embedded).image_data):
                try:
                    content = base64.b64decode(text)
                except ValueError:
                    raise BadFile(f"{image.source}: `imageData` is not base64") from None
                digest = hashlib.sha256(os.fsencode(os.path.dirname(image.source))).hexdigest()[:24]
                copy = cache_folder() / "embedded" / digest / os.path.basename(image.file_name)
                with protecting_inputs(False):  # an outdated copy may be replaced
                    if not (copy.is_file() and copy.read_bytes() == content):
                        write_bytes(copy, content)
                entries[str(copy)] = image
        if entries:
            notice(f"{len(entries)} images have no file, so the copies inside their {self.title} are scored.")
        return entries


def _shape(name: str, kind: str, entry: dict[str, Any]) -> shapes.Shape:
    pairs = entry.get("points")
    if not (isinstance(pairs, list) and all(isinstance(pair, list) and len(pair) == 2 for pair in pairs)):
        raise ValueError(f"the `points` of {name!r} must be a list of x, y pairs")
    points = shapes.numbers((value for pair in pairs for value in pair), f"the `points` of {name!r}")
    if kind in _POLYGONS:
        return shapes.polygon(name, points)
    if kind == "rectangle" and len(pairs) in (2, 4):
        return shapes.box(name, points)
    if kind == "circle" and len(pairs) == 2:  # the centre, and a point on the rim
        return shapes.ellipse(name, points[:2], [math.dist(points[:2], points[2:])] * 2)
    if kind == "mask" and len(pairs) == 2:  # its first and last pixels
        left, top, right, bottom = map(int, shapes.box(name, points).corners)
        width, height = right - left + 1, bottom - top + 1
        return shapes.painting(name, left, top, width, height, partial(_pixels, entry.get("mask"), height, width))
    raise ValueError(f"a {kind!r} of {len(pairs)} points is not read; rectangles, polygons, circles and masks are")


def _pixels(text: Any, height: int, width: int) -> Bools:
    """A mask is a PNG of its own box. Rounding the box's corners can set the two a pixel apart."""
    content = base64.b64decode(str(text))
    header = read_header(BytesIO(content))
    fits = max(abs(header.height - height), abs(header.width - width)) <= 1
    if not fits or (pixels := cv2.imdecode(np.frombuffer(content, np.uint8), cv2.IMREAD_GRAYSCALE)) is None:
        raise ValueError(f"a `mask` must be a PNG of {width} x {height} pixels")
    return np.asarray(pixels > 0)
