"""The outcome of a run, as typed data."""

from __future__ import annotations

import dataclasses
import html
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from yolo_eval.core.findings import Finding
from yolo_eval.core.records import Floats, ImageRecord, Instances, Ints, Skipped
from yolo_eval.core.settings import Settings

if TYPE_CHECKING:
    from yolo_eval.metrics.bootstrap import Interval
    from yolo_eval.metrics.detection.error_costs import ErrorCosts
    from yolo_eval.report.decisions.slices import Slice
    from yolo_eval.report.decisions.thresholds import Threshold
    from yolo_eval.report.decisions.weak_slices import WeakSlice
    from yolo_eval.report.suspects.suspect import Suspect

_NOTEBOOK_ROWS = 101


@dataclass(frozen=True)
class ClassAP:
    """AP, precision and recall of the C classes that have labels."""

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

    @classmethod
    def of_pairs(cls, pairs: Ints, nc: int, conf: float | None = None, iou_thres: float | None = None) -> Confusion:
        """From the (2, N) predicted and true class of each count, with -1 for the background."""
        keys, counts = np.unique(np.ravel_multi_index(tuple(pairs), (nc + 1, nc + 1), mode="wrap"), return_counts=True)
        return cls(np.column_stack([*np.divmod(keys, nc + 1), counts]), nc, conf, iou_thres)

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
    iou: float | None  # None for a classifier
    per_class: Ints  # (nc, 3) TP, FP, FN
    per_image: Ints  # (images, 3), in the order of the records
    class_conf: Floats | None = None  # (nc,) under --thresholds, each class's confidence; `conf` is that of the rest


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
    crowds: Mapping[str, Instances] = field(default_factory=dict)  # by `Sample.key`: crowd regions, as corners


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
class Provenance:
    """When a run was made, and from which files. None where there is no such file."""

    created: str | None = None  # ISO 8601, in UTC
    weights_sha256: str | None = None
    coco_truth_sha256: str | None = None
    image_checksums: Mapping[str, int] = field(default_factory=dict, repr=False)  # by path, where images were read


@dataclass(frozen=True)
class Prepared:
    """The parts of a run's files that were made while the model ran. What is absent is made at the end."""

    json_entries: IO[bytes] | None = None
    mosaics: Mapping[str, bytes] = field(default_factory=dict)  # by file name
    label_fingerprint: tuple[str, dict[str, Any]] | None = None


@dataclass(frozen=True)
class Gate:
    """One condition of `--fail-under` or `--fail-over`, and how it came out."""

    metric: str
    minimum: float | None  # None under `--fail-over`
    value: float
    point: str = ""  # in words, where the metric was read from the counts
    maximum: float | None = None

    def allows(self, value: float) -> bool:
        return (self.minimum is None or value >= self.minimum) and (self.maximum is None or value <= self.maximum)

    @property
    def passed(self) -> bool:
        return self.allows(self.value)


@dataclass(frozen=True)
class Shape:
    """One thing that a task scores: boxes, masks, or a classifier's whole images."""

    name: str  # its key in `Result.shapes`
    prefix: str  # of its figures' names
    title: str  # in the table and the plots' names, where a result has several shapes
    iou_type: str | None  # its name in the COCO protocol, if that scores it
    located: bool  # its objects have a place in the image, so they can be missed, and saved as predictions
    table: Mapping[str, str]  # the figures of the table, by name, with their titles
    headline: tuple[str, str]  # the figure that `compare` guards, and its name for one class
    more_figures: tuple[str, ...]  # that a gate may name
    class_figures: tuple[str, ...]  # that a gate may name for a class only


