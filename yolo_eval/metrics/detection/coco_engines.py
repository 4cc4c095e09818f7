"""The two libraries that run COCO's matching and accumulation, behind one interface that takes images in batches."""

import io
import itertools
import math
import zlib
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import redirect_stdout
from dataclasses import dataclass
from typing import Any

import numpy as np

from yolo_eval.core.records import Floats, Ints
from yolo_eval.metrics.checks import CLASS_LIMIT
from yolo_eval.metrics.table import Table
from yolo_eval.ops.matching import bounded_slices

# While it matches a batch, hotcoco holds the IoU of every pair, and as much for a detection as for 50 pairs.
_PAIRS_AT_ONCE = 1 << 20
_PAIRS_PER_DETECTION = 50
_DENSE = 1 << 15  # pairs in one image
# To accumulate, it needs 0.4 MB for each class and 80 bytes for each detection. So it gets the classes in groups.
_CLASSES_PER_GROUP, _IMAGES_PER_GROUP = 80, 6000
_DETECTIONS_UNPACKED = 1_600_000  # its matches of any more are kept compressed, in a third of the memory


@dataclass(frozen=True)
class CocoBatch:
    """Some images. Equal scores rank by ascending id, and ids start at 1, since pycocotools takes 0 for "no match"."""

    ids: Ints
    detections: Table
    labels: Table
    sizes: Ints  # (images, 2) height, width

    def images(self) -> list[dict[str, int]]:
        return [
            {"id": at, "height": h, "width": w}
            for at, (h, w) in zip(self.ids.tolist(), self.sizes.tolist(), strict=True)
        ]


@dataclass
class CocoEngine(ABC):
    iou_type: str
    classes: Ints  # those that have labels, ascending; the others bear on no figure
    limits: list[int]  # of detections per image and class, ascending
    sigmas: Floats
    image_count: int

    def __post_init__(self) -> None:  # noqa: B027
        """Set up what a subclass keeps."""

    @abstractmethod
    def add(self, batch: CocoBatch) -> None: ...

    @abstractmethod
    def finish(self) -> Iterator[tuple[Ints, Floats]]:
        """Some classes at a time, with their AP and recall as (2, IoUs, classes, sizes, limits); -1 without labels."""

    def _configure(self, params: Any) -> Any:
        params.maxDets = self.limits
        if self.iou_type == "keypoints":
            params.kpt_oks_sigmas = self.sigmas
        return params


def open_engine(name: str, states_areas: bool) -> type[CocoEngine]:
    """Hotcoco's streaming is faster and leaner, but takes every detection's area from its box."""
    return _Pycocotools if name == "pycocotools" else _WholeFiles if states_areas else _Streaming


class _WholeFiles(CocoEngine):
    """Collects the labels and the detections as two COCO files, for hotcoco to evaluate at the end."""

    def __post_init__(self) -> None:
        self._images: list[dict[str, int]] = []
        self._sides: tuple[list[dict[str, Any]], list[dict[str, Any]]] = [], []

    def add(self, batch: CocoBatch) -> None:
        self._images += batch.images()
        for side, table in zip(self._sides, (batch.labels, batch.detections), strict=True):
            rows = np.flatnonzero(np.isin(table.objects.classes, self.classes))
            side.extend(_annotations(table, rows, batch.ids, side[-1]["id"] + 1 if side else 1))

    def finish(self) -> Iterator[tuple[Ints, Floats]]:
        if len(self.classes):
            common = {"images": self._images, "categories": _categories(self.classes)}
            yield self.classes, self._evaluate(*(common | {"annotations": side} for side in self._sides))

    def _evaluate(self, truth: dict[str, Any], results: dict[str, Any]) -> Floats:
        from hotcoco import COCO, COCOeval

        evaluation = COCOeval(COCO(truth), COCO(results), self.iou_type)
        evaluation.params = self._configure(evaluation.params)
        evaluation.evaluate()
        return _accumulate(evaluation)


class _Pycocotools(_WholeFiles):
    def _evaluate(self, truth: dict[str, Any], results: dict[str, Any]) -> Floats:
        from pycocotools.coco import COCO
        from pycocotools.cocoeval import COCOeval

        with redirect_stdout(io.StringIO()):
            indexes = COCO(), COCO()
            for index, document in zip(indexes, (truth, results), strict=True):
                index.dataset = document
                index.createIndex()
            evaluation = COCOeval(*indexes, self.iou_type)
            self._configure(evaluation.params)
            evaluation.evaluate()
            return _accumulate(evaluation)


