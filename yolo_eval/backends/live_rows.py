"""Finds the columns of a torch module's output rows that hold the box, the objectness and the class scores."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch

from yolo_eval.backends import row_evidence as evidence
from yolo_eval.backends.converted.table_recognition import extra_columns_message
from yolo_eval.core.console import notice
from yolo_eval.core.errors import InputError
from yolo_eval.core.records import Floats
from yolo_eval.ops.boxes import corners_to_centres
from yolo_eval.ops.heads import OBJECTNESS

FIRST_CLASS = OBJECTNESS + 1


@dataclass(frozen=True)
class LiveRows:
    class_count: int
    corners: bool
    columns: Sequence[int] | None  # the columns to keep, if the rows also hold others such as landmarks

    def read(self, rows: torch.Tensor) -> torch.Tensor:
        """Return (B, N, 5 + classes + mask coefficients) rows, with boxes as centre and size."""
        rows = rows[..., self.columns] if self.columns else rows
        return torch.cat([corners_to_centres(rows[..., :4].float()), rows[..., 4:]], -1) if self.corners else rows


def recognise_live_rows(
    rows: Floats, canvas: evidence.Canvas, coefficients: int, stated: Sequence[int], data_classes: int | None
) -> LiveRows:
    """Decide from one image's `rows`. `stated` are the class counts that the model gives, the most reliable first."""

    def refusal(reason: str) -> InputError:
        return InputError(
            f"the model's rows have shape (B, {rows.shape[0]}, {rows.shape[1]}), but must be (B, N, 5 + classes): "
            f"centre and size in pixels, objectness and class scores. {reason}"
        )

    table = rows[:, : rows.shape[1] - coefficients]
    room = table.shape[1] - FIRST_CLASS
    count = room if room in stated else next(iter(stated), data_classes or room)
    every_cell = bool(evidence.anchors_per_cell(len(rows), canvas))
    across = evidence.anchors_per_cell(rows.shape[1], canvas) or len(rows) - coefficients == 4 + count < room
    if room < 1:
        raise refusal("They have too few columns.")
    if across and not every_cell:
        raise refusal("They are transposed, as an anchor-free head's are: export that model and validate the file.")
    if count == room + 1:
        raise refusal(f"With {count} classes they have no objectness; if they have {room}, set the model's `nc` to it.")
    if room == 1 < count and len(table) and evidence.lists_classes(table):
        raise refusal("They list finished detections: return the rows before NMS.")
    corners = every_cell and evidence.has_corners(table)
    centres = (corners_to_centres(table[:, :4]) if corners else table)[:, :2]
    # A model whose boxes are all zero is not refused. It just scores zero.
    if every_cell and evidence.looks_normalised(centres) and centres.any():
        raise refusal("Their boxes are normalised or undecoded.")
    if count >= room:
        return LiveRows(room, corners, None)

    scores = evidence.score_like(table, centres)[1:]
    if not stated and scores.all():  # a model may have more classes than the data
        return LiveRows(room, corners, None)
    start = evidence.class_scores_among_landmarks(scores, count)
    if start is None and not (stated and scores[:count].all()):
        raise refusal(f"Their other columns cannot be told from {count} class scores; is the model's `nc` right?")
    notice(extra_columns_message(room - count, count), code="extra-columns")
    first = FIRST_CLASS + (start or 0)
    columns = [*range(FIRST_CLASS), *range(first, first + count), *range(table.shape[1], rows.shape[1])]
    return LiveRows(count, corners, columns)
