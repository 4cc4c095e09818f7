"""Checkpoints written opcode by opcode, so that a test can put anything in one without importing what it names."""

import pickle
import struct
import zipfile
from dataclasses import dataclass
from typing import Any

import numpy as np


@dataclass(eq=False)
class Name:
    path: str


@dataclass(eq=False)
class Call:
    path: str
    arguments: tuple = ()
    state: Any = None


@dataclass(eq=False)
class Stored:
    values: np.ndarray
    kind: str = "torch.FloatStorage"


@dataclass(eq=False)
class Opcodes:
    data: bytes


class _Writer:
    def __init__(self):
        self.out, self.memo, self.storages = bytearray(b"\x80\x02"), {}, []

    def remember(self, value):
        self.memo[id(value)] = (len(self.memo), value)
        self.out += b"r" + struct.pack("<I", len(self.memo) - 1)

    def write_all(self, values, opcode):
        self.out += b"("
        for value in values:
            self.write(value)
        self.out += opcode

    def write(self, value):
        if id(value) in self.memo:
            self.out += b"j" + struct.pack("<I", self.memo[id(value)][0])
        elif isinstance(value, Opcodes):
            self.out += value.data
        elif isinstance(value, Name):
            self.out += "c{}\n{}\n".format(*value.path.rsplit(".", 1)).encode()
        elif isinstance(value, Stored):
            self.write(("storage", Name(value.kind), str(len(self.storages)), "cpu", value.values.size))
            self.storages.append(value.values)
            self.out += b"Q"
            self.remember(value)
        elif isinstance(value, Call):
            self.write(Name(value.path))
            self.write(value.arguments)
            self.out += b"R"
            self.remember(value)
            if value.state is not None:
                self.write(value.state)
                self.out += b"b"
        elif isinstance(value, tuple):
            self.write_all(value, b"t")
        elif isinstance(value, list):
            self.out += b"]"
            self.remember(value)
            self.write_all(value, b"e")
        elif isinstance(value, dict):
            self.out += b"}"
            self.remember(value)
            self.write_all([part for item in value.items() for part in item], b"u")
        elif isinstance(value, str):
            text = value.encode(errors="surrogatepass")
            self.out += b"X" + struct.pack("<I", len(text)) + text
        else:
            self.out += pickle.dumps(value, 2)[2:-1]


def pickled(value):
    writer = _Writer()
    writer.write(value)
    return bytes(writer.out) + b".", writer.storages


def save(path, value, extra=None):
    """`value` in the zip that torch.save writes."""
    data, storages = pickled(value)
    members = {"data.pkl": data, "version": b"3\n", **{f"data/{i}": s.tobytes() for i, s in enumerate(storages)}}
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in {**members, **(extra or {})}.items():
            archive.writestr(f"archive/{name}", content)
    return path


def save_legacy(path, value):
    """`value` in the stream that torch wrote before 1.6; it may hold no tensors."""
    header = [pickle.dumps(part, 2) for part in (0x1950A86A20F9469CFC6C, 1001, {"little_endian": True})]
    path.write_bytes(b"".join([*header, pickled(value)[0], pickle.dumps([], 2)]))
    return path


def view(storage, offset, shape, strides):
    return Call("torch._utils._rebuild_tensor_v2", (storage, offset, shape, strides, False, {}))


def tensor(values):
    array = np.ascontiguousarray(values, np.float32)
    return view(Stored(array), 0, array.shape, tuple(stride // 4 for stride in array.strides))


def module(path, children=None, tensors=None, **settings):
    if isinstance(children, list):
        children = {str(index): child for index, child in enumerate(children)}
    return Call(path, (), {"_modules": children or {}, "_parameters": tensors or {}, "_buffers": {}, **settings})


def sequential(*children, **settings):
    return module("torch.nn.modules.container.Sequential", list(children), **settings)


def conv2d(weight, **settings):
    weight = tensor(weight) if isinstance(weight, np.ndarray) else weight
    settings = {"stride": (1, 1), "padding": (0, 0), "dilation": (1, 1), "groups": 1, **settings}
    return module("torch.nn.modules.conv.Conv2d", tensors={"weight": weight, "bias": None}, **settings)


def conv(weight, **settings):
    act = module("torch.nn.modules.activation.SiLU")
    return module("models.common.Conv", {"conv": conv2d(weight, **settings), "act": act})


def detector(*layers, **settings):
    """A two-class detector with one level at stride 8; `layers` run on its four-channel map before the head."""
    random = np.random.default_rng(0)
    stem = conv(random.normal(size=(4, 3, 8, 8)) / 10, stride=(8, 8))
    convs = module("torch.nn.modules.container.ModuleList", [conv2d(random.normal(size=(7, 4, 1, 1)))])
    head = module("models.yolo.Detect", {"m": convs}, {"anchors": tensor([[[2, 3]]])}, nc=2, stride=tensor([8]), f=[-1])
    settings = {"names": ["cat", "dog"], "stride": tensor([8]), **settings}
    return module("models.yolo.DetectionModel", {"model": sequential(stem, *layers, head)}, **settings)
