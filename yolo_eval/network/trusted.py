"""Loads a checkpoint with the code that trained it, for `--trust-code`. This runs any code that the file names."""

import inspect
import pathlib
import pickle
import sys
import types
from pathlib import Path
from typing import Any

import torch
from torch import nn

from yolo_eval.core.errors import InputError
from yolo_eval.core.settings import TRUST_CODE_VARIABLE
from yolo_eval.network.load import class_names


def _pickle_for(folder: Path) -> Any:
    """Make the replacement for the `pickle` module that `torch.load` accepts."""

    class Unpickler(pickle.Unpickler):
        def find_class(self, module: str, name: str) -> Any:
            # A checkpoint holds paths, whose classes cannot be instantiated on another operating system.
            if module.startswith("pathlib") and name in ("PosixPath", "WindowsPath"):
                return getattr(pathlib, f"Pure{name}")
            found = super().find_class(module, name)
            source = folder / f"{module.replace('.', '/')}.py"
            if source.is_file() and not source.samefile(inspect.getfile(sys.modules[module])):
                raise ImportError(f"this process has already imported another `{module}`")
            return found

    return types.SimpleNamespace(__name__="pickle", Unpickler=Unpickler, load=pickle.load)


def load_trusted_module(path: Path, folder: Path) -> nn.Module:
    """Load the checkpoint's module with its code from `folder`, in float32 and eval mode on the CPU.

    The module has `stride` as a tensor and `names` as a list.
    """
    if not folder.is_dir():
        raise InputError(f"--trust-code needs the folder of the code that trained the model; {folder} is not a folder.")
    sys.path.insert(0, entry := str(folder.resolve()))
    try:
        saved = torch.load(path, map_location="cpu", pickle_module=_pickle_for(folder), weights_only=False)
    except Exception as error:  # the fork's code may raise anything
        raise InputError(
            f"The code in {folder} cannot load {path}: {type(error).__name__}: {error}. Give --trust-code or "
            f"{TRUST_CODE_VARIABLE} the folder of the code that trained the model, and install what that code needs."
        ) from error
    finally:
        sys.path.remove(entry)
    if isinstance(saved, dict):
        saved = saved.get("ema") if saved.get("ema") is not None else saved.get("model")
    if not isinstance(saved, nn.Module):
        raise InputError(f"{path} holds no model. Use the best.pt or last.pt that training wrote.")
    model: Any = saved.module if isinstance(saved, nn.DataParallel) else saved
    model.float().eval().requires_grad_(False)
    for module in model.modules():
        _modernise(module)
    model.stride = torch.as_tensor(getattr(model, "stride", [32]), dtype=torch.float32).reshape(-1)
    names = getattr(model, "names", ())
    model.names = class_names(names if isinstance(names, dict) else list(names), head_class_count(model) or len(names))
    return model


def anchors_of(model: Any) -> list[Any]:
    """Return the head's (levels, anchors, 2) anchors in pixels, or an empty list. The head stores them in cells."""
    for module in reversed(list(model.modules())):
        anchors, strides = getattr(module, "anchors", None), getattr(module, "stride", None)
        if isinstance(anchors, torch.Tensor) and anchors.ndim == 3:
            strides = torch.as_tensor(model.stride if strides is None else strides).reshape(-1, 1, 1)
            if len(strides) != len(anchors):
                raise InputError(f"its head has anchors for {len(anchors)} levels, but {len(strides)} strides")
            return (anchors.float() * strides).tolist()
    return []


def head_class_count(model: Any) -> int | None:
    """Return the head's class count, because the model's own `nc` is missing or out of date in some checkpoints."""
    counts = [module.nc for module in model.modules() if isinstance(getattr(module, "nc", None), int)]
    return counts[-1] if counts else None


def _modernise(module: Any) -> None:
    """Supply what an older torch did not store, and drop the head's cached grids, which may be in float16."""
    if isinstance(module, nn.Upsample):
        vars(module).setdefault("recompute_scale_factor", None)
    if isinstance(getattr(module, "grid", None), list):
        module.grid = [torch.zeros(1) for _ in module.grid]
        vars(module).setdefault("inplace", True)
