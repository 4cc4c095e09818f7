"""The usual reasons why a converted model scores below its original, each named only with its evidence."""

from __future__ import annotations

import shlex
from collections.abc import Iterator
from typing import Any

import numpy as np

from yolo_eval.core.comparison import Cause
from yolo_eval.core.records import Floats
from yolo_eval.core.result import Result
from yolo_eval.ops.boxes import corners_to_centres
from yolo_eval.ops.heads import OBJECTNESS, join_rows
from yolo_eval.workflows.compare.changes import USUAL_CONFIDENCE, confident
from yolo_eval.workflows.compare.class_losses import class_losses
from yolo_eval.workflows.compare.models import Model
from yolo_eval.workflows.compare.notices import showing_notices
from yolo_eval.workflows.compare.trials import Trials, agreement

FEW_SCORES = 16  # different ones; an 8-bit sigmoid still leaves hundreds
FEWEST_DETECTIONS = 3  # to tell wrong sizes by


def find_causes(baseline: Model, model: Model) -> list[Cause]:
    with showing_notices(lambda _: False):  # a trial overrides metadata on purpose
        faults = list(_faults(baseline, model))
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


def _faults(baseline: Model, model: Model) -> Iterator[Cause]:
    trials = Trials(baseline, model)
    detector, converted = model.result.kind != "classify", model.backend.info.format != "pt"
    pixels = model.canvas_of(trials.expected[0].sample)
    rows = np.empty((0, OBJECTNESS + 2), np.float32)
    if detector and converted:
        prediction = model.backend.infer(model.backend.prepare(pixels))
        if not prediction.suppressed:  # the few boxes that a model's own NMS leaves show no pattern
            rows = join_rows(prediction.heads, -np.inf)[1]
    found = [*_shared_scale(baseline, model, rows), *_second_sigmoid(model, rows)]
    if not found and trials.needed and converted:
        found += trials.input_mismatch()
        if detector and not found:
            found += [*trials.box_mismatch(rows, pixels.shape[1:3])] or _wrong_sizes(trials)
    if not found and trials.needed and detector:
        found += _class_order(trials)
    yield from found or _few_scores(baseline.result, model.result)


def _scores(result: Result) -> Floats:
    """The different scores that a model gave."""
    each: list[Any] = [record.detections.scores for record in result.records]
    return np.unique(np.concatenate(each + [record.top_scores for record in result.class_records]))


def _collapse(baseline: Result, result: Result) -> str | None:
    before, after = _scores(baseline), _scores(result)
    if len(after) > FEW_SCORES or len(before) <= 4 * max(len(after), 1):
        return None
    if len(after) > 1:
        seen = f"it gives only {len(after)} different scores"
    else:
        seen = f"every score is {after[0]:.3g}" if len(after) else "no score passes --conf-thres"
    return f"Its scores have collapsed: {seen}, where the baseline gives {len(before):,} different ones."


def _few_scores(baseline: Result, result: Result) -> Iterator[Cause]:
    if collapse := _collapse(baseline, result):
        yield Cause("collapsed-scores", collapse, "Check the output's quantisation and the calibration images.")


def _shared_scale(baseline: Model, model: Model, rows: Floats) -> Iterator[Cause]:
    """Boxes and scores on one integer scale: every value of the output is then a multiple of one coarse step."""
    values = np.unique(rows[:, :4])
    if len(values) < 2:
        return
    step = float(np.diff(values).min())
    step = float(np.ptp(values)) / round(float(np.ptp(values)) / step)  # the whole span has less rounding in it
    # A model without objectness is read as having 1 there.
    scores = rows[:, OBJECTNESS + (rows[:, OBJECTNESS] == 1).all() : OBJECTNESS + 1 + model.backend.info.class_count]
    if step < 1 / (FEW_SCORES * 8) or any(
        np.abs(part / step - np.rint(part / step)).max() > 0.01 for part in (values, scores)
    ):
        return
    evidence = (
        f"{_collapse(baseline.result, model.result) or 'Its scores are coarse.'} The decoded output is quantised with "
        f"one scale for box coordinates (up to {values[-1]:.0f}) and for scores (0 to 1). Its step is {step:.3g}, so "
        f"an objectness or class score below {step / 2:.3g} becomes 0, and any other at least {step:.3g}."
    )
    original = shlex.quote(str(baseline.path)) if baseline.backend.info.format == "pt" else "MODEL.pt"
    size = " ".join(map(str, model.entry.canvas or ()))
    remedy = (
        f"Keep the decoding in float, as `yolo-eval export {original} --imgsz {size} --int8 --data DATA` does, "
        "or exclude from quantisation every node after the head's convolutions."
    )
    yield Cause("collapsed-scores", evidence, remedy)


def _second_sigmoid(model: Model, rows: Floats) -> Iterator[Cause]:
    """The sigmoid of a probability lies between 0.5 and 0.73, where nearly all of a detector's scores should be 0."""
    scores = rows[:, OBJECTNESS + 1 : OBJECTNESS + 1 + model.backend.info.class_count]
    if scores.size and 0.49 < scores.min() < scores.max() < 0.74:
        evidence = (
            f"Its scores have collapsed: all lie between {scores.min():.2f} and {scores.max():.2f}, "
            "as when the sigmoid is applied twice."
        )
        yield Cause(
            "collapsed-scores", evidence, "Remove one sigmoid; for raw heads, pass --output-layout raw-sigmoid."
        )


def _wrong_sizes(trials: Trials) -> Iterator[Cause]:
    """Anchors change a box's size alone, so the same centre and score with another size points at them."""
    errors, total = [], 0
    for records in zip(trials.expected, trials.given, strict=True):
        expected, given = (confident(record.detections, USUAL_CONFIDENCE) for record in records)
        assert expected.scores is not None and given.scores is not None
        wanted, boxes = corners_to_centres(expected.boxes)[:, None], corners_to_centres(given.boxes)
        alike = (expected.classes[:, None] == given.classes) & (np.abs(expected.scores[:, None] - given.scores) < 0.05)
        alike &= (np.abs(wanted[..., :2] - boxes[:, :2]) < 0.1 * wanted[..., 2:]).all(axis=2)
        size_error = np.abs(np.log((boxes[:, 2:] + 1) / (wanted[..., 2:] + 1))).max(axis=2)
        errors += np.where(alike, size_error, np.inf).min(axis=1, initial=np.inf)[alike.any(axis=1)].tolist()
        total += len(expected)
    if len(errors) > max(total / 2, FEWEST_DETECTIONS) and (factor := np.exp(np.median(errors))) > 1.15:
        evidence = (
            f"Its boxes have the wrong sizes: {len(errors)} of {total} detections keep their centre and score, "
            f"but a side is typically off by a factor of {factor:.2f}."
        )
        yield Cause("box-sizes", evidence, "Training often refits the anchors: `--anchors MODEL.pt` takes its own.")


def _class_order(trials: Trials) -> Iterator[Cause]:
    after = agreement(trials.expected, trials.given, by_class=False)
    if trials.repairs(after):
        evidence = f"It finds the same objects under other classes. With classes ignored, {trials.outcome(after)}."
        yield Cause("class-order", evidence, "Check that its class names are in the order that it was trained with.")
