"""The truth that the COCO protocol scores against, and the ids that predictions go by."""

import itertools
import os
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from yolo_eval.core.console import notice
from yolo_eval.core.errors import InputError
from yolo_eval.core.records import Instances, Ints, Sample
from yolo_eval.core.result import CocoIds
from yolo_eval.datasets.coco.checks import (
    count_marked_ignore,
    disagreement,
    label_corners,
    report_odd_objects,
    same_classes,
)
from yolo_eval.datasets.coco.document import CocoFile, Id, id_key, read_coco
from yolo_eval.datasets.coco.matching import category_classes, entries_of, renumbered
from yolo_eval.datasets.dataset import Dataset
from yolo_eval.datasets.files.reading import BadFile, collector_paused, some
from yolo_eval.datasets.options import DataOptions
from yolo_eval.datasets.outlines import polygon_area

# COCO numbered 91 categories and annotated 80.
COCO_CATEGORY_IDS = tuple(sorted(set(range(1, 91)) - {12, 26, 29, 30, 45, 66, 68, 69, 71, 83}))
# Its own splits. The folder `train2017` is left out, because YOLOv5 numbers coco128's classes by index.
_COCO_SPLIT = re.compile(r"(val|test|test-dev)201[457](\.txt)?|train201[47]\.txt")


@dataclass(frozen=True)
class CocoTruth:
    """Boxes are float64 x, y, w, h in pixels, with areas and crowd flags. Classes are the ones being scored."""

    instances: dict[str, Instances]  # by `Sample.key`
    ids: CocoIds
    marked_ignore: int = 0  # how many of the objects have `ignore: 1`, which the protocol does not read


def coco_truth(dataset: Dataset, options: DataOptions, *, masks: bool = False, keypoints: bool = False) -> CocoTruth:
    """From the JSON that the user named, else the split's own if it fits the images and labels, else the labels.

    For `masks`, the dataset must have been loaded with its outlines. `keypoints` need a JSON.
    """
    with collector_paused():
        for truth in _json_truths(dataset, options, masks, keypoints):
            doubt = disagreement(truth.ids.annotations, truth.instances, dataset)
            if doubt and not (dataset.coco or _is_coco(dataset)):  # published figures are defined by COCO's own JSON
                _decline(f"{doubt}. To use it all the same, give it as --annotations")
                continue
            if doubt:
                # Conversions of COCO's masks keep one part of an object that has several, which shrinks its box.
                is_usual = _is_coco(dataset) and same_classes(truth.instances, dataset)
                code = None if is_usual else "annotations-differ"
                notice(f"{doubt}. The table follows the label files, and the COCO figures the JSON", code=code)
            report_odd_objects(truth.ids.annotations, truth.instances, truth.marked_ignore, dataset)
            return truth
        if keypoints:
            raise InputError("keypoints are scored against a COCO JSON; give it as --annotations")
        instances = {sample.key: _from_labels(sample, masks) for sample in dataset.samples}
    return CocoTruth(instances, CocoIds(_image_ids(list(instances)), _default_category_ids(dataset), None))


def nearby_annotations(root: Path, sources: Sequence[Path]) -> list[Path]:
    """The JSON files that are named after the split, under an `annotations` folder or where Roboflow puts them."""
    found: list[Path] = []
    for source in sources:
        home = source.parent if source.name.lower() == "images" else source
        split = home.name.removesuffix(".txt")
        names = [f"instances_{split}.json", f"{split}.json", f"instances_{split}2017.json", f"{split}_annotations.json"]
        folders = [folder / "annotations" for folder in (root, *list(home.parents)[:2])]
        found += [folder / name for folder in folders for name in names]
        found += [home / "annotations" / "instances_default.json", home / "_annotations.coco.json"]
    return [path for path in dict.fromkeys(found) if os.path.isfile(path)]


