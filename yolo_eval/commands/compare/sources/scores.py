"""A run as its results.json and images.csv describe it, which is all that an ordinary run folder keeps."""

from __future__ import annotations

import csv
import io
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import msgspec

from yolo_eval.core.errors import InputError
from yolo_eval.core.findings import Finding
from yolo_eval.core.result import Result, Shape
from yolo_eval.core.settings import FLAGS, Settings
from yolo_eval.datasets.files.json_file import read_json
from yolo_eval.datasets.files.listing import image_keys
from yolo_eval.datasets.files.locate import native
from yolo_eval.datasets.files.reading import MAX_LIST_BYTES, BadFile, read_text
from yolo_eval.report.figures import Row, table_titles
from yolo_eval.report.files.results_json import FORMAT_VERSION, result_as_data
from yolo_eval.report.text import spreadsheet_text
from yolo_eval.tasks.registry import TASKS, task_named

RESULTS = "results.json"
_UNFLAGGED = ("overlap", "mask_downsample_ratio", "credit_cut_curves", "as_yolo_val", "timed")
# What scoring the same detections again replaces.
_FIGURES = (
    *("kind", "metrics", "operating_points", "classes", "slices", "confusion_matrix"),
    *("coco", "coco_truth", "coco_truth_sha256", "label_sketch"),
)


class _Images(msgspec.Struct):
    scored: int
    skipped: list[Any]


class _Finding(msgspec.Struct):
    code: str
    message: str


class _Class(msgspec.Struct):
    index: int = msgspec.field(name="class")
    name: str
    labels: int


class _Sketch(msgspec.Struct):
    objects: str
    positions: list[float]


class _Slice(msgspec.Struct):
    name: str
    images: int
    labels: int
    metrics: dict[str, float | None]


class _Speed(msgspec.Struct):
    shape: tuple[int, int, int, int]


class _Layout(msgspec.Struct):
    """What a comparison reads of results.json. Release 0.1.0 wrote none of the keys that have a default."""

    kind: str
    settings: dict[str, Any]
    images: _Images
    metrics: dict[str, float | None]
    classes: list[_Class]
    coco: dict[str, dict[str, float | None]]
    coco_truth: str | None
    speed: _Speed | None
    created: str | None = None
    working_folder: str = ""
    runtime: dict[str, str] = {}
    findings: list[_Finding] = []
    fingerprint: dict[str, str | None] = {}
    label_sketch: _Sketch | None = None
    slices: list[_Slice] = []


