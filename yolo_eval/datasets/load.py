"""From `--data` and `--annotations` to a `Dataset`, whatever the format of its labels."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from yolo_eval.core.class_names import default_name
from yolo_eval.core.console import notice
from yolo_eval.core.errors import InputError
from yolo_eval.datasets.classes import with_class_choices
from yolo_eval.datasets.config import SPLIT_NAMES, DataConfig
from yolo_eval.datasets.config_paths import Locator
from yolo_eval.datasets.dataset import Dataset
from yolo_eval.datasets.downloads import find_or_download
from yolo_eval.datasets.files.listing import IMAGE_SUFFIXES, list_images
from yolo_eval.datasets.files.reading import some
from yolo_eval.datasets.labels.reader import LabelReader, LabelRequest
from yolo_eval.datasets.labels.registry import open_reader, with_nearby_labels
from yolo_eval.datasets.options import DataOptions
from yolo_eval.datasets.source import find_annotations, open_source
from yolo_eval.datasets.yolo.class_lists import find_class_names
from yolo_eval.datasets.yolo.reader import has_label_files


def load_dataset(
    options: DataOptions,
    *,
    outlines: bool = False,
    keypoints: tuple[int, int] | None = None,
    model_names: Sequence[str] | None = None,
) -> Dataset:
    """Read the split that `options` names, with `--count`, `--classes`, `--single-cls` and `--strict` applied.

    `outlines` keeps each label's polygon or mask. `keypoints` keeps its keypoints, and is their shape if the dataset
    does not state one. `model_names` are used if the dataset does not name its classes.
    """
    locator, sources = find_or_download(open_source(options), options.split)
    config = locator.config
    root = locator.dataset_folder or config.folder
    images = list_images(sources, [root, *config.folders], locator.relocated)
    shape = config.keypoint_shape or keypoints
    request = LabelRequest(options, None, outlines, images, config.names, shape, keypoints=bool(keypoints))
    request = _with_labels(request, locator, sources)
    for choice, code in locator.choices.items():
        notice(choice, code=code)
    reader = open_reader(request)
    if not (images or reader.embeds_images):
        raise InputError(f"no images in {some(sources)}. Their suffixes must be among {' '.join(IMAGE_SUFFIXES)}")
    if config.is_undivided:
        _require_split(reader, config.source)
    names = request.names or reader.names or _borrowed_names(config, images, root, model_names)
    dataset = Dataset(names, [], root, (), locator.relocated, None, sources, sources, reader, sigmas=config.sigmas)
    return reader.load(with_class_choices(dataset, options))


def load_annotations(
    options: DataOptions, *, outlines: bool = False, keypoints: bool = False, unknown_side: int = 0
) -> Dataset:
    """Read `--annotations` alone, for scoring without any image file.

    An image whose height or width is not stated is an error, unless `unknown_side` gives a placeholder for it.
    """
    path = find_annotations(str(options.annotations))
    reader = open_reader(LabelRequest(options, path, outlines, unknown_side=unknown_side, keypoints=keypoints))
    _require_split(reader, path)
    return reader.load(with_class_choices(Dataset(reader.names, [], path.parent, reader=reader), options))


def _with_labels(request: LabelRequest, locator: Locator, sources: Sequence[Path]) -> LabelRequest:
    """`request` with the annotations that `--annotations` or the YAML names, or else with those near the images."""
    options, config = request.options, locator.config
    entry = config.annotations.get(options.split, "")
    if options.annotations:
        path = find_annotations(options.annotations, (locator.inside, locator.dataset_folder, config.folder))
        return replace(request, annotations=path)
    # Other tools' YAML files name, under `annotations`, the XML from which their label files were converted.
    if not (entry and (config.is_inferred or entry.lower().endswith(".json"))) and has_label_files(request):
        return request
    if entry:
        return replace(request, annotations=locator.find("annotations", entry))
    found = with_nearby_labels(request, sources)
    # A class list that merely lies nearby belongs to label files, and may lack some of the annotations' classes.
    return replace(found, names=None) if found.annotations and config.is_inferred else found


def _require_split(reader: LabelReader, source: object) -> None:
    """Where nothing names a split, the usual ones mean all the images, and any other name is a mistake."""
    if (split := reader.request.options.split) not in SPLIT_NAMES and not reader.follows_split:
        raise InputError(f"--task {split}: {source} has no such split")


def _borrowed_names(
    config: DataConfig, images: Sequence[str], root: Path, model_names: Sequence[str] | None
) -> list[str]:
    """Names for a dataset that states none: those of a class list near its images, or else the model's."""
    listed = find_class_names(Path(images[0]).parent, root) if images else None
    if listed and config.class_count in (None, len(listed)):
        return list(listed)
    if model_names and config.class_count in (None, len(model_names)):
        notice(f"{config.source} has no class names; using the model's.", code="names-from-model")
        return list(model_names)
    if config.class_count:
        return list(map(default_name, range(config.class_count)))
    raise InputError(f"{config.source} has no class names. Give a YAML with `names`, or a COCO JSON as --annotations")
