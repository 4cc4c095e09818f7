"""A COCO annotation file, checked and indexed. It needs no image files."""

import math
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, TypedDict

import msgspec
import numpy as np

from yolo_eval.core.records import Instances, Segmentation
from yolo_eval.datasets.drawn import shapes
from yolo_eval.datasets.files.json_file import read_json
from yolo_eval.datasets.files.reading import BadFile, some
from yolo_eval.datasets.labels.annotations import AnnotatedImage, Annotations
from yolo_eval.datasets.outlines import box_polygon, checked_segmentation, segmentation_box


class Annotation(TypedDict, total=False):
    """The keys that we read. Their values are checked where they are used, so that one bad value costs one image."""

    id: Any
    image_id: Any
    category_id: Any
    bbox: Any
    area: Any
    iscrowd: Any
    ignore: Any
    keypoints: Any
    num_keypoints: Any
    attributes: Any
    segmentation: msgspec.Raw  # most of the file, and not parsed unless masks are scored


class _Document(msgspec.Struct):
    images: list[dict[str, Any]]
    categories: list[dict[str, Any]]
    annotations: list[Annotation] | None = None


@dataclass(frozen=True)
class CocoFile(Annotations):
    """Ids are opaque: they are compared and written back, and nothing is read into them.

    Categories are sorted by id if their ids are numbers, and otherwise stay in the file's order.
    """

    @cached_property
    def _category_index(self) -> dict[str, int]:
        return {id_key(identifier): index for index, identifier in enumerate(self.category_ids)}

    def require_shapes(self, masks: bool, keypoints: bool) -> None:
        """Refuse a file that has objects, but none with the masks or keypoints that are to be scored."""
        if not any(image.objects for image in self.images):
            return
        if masks and not any(map(self._outline, self.objects())):
            raise BadFile(f"{self.path}: has only boxes; no annotation has `segmentation`")
        if keypoints and not any(annotation.get("keypoints") for annotation in self.objects()):
            raise BadFile(f"{self.path}: has only boxes; no annotation has `keypoints`")

    def instances(self, image: AnnotatedImage, *, masks: bool = False, keypoints: bool = False) -> Instances:
        """An image's annotations, crowds included, with float64 boxes as the file has them: x, y, w, h.

        An object without a segmentation gets its box as its mask, turned if it has a rotation.
        One with `num_keypoints: 0` is marked `difficult`. Raises `BadFile` for a bad annotation.
        """
        annotations = image.objects
        boxes = [self._box(annotation, image) for annotation in annotations]
        try:
            stated = [-1.0 if (area := entry.get("area")) in (None, "") else float(area) for entry in annotations]
            areas = [area if 0 <= area < math.inf else w * h for area, (_, _, w, h) in zip(stated, boxes, strict=True)]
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
            difficult=np.array([a.get("num_keypoints") == 0 for a in annotations], bool) if keypoints else None,
        )

    def _fault(self, annotation: Annotation, cause: str) -> BadFile:
        return BadFile(f"{self.path}: annotation {annotation.get('id')!r} of image {annotation['image_id']!r}: {cause}")

    def _category(self, annotation: Annotation) -> int:
        if (index := self._category_index.get(id_key(annotation.get("category_id")))) is None:
            raise self._fault(annotation, f"category {annotation.get('category_id')!r} is not among `categories`")
        return index

    def _box(self, annotation: Annotation, image: AnnotatedImage) -> list[float]:
        if annotation.get("bbox") in (None, "", [], [0, 0, 0, 0]) and self._segmentation(annotation):
            return segmentation_box(self._mask(annotation, image))
        if turned := self._turned_box(annotation):
            return segmentation_box(turned)
        return self._stated_box(annotation)

    def _turned_box(self, annotation: Annotation) -> list[Any]:
        """CVAT writes a rotated box as the `bbox` before its turn, and the degrees among the `attributes`."""
        attributes = annotation.get("attributes")
        if not (isinstance(attributes, dict) and attributes.get("rotation")) or self._segmentation(annotation):
            return []
        x, y, w, h = self._stated_box(annotation)
        try:
            (degrees,) = shapes.numbers([attributes["rotation"]], "the degrees of `rotation`")
        except ValueError as fault:
            raise self._fault(annotation, str(fault)) from None
        return list(shapes.box("", [x, y, x + w, y + h], degrees).parts)

    def _outline(self, annotation: Annotation) -> Any:
        return self._segmentation(annotation) or self._turned_box(annotation)

    def _stated_box(self, annotation: Annotation) -> list[float]:
        try:
            x, y, w, h = map(float, annotation["bbox"])
        except (KeyError, TypeError, ValueError, OverflowError):
            raise self._fault(annotation, "`bbox` must be four numbers: x, y, width, height") from None
        if not (math.isfinite(x + y + w * h) and w >= 0 and h >= 0):
            raise self._fault(annotation, f"`bbox` {[x, y, w, h]} has a negative or infinite size")
        return [x, y, w, h]

    def _segmentation(self, annotation: Annotation) -> Any:
        try:
            return msgspec.json.decode(annotation.get("segmentation", b"null"))
        except (msgspec.DecodeError, ValueError, RecursionError) as error:
            raise self._fault(annotation, f"`segmentation` cannot be read: {error}") from None

    def _mask(self, annotation: Annotation, image: AnnotatedImage) -> Segmentation:
        if not (segmentation := self._outline(annotation)):
            return [box_polygon(*self._box(annotation, image))]
        try:
            return checked_segmentation(segmentation, image.height, image.width)
        except ValueError as fault:
            raise self._fault(annotation, str(fault)) from None

    def _keypoints(self, image: AnnotatedImage) -> np.ndarray:
        """An object without keypoints has all of them invisible."""
        absent = [0] * (3 * self._keypoint_count)
        try:
            points = np.array([annotation.get("keypoints") or absent for annotation in image.objects], np.float64)
            return points.reshape(len(points), self._keypoint_count, 3)
        except (TypeError, ValueError, OverflowError):
            raise BadFile(
                f"{self.path}: image {image.id!r}: `keypoints` must be {self._keypoint_count} times x, y, visibility"
            ) from None

    @cached_property
    def _keypoint_count(self) -> int:
        given = (annotation.get("keypoints") for annotation in self.objects())
        points = next((points for points in given if points and isinstance(points, list)), [])
        return len(points) if points and isinstance(points[0], list) else len(points) // 3


