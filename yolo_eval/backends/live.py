"""A backend for a torch module in memory: the model of a training loop, or a fork's model under `--trust-code`."""

import copy
import dataclasses
import inspect
import itertools
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import torch

from yolo_eval.backends.feeding import fit_of
from yolo_eval.backends.kinds import KINDS
from yolo_eval.backends.live_rows import LiveRows, recognise_live_rows
from yolo_eval.backends.metadata import Metadata
from yolo_eval.backends.protocol import ENGINE_SETTINGS, ModelInfo
from yolo_eval.backends.torch_backend import TORCH_VERSIONS, WHOLE_BATCH, TorchBackend, without_tf32
from yolo_eval.core.class_names import parse_class_names
from yolo_eval.core.errors import InputError
from yolo_eval.core.settings import Kind
from yolo_eval.network.trusted import head_class_count, load_trusted_module
from yolo_eval.ops.arrays import to_host
from yolo_eval.ops.heads import DecodedRows, Prediction

CPU_IMAGES_PER_CALL = 2  # the activations of a whole batch would not fit the CPU's cache
FORK_PROBE_SIDE = 256  # larger than most boxes, which `row_evidence.has_corners` needs to tell corners from sizes
_RUNS = {"detect": "yolo_eval.run", "segment": "yolo_eval.segment.run", "classify": "yolo_eval.classify.run"}


class _Outputs(NamedTuple):
    kind: Kind
    for_loss: Any  # what YOLOv5's loss function takes; for a classifier, the logits
    rows: Any = None
    prototypes: torch.Tensor | None = None


def unwrapped(module: torch.nn.Module) -> torch.nn.Module:
    """Return the module inside a parallel wrapper, because the wrapper's `forward` would wait for the other ranks."""
    while isinstance(module, torch.nn.parallel.DistributedDataParallel | torch.nn.DataParallel):
        module = module.module
    return module


def device_of(module: torch.nn.Module) -> torch.device:
    return next(itertools.chain(module.parameters(), module.buffers(), [torch.empty(0)])).device


def names_of(module: torch.nn.Module) -> list[str] | None:
    names = getattr(module, "names", getattr(getattr(module, "module", None), "names", None))
    return None if names is None else listed_names(names)


def listed_names(names: Any) -> list[str]:
    """Read the `names` that a caller's model or data dictionary holds."""
    try:
        return parse_class_names(names)
    except ValueError as expected:
        raise InputError(f"`names` must be {expected}") from None


def padded_names(names: Sequence[str], count: int) -> list[str]:
    """Extend `names` to at least `count` entries. A class without a name is called by its index."""
    return [*names, *map(str, range(len(names), count))]


class LiveModel(TorchBackend):
    """Runs the caller's own module, or a copy if its dtype must change. `close` leaves the module as it was found."""

    def __init__(self, module: torch.nn.Module, kind: Kind, class_count: int, precision: str, augment: bool) -> None:
        names, module = names_of(module), unwrapped(module)
        stride = max(int(torch.as_tensor(getattr(module, "stride", 32)).max()), 32)
        info = ModelInfo(kind, class_count, names, "pt", "torch", str(device_of(module)), precision, stride)
        fit, options = fit_of(Metadata(), kind), frozenset({"precision"})
        info = dataclasses.replace(info, fit=fit, versions=TORCH_VERSIONS, options=options)
        super().__init__(info, KINDS[kind].imagenet_input)
        self.images_per_call = CPU_IMAGES_PER_CALL if self.device.type == "cpu" else WHOLE_BATCH
        if augment and not {"augment", "kwargs"} & inspect.signature(module.forward).parameters.keys():
            raise InputError("augment=True needs a model whose `forward` takes `augment`, as YOLOv5's does")
        self._options = {"augment": True} if augment else {}
        self._modes = [(part, part.training) for part in module.modules()]
        if any(weight.is_floating_point() and weight.dtype != self.dtype for weight in module.parameters()):
            module = _private_copy(module, self.dtype)
        self._module = module.eval()
        self._rows: LiveRows | None = None

    def infer(self, inputs: torch.Tensor) -> Prediction:
        outputs = _named_outputs(self._call(inputs), KINDS[self.info.kind].has_prototypes)
        if (kind := outputs.kind) != self.info.kind:
            raise InputError(f"the model's outputs are those of a model to {kind}: validate it with {_RUNS[kind]}")
        if outputs.rows is None:
            return Prediction(logits=self.for_nms(outputs.for_loss), for_loss=outputs.for_loss)
        self._rows = self._rows or _rows_of(self._module, outputs, inputs, self.info.class_count, self.info.names)
        prototypes = None if outputs.prototypes is None else self.for_nms(outputs.prototypes)
        return Prediction(
            [DecodedRows(self.for_nms(self._rows.read(outputs.rows)))], prototypes, for_loss=outputs.for_loss
        )

    def _call(self, inputs: torch.Tensor) -> Any:
        # Under inference_mode, a tensor that the module caches would break the next backward pass.
        with torch.no_grad():
            try:
                return self._module(inputs.contiguous(memory_format=self.memory_format), **self._options)
            except RuntimeError as error:
                # Channels-last input is faster, but `view` fails on it in some modules. Those get contiguous input.
                if self.memory_format == torch.contiguous_format or "view size is not compatible" not in str(error):
                    raise
        self.memory_format = torch.contiguous_format
        return self._call(inputs)

    def close(self) -> None:
        for part, training in self._modes:
            part.training = training


