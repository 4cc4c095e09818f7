"""The ground truth that the COCO protocol scores against, and the image and category ids of saved predictions."""

import itertools
import os
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from yolo_eval.core.console import notice
from yolo_eval.core.records import Instances, Ints, Sample
from yolo_eval.core.result import CocoIds
from yolo_eval.datasets.coco.checks import disagreement, label_corners, report_odd_objects, same_classes
from yolo_eval.datasets.coco.document import CocoFile, id_key
from yolo_eval.datasets.dataset import Dataset
from yolo_eval.datasets.files.reading import BadFile, collector_paused, some
from yolo_eval.datasets.labels.annotations import Entries, Id, with_classes
from yolo_eval.datasets.options import DataOptions
from yolo_eval.datasets.outlines import segmentation_area
from yolo_eval.metrics.detection.overlaps import PERSON_IN_BOX
from yolo_eval.ops.boxes import coco_to_corners, corners_to_coco

# COCO numbered 91 categories and annotated 80.
COCO_CATEGORY_IDS = tuple(sorted(set(range(1, 91)) - {12, 26, 29, 30, 45, 66, 68, 69, 71, 83}))
# The names of COCO's own splits. The folder `train2017` is left out, because YOLOv5 numbers coco128's classes by index.
_COCO_SPLIT = re.compile(r"(val|test|test-dev)201[457](\.txt)?|train201[47]\.txt")


@dataclass(frozen=True)
class CocoTruth:
    """Boxes are float64 x, y, w, h in pixels, with areas and crowd flags. Classes are the ones being scored."""

    instances: Mapping[str, Instances]  # by `Sample.key`
    ids: CocoIds

    def classes(self) -> Ints:
        """The classes that have labels, ascending."""
        labels = self.instances.labels() if isinstance(self.instances, _FromLabels) else self.instances.values()
        return np.unique(np.concatenate([each.classes for each in labels])).astype(np.int64)


class _FromLabels(Mapping[str, Instances]):
    """Builds an image's truth from its labels only when it is scored, which saves start-up time and memory."""

    def __init__(self, samples: Sequence[Sample], masks: bool) -> None:
        self._samples, self._masks = {sample.key: sample for sample in samples}, masks

    def __getitem__(self, key: str) -> Instances:
        return _from_labels(self._samples[key], self._masks)

    def __iter__(self) -> Iterator[str]:
        return iter(self._samples)

    def __len__(self) -> int:
        return len(self._samples)

    def labels(self) -> list[Instances]:
        return [sample.labels for sample in self._samples.values()]


def coco_truth(dataset: Dataset, *, masks: bool = False, keypoints: bool = False) -> CocoTruth:
    """The truth that the dataset's reader offers, which comes from a COCO JSON, or else one built from the labels.

    For `masks` or `keypoints`, the dataset must have been loaded with them.
    """
    with collector_paused():
        if dataset.reader and (truth := dataset.reader.coco_truth(dataset, masks, keypoints)):
            return truth
    instances = _FromLabels(dataset.samples, masks)
    return CocoTruth(instances, CocoIds(_image_ids(list(instances)), _default_category_ids(dataset), None))


def json_truth(
    coco: CocoFile, entries: Entries, dataset: Dataset, options: DataOptions, masks: bool, keypoints: bool, named: bool
) -> CocoTruth:
    """The truth that a JSON holds. Unless the user `named` it, it must have the same objects as the label files."""
    scored = {sample.key: entries[sample.path] for sample in dataset.samples}
    classes, category_ids = scored_categories(coco, dataset, options)
    coco.require_shapes(masks, keypoints)
    instances = {
        key: with_classes(coco.instances(entry, masks=masks, keypoints=keypoints), classes)
        for key, entry in scored.items()
    }
    if difference := disagreement(coco.path, instances, dataset):
        if not (named or _is_coco(dataset)):  # published figures are defined by COCO's own JSON
            raise BadFile(f"{difference}. To use it all the same, give it as --annotations")
        # Conversions of COCO's masks keep one part of an object that has several, which shrinks its box.
        code = None if _is_coco(dataset) and same_classes(instances, dataset) else "annotations-differ"
        notice(f"{difference}. The table follows the label files, and the COCO figures the JSON", code=code)
    report_odd_objects(coco, scored.values(), classes, instances, dataset)
    image_ids = {key: entry.id for key, entry in scored.items()}
    crowds = {key: _crowds(each) for key, each in instances.items() if each.crowd is not None and each.crowd.any()}
    return CocoTruth(instances, CocoIds(image_ids, category_ids, coco.path, crowds))