class ScoredShape(ABC):
    """A shape's scores, in the terms that the table, the files, the gates and the report ask for.

    Figures are named without the shape's prefix. Rows of detections and labels count through all the records in turn.
    """

    shape: Shape
    scores: ClassAP | ClassAccuracy
    found_by: Ints  # for each label, the detection that found it at the IoU of `counts`; -1 if none did
    counts: Counts | None = None
    curves: ClassAP | None = None
    other_ious: ClassAP | None = None  # at `eval_ious`
    always_titled: bool = False  # the table and the plots name the shape even where it is the only one

    @abstractmethod
    def figures(self) -> dict[str, float]:
        """The overall figures, with the table's first."""

    @abstractmethod
    def table_columns(self, image_count: int) -> dict[str, tuple[float, Sequence[float] | Floats | Ints]]:
        """The table's counts by title, then its figures by name: each overall, and for each class of `scores`."""

    @abstractmethod
    def class_columns(self, result: Result) -> dict[str, Floats | Ints]:
        """Its columns of classes.csv, with a row for every class; NaN where there is no value."""

    @abstractmethod
    def image_columns(self, result: Result) -> dict[str, list[Any]]:
        """Its columns of images.csv, by their whole names, with a row for every record."""

    @abstractmethod
    def resampled(self, records: Sequence[ImageRecord], weights: Ints) -> dict[str, Floats]:
        """The table's figures for each row of (resamples, images) weights; NaN where a row has no label."""

    @abstractmethod
    def object_parts(self, result: Result) -> Iterator[dict[str, NDArray[Any]]]:
        """The columns of objects.csv, for a few images at a time. The main shape gives those of the others too."""

    @abstractmethod
    def restricted_to(self, records: Sequence[ImageRecord], images: Ints) -> ScoredShape:
        """The scores of a run on some ascending `images` of `records` alone. The counts stay at this run's point."""


