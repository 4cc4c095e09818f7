"""From `--data` to a `Dataset`."""

import dataclasses
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from yolo_eval.core.errors import InputError
from yolo_eval.core.files import BUNDLED_DATA
from yolo_eval.core.settings import Settings
from yolo_eval.datasets.classes import select_classes
from yolo_eval.datasets.config import parse_config, read_config
from yolo_eval.datasets.dataset import Dataset
from yolo_eval.datasets.listing import image_keys, list_images
from yolo_eval.datasets.locate import Locator
from yolo_eval.datasets.scan import scan_images


def load_dataset(settings: Settings, *, outlines: bool = False, model_names: Sequence[str] | None = None) -> Dataset:
    """The split that `settings` names."""
    if isinstance(settings.data, Mapping):
        config = parse_config(settings.data, "data", settings.root)
    else:
        places = [Path(settings.data), settings.root / "data" / settings.data, BUNDLED_DATA / settings.data]
        config = read_config(next((place for place in places if place.exists()), places[0]))
    if settings.split not in config.splits or not config.names:
        raise InputError(f"{config.source} needs `names` and `{settings.split}`")
    locator = Locator(config, settings.root)
    sources = [locator.find(settings.split, entry) for entry in config.splits[settings.split]]
    root = locator.dataset_folder or config.folder
    paths = list_images(sources, [root, config.folder], locator.relocated)[: settings.count or None]
    scan = scan_images(paths, image_keys(paths), None if settings.single_cls else len(config.names), outlines)
    selected = select_classes(settings.classes, config.names)
    samples = scan.samples
    if settings.single_cls:
        samples = [dataclasses.replace(sample, classes=np.zeros_like(sample.classes)) for sample in samples]
    return Dataset(config.names, samples, root, scan.skipped, locator.relocated, selected, sources)
