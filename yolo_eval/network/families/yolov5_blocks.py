"""YOLOv5's blocks, each described once in primitive operations.

In every block's function, `b` is the builder, `m` is the stored module, and `x` is the name of the input tensor.
"""

from collections.abc import Callable

import numpy as np

from yolo_eval.network import graph as ops
from yolo_eval.network.families.builder import Block, Builder
from yolo_eval.network.families.layers import NORMS, convolution, pointwise, with_norm
from yolo_eval.network.modules import Module

MAX_GAIN = 8  # of Contract and Expand


def folded(m: Module) -> ops.Conv:
    """The convolution of a `Conv` block, with its batch norm if it has one."""
    if m["conv"].block != "nn.Conv2d":
        m["conv"].refuse()
    conv = convolution(m["conv"])
    return with_norm(conv, m["bn"]) if "bn" in m and m["bn"].block in NORMS else conv


def _conv(b: Builder, m: Module, x: str, adapt: Callable[[ops.Conv], ops.Conv] = lambda conv: conv) -> str:
    x = b.emit(m["conv"].name, adapt(folded(m)), x)
    if "bn" in m and m["bn"].block not in NORMS:
        x = b.run(x, m["bn"])
    return b.run(x, m["act"])


def _focus(b: Builder, m: Module, x: str) -> str:
    """Focus convolves the stacked pixels of each 2x2 block. That is one convolution of twice the size and stride."""

    def interleave(conv: ops.Conv) -> ops.Conv:
        m["conv"]["conv"].require(groups=1, dilation=1)
        outputs, _, height, width = conv.weight.shape
        phases = conv.weight.reshape(outputs, 2, 2, -1, height, width)  # the column's offset, then the row's
        weight = phases.transpose(0, 3, 4, 2, 5, 1).reshape(outputs, -1, 2 * height, 2 * width)
        (down, across), (top, left) = conv.stride, conv.padding
        return ops.Conv(weight, conv.bias, (2 * down, 2 * across), (2 * top, 2 * left))

    if m["conv"].block != "Conv":
        m["conv"].refuse()
    return _conv(b, m["conv"], x, interleave)


def _bottleneck(b: Builder, m: Module, x: str) -> str:
    return b.residual(m, x, m["cv1"], m["cv2"], add=m.flag("add"))


def _c3(b: Builder, m: Module, x: str) -> str:
    return b.run(b.cat(m, b.run(x, m["cv1"], m["m"]), b.run(x, m["cv2"])), m["cv3"])


def _bottleneck_csp(b: Builder, m: Module, x: str) -> str:
    joined = b.cat(m, b.run(x, m["cv1"], m["m"], m["cv3"]), b.run(x, m["cv2"]))
    return b.run(joined, m["bn"], m["act"], m["cv4"])


def _spp(b: Builder, m: Module, x: str) -> str:
    y = b.run(x, m["cv1"])
    return b.run(b.cat(m, y, *(b.run(y, pool) for pool in m["m"])), m["cv2"])


def _sppf(b: Builder, m: Module, x: str) -> str:
    return b.run(b.chain(m, [b.run(x, m["cv1"])], [m["m"]] * 3), m["cv2"])


def _transformer_block(b: Builder, m: Module, x: str) -> str:
    """The pixels stay a feature map and are never flattened, since every step but attention treats each one alone."""
    if "conv" in m:
        x = b.run(x, m["conv"])
    return b.run(b.add(m, x, b.linear(x, m["linear"])), m["tr"])


def _transformer_layer(b: Builder, m: Module, x: str) -> str:
    attention = m["ma"]
    if attention.block != "nn.MultiheadAttention":
        attention.refuse()
    attention.require(add_zero_attn=False, batch_first=False)
    weights, biases = np.split(attention.tensor("in_proj_weight", 2), 3), np.split(attention.tensor("in_proj_bias"), 3)
    projected = [
        b.emit(f"{attention.name}.{part}", pointwise(weight, bias), b.linear(x, m[part]))
        for part, weight, bias in zip("qkv", weights, biases, strict=True)
    ]
    attended = b.emit(attention.name, ops.Attention(attention.integer("num_heads")), *projected)
    y = b.add(m, x, b.linear(attended, attention["out_proj"]))
    return b.add(m, y, b.linear(y, m["fc1"], m["fc2"]))


def _classify(b: Builder, m: Module, x: str) -> str:
    logits = b.linear(b.run(x, m["conv"], m["pool"], m["drop"]), m["linear"])
    return b.emit(m.name, ops.Flatten(), logits)


BLOCKS: dict[str, Block] = {
    **dict.fromkeys(("nn.Identity", "nn.Dropout", "nn.Dropout2d"), lambda b, m, x: x),
    **dict.fromkeys(("Conv", "DWConv"), _conv),
    **dict.fromkeys(("Bottleneck", "CrossConv"), _bottleneck),
    **dict.fromkeys(("C3", "C3x", "C3Ghost", "C3SPP", "C3TR"), _c3),
    "nn.Sequential": lambda b, m, x: b.run(x, *m),
    "BottleneckCSP": _bottleneck_csp,
    "SPP": _spp,
    "SPPF": _sppf,
    "Focus": _focus,
    "GhostConv": lambda b, m, x: b.chain(m, [b.run(x, m["cv1"])], [m["cv2"]]),
    "GhostBottleneck": lambda b, m, x: b.add(m, b.run(x, m["conv"]), b.run(x, m["shortcut"])),
    "TransformerBlock": _transformer_block,
    "TransformerLayer": _transformer_layer,
    "Contract": lambda b, m, x: b.emit(m.name, ops.SpaceToDepth(m.integer("gain", MAX_GAIN)), x),
    "Expand": lambda b, m, x: b.emit(m.name, ops.DepthToSpace(m.integer("gain", MAX_GAIN)), x),
    "Proto": lambda b, m, x: b.run(x, m["cv1"], m["upsample"], m["cv2"], m["cv3"]),
    "Classify": _classify,
}
