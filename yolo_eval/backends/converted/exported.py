"""The backend of a converted model, on any runtime."""

import dataclasses
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from yolo_eval.backends.converted.conventions import implied_metadata
from yolo_eval.backends.converted.examination import Run, check_anchors, confirmed_yolox, examined
from yolo_eval.backends.converted.layouts import CellRows, Listed, Raw, Table
from yolo_eval.backends.converted.outputs import Outputs, Probe
from yolo_eval.backends.converted.recognition import recognise
from yolo_eval.backends.feeding import Feeder, ImageInput, describe_shape, fit_of
from yolo_eval.backends.formats import choose_engine, is_checkpoint, model_file, require_readable
from yolo_eval.backends.metadata import Metadata, declares_classifier, parse_metadata
from yolo_eval.backends.options import ModelOptions
from yolo_eval.backends.protocol import ENGINE_SETTINGS, Backend, ModelInfo, Streams, whole_strides
from yolo_eval.backends.row_evidence import Canvas
from yolo_eval.backends.runtimes.file_formats import format_of
from yolo_eval.backends.runtimes.pool import RuntimePool
from yolo_eval.backends.runtimes.protocol import Runtime, TensorSpec
from yolo_eval.backends.runtimes.registry import one_line, open_runtime, runtime_class
from yolo_eval.core.console import notice
from yolo_eval.core.errors import InputError, RunError
from yolo_eval.core.records import Array, Pixels
from yolo_eval.network.load import UnknownBlockError, load_network
from yolo_eval.ops.heads import Prediction

# Every converted model honours these, whatever its runtime and layout.
CONVERTED_SETTINGS = ("mean", "scale", "pixel_format", "resize", "interpolation", "output_layout")


@dataclass(frozen=True)
class Fed:
    batch: NDArray[Any]
    images: int  # how many are real; the rest of a fixed batch is padding
    canvas: Canvas


class ExportedBackend(Backend):
    """Feeds the model as its metadata says. One call on a blank canvas shows how to read its outputs."""

    def __init__(
        self, pool: RuntimePool, path: Path, settings: ModelOptions, class_count: Callable[[], int | None]
    ) -> None:
        self._pool = pool
        runtime, format = pool.first, format_of(path)
        settings_with_anchors = _with_anchors_of_checkpoint(settings)
        input_spec, specs = format.tensors(path, runtime)
        scaled = bool(settings.scale) or "scale" in runtime.metadata
        implied = implied_metadata(path, input_spec, specs, scaled)
        metadata = parse_metadata({**implied, **runtime.metadata}, settings_with_anchors)
        self._input = image_input = ImageInput.of(input_spec)
        canvas = _first_canvas(image_input, runtime, metadata, settings)
        blank = image_input.grey(*canvas)
        outputs = self._run(blank)
        self._specs = specs or [TensorSpec("", output.shape, output.dtype) for output in outputs]
        probe = Probe(outputs, self._specs, canvas, len(blank), image_input.channels_first, metadata, class_count)
        self._layout = recognise(probe)
        self._path, self._metadata = path, metadata
        kind = self._layout.kind
        self._feed = Feeder(image_input, metadata, kind, tflite=format.truncates_input)
        self.streams = pool.streams
        self.fixed_batch = image_input.batch
        most_images = 1 if self._layout.batchless else settings.for_kind(kind).batch_size
        self.images_per_call = self.fixed_batch or pool.images_per_call(most_images)
        input_size = canvas if image_input.height or image_input.width else None
        fit = fit_of(metadata, kind, dynamic=not input_size)
        if any(outer < inner for outer, inner in zip(fit.resize_dims, canvas, strict=False)):
            raise InputError(f"its resize_dims, {fit.resize_dims}, are smaller than its input, {canvas}")
        options = ENGINE_SETTINGS.union(CONVERTED_SETTINGS, runtime.honoured_settings, self._layout.honoured_settings)
        if fit.rule == "crop":
            options |= {"crop_fraction"}
        if "anchors" in options and settings_with_anchors is not settings:  # a fork's checkpoint needs its code
            options |= {"trust_code"}
        self.info = ModelInfo(
            kind=kind,
            class_count=self._layout.class_count,
            names=metadata.names,
            format=format.name,
            engine=runtime.engine,
            device=runtime.device,
            precision=metadata.precision or _precision(runtime, path),
            stride=max(metadata.largest_stride, self._layout.stride),
            input_size=input_size,
            # Ultralytics gives a dynamic export rectangular batches, which YOLOv5 does not.
            rectangular=not input_size and metadata.is_ultralytics,
            fit=fit,
            versions=runtime.versions,
            task=metadata.task,
            uses_opencv=runtime.uses_opencv,
            greedy_nms=runtime.greedy_nms,
            options=options,
            selects_detections=isinstance(self._layout, Listed) and not self._layout.anchors_per_cell,
            protocol=metadata.protocol or ModelInfo.protocol,
            keypoint_shape=self._layout.extras.keypoint_shape,
            trained_with={"imgsz": metadata.imgsz} if metadata.imgsz else {},
        )

    def prepare(self, images: Array) -> Fed:
        canvas = images.shape[1:3]
        if self.info.input_size not in (None, canvas):
            raise InputError(f"the model takes images of {self.info.input_size}, not {canvas}")
        return Fed(self._feed(images), len(images), canvas)

    def infer(self, inputs: Fed) -> Prediction:
        return self._layout.read(self._outputs(inputs))

    def examine(self, canvases: Iterable[Pixels]) -> None:
        layout = self._layout
        with suppress(FloatingPointError):  # the run itself will report the overflow
            if isinstance(layout, Raw):
                check_anchors(map(self.infer, map(self.prepare, canvases)))
            elif isinstance(layout, CellRows):
                self._examine_yolox(layout, list(canvases))
            elif isinstance(layout, Listed) or (isinstance(layout, Table) and layout.is_open):
                has_nms = layout.may_need_nms and format_of(self._path).has_nms(self._path)
                self._layout = examined(layout, list(canvases), self._runner(self._feed), self._metadata, has_nms)

    def _examine_yolox(self, layout: CellRows, canvases: list[Pixels]) -> None:
        """YOLOX takes pixels in 0-255, unlike some models with its head. Fed wrongly, either finds nothing."""
        said, feeders = self._metadata, [self._feed]
        if not (said.scale or said.mean) and np.dtype(self._input.spec.dtype).kind == "f" and self._input.channels == 3:
            own = dataclasses.replace(said, scale=(1,), pixel_format=said.pixel_format or "bgr")
            feeders.append(Feeder(self._input, own, self.info.kind))
        self._layout, best = confirmed_yolox(layout, [*map(self._runner, feeders)], canvases, bool(said.output_layout))
        self._feed = feeders[best]
        if best:
            notice("The model is fed as YOLOX is, with pixels in 0-255, since it finds nothing in pixels of 0-1")

    def _runner(self, feed: Feeder) -> Run:
        """A function that runs a canvas, and returns outputs that outlive the next call."""

        def run(canvas: Pixels) -> Outputs:
            outputs = self._outputs(Fed(feed(canvas), 1, canvas.shape[1:3]))
            return dataclasses.replace(outputs, stored=[output.copy() for output in outputs.stored])

        return run

    def _outputs(self, inputs: Fed) -> Outputs:
        real = slice(None if self._layout.batchless else inputs.images)
        stored = [output[real] if output.ndim else output for output in self._run(inputs.batch)]
        return Outputs(stored, self._specs, inputs.canvas, inputs.images)

    @property
    def layer_names(self) -> Sequence[str]:
        return self._pool.first.layer_names

    def layer_values(self, images: Array, names: Sequence[str]) -> Sequence[NDArray[Any]]:
        """Return the values that some of `layer_names` take for `images`."""
        return self._pool.run_layers(self.prepare(images).batch, names)

    def close(self) -> None:
        self._pool.close()

    def _run(self, batch: NDArray[Any]) -> list[NDArray[Any]]:
        try:
            return [np.asarray(output) for output in self._pool.run(batch)]
        except (InputError, MemoryError, RunError):
            raise
        except Exception as error:  # the runtimes' exceptions have no narrower base class in common
            runtime, shape, cause = self._pool.first, describe_shape(batch.shape), one_line(error)
            fixed = runtime.input.shape[1:] == batch.shape[1:]
            hint = "" if fixed else " (does it need the --imgsz that it was exported at?)"
            raise InputError(f"{runtime.engine} cannot run the model on an input of {shape}{hint}: {cause}") from error


