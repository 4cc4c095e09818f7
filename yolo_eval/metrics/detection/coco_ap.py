"""The COCO protocol for boxes, masks and keypoints."""

from collections.abc import Sequence
from typing import Any, ClassVar, NamedTuple

import numpy as np

from yolo_eval.core.console import warn
from yolo_eval.core.errors import InputError
from yolo_eval.core.records import Bools, Floats, Ints
from yolo_eval.core.result import CocoScores
from yolo_eval.metrics.base import Metric
from yolo_eval.metrics.checks import check_choice, check_class_count
from yolo_eval.metrics.detection.coco_engines import ENGINES, CocoJob
from yolo_eval.metrics.detection.coco_inputs import CocoReader, image_sizes
from yolo_eval.metrics.detection.inputs import BatchReader, Images, class_groups
from yolo_eval.metrics.state import Rows, Values
from yolo_eval.metrics.table import Table

# How far annotators stray at each of COCO's 17 person keypoints, relative to the person's size.
PERSON_SIGMAS = np.array([26, 25, 25, 35, 35, 79, 79, 72, 72, 62, 62, 107, 107, 87, 87, 89, 89]) / 100 / 10

USUAL_MAX_DET = 100
DETECTIONS_PER_LABEL = 3  # with fewer than this, false alarms push true detections past a cap
_LIKELY_HIT = 0.05  # the confidence below which a detection past the cap is nearly always a false alarm
_IOU_ROWS = {"0.50:0.95": slice(None), "0.50": slice(0, 1), "0.75": slice(5, 6)}


class _Figure(NamedTuple):
    name: str
    limit: int
    iou: str = "0.50:0.95"
    size: str = "all"


