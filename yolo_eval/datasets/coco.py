"""The truth that the COCO protocol scores against, and the ids that predictions go by."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from yolo_eval.core.console import notice
from yolo_eval.core.errors import InputError
from yolo_eval.core.records import Instances
from yolo_eval.core.result import CocoIds
from yolo_eval.core.settings import Settings
from yolo_eval.datasets.classes import join_names
from yolo_eval.datasets.coco_json import CocoFile, read_coco
from yolo_eval.datasets.dataset import Dataset

# COCO numbered 91 categories and annotated 80.
COCO_CATEGORY_IDS = tuple(sorted(set(range(1, 91)) - {12, 26, 29, 30, 45, 66, 68, 69, 71, 83}))


@dataclass(frozen=True)
class CocoTruth:
    """Boxes are float64 x, y, w, h in pixels, with areas and crowd flags. Classes are the ones being scored."""

    instances: dict[str, Instances]  # by `Sample.key`
    ids: CocoIds


def coco_truth(dataset: Dataset, settings: Settings, *, masks: bool = False) -> CocoTruth:
    """From the JSON that the user named, else the split's own if it fits the images and classes, else the labels."""
    if dataset.coco:
        return _from_json(dataset.coco, dataset, settings, masks)
    for path in nearby_annotations(dataset.root, dataset.sources):
        try:
            return _from_json(read_coco(path), dataset, settings, masks)
        except InputError as error:
            notice(f"Not used for the COCO figures: {error}")
    return _from_labels(dataset, settings, masks)


def nearby_annotations(root: Path, sources: Sequence[Path]) -> list[Path]:
    """The JSON files that are named after the split."""
    return [path for source in sources if (path := root / "annotations" / f"instances_{source.stem}.json").is_file()]


def _from_json(coco: CocoFile, dataset: Dataset, settings: Settings, masks: bool) -> CocoTruth:
    entries = coco.match([sample.path for sample in dataset.samples])
    classes = np.array(join_names(coco.category_names, dataset.names))
    instances = {}
    for sample, entry in zip(dataset.samples, entries):
        found = coco.instances(entry)
        instances[sample.key] = Instances(
            found.boxes, classes[found.classes] * (not settings.single_cls), areas=found.areas, crowd=found.crowd
        )
    ids = [coco.category_ids[at] for at in join_names(dataset.names, coco.category_names)]
    return CocoTruth(instances, CocoIds({s.key: e.id for s, e in zip(dataset.samples, entries)}, ids, coco.path))


def _from_labels(dataset: Dataset, settings: Settings, masks: bool) -> CocoTruth:
    instances = {}
    for sample in dataset.samples:
        boxes = sample.boxes.astype(np.float64) * ([sample.width, sample.height] * 2)
        boxes[:, :2] -= boxes[:, 2:] / 2
        instances[sample.key] = Instances(
            boxes, sample.classes, areas=boxes[:, 2] * boxes[:, 3], crowd=np.zeros(len(boxes), bool)
        )
    images = {s.key: int(s.key) if s.key.isdecimal() else s.key for s in dataset.samples}
    return CocoTruth(instances, CocoIds(images, range(len(dataset.names)), None))
