"""The truth that the COCO protocol scores against, and the ids that predictions go by."""

import itertools
import os
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from yolo_eval.core.console import notice, warn
from yolo_eval.core.errors import InputError
from yolo_eval.core.records import Instances, Ints, Sample
from yolo_eval.core.result import CocoIds
from yolo_eval.core.settings import Settings
from yolo_eval.datasets.coco_json import CocoFile, Id, id_key, read_coco
from yolo_eval.datasets.coco_match import category_classes, entries_of, renumbered
from yolo_eval.datasets.dataset import Dataset
from yolo_eval.datasets.outlines import polygon_area
from yolo_eval.datasets.reading import BadFile, collector_paused, some

# COCO numbered 91 categories and annotated 80.
COCO_CATEGORY_IDS = tuple(sorted(set(range(1, 91)) - {12, 26, 29, 30, 45, 66, 68, 69, 71, 83}))
# Its own splits. The folder `train2017` is left out, because YOLOv5 numbers coco128's classes by index.
_COCO_SPLIT = re.compile(r"(val|test|test-dev)201[457](\.txt)?|train201[47]\.txt")
_LEAST_AGREEMENT = 0.9  # the share of objects that a JSON and the label files must have in common


@dataclass(frozen=True)
class CocoTruth:
    """Boxes are float64 x, y, w, h in pixels, with areas and crowd flags. Classes are the ones being scored."""

    instances: dict[str, Instances]  # by `Sample.key`
    ids: CocoIds


def coco_truth(dataset: Dataset, settings: Settings, *, masks: bool = False, keypoints: bool = False) -> CocoTruth:
    """From the JSON that the user named, else the split's own if it fits the images and labels, else the labels.

    For `masks`, the dataset must have been loaded with its outlines. `keypoints` need a JSON.
    """
    with collector_paused():
        if dataset.coco:
            truth = _from_json(dataset.coco, dataset, settings, masks, keypoints)
            if doubt := _disagreement(truth, dataset):
                warn(f"{doubt}. The table follows the label files, and the COCO figures the JSON")
            return truth
        for path in nearby_annotations(dataset.root, dataset.sources):
            try:
                truth = _from_json(read_coco(path), dataset, settings, masks, keypoints)
                if doubt := _disagreement(truth, dataset):
                    raise BadFile(doubt)
            except InputError as error:
                notice(f"Not used for the COCO figures: {error}")
            else:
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


def scored_categories(coco: CocoFile, dataset: Dataset, settings: Settings) -> tuple[Ints, list[Id]]:
    """The class that each category is scored as, or -1; and each of the dataset's classes' category id."""
    classes = category_classes(coco, dataset.names, settings)
    if not settings.single_cls and (lacking := sorted(dataset.labelled_classes() - set(classes.tolist()))):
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
    return np.minimum(classes, 0) if settings.single_cls else classes, ids


def _from_json(coco: CocoFile, dataset: Dataset, settings: Settings, masks: bool, keypoints: bool) -> CocoTruth:
    known = dataset.coco_images or entries_of(coco, dataset.samples)
    entries = {sample.key: known[sample.key] for sample in dataset.samples}
    classes, category_ids = scored_categories(coco, dataset, settings)
    if masks:
        coco.require("segmentation")
    if keypoints:
        coco.require("keypoints")
    instances = {
        key: renumbered(coco.instances(entry, masks=masks, keypoints=keypoints), classes)
        for key, entry in entries.items()
    }
    return CocoTruth(instances, CocoIds({key: entry.id for key, entry in entries.items()}, category_ids, coco.path))


def _disagreement(truth: CocoTruth, dataset: Dataset) -> str | None:
    """Why the JSON seems to describe other objects than the label files do, as after classes were merged or moved."""
    if dataset.labels_from_json:
        return None
    labels = Counter((sample.key, label) for sample in dataset.samples for label in sample.classes.tolist())
    objects = Counter(
        (key, label)
        for key, found in truth.instances.items()
        for label in (found.classes if found.crowd is None else found.classes[~found.crowd]).tolist()
    )
    shared = (labels & objects).total()
    if not labels or shared >= _LEAST_AGREEMENT * max(labels.total(), objects.total()):
        return None
    return (
        f"{truth.ids.annotations}: has {objects.total()} objects and the label files {labels.total()}, "
        f"of which only {shared} agree in image and class"
    )


def _from_labels(sample: Sample, masks: bool) -> Instances:
    size = np.array([sample.width, sample.height], np.float64)
    centre, extent = sample.boxes[:, :2] * size, sample.boxes[:, 2:] * size
    low, high = np.maximum(centre - extent / 2, 0), np.minimum(centre + extent / 2, size)
    boxes, crowd = np.hstack([low, high - low]), np.zeros(len(low), bool)
    if not masks:
        return Instances(boxes, sample.classes, areas=boxes[:, 2] * boxes[:, 3], crowd=crowd)
    if sample.outlines is None:
        raise ValueError("masks need a dataset that was loaded with outlines=True")
    polygons = [np.asarray(outline) * size for outline in sample.outlines]
    areas = np.array([polygon_area(polygon) for polygon in polygons])
    return Instances(boxes, sample.classes, masks=[[p.ravel().tolist()] for p in polygons], areas=areas, crowd=crowd)


def _image_ids(keys: Sequence[str]) -> dict[str, Id]:
    """As in YOLOv5, a numeric stem is a number; but `01` and `1` stay apart."""
    ids: dict[str, Id] = {key: int(key) if key.isascii() and key.isdecimal() else key for key in keys}
    uses = Counter(ids.values())
    return {key: identifier if uses[identifier] == 1 else key for key, identifier in ids.items()}


def _default_category_ids(dataset: Dataset) -> Sequence[Id]:
    has_coco_classes = len(dataset.names) == len(COCO_CATEGORY_IDS) and dataset.names[0] == "person"
    is_coco = has_coco_classes and any(_COCO_SPLIT.fullmatch(source.name) for source in dataset.sources)
    return COCO_CATEGORY_IDS if is_coco else list(range(len(dataset.names)))
