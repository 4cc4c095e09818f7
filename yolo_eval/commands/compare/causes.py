"""The usual reasons why a converted model scores below its original, each named only with its evidence."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from yolo_eval.commands.compare.models import Model
from yolo_eval.core.findings import Cause
from yolo_eval.core.result import Result
from yolo_eval.engine.diagnosis.faults import find_faults
from yolo_eval.report.figures import class_rows

KNOWN_SCORE, VANISHED = 0.2, 0.05  # a class's least score with the baseline, and the greatest share of it that is left
FEWEST_LABELS = 3  # a class with fewer comes and goes by chance
WEIGHTY = 0.03  # a part of the overall score that is worth naming even so
CLASSES_NAMED = 8


def find_causes(baseline: Model, model: Model) -> list[Cause]:
    faults = find_faults(model.backend, model.result, baseline.result)
    # With classes swapped, what befell one class says nothing more.
    swapped = any(fault.code == "class-order" for fault in faults)
    classes = [] if swapped else _class_losses(baseline.result, model.result, explained=bool(faults))
    return [*_different_canvas(baseline, model), *faults, *classes]


def _different_canvas(baseline: Model, model: Model) -> Iterator[Cause]:
    own, first = model.entry.canvas, baseline.entry.canvas
    if own and first and own != first:
        evidence = (
            f"It did not see the same pixels: its input is {own[0]}x{own[1]}, and the baseline's "
            f"{first[0]}x{first[1]}. Every difference includes the effect of that."
        )
        yield Cause("different-input-size", evidence, "Export both at one size to see what the conversion alone costs.")


class _Loss(NamedTuple):
    name: str
    labels: int
    before: float
    after: float
    cost: float  # to the overall score


def _class_losses(baseline: Result, result: Result, explained: bool) -> Iterator[Cause]:
    """Classes that vanished, or have too few labels to trust. `explained`: a fault of the whole model was found."""
    losses = _losses(baseline, result)
    known = [loss for loss in losses if loss.before >= KNOWN_SCORE]
    gone = [loss for loss in known if loss.after <= VANISHED * loss.before]
    if len(gone) == len(known) > 1:  # the loss of all is no class's own
        return
    if gone := [loss for loss in gone if loss.labels >= FEWEST_LABELS or loss.cost >= WEIGHTY]:
        subject = "A class has" if len(gone) == 1 else f"{len(gone)} classes have"
        own_remedy = "Check the class names, and calibrate on images of every class."
        remedy = "That may follow from the fault above: mend it first." if explained else own_remedy
        yield Cause("vanished-class", f"{subject} vanished: {_listed(gone)}", remedy)
    rare = [loss for loss in losses if loss.labels < FEWEST_LABELS and loss.cost >= WEIGHTY and loss not in gone]
    if rare:
        evidence = f"Much of the change rests on one or two labels: {_listed(rare)}"
        yield Cause("rare-class", evidence, "That may be chance: label more, or score the others with --classes.")


def _losses(baseline: Result, result: Result) -> list[_Loss]:
    column = baseline.main.shape.prefix + baseline.main.shape.headline[1]
    now = {row["class"]: row[column] for row in class_rows(result)}
    rows = [row for row in class_rows(baseline) if row["labels"]]
    weights = [1 if baseline.located else row["labels"] for row in rows]  # a mean over classes, or over images
    total = sum(weights)
    losses = []
    for row, weight in zip(rows, weights, strict=True):
        before, after = row[column], now[row["class"]]
        losses.append(_Loss(row["name"], row["labels"], before, after, (before - after) * weight / total))
    return sorted(losses, key=lambda loss: -loss.cost)


def _listed(losses: Sequence[_Loss]) -> str:
    named = [
        f"{loss.name} ({loss.before:.3f} to {loss.after:.3f} on {loss.labels} label{'s' if loss.labels > 1 else ''})"
        for loss in losses[:CLASSES_NAMED]
    ]
    more = f" and {len(losses) - CLASSES_NAMED} more" if len(losses) > CLASSES_NAMED else ""
    return f"{', '.join(named)}{more}. That alone takes {sum(loss.cost for loss in losses):.3f} off the overall score."
