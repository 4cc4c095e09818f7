"""A caller's own torch module: the model of a training loop, or a fork's under `--trust-code`."""

import copy
import dataclasses
import inspect
import itertools
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch

from yolo_eval.backends.feeding import fit_of
from yolo_eval.backends.kinds import KINDS
from yolo_eval.backends.live_rows import LiveRows, recognise_live_rows
from yolo_eval.backends.metadata import Metadata
from yolo_eval.backends.protocol import ENGINE_SETTINGS, ModelInfo
from yolo_eval.backends.torch_backend import TORCH_VERSIONS, WHOLE_BATCH, TorchBackend, without_tf32
from yolo_eval.core.errors import InputError
from yolo_eval.core.settings import Kind
from yolo_eval.network.trusted import head_class_count, load_trusted_module
from yolo_eval.ops.arrays import to_host
from yolo_eval.ops.heads import DecodedRows, Prediction

CPU_IMAGES_PER_CALL = 2  # a whole batch's activations would fall out of the cache and into page faults
FORK_PROBE_SIDE = 256  # larger than most boxes, or their corners would not move with their cells
_RUNS = {"detect": "yolo_eval.run", "segment": "yolo_eval.segment.run", "classify": "yolo_eval.classify.run"}


def unwrapped(module: torch.nn.Module) -> torch.nn.Module:
    """The module inside a parallel wrapper, whose own `forward` would wait for the other ranks."""
    while isinstance(module, torch.nn.parallel.DistributedDataParallel | torch.nn.DataParallel):
        module = module.module
    return module


def device_of(module: torch.nn.Module) -> torch.device:
    return next(itertools.chain(module.parameters(), module.buffers(), [torch.empty(0)])).device


def names_of(module: torch.nn.Module) -> list[str] | None:
    names = getattr(module, "names", getattr(getattr(module, "module", None), "names", None))
    return None if names is None else listed_names(names)


def listed_names(names: Iterable[Any]) -> list[str]:
    """Class names from a list, an array, or a mapping by index in any order."""
    return [
        str(name) for name in ((names[key] for key in sorted(names, key=int)) if isinstance(names, Mapping) else names)
    ]


def padded_names(names: Sequence[str], count: int) -> list[str]:
    """At least `count` names; a class without one goes by its index."""
    return [*names, *map(str, range(len(names), count))]


class LiveModel(TorchBackend):
    """Calls the module itself unless its dtype must change, and on `close` leaves it as it was found."""

    def __init__(self, module: torch.nn.Module, kind: Kind, class_count: int, precision: str, augment: bool) -> None:
        names, module = names_of(module), unwrapped(module)
        stride = max(int(torch.as_tensor(getattr(module, "stride", 32)).max()), 32)
        fit = fit_of(Metadata(), kind)
        device = str(device_of(module))
        super().__init__(
            ModelInfo(
                kind,
                class_count,
                names,
                "pt",
                "torch",
                device,
                precision,
                stride,
                None,
                fit,
                TORCH_VERSIONS,
                options=frozenset({"precision"}),
            )
        )
        self.images_per_call = CPU_IMAGES_PER_CALL if self.device.type == "cpu" else WHOLE_BATCH
        if augment and not {"augment", "kwargs"} & inspect.signature(module.forward).parameters.keys():
            raise InputError("augment=True needs a model whose `forward` takes `augment`, as YOLOv5's does")
        self._options = {"augment": True} if augment else {}
        self._modes = [(part, part.training) for part in module.modules()]
        if any(weight.is_floating_point() and weight.dtype != self.dtype for weight in module.parameters()):
            module = _private_copy(module).to(self.dtype)
        self._module = module.eval()
        self._rows: LiveRows | None = None

    def infer(self, inputs: torch.Tensor) -> Prediction:
        first, *rest = outputs = _as_sequence(self._call(inputs))
        if (kind := _kind_of(outputs, self.info.kind)) != self.info.kind:
            raise InputError(f"the model's outputs are those of a model to {kind}: validate it with {_RUNS[kind]}")
        if self.info.kind == "classify":
            return Prediction(logits=self.for_nms(first), for_loss=first)
        self._rows = self._rows or _rows_of(self._module, outputs, kind, inputs, self.info.class_count, self.info.names)
        heads = [DecodedRows(self.for_nms(self._rows.read(first)))]
        if self.info.kind == "segment":
            return Prediction(heads, self.for_nms(rest[0]), for_loss=(rest[1], rest[0]) if rest[1:] else None)
        return Prediction(heads, for_loss=rest[0] if rest else None)

    def _call(self, inputs: torch.Tensor) -> Any:
        # Not inference_mode: a tensor that the module cached under it would break the next backward pass.
        with torch.no_grad():
            try:
                return self._module(inputs.contiguous(memory_format=self.memory_format), **self._options)
            except RuntimeError as error:
                # Channels-last input makes the convolutions faster, but a module may `view` what needs the usual order.
                if self.memory_format == torch.contiguous_format or "view size is not compatible" not in str(error):
                    raise
        self.memory_format = torch.contiguous_format
        return self._call(inputs)

    def close(self) -> None:
        for part, training in self._modes:
            part.training = training


