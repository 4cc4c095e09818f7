"""The outcome of a run, as typed data."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import numpy as np

from yolo_eval.core.findings import Finding
from yolo_eval.core.records import ClassRecord, Floats, ImageRecord, Ints, Skipped
from yolo_eval.core.settings import Kind, Settings


@dataclass(frozen=True)
class ClassAP:
    """YOLOv5's protocol for the C classes that have labels."""

    classes: Ints  # (C,) ascending
    labels: Ints  # (C,) how many each has
    ious: Floats  # (T,) the thresholds; P, R, F1 and the curves are at the first
    ap: Floats  # (C, T)
    confidence: float  # where the smoothed mean F1 peaks; the next three are read there
    precision: Floats  # (C,)
    recall: Floats
    f1: Floats
    precision_curve: Floats  # (C, 1000) over even confidences in [0, 1]
    recall_curve: Floats
    f1_curve: Floats
    pr_curve: Floats  # (C, 1000) the precision envelope over even recalls in [0, 1]
    cut: bool = False  # the detections end at some confidence, so AP gives no credit past the recall reached


@dataclass(frozen=True)
class ClassAccuracy:
    """A classifier's accuracy for the C classes that have images."""

    classes: Ints  # (C,) ascending
    images: Ints
    top1: Floats
    top5: Floats


@dataclass(frozen=True)
class Confusion:
    """Counts with predicted classes as rows and true ones as columns. A detector's has background last."""

    cells: Ints  # (K, 3) row, column and count of those that are not 0, in order; a classifier may have 21,000 rows
    nc: int
    conf: float | None = None  # None for a classifier
    iou_thres: float | None = None

    @classmethod
    def of_matrix(cls, matrix: Ints, nc: int, conf: float | None = None, iou_thres: float | None = None) -> Confusion:
        return cls(np.column_stack([*matrix.nonzero(), matrix[matrix != 0]]), nc, conf, iou_thres)

    @property
    def side(self) -> int:
        return self.nc + (self.conf is not None)

    @cached_property
    def matrix(self) -> Ints:
        return self.among(np.arange(self.side))

    def among(self, classes: Ints) -> Ints:
        """The rows and columns of some ascending `classes`."""
        cells = self.cells[np.isin(self.cells[:, :2], classes).all(axis=1)]
        matrix = np.zeros((len(classes), len(classes)), np.int64)
        matrix[tuple(np.searchsorted(classes, cells[:, :2]).T)] = cells[:, 2]
        return matrix

    def totals(self) -> Ints:
        """(3, side): the diagonal, each row's sum, and each column's."""
        rows, columns, counts = self.cells.T
        sums = [(rows, counts * (rows == columns)), (rows, counts), (columns, counts)]
        return np.array([np.bincount(places, amounts, self.side) for places, amounts in sums], np.int64)


@dataclass(frozen=True)
class Counts:
    """True positives, false positives and misses at one operating point."""

    conf: float
    iou: float
    per_class: Ints  # (nc, 3) TP, FP, FN
    per_image: Ints  # (images, 3), in the order of the records


@dataclass(frozen=True)
class CocoScores:
    """The COCO protocol for one of `bbox`, `segm` and `keypoints`."""

    figures: Mapping[str, float | None]  # in COCOeval's order (ap, ap50, ap75, ap_small ...); None without such labels
    class_ap: Mapping[str, Floats]  # "all", "small", "medium", "large" -> (nc,); NaN without such labels
    summary: str  # COCOeval's familiar lines


@dataclass(frozen=True)
class CocoIds:
    """How images and classes are named in a COCO JSON of predictions, and where the COCO figures' truth came from."""

    images: Mapping[str, int | str]  # by `Sample.key`
    categories: Sequence[int | str]  # by class index
    annotations: Path | None  # None: the truth was built from the labels


@dataclass(frozen=True)
class Speed:
    """Milliseconds per image. Streams run side by side, so each stage's time is its total divided by their number."""

    preprocess_ms: float
    inference_ms: float
    nms_ms: float
    load_ms: float  # decoding and letterboxing, which YOLOv5's line leaves out
    images_per_second: float  # end to end, from the first image read to the last record
    shape: tuple[int, int, int, int]
    streams: int


@dataclass(frozen=True)
class Gate:
    """One `--fail-under` condition and how it came out."""

    metric: str
    minimum: float
    value: float
    point: str = ""  # in words, where the metric was read at a point that the user chose

    @property
    def passed(self) -> bool:
        return self.value >= self.minimum


@dataclass(frozen=True)
class Result:
    """Everything that a run found."""

    kind: Kind
    settings: Settings
    names: Sequence[str]  # the dataset's; one entry under `single_cls`
    metrics: Mapping[str, float]  # precision, recall, map50, map50_95, the same after `mask_`; or top1, top5
    confusion: Confusion
    records: Sequence[ImageRecord] = field(default=(), repr=False)  # detectors and segmenters
    class_records: Sequence[ClassRecord] = field(default=(), repr=False)  # classifiers
    skipped: Sequence[Skipped] = ()
    boxes: ClassAP | None = None
    masks: ClassAP | None = None
    accuracy: ClassAccuracy | None = None
    counts: Counts | None = None  # of boxes
    mask_counts: Counts | None = None
    other_ious: Mapping[str, ClassAP] = field(default_factory=dict)  # "boxes" and "masks" at `eval_ious`
    coco: Mapping[str, CocoScores] = field(default_factory=dict)  # by bbox, segm, keypoints
    coco_ids: CocoIds | None = None
    losses: Sequence[float] = ()
    speed: Speed | None = None  # None for saved predictions
    runtime: Mapping[str, str] = field(default_factory=dict)  # engine, device, precision, and library versions
    relocated: Mapping[str, str] = field(default_factory=dict)  # a YAML's path -> the one that stood in for it
    gates: Sequence[Gate] = ()
    findings: Sequence[Finding] = ()
    save_dir: Path | None = None

    @property
    def passed(self) -> bool:
        return all(gate.passed for gate in self.gates)

    def after_findings(self, earlier: Sequence[Finding]) -> Result:
        """This result, with the findings that were made on the way to it in front of its own."""
        return dataclasses.replace(self, findings=list(dict.fromkeys([*earlier, *self.findings])))
