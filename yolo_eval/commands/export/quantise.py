"""INT8 through ONNX Runtime's static quantiser, calibrated on a dataset's images one at a time."""

import os
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import onnx

from yolo_eval.backends.feeding import Feeder, ImageInput, fit_of
from yolo_eval.backends.metadata import Metadata
from yolo_eval.backends.runtimes.onnx_runtime import import_onnxruntime
from yolo_eval.backends.runtimes.protocol import TensorSpec
from yolo_eval.backends.runtimes.registry import runtime_class
from yolo_eval.core.console import notice, progress, warn
from yolo_eval.core.errors import InputError
from yolo_eval.core.files import writing
from yolo_eval.core.records import Floats
from yolo_eval.core.sampling import spread
from yolo_eval.core.settings import Kind, Settings
from yolo_eval.datasets.batches.letterbox import fit_image
from yolo_eval.datasets.downloads import find_or_download
from yolo_eval.datasets.files.images import UnreadableImage, read_image
from yolo_eval.datasets.files.listing import list_images
from yolo_eval.datasets.options import DataOptions
from yolo_eval.datasets.source import open_source


class Calibration:
    """The images to calibrate on, without labels: up to `settings.count` of `settings.data`, or all if that is 0."""

    def __init__(self, settings: Settings, split: str | None = None) -> None:
        try:
            paths = _image_paths(settings.replace(task=split or "train"))
        except InputError:
            if split:
                raise
            paths = _image_paths(settings.replace(task="val"))
            warn(
                "no training images are at hand, so `val` is calibrated on; its score may then flatter the model",
                code="calibrated-on-val",
            )
        self.paths = spread(paths, settings.count or len(paths))
        self._data = settings.data

    def inputs(self, canvas: tuple[int, int], metadata: Metadata, kind: Kind) -> Iterator[Floats]:
        """Each readable image as a batch of one, prepared exactly as validation prepares it."""
        feed = Feeder(ImageInput.of(TensorSpec("", (1, 3, *canvas), np.float32)), metadata, kind)
        pixels, used = np.empty((1, *canvas, 3), np.uint8), 0
        with progress(len(self.paths), "Calibrating") as bar:
            for path in self.paths:
                try:
                    fit_image(read_image(path), pixels[0], max(canvas), fit_of(metadata, kind))
                except UnreadableImage as error:
                    warn(f"left out of the calibration: {error}")
                else:
                    used += 1
                    yield feed(pixels)
                bar.update()
        if not used:
            raise InputError(f"{self._data} holds no readable image to calibrate on")
        notice(f"Calibrated on {used} images from {os.path.commonpath(map(os.path.abspath, self.paths))}")


def _image_paths(settings: Settings) -> list[str]:
    locator, sources = find_or_download(open_source(settings.part(DataOptions)), settings.split)
    return list_images(sources, locator.config.folders, {})


def quantise(model: onnx.ModelProto, inputs: Iterator[Floats], float_nodes: Sequence[str]) -> onnx.ModelProto:
    """Quantise all nodes but `float_nodes`, with QuantizeLinear and DequantizeLinear pairs. The input stays float32."""
    runtime_class("onnxruntime")  # names the package if it is missing
    import_onnxruntime()
    from onnxruntime.quantization import QuantType, quantize_static

    # Batch norms are folded already. Without this mark, the quantiser advises folding them.
    model.metadata_props.add(key="onnx.quant.pre_process", value="onnxruntime.quant")
    feeds = ({model.graph.input[0].name: batch} for batch in inputs)
    with writing(Path(tempfile.gettempdir())), tempfile.TemporaryDirectory() as folder:
        source, target = Path(folder, "float.onnx"), Path(folder, "int8.onnx")
        onnx.save(model, source)
        quantize_static(
            source,
            target,
            SimpleNamespace(get_next=lambda: next(feeds, None)),
            nodes_to_exclude=list(float_nodes),
            per_channel=True,
            activation_type=QuantType.QUInt8,
            weight_type=QuantType.QInt8,
        )
        return onnx.load(target)