class _Fork(LiveModel):
    """A module that is ours to set up, unlike a training's, whose arithmetic is the caller's choice."""

    def __init__(
        self, module: torch.nn.Module, kind: Kind, classes: int, precision: str, augment: bool, rows: LiveRows | None
    ) -> None:
        super().__init__(module, kind, classes, precision, augment)
        self._module, self._rows = self.placed(self._module), rows
        self.info = dataclasses.replace(self.info, options=ENGINE_SETTINGS)

    def infer(self, inputs: torch.Tensor) -> Prediction:
        with without_tf32():
            return super().infer(inputs)


def open_fork(path: Path, folder: Path, device: str, precision: str, augment: bool) -> LiveModel:
    """A checkpoint run by the code in `folder`. The shapes of its outputs tell what kind of model it is."""
    module = load_trusted_module(path, folder)
    side = max(2 * int(torch.as_tensor(module.stride).max()), FORK_PROBE_SIDE)
    blank = torch.zeros(1, 3, side, side)
    with torch.no_grad():
        outputs = _as_sequence(module(blank))
    kind = _kind_of(outputs, "segment")
    rows = None if kind == "classify" else _rows_of(module, outputs, kind, blank, None, names_of(module))
    class_count = rows.class_count if rows else outputs[0].shape[-1]
    return _Fork(module.to(device), kind, class_count, precision, augment and KINDS[kind].mergeable, rows)


def _rows_of(
    module: torch.nn.Module,
    outputs: Sequence[Any],
    kind: Kind,
    inputs: torch.Tensor,
    data_classes: int | None,
    names: Sequence[str] | None,
) -> LiveRows:
    stated = [count for count in (head_class_count(module), len(names or ())) if count]
    coefficients = outputs[1].shape[1] if kind == "segment" else 0
    table = to_host(outputs[0][0].float())
    return recognise_live_rows(table, (inputs.shape[2], inputs.shape[3]), coefficients, stated, data_classes)


def _kind_of(outputs: Sequence[Any], likeliest: Kind) -> Kind:
    """Rows with just one map are ambiguous: it may be prototypes, or what a custom detector's loss takes."""
    first, second = (*outputs, None)[:2]
    if not isinstance(first, torch.Tensor) or first.ndim not in (2, 3):
        raise InputError("in eval mode the model must return (B, N, 5 + classes) rows first, or (B, classes) logits")
    if first.ndim == 2:
        return "classify"
    has_map = isinstance(second, torch.Tensor) and second.ndim == 4
    return "segment" if has_map and (len(outputs) == 3 or likeliest == "segment") else "detect"


def _as_sequence(output: Any) -> Sequence[Any]:
    return output if isinstance(output, Sequence) else (output,)


def _private_copy(module: torch.nn.Module) -> torch.nn.Module:
    """A deep copy that shares the activations which a training step left on the module: those cannot be copied."""
    attributes = (value for part in module.modules() for value in vars(part).values())
    leftovers = {id(value): value for value in attributes if isinstance(value, torch.Tensor) and not value.is_leaf}
    return copy.deepcopy(module, leftovers)
