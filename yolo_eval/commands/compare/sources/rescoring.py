"""Scores detections from a file. Where one side can only be read from a file, all are, so that like meets like."""

import dataclasses
import tempfile
from pathlib import Path

from yolo_eval.commands.api import SCORE_DEFAULTS, SCORE_OPTIONS
from yolo_eval.commands.compare.sources.checks import Truth
from yolo_eval.commands.compare.sources.options import OF_SCORING, is_chosen
from yolo_eval.commands.compare.sources.scores import Scores
from yolo_eval.commands.score.run import score_saved
from yolo_eval.commands.score.shapes import BOXES_FROM_SHAPES
from yolo_eval.core.errors import InputError
from yolo_eval.core.findings import collecting_findings
from yolo_eval.core.notices import quietly
from yolo_eval.core.result import Result
from yolo_eval.core.settings import SCORE_FLAGS, Default, Settings
from yolo_eval.report.figures import headlines
from yolo_eval.report.files.predictions import save_coco_json

_MEANINGLESS = ("no-confidences", "hybrid-predictions")  # findings under which mAP measures nothing
_AS_WRITTEN_HERE = {name: getattr(Settings, name) for name in (*SCORE_FLAGS, "box_units", "match_classes")}
del _AS_WRITTEN_HERE["iou_type"]
# How far a run's figures may move when its predictions are scored again.
_JSON_DRIFT, _TXT_DRIFT, _TABLE_DRIFT = 1e-9, 0.002, 0.01


class Unreproduced(InputError):
    """A run's predictions no longer give its figures."""


def score_file(path: Path, settings: Settings, as_a_model: bool) -> Result:
    """Any tool's predictions, against labels that are not moved to any canvas. `as_a_model` is `score_saved`'s."""
    result = _score(path, _for_score(settings), exact_labels=True, as_a_model=as_a_model)
    for finding in result.findings:
        if finding.code in _MEANINGLESS:
            raise InputError(f"{path} cannot be compared: {finding.message}")
    return result


def rescore_run(path: Path, run: Scores, settings: Settings, exact_labels: bool) -> Result:
    """The predictions of a saved run, which must still give that run's figures."""
    of_reading = () if run.is_validation else (*_AS_WRITTEN_HERE, "conf_thres", "max_det", "iou_type")
    own = {name: getattr(run.settings, name) for name in (*OF_SCORING, *of_reading)}
    result = _score_again(path, run, settings, own, exact_labels)
    again = Scores.of(result)
    if difference := _other_truth(run, again):
        raise Unreproduced(f"the dataset now has {difference}")
    if run.is_validation and any(finding.code == BOXES_FROM_SHAPES for finding in result.findings):
        raise Unreproduced("its txt files hold only polygons, and not its boxes; validate it with --save-json")
    figures = [(name, run.coco_ap.get(name, 0), value) for name, value in again.coco_ap.items()]
    drift = _TABLE_DRIFT if not figures else _TXT_DRIFT if path.is_dir() else _JSON_DRIFT
    figures = figures or [(name, run.metrics.get(name, 0), again.metrics[name]) for name in headlines(again.shapes)]
    for name, was, value in figures:
        if abs(value - was) > drift:
            raise Unreproduced(f"its predictions now give {name} {value:.6f}, where it had {was:.6f}")
    if again.kind != run.kind and not settings.iou_type:
        raise Unreproduced(f"its predictions are now scored as {again.kind}")
    return dataclasses.replace(result, findings=run.findings)


def rescore_result(result: Result, scores: Scores, settings: Settings, exact_labels: bool) -> Result:
    """The detections of a run that is still in memory, as they would score after `--save-json`."""
    own = {name: getattr(result.settings, name) for name in (*OF_SCORING, "data", "annotations")}
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "predictions.json")
        save_coco_json(result, path)
        again = _score_again(path, scores, settings, own, exact_labels)
    if difference := _other_truth(scores, Scores.of(again)):
        raise Unreproduced(f"the dataset of the result for {result.settings.weights[0]} now has {difference}")
    kept = {name: getattr(result, name) for name in ("speed", "runtime", "provenance", "findings", "skipped")}
    return dataclasses.replace(again, **kept)


def _other_truth(before: Scores, again: Scores) -> str | None:
    """Scored as another task, the same labels have another fingerprint."""
    now = Truth.of(again)
    return Truth.of(before).difference_from(now if before.kind == again.kind else now._replace(fingerprint={}))


def _score_again(path: Path, run: Scores, settings: Settings, own: dict[str, object], exact_labels: bool) -> Result:
    """Unless `own` has a --conf-thres, the run's was applied before saving, and only says how a curve ends."""
    usual = {**_AS_WRITTEN_HERE, "conf_thres": run.settings.conf_thres, "max_det": SCORE_DEFAULTS["max_det"]}
    iou_types = tuple(shape.iou_type or "rotated" for shape in run.shapes)
    settings = _for_score(settings).replace(**usual | {"iou_type": settings.iou_type or iou_types} | own)
    is_letterboxed = run.settings.resize in (None, "letterbox") and not run.settings.tile
    if run.is_validation and is_letterboxed and not exact_labels:
        settings = settings.replace(imgsz=int(run.settings.imgsz))
    with quietly(), collecting_findings(private=True):  # the run has said it all
        return _score(path, settings, exact_labels, as_a_model="conf_thres" not in own)


def _for_score(settings: Settings) -> Settings:
    given = {name: getattr(settings, name) for name in SCORE_OPTIONS if name not in ("imgsz", "project", "report")}
    unchosen = [name for name in ("data", "conf_thres", "max_det") if not is_chosen(settings, name)]
    return Settings(root=settings.root).replace(**given | {name: SCORE_DEFAULTS[name] for name in unchosen})


def _score(path: Path, settings: Settings, exact_labels: bool, as_a_model: bool) -> Result:
    if isinstance(settings.data, Default) and not settings.annotations:
        raise InputError(f"to score {path}, give the truth as --data (a dataset) or --annotations (its labels alone)")
    return score_saved(settings.replace(weights=path), exact_labels=exact_labels, as_a_model=as_a_model)
