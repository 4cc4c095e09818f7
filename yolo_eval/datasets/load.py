"""From `--data` to a `Dataset`."""

import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from yolo_eval.core.console import notice, warn
from yolo_eval.core.errors import InputError
from yolo_eval.core.records import Instances, Sample, Skipped
from yolo_eval.datasets.class_lists import find_class_names
from yolo_eval.datasets.classes import select_classes
from yolo_eval.datasets.coco.document import CocoFile, read_coco
from yolo_eval.datasets.coco.labels import CocoLabels, coco_sample
from yolo_eval.datasets.coco.matching import category_classes, entries_of
from yolo_eval.datasets.coco.truth import nearby_annotations, scored_categories
from yolo_eval.datasets.config import DataConfig
from yolo_eval.datasets.dataset import Dataset
from yolo_eval.datasets.files.downloads import find_or_download
from yolo_eval.datasets.files.listing import IMAGE_SUFFIXES, image_keys, list_images
from yolo_eval.datasets.files.locate import Locator, native
from yolo_eval.datasets.files.reading import BadFile, collector_paused, some
from yolo_eval.datasets.options import DataOptions
from yolo_eval.datasets.scan import Labeller, scan_images
from yolo_eval.datasets.source import open_source
from yolo_eval.datasets.yolo.label_files import LabelFiles, label_path

_USUAL_BACKGROUND_SHARE = 0.2  # with more, some labels may have gone astray


def load_dataset(options: DataOptions, *, outlines: bool = False, model_names: Sequence[str] | None = None) -> Dataset:
    """The split that `options` names, with `count`, `classes`, `single_cls` and `strict` applied.

    `outlines` keeps each label's polygon or mask. `model_names` name the classes of a dataset that does not.
    """
    locator, sources = find_or_download(open_source(options), options.split)
    config, coco = locator.config, _named_annotations(locator, options)
    for choice, code in locator.choices.items():
        notice(choice, code=code)
    root = locator.dataset_folder or config.folder
    images = list_images(sources, [root, *config.folders], locator.relocated)
    if not images:
        raise InputError(f"no images in {some(sources)}. Their suffixes must be among {' '.join(IMAGE_SUFFIXES)}")
    names = config.names or (
        coco.category_names if coco else _borrowed_names(config, Path(images[0]).parent, root, model_names)
    )
    dataset = Dataset(names, [], root, (), locator.relocated, select_classes(options.classes, names), sources, coco)

    # Beside a JSON, label files count only where the YAML says what their class numbers mean.
    class_count = None if options.single_cls else len(names)
    files = LabelFiles(images if config.names or not coco else (), class_count, outlines, config.keypoint_values)
    if coco and not files.exist:
        return _with_json_labels(dataset, coco, images, options, outlines)
    _require_label_files(files, images, dataset, options)
    dataset = _scanned(dataset, images, files.sample, options)
    if files.exist:
        _report_unpaired(files, len(dataset))
    if empty := files.empty_boxes:
        warn(
            f"{sum(empty.values())} label(s) have no width or no height, and are left out: {some(sorted(empty), 3)}",
            code="empty-labels",
        )
    if files.has_boxes and files.has_polygons:
        warn("some labels are boxes, not polygons; their masks are rectangles", code="boxes-as-masks")
    elif files.has_boxes and coco:
        return _with_json_labels(dataset, coco, images, options, outlines)
    elif files.has_boxes:
        raise InputError(f"the labels of {some(sources)} are boxes, and masks need polygons{_json_hint(dataset)}")
    if coco:  # a JSON that does not fit is better refused before the run than after it
        scored_categories(coco, dataset, options)
        return replace(dataset, coco_images=entries_of(coco, dataset.samples))
    return dataset


def load_annotations(options: DataOptions, *, outlines: bool = False, unknown_side: int = 0) -> Dataset:
    """The dataset that the JSON `options.annotations` describes, for scoring without any image file.

    A sample's path is its `file_name`, or its id where names are missing or repeated. `unknown_side`, unless 0,
    stands in for a missing height or width.
    """
    coco = read_coco(Path(native(str(options.annotations))).absolute())
    uses = Counter(image.file_name for image in coco.images)
    entries = {
        image.file_name if image.file_name and uses[image.file_name] == 1 else str(image.id): image
        for image in coco.images
    }
    paths = sorted(entries)
    if not 0 < len(paths) == len(coco.images):
        raise BadFile(f"{coco.path}: has no images, or none that can be told apart by `file_name`")
    chosen = list(zip(paths, image_keys(paths), strict=True))[: options.count or None]
    samples = []
    with collector_paused():
        for path, key in chosen:
            image = entries[path]
            height, width = image.height or unknown_side, image.width or unknown_side
            if min(height, width) <= 0:
                raise BadFile(f"{coco.path}: image {image.id!r} has no `width` and `height`")
            samples.append(coco_sample(path, key, height, width, coco.instances(image, masks=outlines)))
    selected = select_classes(options.classes, coco.category_names)
    return Dataset(
        coco.category_names,
        _as_scored(samples, selected, options),
        coco.path.parent,
        selected=selected,
        coco=coco,
        coco_images={key: entries[path] for path, key in chosen},
        labels_from_json=True,
    )


