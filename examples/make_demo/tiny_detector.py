"""A very narrow detector whose modules carry the names and attributes that a YOLOv5 checkpoint stores."""

import copy
import sys
from collections.abc import Sequence
from pathlib import Path
from types import ModuleType
from typing import Any
from unittest import mock

import torch
from torch import Tensor, nn

from yolo_eval.core.files import replacing

STRIDES = (8, 16, 32)
ANCHOR_SIDES = ((12, 18, 26), (36, 50, 68), (90, 120, 160))  # square anchors, in pixels, per level
# Rows of (from, repeats, block, arguments). A checkpoint stores them so that YOLOv5 can train on from it.
BACKBONE: list[list[Any]] = [
    [-1, 1, "Conv", [8, 6, 2, 2]],
    [-1, 1, "Conv", [16, 3, 2]],
    [-1, 1, "Conv", [32, 3, 2]],
    [-1, 1, "C3", [32]],
    [-1, 1, "Conv", [48, 3, 2]],
    [-1, 1, "C3", [48]],
    [-1, 1, "Conv", [64, 3, 2]],
    [-1, 1, "C3", [64]],
    [-1, 1, "SPPF", [64, 3]],
]
HEAD: list[list[Any]] = [
    [-1, 1, "nn.Upsample", [None, 2, "nearest"]],
    [[-1, 5], 1, "Concat", [1]],
    [-1, 1, "C3", [48]],
    [-1, 1, "nn.Upsample", [None, 2, "nearest"]],
    [[-1, 3], 1, "Concat", [1]],
    [-1, 1, "C3", [32]],
    [11, 1, "Conv", [48, 3, 2]],
    [[-1, 8], 1, "Concat", [1]],
    [-1, 1, "C3", [64]],
    [[14, 11, 17], 1, "Detect", ["nc", "anchors"]],
]


