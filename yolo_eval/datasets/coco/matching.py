"""Joining a COCO JSON to a dataset: images by file name, and categories by class name."""

import os
from collections import defaultdict
from collections.abc import Sequence
from itertools import takewhile

import numpy as np

from yolo_eval.core.records import Instances, Ints, Sample
from yolo_eval.datasets.classes import join_names
from yolo_eval.datasets.coco.document import CocoFile, CocoImage
from yolo_eval.datasets.files.locate import loosely
from yolo_eval.datasets.files.reading import BadFile, some
from yolo_eval.datasets.options import DataOptions


def match_images(coco: CocoFile, paths: Sequence[str]) -> dict[str, CocoImage]:
    """The entry of each path that has one: its stem, and those folders that tell the JSON's images apart, agree."""
    entries = [(_loose_parts(image.file_name), image) for image in coco.images]
    shared = _shared_length([parts[:-1] for parts, _ in entries])
    matches = _match(coco, paths, [(parts[shared:], image) for parts, image in entries])
    stems = [(parts[-1:], image) for parts, image in entries]
    if matches or len(set(map(os.path.dirname, paths))) > 1 or len({stem for stem, _ in stems}) < len(stems):
        return matches
    return _match(coco, paths, stems)  # the images were gathered into one folder


def _match(
    coco: CocoFile, paths: Sequence[str], keyed: Sequence[tuple[tuple[str, ...], CocoImage]]
) -> dict[str, CocoImage]:
    by_key: dict[tuple[str, ...], list[CocoImage]] = defaultdict(list)
    for key, image in keyed:
        by_key[key].append(image)
    lengths = sorted(set(map(len, by_key)), reverse=True)
    claims: dict[int, list[tuple[str, CocoImage]]] = defaultdict(list)
    for path in paths:
        parts = _loose_parts(path)
        if namesakes := next(filter(None, (by_key.get(parts[-length:]) for length in lengths)), None):
            if not (closest := _closest([(path, image) for image in namesakes])):
                raise BadFile(f"{coco.path}: several images are named {namesakes[0].file_name}")
            claims[id(closest[1])].append(closest)
    matches = {}
    for rivals in claims.values():
        if not (closest := _closest(rivals)):
            files = some(path for path, _ in rivals)
            raise BadFile(f"{coco.path}: {rivals[0][1].file_name} may be any of {files}; give just its own folder")
        matches[closest[0]] = closest[1]
    return matches


def _loose_parts(path: str) -> tuple[str, ...]:
    """A path's folders and stem, as Windows would compare them."""
    *folders, name = loosely(path).replace("\\", "/").split("/")
    return (*(folder for folder in folders if folder not in ("", ".", "..")), name.rpartition(".")[0] or name)


def _shared_length(sequences: Sequence[Sequence[str]]) -> int:
    return sum(takewhile(bool, (len(set(column)) == 1 for column in zip(*sequences, strict=False))))


def _closest(pairs: Sequence[tuple[str, CocoImage]]) -> tuple[str, CocoImage] | None:
    """The file and entry that agree best, in further folders, then suffix, then case; unless there is a tie."""
    if len(pairs) == 1:
        return pairs[0]
    scores = []
    for path, image in pairs:
        first, second = (name.replace("\\", "/").rpartition("/")[2] for name in (path, image.file_name))
        depth = _shared_length([_loose_parts(path)[::-1], _loose_parts(image.file_name)[::-1]])
        scores.append((depth, loosely(first) == loosely(second), first == second))
    best = max(scores)
    return pairs[scores.index(best)] if scores.count(best) == 1 else None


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


def category_classes(coco: CocoFile, names: Sequence[str], options: DataOptions) -> Ints:
    """Each category's index in `names`, or -1. Either list may hold classes that the other lacks, but not both.

    If both do, `--single-cls` makes every category class 0, and `--match-classes index` pairs them in order.
    """
    classes = join_names(coco.category_names, names)
    strangers = [name for name, index in zip(coco.category_names, classes, strict=True) if index < 0]
    if strangers and len(classes) - len(strangers) < len(names):
        if options.single_cls and not options.classes:
            return np.zeros(len(classes), np.int64)
        if options.match_classes == "index" and len(classes) == len(names):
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
        difficult=None if found.difficult is None else found.difficult[kept],
    )
