"""A stored torch module, and the account of which of its parts the graph has used."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any, NoReturn

import numpy as np

from yolo_eval.core.errors import InputError
from yolo_eval.core.records import Floats
from yolo_eval.network.graph import Pair
from yolo_eval.network.inert import Record
from yolo_eval.network.tensors import Tensor

# Shared modules and tensors count once for each use, so a small file cannot describe a huge network.
MAX_MODULES = 20_000  # yolov5x6 has about 750
MAX_DEPTH = 32
MAX_WEIGHTS = 500_000_000  # yolov5x6 has 141 million; ONNX holds 2 GiB
MAX_SETTING = 4096  # of a stride, a padding, a pool's size and the like

_YOLO_FILES = ("models.common", "models.yolo", "models.experimental", "utils.activations")
# Counters, caches that follow from the anchors, and what training and the `thop` profiler leave behind.
_NOT_WEIGHTS = frozenset(
    {"num_batches_tracked", "grid", "anchor_grid", "stride", "class_weights", "total_ops", "total_params"}
)


class UnknownBlockError(InputError):
    """The model has a part that only its own code can run."""


class Budget:
    """What one network has taken so far."""

    modules = 0
    weights = 0


class Module:
    """A module's settings, children and tensors. `name` is its place in the model, such as `model.2.cv1`."""

    def __init__(self, record: Any, name: str, budget: Budget, depth: int = 0) -> None:
        budget.modules += 1
        if budget.modules > MAX_MODULES or depth > MAX_DEPTH:
            raise InputError(f"its model exceeds the limit of {MAX_MODULES:,} modules, nested {MAX_DEPTH} deep.")
        if not is_module(record):
            raise ValueError(f"{name} is not a torch module")
        self.name, self.path = name, record.path[:200]
        self.settings: dict[Any, Any] = record.state
        self._budget, self._depth = budget, depth
        self._children: dict[str, Module] = {}
        self._read: set[str] = set()

    @property
    def block(self) -> str:
        """The class as `nn.Conv2d` for torch's, `C3` for YOLOv5's, and its full path for any other."""
        file, _, name = self.path.rpartition(".")
        if file.startswith("torch.nn.modules."):
            return f"nn.{name}"
        return name if file.removeprefix("yolov5.") in _YOLO_FILES else self.path

    def __contains__(self, key: str) -> bool:
        return self.settings["_modules"].get(key) is not None

    def __getitem__(self, key: str) -> Module:
        if key not in self:
            self.refuse(f"without its `{key[:100]}`")
        if key not in self._children:
            name = f"{self.name}.{key[:100]}".removeprefix(".")
            self._children[key] = Module(self.settings["_modules"][key], name, self._budget, self._depth + 1)
        return self._children[key]

    def __iter__(self) -> Iterator[Module]:
        return (self[key] for key in self.settings["_modules"])

    def optional_tensor(self, key: str) -> Floats | None:
        """A parameter or buffer in float32."""
        tensor = self.settings["_parameters"].get(key) or self.settings["_buffers"].get(key)
        if tensor is None:
            return None
        if not isinstance(tensor, Tensor):
            self.refuse(f"whose `{key}` is not a plain tensor")
        self._read.add(key)
        self._budget.weights += math.prod(tensor.shape)
        if self._budget.weights > MAX_WEIGHTS:
            raise InputError(f"its model exceeds the limit of {MAX_WEIGHTS:,} weights.")
        return tensor.values()

    def tensor(self, key: str, dimensions: int = 1) -> Floats:
        values = self.optional_tensor(key)
        if values is None or values.ndim != dimensions:
            self.refuse(f"without a {dimensions}-dimensional `{key}`")
        return values

    def integers(self, key: str, count: int, least: int = 1, most: int = MAX_SETTING) -> tuple[int, ...]:
        """A setting that torch takes as one number or as `count` of them."""
        value = self.settings.get(key)
        values = value if isinstance(value, list | tuple) else [value] * count
        if len(values) != count or not all(
            type(v) in (int, float) and least <= v <= most and v % 1 == 0 for v in values
        ):
            self.refuse(f"with an unsupported `{key}`")
        return tuple(map(int, values))

    def pair(self, key: str, least: int = 1) -> Pair:
        vertical, horizontal = self.integers(key, 2, least)
        return vertical, horizontal

    def integer(self, key: str, most: int = MAX_SETTING) -> int:
        return self.integers(key, 1, most=most)[0]

    def number(self, key: str) -> float:
        value = self.settings.get(key)
        if not (isinstance(value, int | float) and np.isfinite(np.float32(value))):
            self.refuse(f"with an unsupported `{key}`")
        return float(value)

    def require(self, **settings: Any) -> None:
        """Refuse other values of these settings. Older torch versions lack some, and act as their defaults do."""
        for key, expected in settings.items():
            if self.settings.get(key, expected) not in (expected, (expected, expected)):
                self.refuse(f"with an unsupported `{key}`")

    def refuse(self, how: str = "") -> NoReturn:
        raise UnknownBlockError(f"{self.name or 'the model'} is a {self.path} {how or 'block, unknown to YOLOv5'}.")

    def check_all_used(self) -> None:
        """Refuse a known block that a fork has added to: leaving a part out would give a wrong score."""
        tensors = {**self.settings["_parameters"], **self.settings["_buffers"]}
        tensors.update((key, value) for key, value in self.settings.items() if isinstance(value, Tensor))
        unused = [key for key, value in tensors.items() if value is not None and key not in _NOT_WEIGHTS | self._read]
        unused += [key for key in self.settings["_modules"] if key in self and key not in self._children]
        if unused:
            self.refuse(f"with an extra `{unused[0][:100]}`")
        for kind in ("_forward_hooks", "_forward_pre_hooks"):
            if not all(getattr(hook, "path", "").startswith("thop.") for hook in self.settings.get(kind, {}).values()):
                self.refuse("with a forward hook")
        for child in self._children.values():
            child.check_all_used()


def is_module(value: Any) -> bool:
    parts = ("_modules", "_parameters", "_buffers")
    state = value.state if isinstance(value, Record) else None
    return isinstance(state, dict) and all(isinstance(state.get(part), dict) for part in parts)