def id_key(identifier: Any) -> str:
    """The form in which ids are compared. Exporters mix 7, 7.0 and "7" for one id, but "007" is a different id."""
    return str(int(identifier) if isinstance(identifier, float) and identifier.is_integer() else identifier)


def read_coco(path: Path) -> CocoFile:
    """Read an annotation file. Single annotations are checked when `CocoFile.instances` reaches them."""
    expected = "not COCO annotations, which are an object with lists of `images`, `annotations` and `categories`"
    document = read_json(path, _Document, expected)
    annotations = document.annotations or []
    try:
        images = {
            id_key(entry["id"]): AnnotatedImage(
                str(entry.get("file_name") or entry.get("coco_url") or ""),
                height=int(float(entry.get("height") or 0)),
                width=int(float(entry.get("width") or 0)),
                id=entry["id"],
            )
            for entry in _with_ids(document.images, "images", path)
        }
    except (TypeError, ValueError, OverflowError):
        raise BadFile(f"{path}: an image's `width` and `height` must be numbers") from None
    try:
        for annotation in annotations:
            if image := images.get(id_key(annotation["image_id"])):  # subsets often keep every annotation
                image.objects.append(annotation)
    except KeyError:
        raise BadFile(f"{path}: an annotation has no `image_id`") from None
    if annotations and not any(image.objects for image in images.values()):
        raise BadFile(f"{path}: no annotation's `image_id` is the `id` of one of its images")
    if _is_normalised(annotations):
        raise BadFile(f"{path}: every `bbox` lies between 0 and 1, but COCO's are in pixels")
    categories = _with_ids(document.categories, "categories", path)
    if not any(isinstance(category["id"], str) for category in categories):
        categories.sort(key=lambda category: category["id"])
    used = (id_key(annotation.get("category_id")) for annotation in annotations)
    placeholder_id = categories.pop(0)["id"] if categories and _is_placeholder(categories, used) else None
    if not categories:
        raise BadFile(f"{path}: `categories` is empty")
    names = [str(each["id"] if each.get("name") in (None, "") else each["name"]).strip() for each in categories]
    return CocoFile(path, names, list(images.values()), [each["id"] for each in categories], placeholder_id)


def _with_ids(entries: list[dict[str, Any]], key: str, path: Path) -> list[dict[str, Any]]:
    if not all(isinstance(entry.get("id"), int | float | str) for entry in entries):
        raise BadFile(f"{path}: each of `{key}` must have an `id`")
    if repeated := [name for name, uses in Counter(id_key(entry["id"]) for entry in entries).items() if uses > 1]:
        raise BadFile(f"{path}: several `{key}` share an id: {some(repeated)}")
    return entries


def _is_normalised(annotations: list[Annotation]) -> bool:
    try:
        fractions = all(0 <= value <= 1 for annotation in annotations for value in annotation["bbox"])
        return fractions and any(0 < value < 1 for annotation in annotations for value in annotation["bbox"])
    except (KeyError, TypeError):
        return False


def _is_placeholder(categories: list[dict[str, Any]], used: Iterable[str]) -> bool:
    """Roboflow first lists the parent of all classes as a category of its own; other tools list the background."""
    name = str(categories[0].get("name"))
    parent = len(categories) > 1 and all(name == other.get("supercategory") for other in categories[1:])
    return (parent or name.strip("_").lower() == "background") and id_key(categories[0]["id"]) not in used
