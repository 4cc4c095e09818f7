"""Chooses and opens the backend for a weights file."""

import dataclasses
from collections.abc import Callable, Sequence
from pathlib import Path

from yolo_eval.backends.augment import Augmented
from yolo_eval.backends.checkpoints.on_runtime import CheckpointOnRuntime
from yolo_eval.backends.devices import GPU_FOLLOWERS, MAX_STREAMS, MAX_TORCH_STREAMS, plan_streams, torch_device
from yolo_eval.backends.ensemble import Ensemble
from yolo_eval.backends.formats import is_checkpoint, require_checkpoint_engine
from yolo_eval.backends.kinds import KINDS
from yolo_eval.backends.options import ModelOptions
from yolo_eval.backends.protocol import Backend, ModelInfo, Streams
from yolo_eval.backends.runtimes.registry import is_installed
from yolo_eval.core.console import notice, warn
from yolo_eval.core.errors import InputError
from yolo_eval.network.graph import Network
from yolo_eval.network.load import UnknownBlockError, load_network

TORCH_ENGINES = ("auto", "torch")  # the values of --engine under which a checkpoint may run on torch


def open_backend(
    paths: Sequence[Path], settings: ModelOptions, class_count: Callable[[], int | None] = lambda: None
) -> Backend:
    """Open the model in `paths`, which the caller must close. Several checkpoints form an ensemble.

    `class_count` returns the dataset's number of classes. It is called only for a file that does not show its own.
    """
    streams = plan_streams(1 if settings.alone else settings.batch_size if settings.timed else MAX_STREAMS)
    converted = [path for path in paths if not is_checkpoint(path)]
    if converted and len(paths) > 1:
        raise InputError(f"only .pt files form an ensemble, and {converted[0]} is not one; see `yolo-eval compare`")
    if converted:
        from yolo_eval.backends.converted.exported import open_exported  # a checkpoint starts sooner without it

        members = [open_exported(converted[0], settings, streams, class_count)]
    else:
        members = _open_checkpoints(paths, settings, streams)
    backend = members[0] if len(members) == 1 else Ensemble(members, [str(path) for path in paths])
    if settings.augment and (converted or not KINDS[backend.info.kind].mergeable):
        warn("--augment applies to a detector's .pt file only, so this model runs without it", code="augment-unused")
    if not converted:
        backend.info = dataclasses.replace(backend.info, options=_checkpoint_options(backend.info, settings))
    return backend


def _checkpoint_options(info: ModelInfo, settings: ModelOptions) -> frozenset[str]:
    """A checkpoint honours what its engine does, except a precision that it has had to replace."""
    options = info.options | {"trust_code"} if settings.engine in TORCH_ENGINES else info.options
    return options if settings.precision in (None, info.precision) else options - {"precision"}


def choose_precision(settings: ModelOptions, device: str) -> str:
    """Return the precision to run in. On a CPU, FP16 is slower than FP32 and less exact, so FP32 replaces it."""
    precision = settings.precision or ("fp16" if settings.half else "fp32")
    if precision != "fp16" or device != "cpu":
        return precision
    if settings.precision:
        notice("FP16 needs a GPU: running in FP32")
    return "fp32"


def _open_checkpoints(paths: Sequence[Path], settings: ModelOptions, streams: Streams) -> list[Backend]:
    require_checkpoint_engine(settings.engine)
    fork = settings.trusted_code if settings.engine in TORCH_ENGINES else None
    # A fork may change what a block does without renaming it, so its own code is used whenever it is available.
    if fork is None or not (fork / "models").is_dir():
        try:
            networks = [load_network(path, settings.one_to_one) for path in paths]
            return [_open_network(network, settings, streams) for network in networks]
        except UnknownBlockError:
            if fork is None and settings.trusted_code:
                raise InputError(f"a fork's own blocks run on torch only, not on --engine {settings.engine}") from None
            if fork is None:
                raise
    from yolo_eval.backends.live import open_fork

    device = torch_device(settings.device)
    return [open_fork(path, fork, device, choose_precision(settings, device), settings.augment) for path in paths]


def _open_network(network: Network, settings: ModelOptions, streams: Streams) -> Backend:
    backend = _on_engine(network, settings, streams)
    traits = KINDS[network.kind]
    if traits.cpu_pixels_per_call and backend.info.device == "cpu":
        side = settings.side_for(network.kind, network.trained_with)
        backend.images_per_call = max(1, traits.cpu_pixels_per_call // side**2)
    if settings.augment and traits.mergeable:
        if network.augments:
            return Augmented(backend, int(max(network.strides)), settings.conf_thres)
        warn("--augment does not apply to YOLOv10 or to a one-to-one head, so it runs without", code="augment-unused")
    return backend


def _on_engine(network: Network, settings: ModelOptions, streams: Streams) -> Backend:
    if settings.engine not in TORCH_ENGINES:
        return CheckpointOnRuntime(network, settings.engine, settings, streams)
    device = torch_device(settings.device)
    precision = choose_precision(settings, device)
    # ONNX Runtime is the fastest exact float32 engine on a CPU. As in YOLOv5, timing is on torch, if that is there.
    fastest = settings.engine == "auto" and (device, precision) == ("cpu", "fp32")
    fastest &= not (settings.timed and is_installed("torch"))
    if (fastest and is_installed("onnxruntime")) or (settings.engine == "auto" and settings.providers):
        return CheckpointOnRuntime(network, "onnxruntime", settings.replace(device=device, precision=None), streams)
    from yolo_eval.backends.checkpoints.on_torch import CheckpointOnCuda, CheckpointOnTorch, CheckpointOnTorchCpu

    if device == "cpu":
        return CheckpointOnTorchCpu(network, precision, settings, plan_streams(min(streams.count, MAX_TORCH_STREAMS)))
    if not device.startswith("cuda"):
        return CheckpointOnTorch(network, device, precision)
    has_gpu_alone = settings.timed or settings.alone  # a stage that is timed must not overlap with another
    return CheckpointOnCuda(network, device, precision, 0 if has_gpu_alone else GPU_FOLLOWERS)