@dataclass(frozen=True)
class Scores:
    data: Mapping[str, Any]  # results.json
    settings: Settings
    images: Mapping[str, Mapping[str, str]]  # the rows of images.csv, by the image's name; empty without that file
    of_files: bool  # the figures are of saved predictions, which are matched in the image's own pixels

    @classmethod
    def of(cls, result: Result) -> Scores:
        columns = {name: cells for each in result.shapes.values() for name, cells in each.image_columns(result).items()}
        columns["image"] = [record.sample.name for record in result.records]
        cells = zip(*columns.values(), strict=True)
        rows = [{name: spreadsheet_text(str(cell)) for name, cell in zip(columns, row, strict=True)} for row in cells]
        return cls(result_as_data(result), result.settings, _by_name(rows), result.speed is None)

    @classmethod
    def read(cls, file: Path) -> Scores:
        """A results.json. The files beside it are its own only while it has that name."""
        data = read_json(file)
        if data["format_version"] != FORMAT_VERSION:
            raise BadFile(f"{file}: has format {data['format_version']!r}, and this release reads {FORMAT_VERSION}")
        try:
            kind = msgspec.convert(data, _Layout).kind
            recorded = {name: value for name, value in data["settings"].items() if name in (*FLAGS, *_UNFLAGGED)}
            recorded.setdefault("protocol", "yolov5")  # release 0.1.0 had no other
            settings = Settings(**recorded)
            if kind not in TASKS:
                raise InputError(f"its task, {kind!r}, is unknown")
            for shape in task_named(kind).shapes:
                _require_numbers([data["metrics"]], [shape.prefix + name for name in shape.table])
                _require_numbers([row for row in data["classes"] if row["labels"]], [shape.prefix + shape.headline[1]])
        except (msgspec.ValidationError, InputError) as error:
            raise BadFile(f"{file}: not the results of one run: {str(error).replace('$.', '')}") from None
        images = _read_images(file.with_name("images.csv"), data) if file.name == RESULTS else {}
        return cls(data, settings, images, data["speed"] is None)

    def with_figures_of(self, result: Result) -> Scores:
        """This run, with the figures that its detections got when they were scored as a file."""
        again = Scores.of(result)
        figures = {key: again.data[key] for key in _FIGURES if key in again.data}
        if self.fingerprint:
            figures["fingerprint"] = {**self.fingerprint, "labels": again.fingerprint["labels"]}
        return Scores({**self.data, **figures}, self.settings, again.images, of_files=True)

    @property
    def kind(self) -> str:
        return self.data["kind"]

    @property
    def shapes(self) -> Sequence[Shape]:
        return task_named(self.kind).shapes

    @property
    def image_count(self) -> int:
        return self.data["images"]["scored"]

    @property
    def fingerprint(self) -> Mapping[str, str | None]:
        return self.data.get("fingerprint", {})

    @property
    def findings(self) -> list[Finding]:
        return [Finding(each["code"], each["message"]) for each in self.data.get("findings", ())]

    @property
    def runtime(self) -> list[str]:
        """The engine, precision and device, where a model ran."""
        ran = vars(self.settings) | self.data.get("runtime", {})
        return [str(ran[key]) for key in ("engine", "precision", "device") if self.is_validation and ran[key]]

    @property
    def is_validation(self) -> bool:
        """Whether a model ran, so that the settings say how the detections were made."""
        return self.data["speed"] is not None

    @property
    def mask_resolution(self) -> str | None:
        """None unless a validation scored masks."""
        if not (self.is_validation and "mask_resolution" in task_named(self.kind).options):
            return None
        return self.settings.mask_resolution or ("input" if self.settings.save_json else "proto")

    @cached_property
    def metrics(self) -> dict[str, float]:
        """The table's `all` row."""
        return {name: self.data["metrics"][name] for name in table_titles(self.shapes)}

    @property
    def coco_ap(self) -> dict[str, float]:
        """By the names that a gate gives them."""
        return {f"{iou_type}_ap": figures.get("ap") or 0 for iou_type, figures in self.data["coco"].items()}

    @property
    def classes(self) -> list[Row]:
        """Those that have labels."""
        return [row for row in self.data["classes"] if row["labels"]]

    def classes_beside(self, other: Scores) -> list[tuple[Row, Row]]:
        """Each class here and there. Two copies of a dataset may number them differently, and two models name them."""
        names = [{row["name"] for row in scores.classes} for scores in (self, other)]
        key = "name" if names[0] == names[1] and len(names[0]) == len(self.classes) else "class"
        there = {row[key]: row for row in other.classes}
        return [(row, there[row[key]]) for row in self.classes]

    def outcomes(self, figure: str) -> dict[str, bool] | None:
        """Whether each image was right, for a figure that is the mean of a column of images.csv, as top-1 is."""
        cells = {name: row.get(figure) for name, row in self.images.items()}
        if not cells or not set(cells.values()) <= {"0", "1"}:
            return None
        right = {name: cell == "1" for name, cell in cells.items()}
        return right if sum(right.values()) == round(self.metrics[figure] * len(right)) else None


def _require_numbers(rows: Sequence[Row], names: Sequence[str]) -> None:
    for name in names:
        if not all(isinstance(row.get(name), int | float) for row in rows):
            raise InputError(f"it lacks `{name}`")


def _read_images(file: Path, data: Mapping[str, Any]) -> dict[str, Mapping[str, str]]:
    """Nothing if the file is absent or no longer adds up to results.json, since the scores do not need it."""
    with suppress(BadFile, csv.Error, KeyError, ValueError):
        text = read_text(file, MAX_LIST_BYTES)
        delimiter = ";" if text.startswith("image;") else ","  # as a spreadsheet saves it in much of Europe
        table = csv.DictReader(io.StringIO(text, newline=""), restval="", delimiter=delimiter, skipinitialspace=True)
        rows = [row for row in table if row["image"].strip()]
        counts = [row.get("labels", "1") for row in rows]  # a classifier's image has one
        expected = data["images"]["scored"], sum(row["labels"] for row in data["classes"])
        if "".join(counts).isascii() and (len(rows), sum(map(int, counts))) == expected:
            return _by_name(rows)
    return {}


def _by_name(rows: Sequence[Mapping[str, str]]) -> dict[str, Mapping[str, str]]:
    return dict(zip(image_keys([native(row["image"].removeprefix("'")) for row in rows]), rows, strict=True))