@dataclass(frozen=True, repr=False)
class Result:
    """Everything that a run found."""

    kind: str  # the task's name
    settings: Settings
    names: Sequence[str]  # the dataset's; one entry under `single_cls`
    shapes: Mapping[str, ScoredShape]
    confusion: Confusion
    records: Sequence[ImageRecord]
    skipped: Sequence[Skipped] = ()
    coco: Mapping[str, CocoScores] = field(default_factory=dict)  # by bbox, segm, keypoints
    coco_ids: CocoIds | None = None
    losses: Sequence[float] = ()
    speed: Speed | None = None  # None for saved predictions
    runtime: Mapping[str, str] = field(default_factory=dict)  # engine, device, precision, and library versions
    relocated: Mapping[str, str] = field(default_factory=dict)  # a YAML's path -> the one that stood in for it
    gates: Sequence[Gate] = ()
    findings: Sequence[Finding] = ()
    provenance: Provenance = field(default_factory=Provenance)
    slices: Sequence[Slice] = ()  # of --slice-by
    thresholds: Sequence[Threshold] = ()  # of --want: for all classes, and then for each
    # These four take seconds on a large run, so only a run with a report has them.
    intervals: Mapping[str, Interval] = field(default_factory=dict)  # of `metrics`
    error_costs: ErrorCosts | None = None  # None for a classifier too
    weak_slices: Sequence[WeakSlice] = ()
    suspects: Sequence[Suspect] = ()
    save_dir: Path | None = None
    prepared: Prepared = field(default_factory=Prepared)  # only between the loop and the writing of the files

    @cached_property
    def metrics(self) -> dict[str, float]:
        """The `all` row: precision, recall, map50, map50_95, the same after `mask_` or `pose_`; or top1, top5."""
        shapes = [(scored.shape, scored.figures()) for scored in self.shapes.values()]
        return {shape.prefix + name: figures[name] for shape, figures in shapes for name in shape.table}

    @property
    def main(self) -> ScoredShape:
        """The first shape, which the confusion matrix is of."""
        return next(iter(self.shapes.values()))

    @property
    def shape_definitions(self) -> list[Shape]:
        """What was scored, without the scores."""
        return [scored.shape for scored in self.shapes.values()]

    @property
    def located(self) -> bool:
        """Whether objects have a place in the image, as they do for every model but a classifier."""
        return self.main.shape.located

    @property
    def boxes(self) -> ClassAP | None:
        return self._member("boxes", "scores")

    @property
    def masks(self) -> ClassAP | None:
        return self._member("masks", "scores")

    @property
    def poses(self) -> ClassAP | None:
        return self._member("poses", "scores")

    @property
    def accuracy(self) -> ClassAccuracy | None:
        return self._member("images", "scores")

    @property
    def counts(self) -> Counts | None:
        return self.main.counts

    @property
    def mask_counts(self) -> Counts | None:
        return self._member("masks", "counts")

    @property
    def other_ious(self) -> dict[str, ClassAP]:
        return {name: scored.other_ious for name, scored in self.shapes.items() if scored.other_ious}

    def _member(self, shape: str, name: str) -> Any:
        return getattr(self.shapes.get(shape), name, None)

    @property
    def passed(self) -> bool:
        return all(gate.passed for gate in self.gates)

    def title_of(self, scored: ScoredShape) -> str:
        return scored.shape.title if len(self.shapes) > 1 or scored.always_titled else ""

    def table(self) -> list[list[Any]]:
        """The printed table as a header, the `all` row, and a row for each class that has labels."""
        columns: dict[str, tuple[str, Any, Any]] = {}
        for scored in self.shapes.values():
            titles, figures = dict(scored.shape.table), list(scored.shape.table)
            if title := self.title_of(scored):
                titles[figures[0]] = f"{title}({titles[figures[0]]}"
                titles[figures[-1]] += ")"
            for name, values in scored.table_columns(len(self.records)).items():
                columns[scored.shape.prefix + name if name in titles else name] = (titles.get(name, name), *values)
        header, overall, by_class = zip(*columns.values(), strict=True)
        names = [self.names[index] for index in self.main.scores.classes]
        rows = zip(names, *(np.asarray(column).tolist() for column in by_class), strict=True)
        return [["Class", *header], ["all", *overall], *map(list, rows)]

    def objects(self) -> dict[str, NDArray[Any]]:
        """The columns of objects.csv, for `pandas.DataFrame`: a row for each detection and each label."""
        parts = list(self.main.object_parts(self))
        return {name: np.concatenate([part.pop(name) for part in parts]) for name in list(parts[0])}

    def restricted_to(self, images: Ints) -> Result:
        """The table and the counts of some ascending `images` alone. It has no COCO figures, and an empty matrix."""
        shapes = {name: scored.restricted_to(self.records, images) for name, scored in self.shapes.items()}
        confusion = dataclasses.replace(self.confusion, cells=self.confusion.cells[:0])
        records = [self.records[image] for image in images.tolist()]
        return Result(self.kind, self.settings, self.names, shapes, confusion, records)

    def after_findings(self, earlier: Sequence[Finding]) -> Result:
        """This result, with the findings that were made on the way to it in front of its own."""
        return dataclasses.replace(self, findings=list(dict.fromkeys([*earlier, *self.findings])))

    def __repr__(self) -> str:
        figures = ", ".join(f"{name!r}: {value:.3g}" for name, value in self.metrics.items())
        findings = f", findings={[finding.code for finding in self.findings]}" if self.findings else ""
        return f"Result({self.kind}, {len(self.records)} images, metrics={{{figures}}}{findings})"

    def _repr_html_(self) -> str:
        """The table and the findings, as a notebook shows them."""

        def row(cells: Sequence[Any], tag: str) -> str:
            texts = (f"{cell:.3g}" if isinstance(cell, float) else html.escape(str(cell)) for cell in cells)
            return "<tr>" + "".join(f"<{tag}>{text}</{tag}>" for text in texts) + "</tr>"

        header, *rows = self.table()
        shown = "".join(row(cells, "td") for cells in rows[:_NOTEBOOK_ROWS])
        notes = [finding.message for finding in self.findings]
        if len(rows) > _NOTEBOOK_ROWS:
            notes.append(f"{len(rows) - _NOTEBOOK_ROWS} more classes are in table().")
        return f"<table>{row(header, 'th')}{shown}</table>" + "".join(f"<p>{html.escape(note)}</p>" for note in notes)