def _crowds(objects: Instances) -> Instances:
    return Instances(coco_to_corners(objects.boxes[objects.crowd]), objects.classes[objects.crowd])


def entries_of(coco: CocoFile, samples: Sequence[Sample]) -> Entries:
    """Each sample's entry. Raises `BadFile` unless the JSON has every image, at its true size."""
    entries = coco.match_images([sample.path for sample in samples])
    if missing := [sample.path for sample in samples if sample.path not in entries]:
        raise BadFile(f"{coco.path}: lacks {len(missing)} of the {len(samples)} images scored: {some(missing, 3)}")
    for sample in samples:
        coco.check_size(entries[sample.path], sample.path, sample.height, sample.width)
    return entries


def nearby_annotations(root: Path, sources: Sequence[Path], keypoints: bool = False) -> list[Path]:
    """The JSON files that are named after the split, under an `annotations` folder or where Roboflow puts them."""
    found: list[Path] = []
    for source in sources:
        home = source.parent if source.name.lower() == "images" else source
        split = home.name.removesuffix(".txt")
        names = [f"instances_{split}.json", f"{split}.json", f"instances_{split}2017.json", f"{split}_annotations.json"]
        if keypoints:
            names.insert(0, f"person_keypoints_{split}.json")
        folders = [folder / "annotations" for folder in (root, *list(home.parents)[:2])]
        found += [folder / name for folder in folders for name in names]
        found += [home / "annotations" / "instances_default.json", home / "_annotations.coco.json"]
    return [path for path in dict.fromkeys(found) if os.path.isfile(path)]


def scored_categories(coco: CocoFile, dataset: Dataset, options: DataOptions) -> tuple[Ints, list[Id]]:
    """The class that each category is scored as (or -1), and the category id of each of the dataset's classes."""
    classes = coco.match_classes(dataset.stated_names, options)
    scored = dataset.scored_classes(classes, options.single_cls)
    if not options.single_cls and (lacking := sorted(dataset.labelled_classes() - set(scored.tolist()))):
        raise BadFile(f"{coco.path}: has no category for {some(dataset.names[index] for index in lacking)}")
    own = dict(reversed(list(zip(classes.tolist(), coco.category_ids, strict=True))))  # a class's first category
    taken = set(map(id_key, coco.category_ids))
    first_spare = max(len(dataset.names), COCO_CATEGORY_IDS[-1] + 1)
    spare = (number for number in itertools.count(first_spare) if str(number) not in taken)
    # A class that the JSON lacks keeps its usual id, unless one of the JSON's categories has taken that.
    usual = enumerate(_default_category_ids(dataset))
    ids = [own[at] if at in own else next(spare) if str(number) in taken else number for at, number in usual]
    return scored, ids


def _from_labels(sample: Sample, masks: bool) -> Instances:
    boxes = corners_to_coco(label_corners(sample))
    areas = boxes[:, 2] * boxes[:, 3]
    objects = sample.labels.replace(boxes=boxes, masks=None, areas=areas, crowd=np.zeros(len(boxes), bool))
    if objects.keypoints is not None:  # COCO's area is that of the object, which is taken as a share of its box
        keypoints = objects.keypoints * (sample.width, sample.height, 1)
        objects = objects.replace(keypoints=keypoints, areas=areas * PERSON_IN_BOX)
    if not masks:
        return objects
    if sample.labels.masks is None:
        raise ValueError("masks need a dataset that was loaded with outlines=True")
    # A label file's outline is one normalised polygon. Other formats give a list of polygons in pixels.
    size = [sample.width, sample.height]
    outlines = [
        [(each * size).ravel().tolist()] if isinstance(each, np.ndarray) else each for each in sample.labels.masks
    ]
    return objects.replace(masks=outlines, areas=np.array(list(map(segmentation_area, outlines))))


def _image_ids(keys: Sequence[str]) -> dict[str, Id]:
    """As in YOLOv5, a stem of digits becomes a number, unless that would give `01` and `1` the same id."""
    ids: dict[str, Id] = {key: int(key) if key.isascii() and key.isdecimal() else key for key in keys}
    uses = Counter(ids.values())
    return {key: identifier if uses[identifier] == 1 else key for key, identifier in ids.items()}


def _default_category_ids(dataset: Dataset) -> Sequence[Id]:
    return COCO_CATEGORY_IDS if _is_coco(dataset) else list(range(len(dataset.names)))


def _is_coco(dataset: Dataset) -> bool:
    has_coco_classes = len(dataset.names) == len(COCO_CATEGORY_IDS) and dataset.stated_names[0] == "person"
    return has_coco_classes and any(_COCO_SPLIT.fullmatch(source.name) for source in dataset.sources)
