"""A COCO annotation file, checked and indexed. It needs no image files."""

from __future__ import annotations

import codecs
import math
import os
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import orjson

from yolo_eval.core.records import Instances, Segmentation
from yolo_eval.datasets.locate import loosely
from yolo_eval.datasets.reading import MIB, BadFile, read_bytes, some

MAX_JSON_BYTES = 2047 * MIB

Id = int | str


@dataclass(frozen=True, slots=True)
class CocoImage:
    """An entry of `images`, with its annotations as the file has them."""

    id: Id
    file_name: str  # may be empty
    height: int  # 0 where the file does not say
    width: int
    annotations: list[dict[str, Any]] = field(default_factory=list, repr=False)


@dataclass(frozen=True)
class CocoFile:
    """Ids are opaque: they are compared and written back, and nothing is read into them."""

    path: Path
    images: Sequence[CocoImage] = field(repr=False)
    category_ids: Sequence[Id]  # ascending; a category's place here is its index in `instances`
    category_names: Sequence[str]
    _category_index: dict[str, int] = field(repr=False)

    def used_categories(self, images: Sequence[CocoImage]) -> set[int]:
        """The indices of the categories that annotate `images`."""
        return {self._category(annotation) for image in images for annotation in image.annotations}

    def instances(self, image: CocoImage, *, masks: bool = False, keypoints: bool = False) -> Instances:
        """An image's annotations, crowds included, with float64 boxes as the file has them: x, y, w, h."""
        annotations = image.annotations
        boxes = [self._box(annotation, image) for annotation in annotations]
        try:
            areas = [
                box[2] * box[3] if annotation.get("area") is None else float(annotation["area"])
                for annotation, box in zip(annotations, boxes, strict=True)
            ]
            crowd = [bool(int(annotation.get("iscrowd") or 0)) for annotation in annotations]
        except (TypeError, ValueError, OverflowError):
            raise BadFile(f"{self.path}: image {image.id!r}: `area` and `iscrowd` must be numbers") from None
        return Instances(
            np.array(boxes, np.float64).reshape(-1, 4),
            np.array([self._category(annotation) for annotation in annotations], np.int64),
            masks=[self._mask(annotation, image) for annotation in annotations] if masks else None,
            keypoints=self._keypoints(image) if keypoints else None,
            areas=np.array(areas, np.float64),
            crowd=np.array(crowd, bool),
        )

    def match(self, paths: Sequence[str]) -> list[CocoImage | None]:
        """The entry for each image file: the one of its name, told from namesakes by the folders above."""
        by_stem: dict[str, list[tuple[tuple[str, ...], CocoImage]]] = defaultdict(list)
        for image in self.images:
            if parts := _backwards(image.file_name):
                by_stem[os.path.splitext(parts[0])[0]].append((parts, image))
        claims = []
        for parts in map(_backwards, paths):
            namesakes = by_stem.get(os.path.splitext(parts[0])[0], ())
            claims.append(_best([(_agreement(parts, other), image) for other, image in namesakes]))
        rivals: dict[int, list[tuple[int, int]]] = defaultdict(list)
        for position, claim in enumerate(claims):
            if claim:
                rivals[id(claim[1])].append((claim[0], position))
        winners = {best[1] for best in map(_best, rivals.values()) if best}
        return [claim[1] if claim and position in winners else None for position, claim in enumerate(claims)]

    def _fault(self, annotation: dict[str, Any], cause: str) -> BadFile:
        return BadFile(f"{self.path}: annotation {annotation.get('id')!r} of image {annotation['image_id']!r}: {cause}")

    def _category(self, annotation: dict[str, Any]) -> int:
        index = self._category_index.get(id_key(annotation.get("category_id")))
        if index is None:
            raise self._fault(annotation, f"category {annotation.get('category_id')!r} is not among `categories`")
        return index

    def _box(self, annotation: dict[str, Any], image: CocoImage) -> list[float]:
        if not annotation.get("bbox") and annotation.get("segmentation"):
            from yolo_eval.datasets.outlines import segmentation_box

            return segmentation_box(self._mask(annotation, image))
        try:
            x, y, w, h = map(float, annotation["bbox"])
        except (KeyError, TypeError, ValueError):
            raise self._fault(annotation, "`bbox` must be four numbers: x, y, width, height") from None
        if not (math.isfinite(x + y + w + h) and w >= 0 and h >= 0):
            raise self._fault(annotation, f"`bbox` {[x, y, w, h]} has a negative or infinite size")
        return [x, y, w, h]

    def _mask(self, annotation: dict[str, Any], image: CocoImage) -> Segmentation:
        from yolo_eval.datasets.outlines import checked_segmentation

        try:
            return checked_segmentation(annotation.get("segmentation"), image.height, image.width)
        except ValueError as fault:
            raise self._fault(annotation, str(fault)) from None

    def _keypoints(self, image: CocoImage) -> np.ndarray:
        if not image.annotations:
            return np.zeros((0, 0, 3))
        try:
            points = np.array([annotation["keypoints"] for annotation in image.annotations], np.float64)
            return points.reshape(len(points), -1, 3)
        except (KeyError, TypeError, ValueError):
            raise BadFile(f"{self.path}: image {image.id!r}: `keypoints` must be x, y, visibility triples") from None


