"""A very narrow detector whose modules carry the names and attributes that a YOLOv5 checkpoint stores."""

import copy
import sys
from collections.abc import Sequence
from pathlib import Path
from types import ModuleType
from unittest import mock

import torch
from torch import Tensor, nn

from yolo_eval.core.files import replacing

STRIDES = (8, 16, 32)
ANCHOR_SIDES = ((12, 18, 26), (36, 50, 68), (90, 120, 160))  # square anchors, in pixels, per level


class Conv(nn.Module):
    __module__ = "models.common"

    def __init__(self, inputs: int, outputs: int, kernel: int = 1, stride: int = 1) -> None:
        super().__init__()
        self.conv = nn.Conv2d(inputs, outputs, kernel, stride, (kernel - 1) // 2, bias=False)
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

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.cv1, self.cv2 = Conv(channels, channels // 2), Conv(2 * channels, channels)
        self.m = nn.MaxPool2d(3, 1, 1)

    def forward(self, features: Tensor) -> Tensor:
        pooled = [self.cv1(features)]
        for _ in range(3):
            pooled.append(self.m(pooled[-1]))
        return self.cv2(torch.cat(pooled, 1))


class Concat(nn.Module):
    __module__ = "models.common"

    def __init__(self) -> None:
        super().__init__()
        self.d = 1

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
        self.m = nn.ModuleList(nn.Conv2d(channels, self.na * self.no, 1) for channels in inputs)
        for convolution in self.m:
            convolution.bias.data.view(self.na, self.no)[:, 4] = -4  # most cells hold nothing
        # YOLOv5 expects to find its caches here.
        self.grid, self.anchor_grid = ([torch.empty(0) for _ in STRIDES] for _ in range(2))
        self.inplace = True

    def forward(self, levels: list[Tensor]) -> list[Tensor]:
        outputs = [convolution(level) for convolution, level in zip(self.m, levels, strict=True)]
        return [output.unflatten(1, (self.na, self.no)).permute(0, 1, 3, 4, 2) for output in outputs]


class DetectionModel(nn.Module):
    __module__ = "models.yolo"

    def __init__(self, names: Sequence[str]) -> None:
        super().__init__()
        layers: list[tuple[int | list[int], nn.Module]] = [
            (-1, Conv(3, 8, 6, 2)),
            (-1, Conv(8, 16, 3, 2)),
            (-1, Conv(16, 32, 3, 2)),
            (-1, C3(32, 32)),
            (-1, Conv(32, 48, 3, 2)),
            (-1, C3(48, 48)),
            (-1, Conv(48, 64, 3, 2)),
            (-1, C3(64, 64)),
            (-1, SPPF(64)),
            (-1, nn.Upsample(scale_factor=2.0)),
            ([-1, 5], Concat()),
            (-1, C3(112, 48)),
            (-1, nn.Upsample(scale_factor=2.0)),
            ([-1, 3], Concat()),
            (-1, C3(80, 32)),
            (11, Conv(48, 48, 3, 2)),
            ([-1, 8], Concat()),
            (-1, C3(112, 64)),
            ([14, 11, 17], Detect(len(names), (32, 48, 64))),
        ]
        for index, (source, layer) in enumerate(layers):
            vars(layer).update(i=index, f=source, type=f"{type(layer).__module__}.{type(layer).__name__}")
        self.model = nn.Sequential(*(layer for _, layer in layers))
        self.save = list(range(len(layers)))  # the outputs that YOLOv5 keeps for later layers
        self.names, self.nc = dict(enumerate(names)), len(names)
        self.stride = torch.tensor(STRIDES, dtype=torch.float32)
        self.yaml, self.inplace = {"nc": self.nc, "ch": 3}, True

    def forward(self, images: Tensor) -> list[Tensor]:
        outputs = [self.model[0](images)]
        for layer in self.model[1:]:
            outputs.append(layer(outputs[layer.f] if isinstance(layer.f, int) else [outputs[at] for at in layer.f]))
        return outputs[-1]


def save_checkpoint(model: DetectionModel, path: Path) -> None:
    """Write `model` as YOLOv5 does: a float16 module tree, pickled under YOLOv5's class paths."""
    stored = copy.deepcopy(model).eval().requires_grad_(False).to(torch.float16, memory_format=torch.contiguous_format)
    # Pickle checks that each class can be imported by the path that it claims.
    this_module = sys.modules[__name__]
    aliases = {"models": ModuleType("models"), "models.common": this_module, "models.yolo": this_module}
    with mock.patch.dict(sys.modules, aliases), replacing(path) as partial, partial.open("wb") as file:
        torch.save({"epoch": -1, "best_fitness": None, "model": stored, "ema": None, "optimizer": None}, file)
