"""The usual reasons why a converted model scores below its original, each named only with its evidence."""

from __future__ import annotations

from collections.abc import Iterator

from yolo_eval.commands.compare.class_losses import class_losses
from yolo_eval.commands.compare.models import Model
from yolo_eval.core.findings import Cause
from yolo_eval.engine.diagnosis.faults import find_faults


def find_causes(baseline: Model, model: Model) -> list[Cause]:
    faults = find_faults(model.backend, model.result, baseline.result)
    # With classes swapped, what befell one class says nothing more.
    swapped = any(fault.code == "class-order" for fault in faults)
    classes = [] if swapped else class_losses(baseline.result, model.result, explained=bool(faults))
    return [*_different_canvas(baseline, model), *faults, *classes]


def _different_canvas(baseline: Model, model: Model) -> Iterator[Cause]:
    own, first = model.entry.canvas, baseline.entry.canvas
    if own and first and own != first:
        evidence = (
            f"It did not see the same pixels: its input is {own[0]}x{own[1]}, and the baseline's "
            f"{first[0]}x{first[1]}. Every difference includes the effect of that."
        )
        yield Cause("different-input-size", evidence, "Export both at one size to see what the conversion alone costs.")
