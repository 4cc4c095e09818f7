"""The settings that every runtime has to honour or refuse."""

from collections.abc import Sequence
from typing import TypeVar

from yolo_eval.core.errors import InputError
from yolo_eval.core.settings import Settings

Tensor = TypeVar("Tensor")


def cuda_index(settings: Settings, engine: str) -> int | None:
    """The GPU that --device names; None for the CPU, or for no choice."""
    device = settings.device.strip().lower()
    if device in ("", "cpu"):
        return None
    index = "0" if device == "cuda" else device.removeprefix("cuda:")
    if not index.isdecimal():
        raise InputError(f"the {engine} engine takes --device cpu or one CUDA device, not {settings.device!r}")
    return int(index)


def require_cpu(settings: Settings, engine: str, instead: str = "") -> None:
    if settings.device.strip().lower() not in ("", "cpu"):
        raise InputError(f"the {engine} engine does not take --device {settings.device}{instead}")


def require_precision(settings: Settings, engine: str, *possible: str) -> None:
    if settings.precision not in (None, *possible):
        raise InputError(
            f"the {engine} engine runs this model in {' or '.join(possible)}, not --precision {settings.precision}"
        )


def only_input(inputs: Sequence[Tensor]) -> Tensor:
    if len(inputs) != 1:
        raise InputError(f"the model has {len(inputs)} inputs; export it with one, the image")
    return inputs[0]