class _Fork(LiveModel):
    """A fork's module, which we loaded. Unlike a training loop's, it is moved to the device and runs without TF32."""

    def __init__(
        self, module: torch.nn.Module, kind: Kind, classes: int, precision: str, augment: bool, rows: LiveRows | None
    ) -> None:
        super().__init__(module, kind, classes, precision, augment)
        self._module, self._rows = self.placed(self._module), rows
        self.info = dataclasses.replace(self.info, options=ENGINE_SETTINGS)

    def infer(self, inputs: torch.Tensor) -> Prediction:
        with without_tf32:
            return super().infer(inputs)


def open_fork(path: Path, folder: Path, device: str, precision: str, augment: bool) -> LiveModel:
    """Open a checkpoint with the code in `folder`. The shapes of its outputs show what kind of model it is."""
    module = load_trusted_module(path, folder)
    side = max(2 * int(torch.as_tensor(module.stride).max()), FORK_PROBE_SIDE)
    blank = torch.zeros(1, 3, side, side)
    with torch.no_grad():
        outputs = _named_outputs(module(blank), expects_prototypes=True)
    kind = outputs.kind
    rows = None if outputs.rows is None else _rows_of(module, outputs, blank, None, names_of(module))
    class_count = rows.class_count if rows else outputs.for_loss.shape[-1]
    return _Fork(module.to(device), kind, class_count, precision, augment and KINDS[kind].mergeable, rows)


def _rows_of(
    module: torch.nn.Module,
    outputs: _Outputs,
    inputs: torch.Tensor,
    data_classes: int | None,
    names: Sequence[str] | None,
) -> LiveRows:
    stated = [count for count in (head_class_count(module), len(names or ())) if count]
    coefficients = 0 if outputs.prototypes is None else outputs.prototypes.shape[1]
    table = to_host(outputs.rows[0].float())
    return recognise_live_rows(table, (inputs.shape[2], inputs.shape[3]), coefficients, stated, data_classes)


def _named_outputs(output: Any, expects_prototypes: bool) -> _Outputs:
    """Sort out what `forward` returned, which also shows the kind of model.

    Rows followed by one feature map are ambiguous, because the map may be prototypes or the input of a custom
    detector's loss. `expects_prototypes` decides then.
    """
    outputs = output if isinstance(output, Sequence) else (output,)
    first, second = (*outputs, None, None)[:2]
    if not isinstance(first, torch.Tensor) or first.ndim not in (2, 3):
        raise InputError("in eval mode the model must return (B, N, 5 + classes) rows first, or (B, classes) logits")
    if first.ndim == 2:
        return _Outputs("classify", for_loss=first)
    if isinstance(second, torch.Tensor) and second.ndim == 4 and (len(outputs) == 3 or expects_prototypes):
        return _Outputs("segment", (outputs[2], second) if outputs[2:] else None, first, second)
    return _Outputs("detect", second, first)


def _private_copy(module: torch.nn.Module, dtype: torch.dtype) -> torch.nn.Module:
    """Make a deep copy in `dtype`. Activations that a training step left cannot be copied, and are shared."""
    attributes = (value for part in module.modules() for value in vars(part).values())
    ready = {id(value): value for value in attributes if isinstance(value, torch.Tensor) and not value.is_leaf}
    for weight in module.parameters():  # converting them here saves first copying them in the old dtype
        if type(weight) is torch.nn.Parameter and weight.is_floating_point():
            ready[id(weight)] = torch.nn.Parameter(weight.detach().to(dtype, copy=True), requires_grad=False)
    return copy.deepcopy(module, ready).to(dtype)
