"""Run by the reference's interpreter: `reference_networks.py SHARED OUT`.

For each case it writes a checkpoint, CASE.pt, and CASE.npz: an input, and what the reference makes of it.
"""

import argparse
import copy
import importlib
import pathlib
import shutil
import sys
from pathlib import Path

import numpy as np
import torch
import yaml
from architecture_cases import ACTIVATIONS, BLOCKS, FILES, REAL, YAMLS
from torch import nn

SHARED, OUT = map(Path, sys.argv[1:])
sys.path.insert(0, str(SHARED / "peers"))
importlib.import_module("reference").prepare()

from yolov5.models import common, experimental, yolo  # noqa: E402
from yolov5.utils import activations  # noqa: E402

torch.set_num_threads(1)
torch.manual_seed(0)
SHIPPED = {path.stem: path for path in Path(yolo.__file__).parent.rglob("*.yaml") if path.stem != "anchors"}
Conv = common.Conv


def from_yaml(name, nc=3):
    config = yaml.safe_load(SHIPPED[name].read_text())
    config["width_multiple"] /= 8
    config["depth_multiple"] /= 2
    model = yolo.DetectionModel(config, nc=nc)
    Conv.default_act = nn.SiLU()  # a YAML's activation would stay for the next model
    return model


def small(backbone):
    """A detector with levels at strides 8 and 16, after `backbone`, which ends at stride 8 with 16 channels."""
    head = [[-1, 1, "Conv", [16, 3, 2]], [[len(backbone) - 1, len(backbone)], 1, "Detect", ["nc", "anchors"]]]
    anchors = [[10, 13, 16, 30], [33, 23, 62, 45]]
    scale = {"depth_multiple": 1.0, "width_multiple": 1.0}
    return yolo.DetectionModel({"nc": 2, "anchors": anchors, "backbone": backbone, "head": head, **scale})


def around(*layers):
    """A small detector with `layers`, which keep the shape of a 16-channel map, in its middle."""
    model = small([[-1, 1, "Conv", [16, 3, 2]]] * 3 + [[-1, 1, "Conv", [16, 1, 1]]])
    block = nn.Sequential(*layers)
    block.i, block.f, block.type, block.np = 3, -1, "Sequential", 0
    model.model[3] = block
    return model


def old_style():
    """As releases 1 to 5 saved it: other blocks, anchors also in pixels, and none of the later attributes."""
    Conv.default_act = nn.Hardswish()
    model = small(
        [
            [-1, 1, "Focus", [8, 3]],
            [-1, 1, "Conv", [16, 3, 2]],
            [-1, 2, "BottleneckCSP", [16]],
            [-1, 1, "Conv", [32, 3, 2]],
            [-1, 1, "SPP", [32, [5, 9, 13]]],
            [-1, 1, "nn.Upsample", [None, 2, "nearest"]],
            [[-1, -4], 1, "Concat", [1]],
            [-1, 1, "BottleneckCSP", [16, False]],
            [-1, 1, "Conv", [16, 3, 2]],
        ]
    )
    Conv.default_act = nn.SiLU()
    model = trained(model).half()
    head = model.model[-1]
    del head.anchor_grid
    # Out of step with `anchors` on purpose, to show which of the two the reference goes by.
    head.register_buffer("anchor_grid", torch.full((2, 1, 2, 1, 1, 2), 7.0).half())
    head.grid = [torch.zeros(1)] * 2
    for module in model.modules():
        for attribute in ("recompute_scale_factor", "_non_persistent_buffers_set"):
            vars(module).pop(attribute, None)
        if type(module).__module__.startswith("yolov5."):
            home = importlib.import_module(type(module).__module__.removeprefix("yolov5."))
            module.__class__ = getattr(home, type(module).__name__)
    del head.inplace, model.inplace
    return model


def biased_conv():
    block = Conv(16, 16, 3)
    block.conv = nn.Conv2d(16, 16, 3, padding=1, bias=True)
    return block


