"""A COCO JSON as the labels of a dataset that has no label files."""

from collections.abc import Sequence

import numpy as np

from yolo_eval.core.console import notice, warn
from yolo_eval.core.records import Instances, Ints, Sample
from yolo_eval.datasets.coco_json import CocoFile
from yolo_eval.datasets.coco_match import check_size, match_images, renumbered
from yolo_eval.datasets.headers import Header
from yolo_eval.datasets.reading import BadFile, some
from yolo_eval.ops.boxes import corners_to_centres


class CocoLabels:
    """The images that are both in the JSON and among `images`. `classes` holds each category's class, or -1."""

    def __init__(self, coco: CocoFile, images: Sequence[str], classes: Ints, outlines: bool) -> None:
        self._coco, self._classes, self._outlines = coco, classes, outlines
        self.entries = match_images(coco, images)
        self.images = [path for path in images if path in self.entries]
        if not self.images:
            raise BadFile(
                f"{coco.path}: none of its images ({some((image.file_name for image in coco.images), 3)}) "
                f"is among the dataset's ({some(images, 3)})"
            )
        if outlines:
            coco.require("segmentation")
        if len(self.images) < len(images):
            notice(f"{len(images) - len(self.images)} images are not in {coco.path.name}, and are not scored.")
        if len(self.images) < len(coco.images):
            found = set(map(id, self.entries.values()))
            absent = [image.file_name for image in coco.images if id(image) not in found]
            warn(f"{len(absent)} images of {coco.path.name} were not found, and are not scored: {some(absent, 3)}")
        if dropped := [name for name, index in zip(coco.category_names, classes, strict=True) if index < 0]:
            notice(f"Categories that are not among the dataset's names are not scored: {some(dropped)}")

    def sample(self, path: str, key: str, header: Header) -> Sample:
        entry = self.entries[path]
        check_size(self._coco, entry, path, header.height, header.width)
        found = renumbered(self._coco.instances(entry, masks=self._outlines), self._classes)
        return coco_sample(path, key, header.height, header.width, found)


def coco_sample(path: str, key: str, height: int, width: int, found: Instances) -> Sample:
    """The sample that converting `CocoFile.instances` to a label file would give: no crowds, and no duplicates."""
    corners = np.hstack([found.boxes[:, :2], found.boxes[:, :2] + found.boxes[:, 2:]]) / ([width, height] * 2)
    boxes = corners_to_centres(corners.clip(0, 1)).astype(np.float32)
    first_seen: dict[tuple[int, bytes], int] = {}
    for index in range(len(found)) if found.crowd is None else np.flatnonzero(~found.crowd).tolist():
        first_seen.setdefault((found.classes[index], boxes[index].tobytes()), index)
    kept = list(first_seen.values())
    outlines = None if found.masks is None else [found.masks[index] for index in kept]
    return Sample(path, key, height, width, found.classes[kept], boxes[kept], outlines)
