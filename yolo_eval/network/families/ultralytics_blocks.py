"""The blocks that YOLOv8 and its successors add to YOLOv5's, each described once in primitive operations.

In every block's function, `b` is the builder, `m` is the stored module, and `x` is the name of the input tensor.
"""

import math
from collections.abc import Sequence
from itertools import accumulate, pairwise

import numpy as np

from yolo_eval.network import graph as ops
from yolo_eval.network.families import yolov5_blocks
from yolo_eval.network.families.builder import Block, Builder
from yolo_eval.network.families.family import Result
from yolo_eval.network.families.layers import convolution, with_norm
from yolo_eval.network.modules import MAX_SETTING, Module

_MOST_CHANNELS = 2**20
_MOST_POOLS = 16


def _halves(b: Builder, m: Module, x: str) -> list[str]:
    channels = b.shape(x)[0]
    ends = pairwise((0, (channels + 1) // 2, channels))
    return [b.emit(f"{m.name}.half", ops.Channels(start, stop), x) for start, stop in ends]


def _c2f(b: Builder, m: Module, x: str) -> str:
    return b.run(b.chain(m, _halves(b, m, b.run(x, m["cv1"])), m["m"]), m["cv2"])


def _c2(b: Builder, m: Module, x: str) -> str:
    first, second = _halves(b, m, b.run(x, m["cv1"]))
    return b.run(b.cat(m, b.run(first, m["m"]), second), m["cv2"])


def _sppf(b: Builder, m: Module, x: str) -> str:
    count = m.integer("n", _MOST_POOLS) if "n" in m.settings else 3
    y = b.run(b.chain(m, [b.run(x, m["cv1"])], [m["m"]] * count), m["cv2"])
    return b.add(m, y, x) if m.settings.get("add") else y


def _spp_elan(b: Builder, m: Module, x: str) -> str:
    return b.run(b.chain(m, [b.run(x, m["cv1"])], (m["cv2"], m["cv3"], m["cv4"])), m["cv5"])


def _elan(b: Builder, m: Module, x: str) -> str:
    return b.run(b.chain(m, _halves(b, m, b.run(x, m["cv1"])), (m["cv2"], m["cv3"])), m["cv4"])


def _rep_conv(b: Builder, m: Module, x: str) -> str:
    """The branches are linear and centred on the same pixel, so their sum is one convolution."""
    branches = [_linear_branch(m[key]) for key in ("conv", "conv1", "conv2") if key in m]
    if not branches:
        m.refuse("without a convolution")
    widest = max(branches, key=lambda conv: conv.weight.size)
    outputs, inputs, height, width = widest.weight.shape
    if "bn" in m:
        identity = np.arange(outputs)[:, None] % inputs == np.arange(inputs)
        same = ops.Conv(identity.astype(np.float32)[:, :, None, None], None, groups=outputs // inputs)
        branches.append(with_norm(same, m["bn"]))
    weight, bias = np.zeros_like(widest.weight), np.zeros(outputs, np.float32)
    for conv in branches:
        top, left = (wide - own for wide, own in zip(widest.padding, conv.padding, strict=True))
        fits = min(top, left) >= 0 and conv.weight.shape == (outputs, inputs, height - 2 * top, width - 2 * left)
        if not fits or (conv.stride, conv.dilation, conv.groups) != (widest.stride, (1, 1), widest.groups):
            m.refuse("whose branches do not line up")
        weight[:, :, top : height - top, left : width - left] += conv.weight
        bias += 0 if conv.bias is None else conv.bias
    return b.run(b.emit(f"{m.name}.conv", widest._replace(weight=weight, bias=bias), x), m["act"])


def _linear_branch(m: Module) -> ops.Conv:
    if m.block == "nn.Conv2d":
        return convolution(m)
    if m.block != "Conv" or m["act"].block != "nn.Identity":
        m.refuse("where a convolution without an activation belongs")
    return yolov5_blocks.folded(m)


def _smoothed(b: Builder, m: Module, x: str) -> str:
    return b.emit(f"{m.name}.mean", ops.AveragePool((2, 2)), x)


def _a_down(b: Builder, m: Module, x: str) -> str:
    first, second = _halves(b, m, _smoothed(b, m, x))
    pooled = b.emit(f"{m.name}.max", ops.MaxPool((3, 3), (2, 2), (1, 1)), second)
    return b.cat(m, b.run(first, m["cv1"]), b.run(pooled, m["cv2"]))


def _attention(b: Builder, m: Module, x: str, key_depth: int, areas: int = 1) -> str:
    """Each head's queries, keys and values lie together among the channels of `qkv`."""
    heads, qkv = m.integer("num_heads"), b.run(x, m["qkv"])
    ends = list(accumulate((0, key_depth, key_depth, m.integer("head_dim", _MOST_CHANNELS))))
    if b.shape(qkv)[0] != heads * ends[-1]:
        m.refuse("whose `qkv` does not fit its heads")
    if "scale" in m.settings and not math.isclose(m.number("scale"), key_depth**-0.5):
        m.refuse("with an unsupported `scale`")
    query, key, value = (
        b.emit(f"{m.name}.{part}", ops.Channels(start, stop, heads), qkv)
        for part, (start, stop) in zip("qkv", pairwise(ends), strict=True)
    )
    attended = b.emit(m.name, ops.Attention(heads, areas), query, key, value)
    return b.run(b.add(m, attended, b.run(value, m["pe"])), m["proj"])


def _attend_and_feed(b: Builder, m: Module, x: str, feed: str, add: bool = True) -> str:
    return b.residual(m, b.residual(m, x, m["attn"], add=add), m[feed], add=add)


def _c2_psa(b: Builder, m: Module, x: str) -> str:
    first, second = _halves(b, m, b.run(x, m["cv1"]))
    return b.run(b.cat(m, first, b.run(second, m["m"])), m["cv2"])


def _psa(b: Builder, m: Module, x: str) -> str:
    first, second = _halves(b, m, b.run(x, m["cv1"]))
    return b.run(b.cat(m, first, _attend_and_feed(b, m, second, "ffn")), m["cv2"])


def _a2c2f(b: Builder, m: Module, x: str) -> str:
    y = b.run(b.chain(m, [b.run(x, m["cv1"])], m["m"]), m["cv2"])
    if (gamma := m.optional_tensor("gamma")) is None:
        return y
    return b.add(m, x, b.emit(f"{m.name}.gamma", ops.Conv(gamma.reshape(-1, 1, 1, 1), None, groups=gamma.size), y))


def _resnet_block(b: Builder, m: Module, x: str) -> str:
    total = b.add(m, b.run(x, m["cv1"], m["cv2"], m["cv3"]), b.run(x, m["shortcut"]))
    return b.emit(f"{m.name}.act", ops.Activation("relu"), total)


def _add_enlarged(b: Builder, m: Module, total: str, small: str) -> str:
    """Add `small`, with its pixels repeated to the size of `total`."""
    factor = b.shape(total)[1] // b.shape(small)[1]
    if not 1 <= factor <= MAX_SETTING:
        m.refuse("whose inputs cannot be enlarged to one size")
    return b.add(m, total, b.emit(f"{m.name}.enlarged", ops.Upsample((factor, factor)), small) if factor > 1 else small)


def prototypes(b: Builder, m: Module, levels: Sequence[str]) -> str:
    if m.block != "Proto26":
        return b.run(levels[0], m)
    x = levels[0]
    for level, refine in zip(levels[1:], m["feat_refine"], strict=True):
        x = _add_enlarged(b, m, x, b.run(level, refine))
    m.disregard("semseg")  # only training uses it
    return BLOCKS["Proto"](b, m, b.run(x, m["feat_fuse"]))


def _cb_linear(b: Builder, m: Module, sources: Sequence[Result]) -> Result:
    (x,) = sources
    if not isinstance(x, str):
        m.refuse("whose input is a list")
    y, widths = b.run(x, m["conv"]), m.integers("c2s", len(m.settings["c2s"]), most=_MOST_CHANNELS)
    if sum(widths) != b.shape(y)[0]:
        m.refuse("whose `c2s` does not fit its convolution")
    return [b.emit(f"{m.name}.part", ops.Channels(*ends), y) for ends in pairwise(accumulate((0, *widths)))]


def _cb_fuse(b: Builder, m: Module, sources: Sequence[Result]) -> Result:
    *lists, total = sources
    if not isinstance(total, str) or any(isinstance(each, str) for each in lists):
        m.refuse("whose inputs are not lists and then a tensor")
    for parts, index in zip(lists, m.settings["idx"], strict=False):
        total = _add_enlarged(b, m, total, parts[index])
    if len(m.settings["idx"]) < len(lists):
        m.refuse("without an `idx` for each list")
    return total


JUNCTIONS = {"CBLinear": _cb_linear, "CBFuse": _cb_fuse}
BLOCKS: dict[str, Block] = {
    **yolov5_blocks.BLOCKS,
    **dict.fromkeys(("C3k", "RepCSP"), yolov5_blocks.BLOCKS["C3"]),
    **dict.fromkeys(("C2f", "C3k2", "C2fCIB", "C2fPSA"), _c2f),
    **dict.fromkeys(("RepNCSPELAN4", "ELAN1"), _elan),
    **dict.fromkeys(("RepConv", "RepVGGDW"), _rep_conv),
    "RepBottleneck": yolov5_blocks.BLOCKS["Bottleneck"],
    "Silence": lambda b, m, x: x,
    "C2": _c2,
    "SPPF": _sppf,
    "SPPELAN": _spp_elan,
    "AConv": lambda b, m, x: b.run(_smoothed(b, m, x), m["cv1"]),
    "ADown": _a_down,
    "SCDown": lambda b, m, x: b.run(x, m["cv1"], m["cv2"]),
    "CIB": lambda b, m, x: b.residual(m, x, m["cv1"], add=m.flag("add")),
    "Attention": lambda b, m, x: _attention(b, m, x, m.integer("key_dim", _MOST_CHANNELS)),
    "AAttn": lambda b, m, x: _attention(b, m, x, m.integer("head_dim", _MOST_CHANNELS), m.integer("area")),
    "PSABlock": lambda b, m, x: _attend_and_feed(b, m, x, "ffn", m.flag("add")),
    "ABlock": lambda b, m, x: _attend_and_feed(b, m, x, "mlp"),
    "C2PSA": _c2_psa,
    "PSA": _psa,
    "A2C2f": _a2c2f,
    "ResNetLayer": lambda b, m, x: b.run(x, m["layer"]),
    "ResNetBlock": _resnet_block,
}