def block_layers(name):
    halve = Conv(16, 16, 3, 2)
    return {
        "DWConv": [common.DWConv(16, 32, 5), common.DWConv(32, 16, 3)],
        "dilated-Conv": [Conv(16, 16, 3, d=2)],
        "grouped-Bottleneck": [common.Bottleneck(16, 16, g=4), common.Bottleneck(16, 16, shortcut=False)],
        "CrossConv": [common.CrossConv(16, 16, 3, 2), nn.Upsample(None, 2), common.CrossConv(16, 16, 5, shortcut=True)],
        "C3x": [common.C3x(16, 16, 2)],
        "C3SPP": [common.C3SPP(16, 16, (3, 5))],
        "C3Ghost": [common.C3Ghost(16, 16, 2)],
        "C3TR": [common.C3TR(16, 16, 2)],
        "BottleneckCSP": [common.BottleneckCSP(16, 16, 2)],
        "GhostBottleneck-stride-2": [common.GhostBottleneck(16, 16, 3, 2), nn.Upsample(None, 2)],
        "TransformerBlock-with-conv": [common.TransformerBlock(16, 24, 3, 2), Conv(24, 16)],
        "Contract": [common.Contract(2), Conv(64, 16), nn.Upsample(None, 2)],
        "Expand": [Conv(16, 32), common.Expand(2), Conv(8, 16, 3, 2)],
        "Focus": [nn.Upsample(None, 4), Conv(16, 8, 3), common.Focus(8, 16, 3, 2)],
        "DWConvTranspose2d": [halve, common.DWConvTranspose2d(16, 16, 4, 2, 1, 0)],
        "ConvTranspose2d": [halve, nn.ConvTranspose2d(16, 8, 3, 2, 1, 1), Conv(8, 16)],
        "bilinear": [halve, nn.Upsample(None, 2, "bilinear")],
        "bilinear-corners": [halve, nn.Upsample(None, 2, "bilinear", True)],
        "ZeroPad2d": [nn.ZeroPad2d([0, 1, 2, 0]), nn.MaxPool2d((3, 2), 1, 0)],
        "BatchNorm2d": [nn.BatchNorm2d(16), nn.Dropout(0.5)],
        "biased-Conv": [biased_conv()],
        "conv-after-upsample": [
            halve,
            nn.Upsample(None, 2),
            Conv(16, 8, 3),
            Conv(8, 8),
            common.Bottleneck(8, 8),
            Conv(8, 16),
        ],
    }[name]


def activation(name):
    package, kind = name.split(".")
    function = getattr({"nn": nn, "activations": activations}[package], kind)
    block = Conv(16, 16, 3)
    block.act = function(0.2) if kind == "LeakyReLU" else function()
    return block


def trained(model, gain=1.0):
    """Random norms whose statistics fit the data: with the initial ones the input dies out within a few layers."""
    norms = [module for module in model.modules() if isinstance(module, nn.BatchNorm2d)]
    with torch.no_grad():
        for norm in norms:
            norm.momentum = 1.0
            norm.weight.uniform_(0.5 * gain, gain)
            norm.bias.normal_(0.5, 0.5)
        for module in model.modules():
            if isinstance(module, nn.MultiheadAttention):
                module.in_proj_weight.mul_(4)  # so that attention is far from uniform
                module.in_proj_bias.normal_()
                module.out_proj.bias.normal_()
        model.train()(picture(4, model))
        for norm in norms:
            norm.running_var.mul_(torch.empty_like(norm.running_var).uniform_(1, 1.2))
    return model.eval()