class CocoAP(Metric):
    """COCOeval's figures (`ap`, `ap50`, `ap75`, `ap_small` ... `ar_large`); None for one that has no labels.

    `max_det` counts per image and class; it defaults to 100, and to 20 for keypoints. A warning says when it costs
    recall, and `ar100` stays at 100 under a higher one. Equal scores rank in the order of the images. `add` takes
    `sizes=`, each image's (height, width), which polygons need.
    """

    STATE: ClassVar = {"detections": Rows, "labels": Rows, "sizes": Values}

    def __init__(
        self,
        iou_type: str = "bbox",
        *,
        class_count: int | None = None,
        box_format: str = "xyxy",
        max_det: int | None = None,
        engine: str = "hotcoco",
        sigmas: Sequence[float] | Floats = PERSON_SIGMAS,
        **options: Any,
    ) -> None:
        super().__init__(**options)
        self.iou_type = check_choice("iou_type", iou_type, ("bbox", "segm", "keypoints"))
        self.box_format = check_choice("box_format", box_format, ("xyxy", "xywh"))
        self.engine = check_choice("engine", engine, tuple(ENGINES))
        self.class_count = check_class_count(class_count)
        self.sigmas = np.asarray(sigmas, np.float64)
        self.max_det = (20 if iou_type == "keypoints" else USUAL_MAX_DET) if max_det is None else max_det
        if self.max_det < 1:
            raise InputError(f"max_det must be at least 1, not {max_det}")

    def scores(self) -> CocoScores:
        """The figures, each class's AP, and COCOeval's summary."""
        return self._scores(self._gather())

    def _measure(self, predictions: Images, labels: Images, sizes: Any = None) -> dict[str, Any]:
        found, truth = BatchReader(predictions, "predictions"), BatchReader(labels, "labels")
        sizes = image_sizes(sizes, truth, found) if self.iou_type == "segm" else np.zeros((len(labels), 2), np.int64)
        reader = CocoReader(self.iou_type, self.box_format, self.class_count, len(self.sigmas))
        return {"detections": reader.detections(found, sizes), "labels": reader.labels(truth, sizes), "sizes": sizes}

    def _figures(self, totals: dict[str, Any]) -> dict[str, float | None]:
        return dict(self._scores(totals).figures)

    def _scores(self, totals: dict[str, Any]) -> CocoScores:
        if "scores" not in totals:
            totals["scores"] = self._evaluate(totals["detections"], totals["labels"], totals["sizes"])
        return totals["scores"]

    def _evaluate(self, detections: Table, labels: Table, sizes: Ints) -> CocoScores:
        self._warn_of_cap(detections, labels)
        object_sizes, figures = self._layout()
        limits = sorted({figure.limit for figure in figures})
        present = [np.flatnonzero(np.bincount(table.columns["classes"])) for table in (detections, labels)]
        classes = np.union1d(*present) if any(map(len, present)) else np.zeros(1, np.int64)
        job = CocoJob(self.iou_type, detections, labels, sizes, classes, limits, self.sigmas)
        precision, recall = ENGINES[self.engine](job)

        values: dict[str, float | None] = {}
        for name, limit, iou, size in figures:
            table = precision if name.startswith("ap") else recall
            cells = table[_IOU_ROWS[iou], ..., object_sizes.index(size), limits.index(limit)]
            cells = cells[cells > -1]
            values[name] = float(cells.mean()) if cells.size else None
        class_ap = np.full((len(object_sizes), self.class_count or classes[-1] + 1), np.nan)
        means = precision[..., -1].mean(axis=(0, 1)).T
        class_ap[:, classes] = np.where(means < 0, np.nan, means)
        by_size = dict(zip(object_sizes, class_ap, strict=True))
        by_size.setdefault("small", np.full(class_ap.shape[1], np.nan))
        return CocoScores(values, by_size, "\n".join(_summary_line(figure, values[figure.name]) for figure in figures))

    def _warn_of_cap(self, detections: Table, labels: Table) -> None:
        """COCO's own images often have over 100 detections of a class, but too few labels for that to matter."""
        harmless = self.max_det if self.iou_type == "keypoints" else self.max_det // DETECTIONS_PER_LABEL
        images = np.flatnonzero((detections.counts > self.max_det) & (labels.counts > harmless))
        groups, label_groups = class_groups(found := detections[images], labels[images])
        label_groups, labelled = np.unique(label_groups, return_counts=True)

        def over_the_cap(groups: Ints) -> Bools:
            distinct, counts = np.unique(groups, return_counts=True)
            return np.isin(label_groups, distinct[counts > self.max_det])

        loses_likely_hits = over_the_cap(groups[found.columns["scores"] >= _LIKELY_HIT])
        most = labelled[loses_likely_hits | (over_the_cap(groups) & (labelled > self.max_det))].max(initial=0)
        if most > harmless:
            advice = (
                ""
                if self.iou_type == "keypoints"
                else f": raise --coco-max-det (`max_det`) to {DETECTIONS_PER_LABEL * most}"
            )
            warn(
                f"an image has {most} labels of one class, but the COCO figures count only {self.max_det} of its "
                f"detections, which caps their recall{advice}",
                code="capped-detections",
            )

    def _layout(self) -> tuple[list[str], list[_Figure]]:
        """The object sizes and the figures, both in COCOeval's order."""
        limit = self.max_det

        def by_iou(stem: str) -> list[_Figure]:
            return [_Figure(stem, limit), _Figure(f"{stem}50", limit, "0.50"), _Figure(f"{stem}75", limit, "0.75")]

        if self.iou_type == "keypoints":
            sizes, recalls = ["medium", "large"], by_iou("ar")
        else:
            sizes = ["small", "medium", "large"]
            recalls = [
                _Figure(f"ar{count}", count) for count in sorted({1, min(10, limit), min(USUAL_MAX_DET, limit), limit})
            ]
        ap_by_size, ar_by_size = (
            [_Figure(f"{stem}_{size}", limit, size=size) for size in sizes] for stem in ("ap", "ar")
        )
        return ["all", *sizes], [*by_iou("ap"), *ap_by_size, *recalls, *ar_by_size]


def _summary_line(figure: _Figure, value: float | None) -> str:
    """COCOeval's line, which scripts parse. It shows -1 for a size without labels; for all sizes we show 0."""
    title = "Average Precision  (AP)" if figure.name.startswith("ap") else "Average Recall     (AR)"
    shown = value if value is not None else 0.0 if figure.size == "all" else -1.0
    return f" {title} @[ IoU={figure.iou:<9} | area={figure.size:>6} | maxDets={figure.limit:>3} ] = {shown:.3f}"