def _with_anchors_of_checkpoint(settings: ModelOptions) -> ModelOptions:
    """Replace `--anchors MODEL.pt` by the anchors that this checkpoint holds."""
    if len(settings.anchors) != 1 or not is_checkpoint(path := Path(settings.anchors[0])):
        return settings
    try:
        anchors = [level.anchors.tolist() for level in load_network(path).levels]
    except UnknownBlockError:
        if settings.trusted_code is None:
            raise
        from yolo_eval.network.trusted import anchors_of, load_trusted_module

        anchors = anchors_of(load_trusted_module(path, settings.trusted_code))
    if not anchors:
        raise InputError(f"--anchors {path} is a classifier or an anchor-free model, which has none")
    return settings.replace(anchors=tuple(map(str, anchors)))


def _precision(runtime: Runtime, path: Path) -> str:
    if runtime.quantised or runtime.input.scale or format_of(path).is_quantised(path):
        return "int8" if runtime.precision == "fp32" else f"int8+{runtime.precision}"
    return runtime.precision


def _first_canvas(image_input: ImageInput, runtime: Runtime, metadata: Metadata, settings: ModelOptions) -> Canvas:
    """Return the size for the first call: the model's own, with --imgsz on each dynamic axis."""
    if declares_classifier(metadata, [output.shape for output in runtime.outputs]):
        side = settings.for_kind("classify").imgsz
    else:
        side = whole_strides(settings.imgsz, metadata.largest_stride)
    return image_input.height or side, image_input.width or side


def open_exported(
    path: Path, settings: ModelOptions, streams: Streams, class_count: Callable[[], int | None] = lambda: None
) -> Backend:
    """Open any model that is not a checkpoint. `class_count` is as in `open_backend`."""
    path = model_file(path)
    engine = choose_engine(path, settings)
    require_readable(path)
    all_at_once = runtime_class(engine).opens_concurrently
    pool = RuntimePool(lambda: open_runtime(engine, path, settings, streams.threads), streams, all_at_once)
    try:
        return ExportedBackend(pool, path, settings, class_count)
    except BaseException as error:
        pool.close()
        if isinstance(error, InputError):
            raise InputError(f"{path}: {error}") from error
        raise
