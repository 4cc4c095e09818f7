"""The usual reasons why a model scores below its baseline, each named only with its evidence."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from yolo_eval.commands.api import SCORE_DEFAULTS
from yolo_eval.commands.compare.changes import have_same_rows
from yolo_eval.commands.compare.models import Model
from yolo_eval.commands.compare.result import Entry
from yolo_eval.commands.compare.sources.checks import unlike
from yolo_eval.commands.compare.sources.scores import Scores
from yolo_eval.core.findings import Cause
from yolo_eval.engine.diagnosis.faults import find_faults

KNOWN_SCORE, VANISHED = 0.2, 0.05  # a class's least score with the baseline, and the greatest share of it that is left
FEWEST_LABELS = 3  # a class with fewer comes and goes by chance
WEIGHTY = 0.03  # a part of the overall score that is worth naming even so
CLASSES_NAMED = 8
_OF_A_RUN = ("iou_thres", "max_det", "agnostic_nms", "augment", "tile", "one_to_one", "class_map")


def find_causes(baseline: Entry, entry: Entry, model: Model | None) -> list[Cause]:
    """`model` is that of `entry`, if it has one to make experiments with."""
    unlike_runs = [*_different_canvas(baseline, entry), *_different_settings(baseline, entry)]
    faults = []
    if model and baseline.result and have_same_rows(baseline.result, model.result):
        faults = find_faults(model.backend, model.result, baseline.result)
    # With classes swapped, what befell one class says nothing more.
    swapped = any(fault.code == "class-order" for fault in faults)
    classes = [] if swapped else _class_losses(baseline.scores, entry.scores, explained=bool(faults))
    return [*unlike_runs, *faults, *classes]


def _different_canvas(baseline: Entry, entry: Entry) -> Iterator[Cause]:
    if "-" not in (sizes := (entry.input_size, baseline.input_size)) and sizes[0] != sizes[1]:
        evidence = (
            f"It did not see the same pixels: its input is {sizes[0]}, and the baseline's {sizes[1]}. "
            "Every difference includes the effect of that."
        )
        yield Cause("different-input-size", evidence, "Give both one size to see what the model alone changes.")


def _different_settings(baseline: Entry, entry: Entry) -> Iterator[Cause]:
    if baseline.is_model and entry.is_model:
        return
    # The batch size decides the canvases of rectangular batches.
    names = [*_OF_A_RUN, *(() if baseline.canvas or entry.canvas else ("rect", "batch_size"))]
    if caps := [each.scores.settings.max_det for each in (baseline, entry) if not each.scores.is_validation]:
        names = ["max_det"] if min(caps) < SCORE_DEFAULTS["max_det"] else []  # all that is known of a file
    own, first = ({name: getattr(each.scores.settings, name) for name in names} for each in (entry, baseline))
    if differing := unlike(own, first):
        evidence = f"It was not run as the baseline was: {differing}. Every difference includes the effect of that."
        yield Cause("different-settings", evidence, "Run both alike to see what the model alone changes.")


class _Loss(NamedTuple):
    name: str
    labels: int
    before: float
    after: float
    cost: float  # to the overall score


def _class_losses(baseline: Scores, scores: Scores, explained: bool) -> Iterator[Cause]:
    """Classes that vanished, or have too few labels to trust. `explained`: a fault of the whole model was found."""
    losses = _losses(baseline, scores)
    known = [loss for loss in losses if loss.before >= KNOWN_SCORE]
    gone = [loss for loss in known if loss.after <= VANISHED * loss.before]
    if len(gone) == len(known) > 1:  # the loss of all is no class's own
        return
    if gone := [loss for loss in gone if loss.labels >= FEWEST_LABELS or loss.cost >= WEIGHTY]:
        subject = "A class has" if len(gone) == 1 else f"{len(gone)} classes have"
        own_remedy = "Check the class names. If the model is quantised, calibrate on images of every class."
        remedy = "That may follow from the fault above: mend it first." if explained else own_remedy
        yield Cause("vanished-class", f"{subject} vanished: {_listed(gone)}", remedy)
    rare = [loss for loss in losses if loss.labels < FEWEST_LABELS and loss.cost >= WEIGHTY and loss not in gone]
    if rare:
        evidence = f"Much of the change rests on one or two labels: {_listed(rare)}"
        yield Cause("rare-class", evidence, "That may be chance: label more, or score the others with --classes.")


def _losses(baseline: Scores, scores: Scores) -> list[_Loss]:
    shape, rows = baseline.shapes[0], baseline.classes_beside(scores)
    column = shape.prefix + shape.headline[1]
    weights = [1 if shape.located else row["labels"] for row, _ in rows]  # a mean over classes, or over images
    total = sum(weights)
    losses = []
    for (row, now), weight in zip(rows, weights, strict=True):
        before, after = row[column], now[column]
        losses.append(_Loss(row["name"], row["labels"], before, after, (before - after) * weight / total))
    return sorted(losses, key=lambda loss: -loss.cost)


def _listed(losses: Sequence[_Loss]) -> str:
    named = [
        f"{loss.name} ({loss.before:.3f} to {loss.after:.3f} on {loss.labels} label{'s' if loss.labels > 1 else ''})"
        for loss in losses[:CLASSES_NAMED]
    ]
    more = f" and {len(losses) - CLASSES_NAMED} more" if len(losses) > CLASSES_NAMED else ""
    return f"{', '.join(named)}{more}. That alone takes {sum(loss.cost for loss in losses):.3f} off the overall score."
