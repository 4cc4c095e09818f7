"""The models of a comparison, opened so that all see the same canvases."""

import statistics
from collections.abc import Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from yolo_eval.backends.formats import model_file, size_on_disk
from yolo_eval.backends.protocol import Backend, ModelInfo
from yolo_eval.commands.compare.result import Entry
from yolo_eval.commands.compare.sources.checks import require_one_task
from yolo_eval.commands.compare.sources.scores import Scores
from yolo_eval.commands.compare.sources.source import Source
from yolo_eval.commands.single_calls import timed_call
from yolo_eval.core.console import notice
from yolo_eval.core.errors import InputError
from yolo_eval.core.findings import Finding, collecting_findings
from yolo_eval.core.notices import quietly
from yolo_eval.core.records import Pixels, Sample
from yolo_eval.core.result import Result
from yolo_eval.core.settings import Default, Settings
from yolo_eval.datasets.dataset import Dataset
from yolo_eval.engine.applicability import for_validation
from yolo_eval.engine.examine import canvas_of
from yolo_eval.engine.open_model import find_weights, open_model
from yolo_eval.engine.validation import validate
from yolo_eval.tasks.registry import task_for
from yolo_eval.tasks.scoring import scored_names

TIMED_CALLS, TIMED_SECONDS = (3, 20), 0.5  # the fewest and the most; between them, as many as fit in this time


@dataclass(frozen=True)
class Model:
    """An open model that has been scored."""

    path: Path
    backend: Backend
    entry: Entry
    result: Result

    def canvas_of(self, sample: Sample) -> Pixels:
        return canvas_of(sample, self.backend.info, self.result.settings.imgsz)


