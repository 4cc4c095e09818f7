"""From the things to compare to their scores. Whatever can be refused before a model runs is."""

import dataclasses
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

from yolo_eval.backends.formats import is_checkpoint
from yolo_eval.commands.compare.changes import UNALIGNED, lists_labels_as
from yolo_eval.commands.compare.models import Model, OpenModels
from yolo_eval.commands.compare.result import Entry
from yolo_eval.commands.compare.sources import checks
from yolo_eval.commands.compare.sources.options import following_first_run, is_chosen, refuse_unusable, typed
from yolo_eval.commands.compare.sources.rescoring import Unreproduced, rescore_result, rescore_run, score_file
from yolo_eval.commands.compare.sources.scores import Scores
from yolo_eval.commands.compare.sources.source import Source
from yolo_eval.core.console import notice
from yolo_eval.core.errors import InputError, OutputError, memory_failure
from yolo_eval.core.result import Result, Shape
from yolo_eval.core.settings import SCORE_FLAGS, Settings, flag_name
from yolo_eval.datasets.files.locate import native
from yolo_eval.metrics.detection.counts import COUNTS_IOU
from yolo_eval.report.decisions.grouping import group_images
from yolo_eval.report.files.provenance import names_fingerprint


class Entries:
    """Opens the models and reads everything else. `score` then runs the models."""

    def __init__(self, sources: Sequence[Source], settings: Settings, stack: ExitStack, *, strict: bool) -> None:
        refuse_unusable(settings, sources)
        self._sources, self._models = sources, None
        self._has_files = any(each.is_file or (each.run and each.run.of_files) for each in sources)
        self.settings = following_first_run(settings, sources).replace(strict=settings.strict or strict, plots=False)
        kinds = {each.name: each.run.kind for each in sources if each.run}
        if models := [each for each in sources if each.is_model]:
            of_files = [*SCORE_FLAGS, *(["box_units"] if any(each.is_file for each in sources) else [])]
            own = self.settings.replace(**{name: getattr(Settings, name) for name in of_files})
            self._models = OpenModels(models, own, stack, {} if settings.iou_type else kinds)
            _require_shapes(self._models, settings.iou_type)
            chosen = self._models.settings  # by the first model, where neither the user nor a run did
            self.settings = self.settings.replace(
                data=chosen.data, protocol=str(chosen.protocol), single_cls=chosen.single_cls
            )
        saved = [self._read(each) for each in sources if not each.is_model]
        self._from_files = self._has_files or any(entry.result and entry.source == "run" for entry in saved)
        self.saved = [self._like_the_files(entry) if entry.source == "result" else entry for entry in saved]
        checks.require_comparable(self.saved, self.settings)
        for entry in self.saved:
            self._require_whole(entry)
            if self._models:
                self._require_like_the_models(entry, self._models)

    @property
    def shapes(self) -> Sequence[Shape]:
        return self.saved[0].scores.shapes if self.saved else self._models.task.shapes  # type: ignore[union-attr]

    def slice_names(self) -> list[str]:
        if result := next((entry.result for entry in self.saved if entry.result), None):
            return list(group_images(self.settings.slice_by, [record.sample for record in result.records]))
        if self._models:
            return list(group_images(self.settings.slice_by, self._models.dataset.samples))
        return [each["name"] for each in self.saved[0].scores.data["slices"]] if self.settings.slice_by else []

    def score(self) -> tuple[list[Entry], dict[str, Model]]:
        """Every entry, in order, and by name the models behind those that have one."""
        models = {model.entry.name: model for model in self._models.score()} if self._models else {}
        by_name = {entry.name: entry for entry in self.saved}
        by_name |= {name: self._like_the_files(model.entry) for name, model in models.items()}
        entries = [by_name[each.name] for each in self._sources]
        checks.require_comparable(entries, self.settings)
        return entries, models

    def _read(self, source: Source) -> Entry:
        if source.run is None:
            assert source.predictions
            result = score_file(source.predictions, self.settings, any(each.ran_a_model for each in self._sources))
            scores = _as_saved_by(Scores.of(result), source.saved_by)
            return Entry(source.name, source.path, "predictions", scores, result)
        entry = Entry(source.name, source.path, "run", source.run, source.result, _canvas(source.run))
        if source.result:
            return dataclasses.replace(entry, source="result")
        if not source.predictions:
            return dataclasses.replace(entry, lacks=_why_no_predictions(source.run))
        try:
            result = rescore_run(source.predictions, source.run, self.settings, self._has_files)
        except InputError as error:
            if isinstance(error, OutputError) or memory_failure(error):
                raise
            uses_todays_data = any(each.is_model or each.is_file for each in self._sources)
            is_exact = not source.predictions.is_dir() and source.run.is_validation
            if isinstance(error, Unreproduced) and uses_todays_data and is_exact and not source.run.fingerprint:
                raise InputError(f"{source.name} seems to have been scored on other labels: {error}") from None
            return dataclasses.replace(entry, lacks=f"cannot be scored again ({str(error).rstrip('.')})")
        return self._with_result(entry, result)

    def _like_the_files(self, entry: Entry) -> Entry:
        result = entry.result
        if not (self._from_files and result and (entry.scores.is_validation or is_chosen(result.settings, "imgsz"))):
            return entry
        return self._with_result(entry, rescore_result(result, entry.scores, self.settings, self._has_files))

    def _with_result(self, entry: Entry, result: Result) -> Entry:
        """Among validations each keeps its own figures. Beside another tool's file, only a file's are comparable."""
        if self._has_files and entry.scores.is_validation:
            notice(f"{entry.name} is scored as its saved predictions would be, which can move its table a little")
        scores = entry.scores.with_figures_of(result) if self._has_files else entry.scores
        return dataclasses.replace(entry, result=result, scores=scores)

    def _require_whole(self, entry: Entry) -> None:
        if self.settings.strict and (skipped := len(entry.scores.data["images"]["skipped"])):
            raise InputError(f"{entry.name} left out {skipped} images, which --strict and gates do not allow")
        for name in ("at_iou", "at_conf", "report"):
            self._require_detections(entry, name)
        if self.settings.slice_by != (own := entry.scores.settings.slice_by):
            hint = f". Its own slices need exactly {typed('slice_by', own)}" if own else ""
            self._require_detections(entry, "slice_by", hint)

    def _require_like_the_models(self, entry: Entry, models: OpenModels) -> None:
        """What would otherwise be refused only once the models have run."""
        settings, scores, names = self.settings, entry.scores, f"{entry.name} and the models"
        if not settings.iou_type:
            checks.require_one_task({entry.name: scores.kind, models.name: models.task.name})
        rules, chosen = checks.rules_of(scores, settings), vars(models.settings)
        settled = {name: chosen[name] for name in rules if chosen[name] not in (None, ())}  # a run settles the rest
        checks.require_same_rules(names, rules, settled)
        if scores.data["images"]["skipped"]:  # only reading the images tells whether the models skip them too
            return
        samples = models.dataset.samples
        truth = checks.Truth.of_samples(samples, models.dataset.names)
        if settings.iou_type or entry.source == "predictions":  # its labels may have been read for other shapes
            truth = truth._replace(fingerprint={})
        checks.require_same_data(names, checks.Truth.of(scores), truth, scores.settings, settings)
        if entry.result is None and settings.slice_by:
            groups = group_images(settings.slice_by, samples)
            today = {name: names_fingerprint([samples[at] for at in indices]) for name, indices in groups.items()}
            if today != {each["name"]: each.get("fingerprint") for each in scores.data["slices"]}:
                raise InputError(f"--slice-by makes other slices of {entry.name} than of {models.name}")
        if (result := entry.result) and settings.report and result.located:
            is_at_one_iou = _counted_iou(result.settings) == _counted_iou(settings)
            if not (is_at_one_iou and lists_labels_as(result, samples)):
                raise InputError(f"--report cannot pair the labels of {entry.name} and {models.name}: {UNALIGNED}")

    def _require_detections(self, entry: Entry, option: str, hint: str = "") -> None:
        if not is_chosen(self.settings, option):
            return
        if entry.result is None:
            raise InputError(f"{flag_name(option)} needs the detections of {entry.name}, which {entry.lacks}{hint}")
        if option == "at_conf" and _point(entry.result.settings) != _point(self.settings):
            raise InputError(
                f"--at-conf does not apply to {entry.name}: give it, and any --at-iou, to the call that made it"
            )


