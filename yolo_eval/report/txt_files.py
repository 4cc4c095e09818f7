"""Detections on disk as YOLO's txt files."""

from pathlib import Path, PurePath
from typing import Any

import numpy as np

from yolo_eval.core.files import write_bytes, writing
from yolo_eval.core.records import ImageRecord
from yolo_eval.core.result import Result
from yolo_eval.ops.boxes import corners_to_centres
from yolo_eval.report.run_folder import refuse_dataset_folder


def _txt_rows(record: ImageRecord, with_scores: bool) -> bytes:
    objects = record.hybrid or record.detections
    size = np.array([record.sample.width, record.sample.height] * 2, objects.boxes.dtype)
    columns: list[Any] = [objects.classes, corners_to_centres(objects.boxes) / size]
    rows = np.column_stack(columns + [objects.scores] * with_scores)
    return (b" ".join([b"%g"] * rows.shape[1]) + b"\n") * len(rows) % tuple(rows.ravel().tolist())


def _txt_path(folder: Path, key: str) -> Path:
    """A key may come from an annotation file's `file_name`, and must not lead out of the folder."""
    relative = PurePath(f"{key}.txt")
    return folder.joinpath(*("_" if part in ("..", relative.anchor) else part for part in relative.parts))


def save_txt(result: Result, folder: Path, *, after_earlier_run: bool) -> None:
    """Write a file for each image with detections. What an earlier run left there would be read as this one's."""
    refuse_dataset_folder(folder.parent)
    with writing(folder):
        folder.mkdir(parents=True, exist_ok=True)
        stale = set(folder.rglob("*.txt")) if after_earlier_run else set()
        for record in result.records:
            path = _txt_path(folder, record.sample.key)
            if rows := _txt_rows(record, result.settings.save_conf):
                write_bytes(path, rows)
                stale.discard(path)
            else:
                stale.add(path)
        for path in stale:
            path.unlink(missing_ok=True)
