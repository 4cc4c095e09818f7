"""Joining saved predictions to the ground truth's images and classes, as each image's detections."""

import dataclasses
from collections.abc import Collection

import numpy as np

from yolo_eval.commands.score.boxes import checked_boxes, refuse_other_layouts
from yolo_eval.commands.score.classes import ClassJoin
from yolo_eval.commands.score.columns import NOT_SCORED, SavedColumns
from yolo_eval.commands.score.images import ImageJoin
from yolo_eval.commands.score.layout import stated_layout
from yolo_eval.commands.score.shapes import with_scored_shapes
from yolo_eval.commands.score.truth import Truth
from yolo_eval.core.console import notice
from yolo_eval.core.errors import InputError
from yolo_eval.core.records import Floats, Instances, Ints, Sample
from yolo_eval.core.result import CocoIds
from yolo_eval.core.settings import Settings
from yolo_eval.datasets.dataset import Dataset
from yolo_eval.metrics.detection.cut_curves import find_cut, find_partial_cut
from yolo_eval.metrics.table import Table
from yolo_eval.ops.boxes import coco_to_corners
from yolo_eval.ops.nms_host import rotated_survivors, survivors


def join_predictions(
    saved: SavedColumns, dataset: Dataset, ids: CocoIds, settings: Settings, iou_types: Collection[str]
) -> tuple[list[Sample], Ints, Instances, float | None]:
    """The samples, how many predictions each has, those predictions by image and falling score, and the file's cut.

    Images come in the order in which the file first names them, followed by those that it never names. Equal scores
    stay in the file's order, as in COCOeval. Boxes are float64 left, top, width, height in pixels, and masks are `Rle`.
    """
    truth, layout = Truth(dataset, ids), stated_layout(saved, settings)
    if layout.normalised and dataset.unsized:
        raise InputError(f"normalised boxes need the `width` and `height` of every image in {truth.name}")
    image_join = ImageJoin(saved, truth, layout, settings.match_images)
    sample_indices = image_join.sample_indices()
    refuse_other_layouts(saved, sample_indices, layout, dataset, settings)
    class_join = ClassJoin(saved, truth, sample_indices, layout, settings)
    by_code = class_join.classes(uses_truths_ids=image_join.uses_truths_ids(sample_indices))
    classes = by_code[saved.classes.codes]
    saved = dataclasses.replace(saved, objects=checked_boxes(saved, layout, settings))
    owners = sample_indices[saved.images.codes]
    if outside := np.count_nonzero(owners == NOT_SCORED):
        notice(
            f"{outside} predictions are for images that are not being scored, and are left out.",
            code=None if settings.count else "predictions-left-out",
        )
    wanted = (owners != NOT_SCORED) & (classes != NOT_SCORED)
    if settings.conf_thres:
        wanted &= saved.scores > settings.conf_thres
    images, counts, rows = _by_image(np.flatnonzero(wanted), owners, saved.scores, len(dataset), settings.max_det)

    samples = [dataset.samples[at] for at in images.tolist()]
    sizes = np.array([(sample.width, sample.height) for sample in samples])
    objects = saved.objects.replace(classes=classes)[rows]
    if layout.normalised:
        scale = np.repeat(sizes, counts, axis=0)
        objects.boxes *= np.tile(scale, 2)
        if objects.keypoints is not None and saved.form == "txt":
            objects.keypoints[..., :2] *= scale[:, None]
    if "keypoints" in iou_types and objects.keypoints is None:  # a file without predictions
        objects.keypoints = np.zeros((0, *samples[0].labels.columns["keypoints"].shape[1:]))
    objects = with_scored_shapes(objects, iou_types, sizes, counts, lambda at: saved.locate(int(rows[at])))
    merged = np.flatnonzero(np.bincount(by_code[by_code != NOT_SCORED]) > 1)
    if settings.class_map and len(merged) and not settings.single_cls:
        counts, objects = _without_duplicates(counts, objects, merged, settings.iou_thres)
    return samples, counts, objects, _cut(saved, sample_indices, len(samples), settings.conf_thres)


def _cut(saved: SavedColumns, sample_indices: Ints, image_count: int, conf_thres: float) -> float | None:
    """The confidence at which the whole file is cut. Empty rows that only pad a list to a fixed length do not count."""
    scores, images, classes = saved.scores, saved.images.codes, saved.classes.codes
    if (scores <= 0).any():
        listed = (scores > 0) | (saved.objects.boxes[:, 2:] > 1).all(axis=1)
        scores, images, classes = scores[listed], images[listed], classes[listed]
    absent = image_count - len(np.unique(sample_indices[sample_indices != NOT_SCORED]))
    counts = np.bincount(images, minlength=len(sample_indices) + absent)
    return find_cut(scores, counts, conf_thres) or find_partial_cut(scores, images, classes, counts, conf_thres)


def _by_image(rows: Ints, owners: Ints, scores: Floats, image_count: int, limit: int) -> tuple[Ints, Ints, Ints]:
    """The images in order of first appearance, how many rows each keeps, and those rows."""
    owners, scores = owners[rows], scores[rows]
    starts = np.flatnonzero(np.diff(owners, prepend=NOT_SCORED))
    images = np.array(list(dict.fromkeys([*owners[starts].tolist(), *range(image_count)])))
    counts = np.bincount(owners, minlength=image_count)[images]
    is_grouped = len(starts) == np.count_nonzero(counts)
    if not (is_grouped and np.isin(np.flatnonzero(scores[1:] > scores[:-1]) + 1, starts).all()):
        rows = rows[np.lexsort((-scores, np.argsort(images)[owners]))]
    if counts.max() > limit:
        rows = rows[np.arange(len(rows)) - np.repeat(np.cumsum(counts) - counts, counts) < limit]
    return images, np.minimum(counts, limit), rows


def _without_duplicates(counts: Ints, objects: Instances, merged: Ints, iou: float) -> tuple[Ints, Instances]:
    """Run NMS within each of the `merged` classes, as one object may have been saved under several of their parts.

    Each image's objects come by falling score, with x, y, w, h boxes.
    """
    table, is_kept = Table(counts, objects), ~np.isin(objects.classes, merged)
    for index in merged:
        rows = np.flatnonzero(objects.classes == index)
        own = table.only("boxes" if objects.rotated is None else "rotated").where(rows)
        if objects.rotated is None:
            kept = survivors(coco_to_corners(own.objects.boxes), own.counts.tolist(), iou, len(rows))
        else:
            kept = rotated_survivors(own.columns["rotated"], own.counts.tolist(), iou, len(rows))
        is_kept[rows[kept]] = True
    notice(
        f"Merged classes share one NMS at IoU {iou:g}, which removes {(~is_kept).sum()} predictions.",
        code="merged-predictions",
    )
    table = table.where(np.flatnonzero(is_kept))
    return table.counts, table.objects