class _Streaming(CocoEngine):
    """Hotcoco matches each batch as it arrives, and keeps only the outcome."""

    def __post_init__(self) -> None:
        wanted = max(len(self.classes) / _CLASSES_PER_GROUP, self.image_count / _IMAGES_PER_GROUP)
        count = min(math.ceil(wanted), len(self.classes))
        self._groups = [self.classes[group::count] for group in range(count)]
        self._evaluations = list(map(self._new_evaluation, self._groups))
        self._packed: list[list[bytes]] = [[] for _ in self._groups]
        self._unpacked_count = 0

    def _new_evaluation(self, classes: Ints) -> Any:
        from hotcoco import Params, StreamingEval

        return StreamingEval(_categories(classes), self.iou_type, params=self._configure(Params(self.iou_type)))

    def add(self, batch: CocoBatch) -> None:
        labels, images = batch.labels, batch.images()
        detections = _within_limit(batch, self.limits[-1])
        for part in bounded_slices(detections.counts * (labels.counts + _PAIRS_PER_DETECTION), _PAIRS_AT_ONCE):
            rows_by_group = zip(self._by_group(labels, part), self._by_group(detections, part), strict=True)
            for evaluation, (label_rows, rows) in zip(self._evaluations, rows_by_group, strict=True):
                truth = _annotations(labels, label_rows, batch.ids)
                if self.iou_type == "keypoints":  # an array is much faster than dicts, but has no place for these
                    evaluation.update(images[part], truth, _annotations(detections, rows, batch.ids))
                    continue
                found = detections.objects[rows].columns
                table = np.column_stack(
                    [batch.ids[detections.owners[rows]], found["boxes"], found["scores"], found["classes"] + 1]
                )
                masks = found["masks"].tolist() if "masks" in found else None
                evaluation.update(images[part], truth, table, segmentation=masks)
            self._unpacked_count += int(detections.counts[part].sum())
            if self._unpacked_count > _DETECTIONS_UNPACKED:
                for packed, evaluation in zip(self._packed, self._evaluations, strict=True):
                    packed.append(zlib.compress(evaluation.to_bytes(), 1))
                self._evaluations, self._unpacked_count = list(map(self._new_evaluation, self._groups)), 0

    def _by_group(self, table: Table, images: slice) -> list[Ints]:
        """The rows of some images, for each group of classes."""
        rows = table.rows(images)
        classes = table.objects.classes[rows]
        return [rows.start + np.flatnonzero(np.isin(classes, group)) for group in self._groups]

    def finish(self) -> Iterator[tuple[Ints, Floats]]:
        from hotcoco import StreamingEval

        for classes in self._groups:
            evaluation, packed = self._evaluations.pop(0), self._packed.pop(0)
            if packed:
                earlier = (StreamingEval.from_bytes(zlib.decompress(each)) for each in packed)
                evaluation = StreamingEval.merge(itertools.chain(earlier, [evaluation]))
            yield classes, _accumulate(evaluation.finalize())


def _within_limit(batch: CocoBatch, limit: int) -> Table:
    """The detections without those of dense images that rank past `limit` in their class, which hotcoco drops late."""
    detections = batch.detections
    is_dense = detections.counts * batch.labels.counts > _DENSE
    if not is_dense.any():
        return detections
    rows = np.flatnonzero(is_dense[detections.owners])
    groups = detections.owners[rows] * CLASS_LIMIT + detections.columns["classes"][rows]
    order = np.lexsort((-detections.columns["scores"][rows], groups))
    groups = groups[order]
    late = rows[order[limit:][groups[limit:] == groups[:-limit]]]
    counts = detections.counts - np.bincount(detections.owners[late], minlength=len(detections))
    return Table(counts, detections.objects[np.delete(np.arange(len(detections.owners)), late)])


def _accumulate(evaluation: Any) -> Floats:
    evaluation.accumulate()
    accumulated = evaluation.eval
    return np.stack([accumulated["precision"].mean(axis=1), accumulated["recall"]])


def _categories(classes: Ints) -> list[dict[str, Any]]:
    return [{"id": index + 1, "name": str(index)} for index in classes.tolist()]


def _annotations(table: Table, rows: Ints, image_ids: Ints, first_id: int = 1) -> list[dict[str, Any]]:
    """Some detections or labels as a COCO JSON lists them."""
    columns = {name: column[rows] for name, column in table.columns.items()}
    boxes, areas = columns["boxes"], columns.get("areas", np.nan)
    fields = {
        "id": rows + first_id,
        "image_id": image_ids[table.owners[rows]],
        "category_id": columns["classes"] + 1,
        "bbox": boxes,
        "area": np.where(np.isnan(areas), boxes[:, 2] * boxes[:, 3], areas),
        "iscrowd": columns.get("crowd", np.zeros(len(boxes))).astype(int),
        "score": columns.get("scores"),
        "segmentation": columns.get("masks"),
    }
    if (keypoints := columns.get("keypoints")) is not None:
        fields["keypoints"] = keypoints.reshape(len(keypoints), 3 * keypoints.shape[1])
        fields["num_keypoints"] = (keypoints[..., 2] > 0).sum(axis=1) * ~columns.get("ignored", np.False_)
    lists = {name: values.tolist() for name, values in fields.items() if values is not None}
    return [dict(zip(lists, row, strict=True)) for row in zip(*lists.values(), strict=True)]
