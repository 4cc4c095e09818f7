"""Tells a model from a saved run and from a file of predictions."""

import dataclasses
import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec

from yolo_eval.backends.formats import engines_for, model_file
from yolo_eval.backends.runtimes.file_formats import format_of
from yolo_eval.commands.compare.sources.scores import RESULTS, Scores
from yolo_eval.commands.score.saved_run import refuse_unfinished
from yolo_eval.core.errors import InputError
from yolo_eval.core.result import Result
from yolo_eval.datasets.files.json_file import read_json
from yolo_eval.datasets.files.locate import native
from yolo_eval.datasets.files.reading import BadFile, read_start
from yolo_eval.report.files.run_folder import LABELS

Given = str | os.PathLike[str] | Result


@dataclass(frozen=True)
class Source:
    """One thing to compare. A model has none of the last four."""

    name: str
    path: str  # as it was typed; for a `Result`, its weights
    imgsz: int | None = None  # where it has a size of its own
    run: Scores | None = None  # of a saved run or a `Result`
    result: Result | None = None
    predictions: Path | None = None  # the file itself, or the one that the run saved
    saved_by: Scores | None = None  # the run in whose folder the file still lies

    @property
    def is_model(self) -> bool:
        return not (self.run or self.predictions)

    @property
    def is_file(self) -> bool:
        return not (self.run or self.is_model)

    @property
    def ran_a_model(self) -> bool:
        """Whether its --conf-thres met a model's own scores, and not the rounded ones of a file."""
        return self.is_model or any(run and run.is_validation for run in (self.run, self.saved_by))


class _Marks(msgspec.Struct):
    format_version: Any = None


def identify_sources(given: Sequence[Given] | Mapping[str, Given], sizes: Sequence[int] = ()) -> list[Source]:
    """`sizes` has one for each model, or several for the only one. A mapping's keys are names."""
    sources = list(map(_identify, given.values() if isinstance(given, Mapping) else given))
    if isinstance(given, Mapping):
        sources = [dataclasses.replace(each, name=str(name)) for name, each in zip(given, sources, strict=True)]
    if sizes:
        sources = _with_sizes(sources, sizes)
    if len(sources) < 2:
        raise InputError("name at least two models, runs or prediction files, the baseline first")
    return [dataclasses.replace(each, name=name) for name, each in zip(_unique_names(sources), sources, strict=True)]


def _identify(given: Given) -> Source:
    if isinstance(given, Result):
        weights = ", ".join(given.settings.weights)
        return Source(Path(weights).name, weights, run=Scores.of(given), result=given)
    if not isinstance(given, str | os.PathLike):
        raise InputError(f"compare takes paths and Results, not a {type(given).__name__}")
    typed = os.fspath(given)
    path = Path(native(typed))
    if typed.isdecimal() and not os.path.exists(path):
        raise InputError(f"{typed}: no such file. Several sizes are written with commas, as in --imgsz 320,640")
    file = path / RESULTS if os.path.isdir(path) else path
    if _is_results(file):
        return _saved_run(typed, file)
    if not _holds_predictions(path):
        return Source(Path(typed).name, typed)
    jsons = [] if (path / LABELS).is_dir() else list(path.glob("*_predictions.json"))
    if len(jsons) == 1:  # the folder of a run of YOLOv5 itself
        return Source(path.name, typed, predictions=jsons[0])
    beside = path.absolute().with_name(RESULTS)
    run = None
    with suppress(BadFile):  # it may be another tool's
        run = Scores.read(beside) if _is_results(beside) else None
    is_its_own = run and run.is_validation and path.name in _prediction_names(run)
    return Source(path.name, typed, predictions=path, saved_by=run if is_its_own else None)


def _is_results(file: Path) -> bool:
    """Predictions are often called results.json too, and a run's results may have been renamed."""
    if file.suffix.lower() != ".json" or not os.path.isfile(file) or read_start(file).lstrip().startswith("["):
        return False
    return read_json(file, _Marks).format_version is not None


def _holds_predictions(path: Path) -> bool:
    if not (os.path.isdir(path) or (path.suffix.lower() in (".json", ".txt") and os.path.exists(path))):
        return False
    file = model_file(path)
    return not (engines_for(file) or format_of(file).refusal or (path / "data.pkl").exists())


def _saved_run(typed: str, file: Path) -> Source:
    run, folder = Scores.read(file), Path(os.path.abspath(file)).parent
    if run.settings.timed:
        raise InputError(f"{typed} timed a model, under other thresholds than those of a validation")
    places = []
    if file.name == RESULTS:
        refuse_unfinished(str(folder))
        places = [folder / name for name in _prediction_names(run) if name != LABELS or _has_ranked_txt(run)]
    if not run.is_validation:
        places = [Path(run.data.get("working_folder", ""), native(run.settings.weights[0]))]
    name = folder.name if file.name == RESULTS else file.name
    return Source(name, typed, run=run, predictions=next(filter(is_present, places), None))


def is_present(path: str | Path) -> bool:
    return not is_on_share(path) and os.path.exists(path)


def is_on_share(path: str | Path) -> bool:
    """Merely looking at such a path would contact a host that a results.json names."""
    return native(str(path)).startswith("//")


def _prediction_names(run: Scores) -> list[str]:
    """What the run itself saved, the more exact first. A reused folder may hold an earlier run's too."""
    settings, located = run.settings, run.shapes[0].located
    saved = {
        f"{Path(native(settings.weights[0])).stem}_predictions.json": settings.save_json,
        LABELS: settings.save_txt,
    }
    return [name for name, was_saved in saved.items() if was_saved and located]


def _has_ranked_txt(run: Scores) -> bool:
    return run.settings.save_conf and not run.settings.save_hybrid


def _with_sizes(sources: list[Source], sizes: Sequence[int]) -> list[Source]:
    count = sum(each.is_model for each in sources)
    if count not in (1, len(sizes)):
        raise InputError(f"--imgsz gives {len(sizes)} sizes for {count} models; give one for each, or name one model")
    left, sized = list(sizes), []
    for source in sources:
        own = [left.pop(0) for _ in range(len(sizes) // count)] if source.is_model else []
        sized += [dataclasses.replace(source, imgsz=size) for size in own] or [source]
    return sized


def _unique_names(sources: Sequence[Source]) -> list[str]:
    """Short names; with sizes or whole paths where two are alike; and with numbers in front where those are too."""
    sizes = [each.imgsz or (each.result and each.result.speed and each.result.settings.imgsz) for each in sources]
    ends = [f"@{size}" if size else "" for size in sizes]
    typed_ends = [f"@{each.imgsz}" if each.imgsz else "" for each in sources]
    choices = (
        [each.name + end for each, end in zip(sources, typed_ends, strict=True)],
        [each.name + end for each, end in zip(sources, ends, strict=True)],
        [each.path + end for each, end in zip(sources, typed_ends, strict=True)],
    )
    numbered = [f"{number}:{name}" for number, name in enumerate(choices[0], 1)]
    return next((names for names in choices if len(set(names)) == len(names)), numbered)