class OpenModels:
    """Opens every model before any runs, since one export's fixed input decides the canvas of all."""

    def __init__(self, sources: Sequence[Source], settings: Settings, stack: ExitStack, kinds: dict[str, str]) -> None:
        """`kinds` holds the task of each saved run beside them, by its name."""
        settings = settings.replace(weights=[each.path for each in sources])
        self._paths = [model_file(find_weights(name, settings.root)) for name in settings.weights]
        self._names, self._sizes = [each.name for each in sources], [each.imgsz for each in sources]
        self._backends: list[Backend] = []
        self._findings: dict[str, list[Finding]] = {}
        for name, path in zip(self._names, self._paths, strict=True):
            with collecting_findings() as self._findings[name]:
                self._backends.append(stack.enter_context(closing(open_model(settings.replace(weights=path)))))
        tasks = {name: task_for(backend.info) for name, backend in zip(self._names, self._backends, strict=True)}
        require_one_task(kinds | {name: task.name for name, task in tasks.items()})
        self.name, self.task = next(iter(tasks.items()))
        self._always_square = "rect" not in self.task.options
        converted = any(not backend.info.is_checkpoint for backend in self._backends)
        # An option has to apply to only one of the models. Each of the others is then scored without it.
        settings = for_validation(settings, [backend.info for backend in self._backends]).replace(drop_unused=True)
        settings = self._with_one_protocol(settings)
        if converted and settings.rect == "image":
            raise InputError("--rect does not apply beside a converted model, which gives all models a square canvas")
        self._settings = settings.replace(rect="square") if converted else settings
        self._share_preprocessing()
        self._require_one_numbering()
        if converted and not self._always_square and any(backend.info.is_checkpoint for backend in self._backends):
            notice("The .pt runs on the converted model's canvas; alone, on rectangular batches, it scores otherwise")

    @property
    def settings(self) -> Settings:
        """With the defaults of the first model."""
        return self.task.with_defaults(self._settings, self._backends[0].info)

    @cached_property
    def dataset(self) -> Dataset:
        """As it will be scored, for the checks that must come before the models run."""
        return self._dataset_for(self._backends[0].info)

    def _dataset_for(self, info: ModelInfo) -> Dataset:
        dataset = self.task.open_dataset(self.settings, info)[0]
        samples = [
            each if each.labels.difficult is None else replace(each, labels=each.labels[~each.labels.difficult])
            for each in dataset.samples
        ]
        return replace(dataset, samples=samples, names=scored_names(dataset.names, self.settings))

    def _require_one_numbering(self) -> None:
        """A model with other classes than the first must fit the data too. A classifier's labels take its indices."""
        first, *others = (backend.info for backend in self._backends)
        for name, info in zip(self._names[1:], others, strict=True):
            if _classes(info) != _classes(first):
                labels = {each.key: each.labels.classes.tolist() for each in self.dataset.samples}
                with quietly():  # its own run will say it
                    own = self._dataset_for(info).samples
                if any(labels.get(each.key) not in (None, each.labels.classes.tolist()) for each in own):
                    raise InputError(f"{name} numbers the classes otherwise than {self._names[0]}: validate each alone")

    def _with_one_protocol(self, settings: Settings) -> Settings:
        """The first model chooses the protocol, the image size and the data for all."""
        infos = [backend.info for backend in self._backends]
        own = self.task.with_defaults(settings, infos[0])
        if isinstance(settings.protocol, Default) and len({info.protocol for info in infos}) > 1:
            notice(f"All models are scored by the protocol of the first, {own.protocol}; --protocol chooses another")
        for backend in self._backends:
            backend.info = replace(backend.info, protocol=own.protocol, trained_with={"imgsz": own.imgsz})
        return settings.replace(data=own.data, single_cls=own.single_cls)

    def _share_preprocessing(self) -> None:
        """The first converted model's resize rule and the first fixed input size apply wherever they can."""
        infos = [backend.info for backend in self._backends]
        fit = next((info for info in infos if not info.is_checkpoint), infos[0]).fit
        size = next((info.input_size for info in infos if info.input_size and not any(self._sizes)), None)
        stride = max(info.stride for info in infos)
        for name, backend, info in zip(self._names, self._backends, infos, strict=True):
            if info.fit != fit:
                message = (
                    f"{name} takes the resize rule of the first converted model, so its score may differ from its own"
                )
                notice(message)
                self._findings[name].append(Finding("shared-resize", message, shown=True))
            fits = size and (self._always_square or not (size[0] % info.stride or size[1] % info.stride))
            own_size = info.input_size or (size if fits else None)
            backend.info = replace(info, fit=fit, stride=stride, input_size=own_size)

    def score(self) -> list[Model]:
        return list(map(self._score, self._names, self._paths, self._backends, self._sizes))

    def _score(self, name: str, path: Path, backend: Backend, size: int | None) -> Model:
        settings = self._settings.replace(weights=path, imgsz=size or self._settings.imgsz)
        result = validate(settings, backend).after_findings(self._findings[name])
        pixels = canvas_of(result.records[0].sample, backend.info, result.settings.imgsz)
        one_canvas = backend.info.input_size or self._always_square or self._settings.rect == "square"
        canvas = (pixels.shape[1], pixels.shape[2]) if one_canvas else None
        latency = _latency_ms(backend, result.settings, pixels)
        entry = Entry(name, str(path), "model", Scores.of(result), result, canvas, size_on_disk(path), latency)
        return Model(path, backend, entry, result)


def _classes(info: ModelInfo) -> tuple[object, ...]:
    """All that a dataset is fitted to."""
    return list(info.names or ()), info.class_count, info.keypoint_shape


def _latency_ms(backend: Backend, settings: Settings, pixels: Pixels) -> float:
    with ExitStack() as stack:
        if backend.info.device == "cpu" and backend.streams > 1:  # each of those streams has only a share of the cores
            backend = stack.enter_context(closing(open_model(settings.replace(alone=True))))
        inputs = backend.prepare(backend.upload(pixels))
        timed_call(backend, inputs)  # the warm-up
        seconds: list[float] = []
        while len(seconds) < TIMED_CALLS[0] or (len(seconds) < TIMED_CALLS[1] and sum(seconds) < TIMED_SECONDS):
            seconds.append(timed_call(backend, inputs))
    return 1000 * statistics.median(seconds)
