"""ncnn's `.param` and `.bin` files, in float32 on the CPU."""

import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import ncnn
import numpy as np
from numpy.typing import NDArray

from yolo_eval.backends.options import ModelOptions
from yolo_eval.backends.runtimes.file_formats import NCNN
from yolo_eval.backends.runtimes.ncnn.layers import SIZED_KINDS, Layer, Shape, read_layers
from yolo_eval.backends.runtimes.options import only_input, require_cpu, require_precision
from yolo_eval.backends.runtimes.protocol import CpuRuntime, TensorSpec
from yolo_eval.core.errors import InputError
from yolo_eval.core.text import decode_text

PROBE_SIDE = 256  # a multiple of every stride
HALF_PRECISION_OPTIONS = ("fp16_packed", "fp16_storage", "fp16_arithmetic", "bf16_storage")  # ncnn turns some on itself


class Ncnn(CpuRuntime):
    engine = "ncnn"
    shareable = True

    def __init__(self, source: Path, settings: ModelOptions, threads: int) -> None:
        require_cpu(settings, self.engine)
        require_precision(settings, self.engine, self.precision)
        self._layers = read_layers(source)
        image = only_input([layer for layer in self._layers if layer.kind == "Input"])
        self._input_name = image.outputs[0]
        self._net = net = ncnn.Net()
        net.opt.num_threads, net.opt.use_vulkan_compute = threads, False
        for option in HALF_PRECISION_OPTIONS:
            setattr(net.opt, f"use_{option}", False)
        text = "\n".join(decode_text(source.read_bytes()).splitlines())
        if net.load_param_mem(text) or net.load_model(str(NCNN.weight_files(source)[0])):
            raise RuntimeError("a layer is unknown, or the .bin file does not hold its weights")
        self._output_names = sorted(net.output_names())
        self._fitting: set[Shape] = set()
        self.metadata = NCNN.metadata(source)
        self.quantised = any(layer.is_quantised for layer in self._layers)
        self.versions = {"ncnn": ncnn.__version__}
        self.input = TensorSpec(self._input_name, (1, *self._image_shape(image)), np.float32)

    def _image_shape(self, image: Layer) -> tuple[int | None, ...]:
        """Take the size from the input's layer, from Ultralytics' metadata, or from the grid of YOLOv5's head."""
        if image.fixed_shape and len(image.fixed_shape) == 3:
            return image.fixed_shape
        first = (layer for layer in self._layers if layer.kind == "Convolution" and layer.inputs == image.outputs)
        channels = next((layer.input_channels for layer in first), 3)
        if size := self.metadata.get("imgsz"):
            sides = [size] * 2 if isinstance(size, str) else size
            if len(sides) != 2 or not all(str(side).isdecimal() for side in sides):
                raise InputError(f"the model's metadata `imgsz` must be a height and a width, not {str(size)[:80]}")
            return channels, *map(int, sides)
        for layer, shapes in self._walk((channels, PROBE_SIDE, PROBE_SIDE)):
            if layer.kind == "Reshape" and (fixed := layer.fixed_shape) and len(shapes[0]) == 3:
                (features, _, cells), stride = shapes[0], PROBE_SIDE // shapes[0][2]
                splits_channels = len(fixed) > 2 and math.prod(fixed[:-2]) == features
                if splits_channels and cells > 1 and cells * stride == PROBE_SIDE:
                    return channels, fixed[-2] * stride, fixed[-1] * stride
                break
            if not layer.takes(shapes):
                break
        return channels, None, None

    def _walk(self, shape: Shape) -> Iterator[tuple[Layer, list[Shape]]]:
        """Yield each layer that depends on sizes, with the shapes that reach it, before that layer runs."""
        extractor = self._extractor(np.zeros(shape, np.float32), keep_tensors=True)
        for layer in self._layers:
            if layer.kind in SIZED_KINDS:
                yield layer, [_extract(extractor, name).shape for name in layer.inputs]

    def _extractor(self, image: NDArray[Any], keep_tensors: bool = False) -> Any:
        extractor = self._net.create_extractor()
        extractor.set_light_mode(not keep_tensors)
        extractor.input(self._input_name, ncnn.Mat(image).clone())
        return extractor

    def run(self, batch: NDArray[Any]) -> Sequence[NDArray[Any]]:
        (image,) = batch
        if image.shape not in self._fitting:
            if misfit := next((layer for layer, shapes in self._walk(image.shape) if not layer.takes(shapes)), None):
                raise InputError(
                    f"its layer {misfit.name} was converted for another size than {image.shape[1]}x{image.shape[2]}. "
                    "Pass that --imgsz, or write `imgsz: [HEIGHT, WIDTH]` in a metadata.yaml beside it"
                )
            self._fitting.add(image.shape)
        extractor = self._extractor(image)
        return [_extract(extractor, name)[None] for name in self._output_names]


def _extract(extractor: Any, name: str) -> NDArray[Any]:
    status, tensor = extractor.extract(name)
    if status:
        raise RuntimeError(f"computing {name} failed with status {status}")
    return np.array(tensor)
