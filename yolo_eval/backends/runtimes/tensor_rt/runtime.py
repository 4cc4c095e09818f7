"""TensorRT engine files, and ONNX models that are built into an engine when they are opened.

This follows NVIDIA's documentation of TensorRT 10 and 11, and has not been run on a GPU. torch provides the device
memory and the CUDA stream.
"""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tensorrt as trt
import torch
from numpy.typing import NDArray

from yolo_eval.backends.devices import torch_device
from yolo_eval.backends.options import ModelOptions
from yolo_eval.backends.runtimes.file_formats import TENSORRT
from yolo_eval.backends.runtimes.onnx_file import OnnxHeader, read_header
from yolo_eval.backends.runtimes.options import named_gpu, only_input, require_precision, require_trust
from yolo_eval.backends.runtimes.protocol import Runtime, Source, Target, TensorSpec
from yolo_eval.backends.runtimes.tensor_rt import plans
from yolo_eval.core.console import notice, warn
from yolo_eval.core.errors import InputError

LOGGER = trt.Logger(trt.Logger.WARNING)  # must outlive everything that TensorRT makes


class TensorRt(Runtime):
    engine = "tensorrt"
    honoured_settings: tuple[str, ...] = ()

    def __init__(self, source: Source, settings: ModelOptions, threads: int) -> None:
        self.device = torch_device(settings.device)
        if not self.device.startswith("cuda"):
            raise InputError("the tensorrt engine needs a CUDA device that torch can see")
        warn(
            "the tensorrt engine has not been tested on a GPU: compare its scores with the checkpoint's",
            code="untested-engine",
        )
        built_precision = None
        with torch.cuda.device(self.device):
            trt.init_libnvinfer_plugins(LOGGER, "")
            if isinstance(source, Path) and TENSORRT.recognises(source):
                require_trust(settings, source, "a TensorRT engine")  # NVIDIA calls them executable artifacts
                self.honoured_settings = ("trust_code",)
                self.metadata, plan = plans.split_metadata(source.read_bytes())
            else:
                header = read_header(source)
                model, built_precision = plans.model_to_build(source, settings)
                self.metadata, plan = header.metadata, _build(model, header, settings)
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
        shape = self._shape(image)
        if None in shape:
            least, _, most = map(tuple, self._engine.get_tensor_profile_shape(image, 0))
            self.max_batch = most[0]
            batch = None if least[0] == 1 else most[0]  # a smaller last batch is then padded
            shape = (batch, *(low if low == high else None for low, high in zip(least[1:], most[1:], strict=True)))
        self.input = self._spec(image, shape)
        self.outputs = [self._spec(name, self._shape(name)) for name in names if name != image]
        self.precision = built_precision or self._inspected_precision(settings)
        self.versions = {"tensorrt": trt.__version__, "torch": str(torch.__version__)}

    def _inspected_precision(self, settings: ModelOptions) -> str:
        inspection = self._engine.create_engine_inspector().get_engine_information(trt.LayerInformationFormat.JSON)
        precision, self.quantised = plans.plan_precision(inspection, self.metadata, self.input.dtype == np.float16)
        if settings.precision and precision == plans.UNKNOWN:
            raise InputError("the engine's precision was fixed when it was built and is not recorded: drop --precision")
        require_precision(settings, self.engine, precision)
        return precision

    def _shape(self, name: str) -> tuple[int | None, ...]:
        return tuple(size if size >= 0 else None for size in self._engine.get_tensor_shape(name))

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

    @classmethod
    def bench_targets(cls, model: Path, device: str, precisions: Sequence[str]) -> Iterator[Target]:
        gpu = named_gpu(device)
        yield Target(gpu, {"device": gpu})
        if "fp16" in precisions and not TENSORRT.recognises(model):
            yield Target(gpu, {"device": gpu, "precision": "fp16"})


def _build(model: bytes, header: OnnxHeader, settings: ModelOptions) -> Any:
    """Build a plan that computes in the model's own types and accepts every canvas size of the run."""
    notice("Building a TensorRT engine, which can take minutes")
    try:
        builder = trt.Builder(LOGGER)
    except TypeError as error:  # how the bindings report a builder that did not start
        raise InputError("TensorRT cannot start its builder: check its libraries and the CUDA driver") from error
    network = builder.create_network(1 << int(trt.NetworkDefinitionCreationFlag.STRONGLY_TYPED))
    parser = trt.OnnxParser(network, LOGGER)
    if not parser.parse(model):
        raise RuntimeError(parser.get_error(0))
    config = builder.create_builder_config()
    config.clear_flag(trt.BuilderFlag.TF32)
    if None in header.input.shape:
        profile = builder.create_optimization_profile()
        profile.set_shape(header.input.name, *plans.profile_shapes(header, settings))
        config.add_optimization_profile(profile)
    plan = builder.build_serialized_network(network, config)
    if plan is None:
        raise RuntimeError("the engine could not be built")
    return plan
