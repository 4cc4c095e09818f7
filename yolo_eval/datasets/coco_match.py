"""Joining a COCO JSON to a dataset: images by file name, and categories by class name."""

import os
from collections import defaultdict
from collections.abc import Sequence
from itertools import takewhile
from typing import TypeVar

import numpy as np

from yolo_eval.core.records import Instances, Ints, Sample
from yolo_eval.core.settings import Settings
from yolo_eval.datasets.classes import join_names
from yolo_eval.datasets.coco_json import CocoFile, CocoImage
from yolo_eval.datasets.locate import loosely
from yolo_eval.datasets.reading import BadFile, some

Item = TypeVar("Item")


def match_images(coco: CocoFile, paths: Sequence[str]) -> dict[str, CocoImage]:
    """The entry of each path that has one. Folders, then the suffix, then case tell namesakes apart."""
    by_stem: dict[str, list[tuple[list[str], CocoImage]]] = defaultdict(list)
    by_folder: dict[tuple[str, str], list[tuple[list[str], CocoImage]]] = defaultdict(list)
    for image in coco.images:
        parts = _backwards(image.file_name)
        by_stem[_stem(parts)].append((parts, image))
        by_folder[_stem(parts), _folder(parts)].append((parts, image))
    folders_matter = len({folder for _, folder in by_folder}) > 1
    claims: dict[int, list[tuple[tuple[int, ...], tuple[str, CocoImage]]]] = defaultdict(list)
    for path in paths:
        parts = _backwards(path)
        stem = _stem(parts)
        namesakes = by_folder.get((stem, _folder(parts))) or (
            by_folder.get((stem, "")) if folders_matter else by_stem.get(stem)
        )
        if namesakes:
            if not (closest := _best([(_agreement(parts, other), image) for other, image in namesakes])):
                raise BadFile(f"{coco.path}: several images are named {namesakes[0][1].file_name}")
            score, image = closest
            claims[id(image)].append((score, (path, image)))
    matches = {}
    for rivals in claims.values():
        if not (best := _best(rivals)):
            files = some(path for _, (path, _) in rivals)
            raise BadFile(f"{coco.path}: {rivals[0][1][1].file_name} may be any of {files}; give just its own folder")
        path, matches[path] = best[1]
    return matches


def _backwards(path: str) -> list[str]:
    return [part for part in reversed(path.replace("\\", "/").split("/")) if part != "."] or [""]


def _stem(parts: list[str]) -> str:
    return loosely(os.path.splitext(parts[0])[0])


def _folder(parts: list[str]) -> str:
    return loosely(parts[1]) if len(parts) > 1 else ""


def _agreement(first: list[str], second: list[str]) -> tuple[int, ...]:
    alike = (loosely(one) == loosely(other) for one, other in zip(first[1:], second[1:], strict=False))
    folders = sum(takewhile(bool, alike))
    return folders, folders == len(second) - 1, loosely(first[0]) == loosely(second[0]), first[0] == second[0]


def _best(scored: Sequence[tuple[tuple[int, ...], Item]]) -> tuple[tuple[int, ...], Item] | None:
    """The entry with the highest score, unless it is tied."""
    top = max(score for score, _ in scored)
    leaders = [entry for entry in scored if entry[0] == top]
    return leaders[0] if len(leaders) == 1 else None


def check_size(coco: CocoFile, image: CocoImage, path: str, height: int, width: int) -> None:
    """Annotations are in pixels, so they do not fit a resized or turned copy of their image."""
    if image.height and image.width and (image.height, image.width) != (height, width):
        turned = " (after its EXIF orientation)" if (image.height, image.width) == (width, height) else ""
        raise BadFile(
            f"{path}: is {width} x {height} pixels{turned}, but {image.width} x {image.height} in {coco.path.name}"
        )


def entries_of(coco: CocoFile, samples: Sequence[Sample]) -> dict[str, CocoImage]:
    """Each sample's entry, by its key. Raises `BadFile` unless the JSON describes all of these very images."""
    matches = match_images(coco, [sample.path for sample in samples])
    if missing := [sample.path for sample in samples if sample.path not in matches]:
        raise BadFile(f"{coco.path}: lacks {len(missing)} of the {len(samples)} images scored: {some(missing, 3)}")
    for sample in samples:
        check_size(coco, matches[sample.path], sample.path, sample.height, sample.width)
    return {sample.key: matches[sample.path] for sample in samples}


def category_classes(coco: CocoFile, names: Sequence[str], settings: Settings) -> Ints:
    """Each category's index in `names`, or -1. Either list may hold classes that the other lacks, but not both.

    If both do, `--single-cls` makes every category class 0, and `--match-classes index` pairs them in order.
    """
    classes = join_names(coco.category_names, names)
    strangers = [name for name, index in zip(coco.category_names, classes, strict=True) if index < 0]
    if strangers and len(classes) - len(strangers) < len(names):
        if settings.single_cls and not settings.classes:
            return np.zeros(len(classes), np.int64)
        if settings.match_classes == "index" and len(classes) == len(names):
            return np.arange(len(names))
        unmatched = sorted(set(range(len(names))) - set(classes))
        raise BadFile(
            f"{coco.path}: its categories {some(strangers)} are not among the dataset's names, and it lacks "
            f"{some(names[index] for index in unmatched)}. Spell them alike"
        )
    return np.array(classes, np.int64)


def renumbered(found: Instances, classes: Ints) -> Instances:
    """`found` with each class `c` replaced by `classes[c]`, less the objects for which that is -1."""
    new = classes[found.classes]
    kept = np.flatnonzero(new >= 0)
    return Instances(
        found.boxes[kept],
        new[kept],
        masks=None if found.masks is None else [found.masks[index] for index in kept.tolist()],
        keypoints=None if found.keypoints is None else found.keypoints[kept],
        areas=None if found.areas is None else found.areas[kept],
        crowd=None if found.crowd is None else found.crowd[kept],
    )
