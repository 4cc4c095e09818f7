"""ONNX files on ONNX Runtime."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
from numpy.typing import NDArray

from yolo_eval.backends.devices import gpu_count
from yolo_eval.backends.options import ModelOptions
from yolo_eval.backends.runtimes.onnx_nms import greedy_on_onnx_runtime
from yolo_eval.backends.runtimes.options import cuda_index, named_gpu, only_input, require_precision
from yolo_eval.backends.runtimes.protocol import Runtime, Source, Target, TensorSpec
from yolo_eval.backends.runtimes.registry import importing
from yolo_eval.core.errors import InputError

CPU, CUDA = "CPUExecutionProvider", "CUDAExecutionProvider"
PROVIDERS_ON_CUDA = (CUDA, "TensorrtExecutionProvider")
REMOTE = "AzureExecutionProvider"
FATAL_ONLY = 4  # a log level; errors also arrive as exceptions, and would be printed twice
# Older releases fold zeros around a max pool into its own padding, which changes negative values, as in yolov3-tiny.
# They also give one name to all the splits that they make of nameless slices, and then refuse their own graph.
WRONG_OPTIMISERS = ["Pad_Fusion", "GatherSliceToSplitFusion"]
NUMPY_NAMES = {"float": "float32", "double": "float64"}


def import_onnxruntime() -> ModuleType:
    """Import ONNX Runtime with its telemetry off. Always import it through this function."""
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # the call below comes too late for the event sent at import
    with importing("onnxruntime"):
        import onnxruntime

    onnxruntime.disable_telemetry_events()
    return onnxruntime


class OnnxRuntime(Runtime):
    engine = "onnxruntime"
    honoured_settings = ("providers",)

    def __init__(self, source: Source, settings: ModelOptions, threads: int) -> None:
        ort = import_onnxruntime()
        available, gpu = ort.get_available_providers(), cuda_index(settings, self.engine)
        if not (settings.device or settings.providers) and CUDA in available and gpu_count():
            gpu = 0
        providers = _providers(settings, gpu, available)
        if set(providers) & set(PROVIDERS_ON_CUDA):
            import torch  # noqa: F401 - loads the CUDA and cuDNN libraries that pip installed, for the provider to find
        options = ort.SessionOptions()
        options.intra_op_num_threads = threads
        options.inter_op_num_threads = 1
        options.log_severity_level = FATAL_ONLY
        # Release 1.18 corrupts a model of mixed float16 and float32 from its second call on, when it reuses buffers.
        options.enable_mem_reuse = tuple(map(int, ort.__version__.split(".")[:2])) >= (1, 19)
        # Without VNNI, the default INT8 kernels of an x86 CPU overflow, and a model would score lower than elsewhere.
        options.add_session_config_entry("session.x64quantprecision", "1")
        self._session = ort.InferenceSession(
            str(source) if isinstance(source, Path) else source,
            options,
            providers=providers,
            provider_options=[_provider_options(name, gpu or 0) for name in providers],
            enable_fallback=False,
            disabled_optimizers=WRONG_OPTIMISERS,
        )
        self._session.disable_fallback()  # older releases ignore the argument
        if missing := [name for name in providers if name not in self._session.get_providers()]:
            raise InputError(f"ONNX Runtime could not start {missing[0]}: check its libraries, or pass --device cpu")
        self.input = _spec(only_input(self._session.get_inputs()))
        self.outputs = [_spec(output) for output in self._session.get_outputs()]
        self.metadata = self._session.get_modelmeta().custom_metadata_map
        self.shareable = providers == [CPU]
        self.device = f"cuda:{gpu or 0}" if providers[0] in PROVIDERS_ON_CUDA else _short_name(providers[0])
        self.precision = "fp16" if self.input.dtype == np.float16 else "fp32"
        self.greedy_nms = greedy_on_onnx_runtime
        self.versions = {"onnxruntime": ort.__version__}
        require_precision(settings, self.engine, self.precision)

    def run(self, batch: NDArray[Any]) -> Sequence[NDArray[Any]]:
        return self._session.run(None, {self.input.name: batch})

    @classmethod
    def bench_targets(cls, model: Path, device: str, precisions: Sequence[str]) -> Iterator[Target]:
        # Naming the provider also gives a checkpoint its whole graph, which is what the other engines are timed on.
        for provider in dict.fromkeys([CPU, *import_onnxruntime().get_available_providers()]):
            name, gpu = _short_name(provider), named_gpu(device)
            if provider in PROVIDERS_ON_CUDA:
                yield Target(f"{gpu} {name}", {"providers": (name,), "device": gpu})
            elif provider != REMOTE:
                yield Target(name, {"providers": (name,)})

    @classmethod
    def takes_sparse_head(cls, settings: ModelOptions) -> bool:
        return not settings.providers and settings.device in ("", "cpu")


def _short_name(provider: str) -> str:
    return provider.lower().removesuffix("executionprovider")


def _providers(settings: ModelOptions, gpu: int | None, available: Sequence[str]) -> list[str]:
    """Return the full names of the execution providers that the settings ask for."""
    by_short_name = {_short_name(name): name for name in available}
    wanted = [_short_name(name) for name in settings.providers] or ["cpu" if gpu is None else "cuda"]
    for name in wanted:
        if name not in by_short_name:
            fix = "; CUDA needs `pip install onnxruntime-gpu` in place of onnxruntime" if name == "cuda" else ""
            raise InputError(f"this ONNX Runtime has no {name} provider, only {', '.join(by_short_name)}{fix}")
    providers = [by_short_name[name] for name in wanted]
    if settings.device and (gpu is not None) != (providers[0] in PROVIDERS_ON_CUDA):
        raise InputError(f"--device {settings.device} contradicts --providers {settings.providers[0]}")
    return providers


def _provider_options(provider: str, gpu: int) -> dict[str, str]:
    exact = {"use_tf32": "0"} if provider == CUDA else {}  # TF32 is on by default, and keeps only 10 bits
    return {"device_id": str(gpu), **exact} if provider in PROVIDERS_ON_CUDA else {}


def _spec(tensor: Any) -> TensorSpec:
    element = tensor.type.removeprefix("tensor(").removesuffix(")")
    shape = tuple(size if isinstance(size, int) and size > 0 else None for size in tensor.shape)
    return TensorSpec(tensor.name, shape, np.dtype(NUMPY_NAMES.get(element, element)))
