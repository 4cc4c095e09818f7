"""Checks that runtimes share, to apply a setting or to refuse it."""

from collections.abc import Sequence
from pathlib import Path
from typing import TypeVar

from yolo_eval.backends.devices import parse_devices
from yolo_eval.backends.options import ModelOptions
from yolo_eval.core.errors import InputError
from yolo_eval.core.settings import TRUST_CODE_VARIABLE

Tensor = TypeVar("Tensor")


def cuda_index(settings: ModelOptions, engine: str) -> int | None:
    """Return the index of the GPU that --device names, or None if it names the CPU or nothing."""
    device = parse_devices(settings.device)[0]
    if device == "mps":
        raise InputError(f"the {engine} engine does not take --device mps")
    return int(device.removeprefix("cuda:")) if device.startswith("cuda") else None


def named_gpu(device: str) -> str:
    """The first GPU that --device names, or else the machine's first."""
    return next((each for each in parse_devices(device) if each.startswith("cuda")), "cuda:0")


def require_cpu(settings: ModelOptions, engine: str, instead: str = "") -> None:
    if parse_devices(settings.device)[0] not in ("", "cpu"):
        raise InputError(f"the {engine} engine does not take --device {settings.device}{instead}")


def wants_half(settings: ModelOptions) -> bool:
    """Whether FP16 was asked for. --precision overrides --half."""
    return settings.precision == "fp16" if settings.precision else settings.half


def require_precision(settings: ModelOptions, engine: str, *possible: str) -> None:
    if settings.precision not in (None, *possible):
        fix = "; export it in float32" if settings.precision == "fp32" else ""
        raise InputError(
            f"the {engine} engine runs this model in {' or '.join(possible)}, not --precision {settings.precision}{fix}"
        )


def require_trust(settings: ModelOptions, file: Path, what: str) -> None:
    if settings.trusted_code is None:
        raise InputError(
            f"{file} is {what}, which holds code. "
            f"If you trust its author, pass --trust-code or set {TRUST_CODE_VARIABLE}=1"
        )


def only_input(inputs: Sequence[Tensor]) -> Tensor:
    if len(inputs) != 1:
        raise InputError(f"the model has {len(inputs)} inputs; export it with one, the image")
    return inputs[0]