def scored_categories(coco: CocoFile, dataset: Dataset, options: DataOptions) -> tuple[Ints, list[Id]]:
    """The class that each category is scored as, or -1; and each of the dataset's classes' category id."""
    classes = category_classes(coco, dataset.names, options)
    if not options.single_cls and (lacking := sorted(dataset.labelled_classes() - set(classes.tolist()))):
        raise BadFile(f"{coco.path}: has no category for {some(dataset.names[index] for index in lacking)}")
    own = dict(reversed(list(zip(classes.tolist(), coco.category_ids, strict=True))))  # a class's first category
    taken = set(map(id_key, coco.category_ids))
    spare = (
        number
        for number in itertools.count(max(len(dataset.names), COCO_CATEGORY_IDS[-1] + 1))
        if str(number) not in taken
    )
    usual = enumerate(_default_category_ids(dataset))
    ids = [own[at] if at in own else next(spare) if str(number) in taken else number for at, number in usual]
    if dataset.selected is not None:
        classes = np.where(np.isin(classes, list(dataset.selected)), classes, -1)
    return np.minimum(classes, 0) if options.single_cls else classes, ids


def _json_truths(dataset: Dataset, options: DataOptions, masks: bool, keypoints: bool) -> Iterator[CocoTruth]:
    """That of the JSON that the user named, else of each one nearby that has the images and classes scored."""
    if dataset.coco:
        yield _from_json(dataset.coco, dataset, options, masks, keypoints)
        return
    for path in nearby_annotations(dataset.root, dataset.sources):
        try:
            yield _from_json(read_coco(path), dataset, options, masks, keypoints)
        except InputError as error:
            _decline(str(error))


def _decline(reason: str) -> None:
    notice(f"Not used for the COCO figures: {reason}", code="annotations-not-used")


def _from_json(coco: CocoFile, dataset: Dataset, options: DataOptions, masks: bool, keypoints: bool) -> CocoTruth:
    known = dataset.coco_images or entries_of(coco, dataset.samples)
    entries = {sample.key: known[sample.key] for sample in dataset.samples}
    classes, category_ids = scored_categories(coco, dataset, options)
    if masks:
        coco.require("segmentation")
    if keypoints:
        coco.require("keypoints")
    instances = {
        key: renumbered(coco.instances(entry, masks=masks, keypoints=keypoints), classes)
        for key, entry in entries.items()
    }
    ids = CocoIds({key: entry.id for key, entry in entries.items()}, category_ids, coco.path)
    return CocoTruth(instances, ids, count_marked_ignore(coco, entries.values(), classes))


def _from_labels(sample: Sample, masks: bool) -> Instances:
    low, high = np.hsplit(label_corners(sample), 2)
    boxes, crowd = np.hstack([low, high - low]), np.zeros(len(low), bool)
    if not masks:
        return Instances(boxes, sample.labels.classes, areas=boxes[:, 2] * boxes[:, 3], crowd=crowd)
    if sample.labels.masks is None:
        raise ValueError("masks need a dataset that was loaded with outlines=True")
    polygons = [np.asarray(outline) * [sample.width, sample.height] for outline in sample.labels.masks]
    areas = np.array([polygon_area(polygon) for polygon in polygons])
    return Instances(
        boxes, sample.labels.classes, masks=[[p.ravel().tolist()] for p in polygons], areas=areas, crowd=crowd
    )


def _image_ids(keys: Sequence[str]) -> dict[str, Id]:
    """As in YOLOv5, a numeric stem is a number; but `01` and `1` stay apart."""
    ids: dict[str, Id] = {key: int(key) if key.isascii() and key.isdecimal() else key for key in keys}
    uses = Counter(ids.values())
    return {key: identifier if uses[identifier] == 1 else key for key, identifier in ids.items()}


def _default_category_ids(dataset: Dataset) -> Sequence[Id]:
    return COCO_CATEGORY_IDS if _is_coco(dataset) else list(range(len(dataset.names)))


def _is_coco(dataset: Dataset) -> bool:
    has_coco_classes = len(dataset.names) == len(COCO_CATEGORY_IDS) and dataset.names[0] == "person"
    return has_coco_classes and any(_COCO_SPLIT.fullmatch(source.name) for source in dataset.sources)