def _require_shapes(models: OpenModels, iou_types: Sequence[str]) -> None:
    """Every model that locates objects has boxes."""
    held = {name for shape in models.task.shapes if shape.located for name in ("bbox", shape.iou_type or "rotated")}
    if lacking := [name for name in iou_types if name not in held]:
        raise InputError(f"--iou-type {lacking[0]} does not apply to {models.name}, a model for {models.task.name}")


def _counted_iou(settings: Settings) -> float:
    return COUNTS_IOU if settings.at_iou is None else settings.at_iou


def _point(settings: Settings) -> tuple[object, ...]:
    """Where precision and recall are counted."""
    return settings.at_conf, _counted_iou(settings), settings.thresholds


def _as_saved_by(scores: Scores, run: Scores | None) -> Scores:
    """A file is scored on today's labels, but the run beside it knows the images and the threshold that made it."""
    if run is None:
        return scores
    conf_thres = max(run.settings.conf_thres, scores.settings.conf_thres)
    images = run.fingerprint.get("images") if run.images.keys() == scores.images.keys() else None
    data = {**scores.data, "fingerprint": {**scores.fingerprint, "images": images}}
    return dataclasses.replace(scores, data=data, settings=scores.settings.replace(conf_thres=conf_thres))


def _canvas(run: Scores) -> tuple[int, int] | None:
    if not run.is_validation:
        return None
    checkpoint = is_checkpoint(Path(native(run.settings.weights[0])))
    is_rectangular = checkpoint and run.shapes[0].located and run.settings.rect != "square"
    height, width = run.data["speed"]["shape"][2:]
    return None if is_rectangular else (height, width)


def _why_no_predictions(run: Scores) -> str:
    if not run.shapes[0].located:
        return "keeps only each image's best answer" if run.images else "has no images.csv that fits its results"
    return "has no saved predictions (--save-json keeps them)" if run.is_validation else "has lost its predictions"