def reject_bad_files(skipped: Sequence[Skipped], options: DataOptions) -> None:
    """Under `--strict` or a gate, an image that would be left out is an error."""
    if skipped and options.rejects_bad_files:
        raise InputError(f"bad images or labels, which --strict and gates do not allow{_causes(skipped)}")


def _causes(skipped: Sequence[Skipped]) -> str:
    shown = [entry.cause for entry in skipped[:10]] + [f"and {len(skipped) - 10} more"] * (len(skipped) > 10)
    return ":\n  " + "\n  ".join(shown)


def _named_annotations(locator: Locator, options: DataOptions) -> CocoFile | None:
    if options.annotations:
        given = Path(native(options.annotations))
        homes = filter(None, (locator.inside, locator.dataset_folder, locator.config.folder))
        places = [given, *(home / given for home in homes)]
        return read_coco(next((place for place in places if os.path.exists(place)), given).absolute())
    if entry := locator.config.annotations.get(options.split):
        return read_coco(locator.find("annotations", entry))
    return None


def _borrowed_names(config: DataConfig, images: Path, root: Path, model_names: Sequence[str] | None) -> list[str]:
    if (listed := find_class_names(images, root)) and config.class_count in (None, len(listed)):
        return list(listed)
    if model_names and config.class_count in (None, len(model_names)):
        notice(f"{config.source} has no class names; using the model's.", code="names-from-model")
        return list(model_names)
    if config.class_count:
        return [f"class{index}" for index in range(config.class_count)]
    raise InputError(f"{config.source} has no class names. Give a YAML with `names`, or a COCO JSON as --annotations")


def _require_label_files(files: LabelFiles, images: Sequence[str], dataset: Dataset, options: DataOptions) -> None:
    if files.exist or not any(map(os.path.exists, images)):  # missing images are the first thing to put right
        return
    fault = f"no image has a label file. For {images[0]} that would be {label_path(images[0])}{_json_hint(dataset)}"
    if options.split != "test" and not options.saves_predictions:
        raise InputError(f"{fault}. To get predictions without scores, add --save-txt or --save-json")
    warn(f"{fault}. Every score in the table will be 0", code="no-labels")


def _report_unpaired(files: LabelFiles, image_count: int) -> None:
    if bare := files.bare_folders():
        notice(
            f"These folders have no label files, so their images count as background: {some(bare, 3)}",
            code="images-without-labels",
        )
    if strays := files.strays():
        notice(
            f"Label files without an image of the same name are not scored ({len(strays)}): {some(strays, 1)}",
            code="labels-without-images",
        )
    if len(files.unlabelled) > (0 if strays else _USUAL_BACKGROUND_SHARE * image_count):
        notice(
            f"{len(files.unlabelled)} of {image_count} images have no label file, and count as background. "
            f"There is no {label_path(min(files.unlabelled))}, for one.",
            code="images-without-labels",
        )


def _json_hint(dataset: Dataset) -> str:
    nearby = nearby_annotations(dataset.root, dataset.sources)
    return f". To take them from the COCO JSON, add --annotations {nearby[0]}" if nearby else ""


def _with_json_labels(
    dataset: Dataset, coco: CocoFile, images: Sequence[str], options: DataOptions, outlines: bool
) -> Dataset:
    labels = CocoLabels(coco, images, category_classes(coco, dataset.names, options), outlines)
    # A list of images states which part of the JSON is meant, and a folder does not.
    absent = labels.absent(options.count) if any(source.is_dir() for source in dataset.sources) else []
    if absent and options.rejects_bad_files:
        raise InputError(
            f"{len(absent)} of the {len(coco.images)} images of {coco.path} were not found "
            f"({some((entry.image for entry in absent), 3)}), which --strict and gates do not allow. To score a subset "
            "on purpose, list its images' paths in a txt file, one on each line, and give that as --data"
            " beside --annotations, or as a split of the YAML"
        )
    dataset = _scanned(dataset, labels.images, labels.sample, options)
    entries = {sample.key: labels.entries[sample.path] for sample in dataset.samples}
    return replace(dataset, skipped=[*dataset.skipped, *absent], coco_images=entries, labels_from_json=True)


def _scanned(dataset: Dataset, images: Sequence[str], label: Labeller, options: DataOptions) -> Dataset:
    chosen = slice(options.count or None)
    scan = scan_images(images[chosen], image_keys(images)[chosen], label, options.workers)
    if not scan.samples:
        raise InputError(f"no image of {some(dataset.sources)} can be used{_causes(scan.skipped)}")
    reject_bad_files(scan.skipped, options)
    if deep := scan.deep_images:
        notice(
            f"Images with more than 8 bits a channel are reduced to 8, as in YOLOv5 ({len(deep)}): {some(deep, 1)}",
            code="deep-images",
        )
    return replace(dataset, samples=_as_scored(scan.samples, dataset.selected, options), skipped=scan.skipped)


def _as_scored(samples: list[Sample], selected: frozenset[int] | None, options: DataOptions) -> list[Sample]:
    def scored(labels: Instances) -> Instances:
        labels = (
            labels if selected is None else labels[[at for at, index in enumerate(labels.classes) if index in selected]]
        )
        return labels.replace(classes=np.zeros_like(labels.classes)) if options.single_cls else labels

    changes = selected is not None or options.single_cls
    return [replace(sample, labels=scored(sample.labels)) for sample in samples] if changes else samples
