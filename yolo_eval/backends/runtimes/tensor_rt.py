"""TensorRT engines, and ONNX models built into one. Written against NVIDIA's documentation of TensorRT 10 and 11.

It has not been run on a GPU. torch holds the device memory and the stream.
"""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tensorrt as trt
import torch
from numpy.typing import NDArray

from yolo_eval.backends.devices import torch_device
from yolo_eval.backends.metadata import MAX_METADATA_BYTES, parse_metadata
from yolo_eval.backends.protocol import whole_strides
from yolo_eval.backends.runtimes.onnx_file import OnnxHeader, read_header
from yolo_eval.backends.runtimes.options import float_precision, only_input, require_precision, require_trust
from yolo_eval.backends.runtimes.protocol import Runtime, Source, TensorSpec
from yolo_eval.core.console import notice, warn
from yolo_eval.core.errors import InputError
from yolo_eval.core.settings import Settings

LOGGER = trt.Logger(trt.Logger.WARNING)  # must outlive everything that TensorRT makes


class TensorRt(Runtime):
    engine = "tensorrt"

    def __init__(self, source: Source, settings: Settings, threads: int) -> None:
        self.device = torch_device(settings.device)
        if not self.device.startswith("cuda"):
            raise InputError("the tensorrt engine needs a CUDA device that torch can see")
        warn("the tensorrt engine has not been tested on a GPU: compare its scores with the checkpoint's")
        with torch.cuda.device(self.device):
            trt.init_libnvinfer_plugins(LOGGER, "")
            if isinstance(source, Path) and source.suffix.lower() == ".engine":
                require_trust(settings, source, "a TensorRT engine")  # NVIDIA calls them executable artifacts
                self.metadata, plan = _split_metadata(source.read_bytes())
            else:
                header = read_header(source)
                require_precision(settings, self.engine, float_precision(header.input.dtype))  # a build takes minutes
                self.metadata, plan = header.metadata, _build(source, header, settings)
            self._runtime = trt.Runtime(LOGGER)
            self._engine = self._runtime.deserialize_cuda_engine(plan)
            if self._engine is None:
                raise InputError(f"the plan is damaged, or was not built for this GPU and TensorRT {trt.__version__}")
            self._context = self._engine.create_execution_context()
            if self._context is None:
                raise InputError("the engine does not fit in the GPU's free memory")
            self._stream = torch.cuda.Stream()
        names = [self._engine.get_tensor_name(index) for index in range(self._engine.num_io_tensors)]
        image = only_input([name for name in names if self._engine.get_tensor_mode(name) == trt.TensorIOMode.INPUT])
        if any(self._engine.get_tensor_format(name) != trt.TensorFormat.LINEAR for name in names):
            raise InputError("the engine's inputs and outputs must be in TensorRT's linear format")
        shape = tuple(self._engine.get_tensor_shape(image))
        if min(shape) < 0:
            least, _, most = map(tuple, self._engine.get_tensor_profile_shape(image, 0))
            self.max_batch = most[0]
            batch = None if least[0] == 1 else most[0]  # a short last call is padded into the profile
            shape = (batch, *(low if low == high else None for low, high in zip(least[1:], most[1:], strict=True)))
        self.input = self._spec(image, shape)
        self.outputs = [self._spec(name, ()) for name in names if name != image]
        self.precision = float_precision(self.input.dtype)
        self.versions = {"tensorrt": trt.__version__, "torch": str(torch.__version__)}
        require_precision(settings, self.engine, self.precision)

    def _spec(self, name: str, shape: tuple[int | None, ...]) -> TensorSpec:
        return TensorSpec(name, shape, np.dtype(trt.nptype(self._engine.get_tensor_dtype(name))))

    def run(self, batch: NDArray[Any]) -> Sequence[NDArray[Any]]:
        context = self._context
        with torch.cuda.device(self.device), torch.cuda.stream(self._stream):
            if not context.set_input_shape(self.input.name, batch.shape):
                raise InputError(f"an input of {batch.shape} is outside the engine's profile: change --imgsz")
            tensors = {self.input.name: torch.from_numpy(batch).to(self.device)}
            for output in self.outputs:
                shape = tuple(context.get_tensor_shape(output.name))
                if min(shape, default=0) < 0:
                    raise InputError(f"the shape of {output.name} depends on the image: export without NMS")
                dtype = getattr(torch, np.dtype(output.dtype).name)
                tensors[output.name] = torch.empty(shape, dtype=dtype, device=self.device)
            for name, tensor in tensors.items():
                context.set_tensor_address(name, tensor.data_ptr())
            if not context.execute_async_v3(self._stream.cuda_stream):
                raise RuntimeError("TensorRT could not start the inference")
            self._stream.synchronize()
            return [tensors[output.name].cpu().numpy() for output in self.outputs]


def _split_metadata(content: bytes) -> tuple[Mapping[str, Any], bytes]:
    """Ultralytics puts the length of some JSON, and that JSON, in front of the plan."""
    length = int.from_bytes(content[:4], "little")
    if length <= MAX_METADATA_BYTES and content[4:5] == b"{":
        return json.loads(content[4 : 4 + length]), content[4 + length :]
    return {}, content


def _build(source: Source, header: OnnxHeader, settings: Settings) -> Any:
    """A plan in the model's own precision, for every canvas up to --imgsz and its border."""
    notice("Building a TensorRT engine, which can take minutes")
    builder = trt.Builder(LOGGER)
    network = builder.create_network(1 << int(trt.NetworkDefinitionCreationFlag.STRONGLY_TYPED))
    parser = trt.OnnxParser(network, LOGGER)
    if not (parser.parse_from_file(str(source)) if isinstance(source, Path) else parser.parse(source)):
        raise RuntimeError(parser.get_error(0))
    config = builder.create_builder_config()
    config.clear_flag(trt.BuilderFlag.TF32)
    if None in header.input.shape:
        stride = max(32, parse_metadata(header.metadata).stride or 0)
        side = whole_strides(settings.imgsz, stride)
        profile = builder.create_optimization_profile()
        bounds = ((1, stride), (settings.batch_size, side), (settings.batch_size, side + stride))
        shapes = [
            [size or (pixels if axis else batch) for axis, size in enumerate(header.input.shape)]
            for batch, pixels in bounds
        ]
        profile.set_shape(header.input.name, *shapes)
        config.add_optimization_profile(profile)
    plan = builder.build_serialized_network(network, config)
    if plan is None:
        raise RuntimeError("the engine could not be built")
    return plan