class Conv(nn.Module):
    __module__ = "models.common"

    def __init__(self, inputs: int, outputs: int, kernel: int = 1, stride: int = 1, padding: int | None = None) -> None:
        super().__init__()
        self.conv = nn.Conv2d(inputs, outputs, kernel, stride, padding or kernel // 2, bias=False)
        self.bn = nn.BatchNorm2d(outputs, eps=0.001, momentum=0.03)
        self.act = nn.SiLU()

    def forward(self, features: Tensor) -> Tensor:
        return self.act(self.bn(self.conv(features)))


class Bottleneck(nn.Module):
    __module__ = "models.common"

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.cv1, self.cv2 = Conv(channels, channels), Conv(channels, channels, 3)
        self.add = True

    def forward(self, features: Tensor) -> Tensor:
        return features + self.cv2(self.cv1(features))


class C3(nn.Module):
    __module__ = "models.common"

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.cv1, self.cv2 = Conv(inputs, outputs // 2), Conv(inputs, outputs // 2)
        self.cv3 = Conv(outputs, outputs)
        self.m = nn.Sequential(Bottleneck(outputs // 2))

    def forward(self, features: Tensor) -> Tensor:
        return self.cv3(torch.cat([self.m(self.cv1(features)), self.cv2(features)], 1))


class SPPF(nn.Module):
    __module__ = "models.common"

    def __init__(self, inputs: int, outputs: int, kernel: int) -> None:
        super().__init__()
        self.cv1, self.cv2 = Conv(inputs, inputs // 2), Conv(2 * inputs, outputs)
        self.m = nn.MaxPool2d(kernel, 1, kernel // 2)

    def forward(self, features: Tensor) -> Tensor:
        pooled = [self.cv1(features)]
        for _ in range(3):
            pooled.append(self.m(pooled[-1]))
        return self.cv2(torch.cat(pooled, 1))


class Concat(nn.Module):
    __module__ = "models.common"

    def __init__(self, axis: int) -> None:
        super().__init__()
        self.d = axis

    def forward(self, parts: list[Tensor]) -> Tensor:
        return torch.cat(parts, self.d)


class Detect(nn.Module):
    """Returns each level undecoded, (B, anchors, ny, nx, 5 + classes), which is all that training needs."""

    __module__ = "models.yolo"

    def __init__(self, class_count: int, inputs: Sequence[int]) -> None:
        super().__init__()
        self.nc, self.no, self.nl, self.na = class_count, 5 + class_count, len(STRIDES), len(ANCHOR_SIDES[0])
        self.stride = torch.tensor(STRIDES, dtype=torch.float32)
        self.register_buffer("anchors", (torch.tensor(ANCHOR_SIDES) / self.stride[:, None])[..., None].repeat(1, 1, 2))
        convolutions: list[Any] = [nn.Conv2d(channels, self.na * self.no, 1) for channels in inputs]
        self.m = nn.ModuleList(convolutions)
        for convolution in convolutions:
            convolution.bias.data.view(self.na, self.no)[:, 4] = -4  # most cells hold nothing
        # YOLOv5 expects to find its caches here.
        self.grid, self.anchor_grid = ([torch.empty(0) for _ in STRIDES] for _ in range(2))
        self.inplace = True

    def forward(self, levels: list[Tensor]) -> list[Tensor]:
        outputs = [convolution(level) for convolution, level in zip(self.m, levels, strict=True)]
        return [output.unflatten(1, (self.na, self.no)).permute(0, 1, 3, 4, 2) for output in outputs]


def _make_layer(block: str, inputs: list[int], arguments: list[Any], class_count: int) -> nn.Module:
    match block:
        case "Detect":
            return Detect(class_count, inputs)
        case "Concat":
            return Concat(*arguments)
        case "nn.Upsample":
            return nn.Upsample(*arguments)
    return {"Conv": Conv, "C3": C3, "SPPF": SPPF}[block](*inputs, *arguments)


class DetectionModel(nn.Module):
    __module__ = "models.yolo"

    def __init__(self, names: Sequence[str]) -> None:
        super().__init__()
        layers: list[nn.Module] = []
        channels: list[int] = []
        for index, (source, _, block, arguments) in enumerate([*BACKBONE, *HEAD]):
            inputs = [channels[at] if channels else 3 for at in ([source] if isinstance(source, int) else source)]
            layer = _make_layer(block, inputs, arguments, len(names))
            vars(layer).update(i=index, f=source, type=f"{type(layer).__module__}.{type(layer).__name__}")
            layers.append(layer)
            channels.append(arguments[0] if block in ("Conv", "C3", "SPPF") else sum(inputs))
        self.model = nn.Sequential(*layers)
        self.save = list(range(len(layers)))  # the outputs that YOLOv5 keeps for later layers
        self.names, self.nc, self.inplace = dict(enumerate(names)), len(names), True
        self.stride = torch.tensor(STRIDES, dtype=torch.float32)
        anchors = [[side for side in level for _ in "wh"] for level in ANCHOR_SIDES]
        self.yaml = {"nc": self.nc, "ch": 3, "depth_multiple": 1.0, "width_multiple": 1.0, "anchors": anchors}
        self.yaml |= {"backbone": BACKBONE, "head": HEAD}

    def forward(self, images: Tensor) -> list[Tensor]:
        outputs = [self.model[0](images)]
        for layer, (source, *_) in zip(self.model[1:], [*BACKBONE[1:], *HEAD], strict=True):
            outputs.append(layer(outputs[source] if isinstance(source, int) else [outputs[at] for at in source]))
        return outputs[-1]


def save_checkpoint(model: DetectionModel, path: Path) -> None:
    """Write `model` as YOLOv5 does: a float16 module tree, pickled under YOLOv5's class paths."""
    stored = copy.deepcopy(model).eval().requires_grad_(False).half().to(memory_format=torch.contiguous_format)
    # Pickle checks that each class can be imported by the path that it claims.
    this_module = sys.modules[__name__]
    aliases = {"models": ModuleType("models"), "models.common": this_module, "models.yolo": this_module}
    with mock.patch.dict(sys.modules, aliases), replacing(path) as partial, partial.open("wb") as file:
        torch.save({"epoch": -1, "best_fitness": None, "model": stored, "ema": None, "optimizer": None}, file)