def id_key(identifier: Any) -> str:
    """What ids are compared by. Exporters write one id as 7, 7.0 and "7" in the same file; "007" is another."""
    return str(int(identifier) if isinstance(identifier, float) and identifier.is_integer() else identifier)


def id_order(identifier: Id) -> tuple[bool, Id]:
    """A sort key for ids: numbers ascending, then strings."""
    return isinstance(identifier, str), identifier


def read_json(path: Path) -> Any:
    """Any JSON file within the size limit."""
    try:
        return orjson.loads(read_bytes(path, MAX_JSON_BYTES).removeprefix(codecs.BOM_UTF8))
    except orjson.JSONDecodeError as error:
        raise BadFile(f"{path}:{error.lineno}: not valid JSON in UTF-8: {error.msg}") from None


def read_coco(path: Path) -> CocoFile:
    """Read an annotation file. Single annotations are checked when `CocoFile.instances` reaches them."""
    document = read_json(path)
    if not isinstance(document, dict) or not {"images", "categories"} <= document.keys():
        kind = "a list, like COCO results" if isinstance(document, list) else "something else"
        raise BadFile(f"{path}: COCO annotations have `images`, `annotations` and `categories`; this is {kind}")
    categories = sorted(_entries(document, "categories", path), key=lambda category: id_order(category["id"]))
    try:
        images = {
            id_key(entry["id"]): CocoImage(
                entry["id"],
                str(entry.get("file_name") or entry.get("coco_url") or ""),
                int(float(entry.get("height") or 0)),
                int(float(entry.get("width") or 0)),
            )
            for entry in _entries(document, "images", path)
        }
    except (TypeError, ValueError, OverflowError):
        raise BadFile(f"{path}: an image's `width` and `height` must be numbers") from None
    try:
        for annotation in document.get("annotations") or ():
            if image := images.get(id_key(annotation["image_id"])):  # subsets often keep every annotation
                image.annotations.append(annotation)
    except (KeyError, TypeError):
        raise BadFile(f"{path}: `annotations` must be a list of objects that have an `image_id`") from None
    if document.get("annotations") and not any(image.annotations for image in images.values()):
        raise BadFile(f"{path}: no annotation's `image_id` is the `id` of one of its images")
    return CocoFile(
        path,
        list(images.values()),
        [category["id"] for category in categories],
        [str(category.get("name", category["id"])).strip() for category in categories],
        {id_key(category["id"]): index for index, category in enumerate(categories)},
    )


def _entries(document: dict[str, Any], key: str, path: Path) -> list[dict[str, Any]]:
    entries = document[key]
    if not isinstance(entries, list) or not all(
        isinstance(entry, dict) and isinstance(entry.get("id"), int | float | str) for entry in entries
    ):
        raise BadFile(f"{path}: `{key}` must be a list of objects that have an `id`")
    if repeated := [name for name, uses in Counter(id_key(entry["id"]) for entry in entries).items() if uses > 1]:
        raise BadFile(f"{path}: several `{key}` share an id: {some(repeated)}")
    return entries


def _backwards(path: str) -> tuple[str, ...]:
    return tuple(reversed(loosely(path).replace("\\", "/").split("/")))


def _agreement(first: tuple[str, ...], second: tuple[str, ...]) -> int:
    """How far two paths of one stem agree: two for each shared folder, and one for the suffix."""
    folders = len(os.path.commonprefix([first[1:], second[1:]]))
    return 2 * folders + (first[0] == second[0])


def _best(scored: Sequence[tuple[int, Any]]) -> tuple[int, Any] | None:
    """The entry with the highest score, unless it is tied."""
    top = max((score for score, _ in scored), default=0)
    leaders = [entry for entry in scored if entry[0] == top]
    return leaders[0] if len(leaders) == 1 else None
