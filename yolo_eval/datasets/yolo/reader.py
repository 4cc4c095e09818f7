"""YOLO's txt files, which are read where no annotations are named."""

import os
from collections.abc import Mapping

from yolo_eval.core.console import notice, warn
from yolo_eval.core.errors import InputError
from yolo_eval.core.sampling import spread
from yolo_eval.datasets.coco.document import read_coco
from yolo_eval.datasets.coco.truth import CocoTruth, entries_of, json_truth, nearby_annotations
from yolo_eval.datasets.dataset import Dataset
from yolo_eval.datasets.files.names import without_suffix
from yolo_eval.datasets.files.reading import some
from yolo_eval.datasets.labels.foreign import foreign_format
from yolo_eval.datasets.labels.reader import LabelReader, LabelRequest
from yolo_eval.datasets.yolo.label_files import LabelFiles, label_path

_IMAGES_TRIED = 16


class YoloLabels(LabelReader):
    title = "YOLO txt"

    @staticmethod
    def recognises(request: LabelRequest) -> bool:
        return request.annotations is None

    def load(self, dataset: Dataset) -> Dataset:
        return scan_label_files(self.request, dataset)

    def coco_truth(self, dataset: Dataset, masks: bool, keypoints: bool) -> CocoTruth | None:
        """Label files are often converted from a COCO JSON that still lies beside them. The first that fits is used."""
        for path in nearby_annotations(dataset.root, dataset.sources, keypoints):
            try:
                coco = read_coco(path)
                entries = entries_of(coco, dataset.samples)
                return json_truth(coco, entries, dataset, self.request.options, masks, keypoints, named=False)
            except InputError as error:
                notice(f"Not used for the COCO figures: {error}", code="annotations-not-used")
        return None


def has_label_files(request: LabelRequest) -> bool:
    """Whether the images have label files of their own, and not only those of the files that they link to."""
    # A few images settle it for nearly every dataset, without listing a folder.
    tried = spread(request.images, _IMAGES_TRIED)
    if any(map(os.path.isfile, [*map(label_path, tried), *(f"{without_suffix(image)}.txt" for image in tried)])):
        return True
    files = LabelFiles(request, ())
    return files.exist and not files.follows_links


def scan_label_files(request: LabelRequest, dataset: Dataset, listed: Mapping[str, str] | None = None) -> Dataset:
    """Fill `dataset` from its label files, and refuse those that lack what is to be scored."""
    files, images, options = LabelFiles(request, dataset.names, listed), request.images, request.options
    if not files.exist and any(map(os.path.exists, images)):  # missing images are the first thing to put right
        fault = f"no image has a label file. For {images[0]} that would be {label_path(images[0])}{_hint(dataset)}"
        fault += f". {request.unread_labels}" if request.unread_labels else ""
        if options.split != "test" and not options.saves_predictions:
            raise InputError(
                f"{fault}. Name other labels with --annotations or, to get predictions without scores, "
                "add --save-txt or --save-json"
            )
        warn(f"{fault}. Every score in the table will be 0", code="no-labels")
    if files.lack_keypoints:
        count, values = request.keypoint_shape or (0, 0)
        wanted = f"{count} keypoints of {values} values each" if count else "keypoints"
        raise InputError(f"the label rows of {some(dataset.sources)} do not hold {wanted} after their boxes")
    try:
        dataset = files.scan(dataset)
    except InputError as error:
        if foreign := foreign_format(map(label_path, spread(images, _IMAGES_TRIED))):
            raise InputError(f"{foreign}; {error}") from None
        raise
    if files.lack_masks:
        raise InputError(
            f"the labels of {some(dataset.sources)} are boxes, and masks need polygons, "
            f"as rotated boxes do{_hint(dataset)}"
        )
    return dataset


def _hint(dataset: Dataset) -> str:
    nearby = nearby_annotations(dataset.root, dataset.sources)
    return f". To take them from the COCO JSON, add --annotations {nearby[0]}" if nearby else ""
