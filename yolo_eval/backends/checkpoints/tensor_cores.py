"""Float32 convolutions on the tensor cores of a data centre's GPU, without TF32's loss of precision."""

import math
from typing import Any

import torch
from torch import Tensor, nn

from yolo_eval.network import graph as ops

# The A100, H100 and B200 multiply TF32 seven or more times as fast as float32. Other GPUs would lose by this.
_FAST_TF32 = ((8, 0), (9, 0), (10, 0))
_TF32_BITS = -(1 << 13)  # the sign, the exponent and the first 10 bits of a float32's mantissa
LEAST_PRODUCTS = 256  # for each output; with fewer, the extra passes over memory cost more than they save


def use_tensor_cores(graph: ops.Graph, module: Any, device: torch.device) -> None:
    """Replace the convolutions of `graph`'s float32 `module` that gain by it."""
    if not torch.version.cuda or torch.cuda.get_device_capability(device) not in _FAST_TF32:
        return
    for index, (_, operation, _) in enumerate(graph.nodes):
        if isinstance(operation, ops.Conv) and math.prod(operation.weight.shape[1:]) >= LEAST_PRODUCTS:
            module.steps[index] = SplitConv(operation, module.steps[index].weight, module.steps[index].bias)


class SplitConv(nn.Module):
    """Sums three TF32 convolutions of the factors' high and low bits. A fourth, low by low, would add nothing."""

    def __init__(self, conv: ops.Conv, weight: Tensor, bias: Tensor | None) -> None:
        super().__init__()
        self._window = conv.padding, conv.stride, conv.dilation, conv.groups
        self._weights, self._bias = split(weight), None if bias is None else bias.view(-1, 1, 1)

    def forward(self, x: Tensor) -> Tensor:
        (high, low), (high_weight, low_weight) = split(x), self._weights
        total = self._in_tf32(low, high_weight).add_(self._in_tf32(high, low_weight))
        total += self._in_tf32(high, high_weight)
        return total if self._bias is None else total.add_(self._bias)

    def _in_tf32(self, x: Tensor, weight: Tensor) -> Tensor:
        return torch.cudnn_convolution(x, weight, *self._window, benchmark=False, deterministic=False, allow_tf32=True)


def split(values: Tensor) -> tuple[Tensor, Tensor]:
    """What TF32 holds exactly of float32 `values`, and the rest."""
    high = (values.view(torch.int32) & _TF32_BITS).view(torch.float32)
    return high, values - high