def picture(count, model):
    """Noise at several scales, so that coarse levels see some too."""
    unit = max(int(model.stride.max()), 32)
    size = (2 * unit, 3 * unit)
    octaves = [nn.functional.interpolate(torch.rand(count, 3, size[0] // k, size[1] // k), size) for k in (1, 8, 32)]
    return sum(octaves) / 3


class WindowsFolder:
    def __reduce__(self):
        return pathlib.WindowsPath, ("C:\\", "yolov5", "runs")


def training_state(model):
    optimizer = torch.optim.SGD(model.parameters(), 0.01, 0.9)
    for parameter in model.parameters():
        optimizer.state[parameter]["momentum_buffer"] = torch.rand_like(parameter)
    options = argparse.Namespace(project=WindowsFolder(), data=Path("data.yaml"), freeze={0}, lr=np.float64(0.01))
    return {"epoch": 3, "best_fitness": np.array([0.5]), "optimizer": optimizer.state_dict(), "opt": options}


def record(name, checkpoint, loadable=None, **options):
    """`loadable` is the same model in a file that the reference can read, where it cannot read this one."""
    torch.save(checkpoint, OUT / f"{name}.pt", **options)
    if loadable is not None:
        torch.save({"model": loadable}, OUT / "loadable.pt")
    run(name, OUT / ("loadable.pt" if loadable is not None else f"{name}.pt"))


def run(name, path):
    model = experimental.attempt_load(str(path), device="cpu")
    images = picture(2, model)
    with torch.no_grad():
        output = model(images)
    if isinstance(output, torch.Tensor):
        rows, outputs = torch.zeros(0), [output]
    else:
        rows, *prototypes, raw = output
        outputs = [level.permute(0, 1, 4, 2, 3).flatten(1, 2) for level in raw] + prototypes
    names = list(model.names.values() if isinstance(model.names, dict) else model.names)
    np.savez(OUT / f"{name}.npz", *outputs, images=images, rows=rows, names=names, stride=float(model.stride.max()))


def file_variant(name):
    model = trained(from_yaml("yolov5n", nc=1 if name == "one-class" else 3))
    if name.startswith("old"):
        record(name, {"model": old_style()}, _use_new_zipfile_serialization=name == "old")
    elif name == "fused":
        record(name, {"model": model.fuse().half()})
    elif name == "ema":
        record(name, {"model": model.half(), "ema": trained(from_yaml("yolov5n")).half(), "updates": 5})
    elif name == "unstripped":
        record(name, {**training_state(model), "model": model.half(), "ema": None}, model)
    elif name in ("float32", "float64", "bfloat16"):
        record(name, {"model": model.to(getattr(torch, name))})
    elif name == "channels-last":
        record(name, {"model": copy.deepcopy(model).to(memory_format=torch.channels_last)}, model)
    elif name == "protocol-5":
        record(name, {"model": model.half(), "best_fitness": np.array([0.5]), "seen": {1, 2}}, pickle_protocol=5)
    elif name == "profiled":
        for module in model.modules():
            module.register_buffer("total_ops", torch.zeros(1, dtype=torch.float64))
            module.register_buffer("total_params", torch.zeros(1, dtype=torch.float64))
        record(name, {"model": model})
    elif name == "data-parallel":
        record(name, {"model": nn.DataParallel(copy.deepcopy(model))}, model)
    elif name == "bare-module":
        record(name, model, model)
    elif name == "one-class":
        record(name, {"model": model.half()})
    else:
        classifier = yolo.ClassificationModel(model=model, nc=5)
        classifier.names = list("abcde")
        record(name, {"model": trained(classifier).half()})


assert sorted(SHIPPED) == sorted(YAMLS), "the reference ships other YAMLs than architecture_cases.py lists"
for name in YAMLS:
    record(name, {"model": trained(from_yaml(name)).half()})
for name in BLOCKS:
    record(name, {"model": trained(around(*block_layers(name))).half()})
for name in ACTIVATIONS:
    record(name, {"model": trained(around(activation(name)), gain=4).half()})  # past the knees at -3, 3 and 6
for name in FILES:
    file_variant(name)
for name in REAL:
    run(name, shutil.copy(SHARED / "weights" / name, OUT / f"{name}.pt"))
