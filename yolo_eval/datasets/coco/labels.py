"""A COCO JSON as the labels of a dataset that has no label files."""

from collections.abc import Sequence

import numpy as np

from yolo_eval.core.console import notice
from yolo_eval.core.records import Floats, Instances, Ints, Sample, Skipped
from yolo_eval.datasets.coco.document import CocoFile
from yolo_eval.datasets.coco.matching import check_size, match_images, renumbered
from yolo_eval.datasets.files.headers import Header
from yolo_eval.datasets.files.reading import BadFile, some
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
            notice(
                f"{len(images) - len(self.images)} images are not in {coco.path.name}, and are not scored.",
                code="images-without-labels",
            )
        if dropped := [name for name, index in zip(coco.category_names, classes, strict=True) if index < 0]:
            notice(
                f"Categories that are not among the dataset's names are not scored: {some(dropped)}",
                code="categories-not-scored",
            )

    def absent(self, count: int) -> list[Skipped]:
        """The JSON's images that were not found, less those that come after the first `count`, unless that is 0."""
        found = set(map(id, self.entries.values()))
        names = sorted(image.file_name or str(image.id) for image in self._coco.images if id(image) not in found)
        if 0 < count <= len(self.images):
            last = max(self.entries[path].file_name for path in self.images[:count])
            names = [name for name in names if name < last]
        return [Skipped(name, f"{self._coco.path}: lists {name}, which was not found") for name in names]

    def sample(self, path: str, key: str, header: Header) -> Sample:
        entry = self.entries[path]
        check_size(self._coco, entry, path, header.height, header.width)
        found = renumbered(self._coco.instances(entry, masks=self._outlines), self._classes)
        return coco_sample(path, key, header.height, header.width, found)


def visible_objects(found: Instances, height: int, width: int) -> tuple[Floats, np.ndarray]:
    """The boxes' corners, clipped to the image; and which of the objects are no crowd and have an area there."""
    corners = np.hstack([found.boxes[:, :2], found.boxes[:, :2] + found.boxes[:, 2:]]).clip(0, [width, height] * 2)
    has_area = (corners[:, 2] > corners[:, 0]) & (corners[:, 3] > corners[:, 1])
    return corners, has_area if found.crowd is None else has_area & ~found.crowd


def coco_sample(path: str, key: str, height: int, width: int, found: Instances) -> Sample:
    """The sample that a label file made of `CocoFile.instances` would give: no crowds, empty boxes or duplicates."""
    corners, is_label = visible_objects(found, height, width)
    boxes = corners_to_centres(corners / ([width, height] * 2)).astype(np.float32)
    first_seen: dict[tuple[int, bytes], int] = {}
    for index in np.flatnonzero(is_label).tolist():
        first_seen.setdefault((found.classes[index], boxes[index].tobytes()), index)
    kept = list(first_seen.values())
    outlines = None if found.masks is None else [found.masks[index] for index in kept]
    return Sample(path, key, height, width, Instances(boxes[kept], found.classes[kept], masks=outlines))
