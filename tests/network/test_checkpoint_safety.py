"""Nothing in a checkpoint runs, and no file can take much memory or time."""

import json
import pickle
import pickletools
import struct
import subprocess
import sys
import zipfile

import numpy as np
import pytest
from architecture_cases import REAL
from checkpoint_files import (
    Call,
    Name,
    Opcodes,
    Stored,
    conv,
    conv2d,
    detector,
    module,
    pickled,
    save,
    save_legacy,
    sequential,
    view,
)
from support import ROOT

from yolo_eval.core.errors import InputError
from yolo_eval.network.load import load_network

# What files in the wild name besides what the real checkpoints at hand do.
ALSO_IN_THE_WILD = [
    *(
        "pathlib.WindowsPath",
        "argparse.Namespace",
        "_codecs.encode",
        "numpy.dtype",
        "numpy.ndarray",
        "builtins.getattr",
    ),
    *(f"numpy.{core}.multiarray.{name}" for core in ("core", "_core") for name in ("scalar", "_reconstruct")),
    *("torch.storage._load_from_bytes", "copyreg._reconstructor", "torch._utils._rebuild_parameter_with_state"),
]


def payloads(marker):
    """Pickles that create `marker` when they are unpickled."""
    code = f"open({str(marker)!r}, 'w').close()"
    bound_touch = Call("builtins.getattr", (Call("pathlib.Path", (str(marker),)), "touch"))
    return [
        Call("builtins.exec", (code,)),
        Call("os.mkdir", (str(marker),)),
        Opcodes(pickled(bound_touch)[0][2:-1] + b")R"),
        Opcodes(b"(" + pickled(code)[0][2:-1] + b"ibuiltins\nexec\n"),
        Opcodes(b"(cbuiltins\nexec\n" + pickled(code)[0][2:-1] + b"o"),
        Opcodes(b"\x8c\x08builtins\x8c\x04exec\x93" + pickled((code,))[0][2:-1] + b"R"),
    ]


def remove(marker):
    (marker.rmdir if marker.is_dir() else marker.unlink)()


def test_the_payloads_are_live(tmp_path):
    marker = tmp_path / "ran"
    for payload in payloads(marker):
        pickle.loads(pickled(payload)[0])
        assert marker.exists()
        remove(marker)


@pytest.mark.parametrize("write", [save, save_legacy])
def test_a_payload_does_not_run(tmp_path, write):
    marker = tmp_path / "ran"
    for payload in payloads(marker):
        for saved in (payload, {"model": payload}):
            with pytest.raises(InputError):
                load_network(write(tmp_path / "hostile.pt", saved))
    assert not marker.exists()


def named_in(path):
    with zipfile.ZipFile(path) as archive:
        data = archive.read(next(name for name in archive.namelist() if name.endswith("data.pkl")))
    return {argument.replace(" ", ".") for opcode, argument, _ in pickletools.genops(data) if opcode.name == "GLOBAL"}


def test_nothing_runs_through_any_callable_that_real_checkpoints_name(tmp_path, shared):
    marker = tmp_path / "ran"
    callables = set(ALSO_IN_THE_WILD).union(*(named_in(shared / "weights" / name) for name in REAL))
    assert {"__builtin__.getattr", "pathlib.PosixPath", "torchvision.transforms.transforms.Compose"} <= callables
    run = payloads(marker)[0]
    inner_pickle = Call("_codecs.encode", (pickled(run)[0].decode("latin-1"), "latin1"))
    object_dtype = Call("numpy.dtype", ("O8", False, True), (3, "|", None, None, None, -1, -1, 63))
    loaded = 0
    for path in sorted(callables):
        for use in (
            Call(path, (run,)),
            Call(path, (inner_pickle,)),
            Call(path, (object_dtype, inner_pickle)),
            Call(path, (), {"__setstate__": Name("builtins.exec"), "__class__": run}),
            Opcodes(pickled(Call(path, (Call("pathlib.PosixPath", (str(marker),)), "touch")))[0][2:-1] + b")R"),
        ):
            try:
                loaded += load_network(save(tmp_path / "x.pt", {"model": detector(), "opt": use})).names == [
                    "cat",
                    "dog",
                ]
            except InputError as error:
                assert "damaged" in str(error)
    assert not marker.exists()
    assert loaded > 4 * len(callables)  # the rest are malformed tensors and scalars


def test_loading_imports_nothing_that_the_file_names_and_no_heavy_library(tmp_path):
    (tmp_path / "planted.py").write_text("raise SystemExit('imported')")
    path = save(tmp_path / "x.pt", {"model": detector(), "opt": Call("planted.anything")})
    script = f"""
import pathlib, sys
from yolo_eval.network.load import load_network
from yolo_eval.network.optimise import for_cpu
from yolo_eval.network.to_onnx import to_onnx
model = to_onnx(for_cpu(load_network(pathlib.Path({str(path)!r})), 0.001))
assert not {{"torch", "onnx", "planted", "models"}} & set(sys.modules)
import onnx
onnx.checker.check_model(onnx.load_from_string(model), full_check=True)
assert to_onnx(for_cpu(load_network(pathlib.Path({str(path)!r})), 0.001)) == model
"""
    subprocess.run(
        [sys.executable, "-c", f"import sys; sys.path.append({str(ROOT)!r})\n{script}"], cwd=tmp_path, check=True
    )


def with_layer(*layers, **settings):
    return {"model": detector(*layers, **settings)}


def doubling(leaf, join, times):
    for _ in range(times):
        leaf = join(leaf)
    return leaf


def cycle():
    loop = sequential()
    loop.state["_modules"]["0"] = loop
    return loop


def pools_within_pools():
    """Few modules, which run 3 ** 20 times."""
    identity = module("torch.nn.modules.linear.Identity")
    return doubling(
        identity, lambda pool: module("models.common.SPPF", {"cv1": identity, "m": pool, "cv2": identity}), 20
    )


def zip_bomb(path):
    with zipfile.ZipFile(save(path, with_layer()), "a", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        archive.writestr("archive/data/99", bytes(2**26))


def understated_size(path):
    """A member whose headers promise 8 bytes and whose stream holds 64 MiB."""
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        archive.writestr("archive/data.pkl", bytes(2**26))
    path.write_bytes(path.read_bytes().replace(struct.pack("<I", 2**26), struct.pack("<I", 8)))


def sparse_giant(path):
    with path.open("wb") as file:
        file.write(b"PK\x03\x04")
        file.truncate(5 * 2**30)


def blow_ups():
    """By name: what to save (or a function that writes the file), and what the error says."""
    four = Stored(np.ones(4, np.float32))
    wide = conv2d(np.ones((512, 512, 1, 1)))
    upsample = module("torch.nn.modules.upsampling.Upsample", scale_factor=200.0, mode="nearest")
    crowded = module("torch.nn.modules.linear.Identity", padding=[None] * 100_000)
    twice = b"q\x00h\x00\x86"  # the top of the stack, twice in a tuple
    return {
        "zip bomb": (zip_bomb, "unpacks to more than the limit"),
        "understated size": (understated_size, "damaged"),
        "5 GiB": (sparse_giant, "larger than the limit of 4 GiB"),
        "long pickle": (Opcodes(b"N" * (2**25 + 1)), "limit of 32 MiB"),
        "many operations": (Opcodes(b"]" * 2_100_000), "more than 2,000,000 operations"),
        "far memo slot": (Opcodes(b"Nr\xff\xff\xff\x7f"), "no model"),
        "promised bytes": (Opcodes(b"\x8e" + struct.pack("<Q", 2**40)), "damaged"),
        "deep tuple as key": (Opcodes(b"})" + b"\x85" * 300_000 + b"Ns"), "no model"),
        "exponential tuple as key": (Opcodes(b"})" + twice * 100 + b"Ns"), "no model"),
        "exponential tuple as setting": (
            with_layer(conv2d(np.ones((4, 4, 1, 1)), stride=Opcodes(b")" + twice * 100))),
            "`stride`",
        ),
        "view past the end": (
            with_layer(conv2d(view(four, 1, (4, 1, 1, 1), (1, 1, 1, 1)))),
            "does not fit its storage",
        ),
        "view before the start": (with_layer(conv2d(view(four, 0, (4, 1, 1, 1), (-1, 1, 1, 1)))), "natural number"),
        "zero strides": (
            with_layer(conv2d(view(four, 0, (4000, 4000, 1, 1), (0, 0, 0, 0)))),
            "does not fit its storage",
        ),
        "huge zero strides": (with_layer(conv2d(view(four, 0, (2**30, 2**30, 1, 1), (0, 0, 0, 0)))), "weights"),
        "cycle": (with_layer(cycle()), "nested deeper than the limit of 32"),
        "nesting": (with_layer(doubling(sequential(), sequential, 50)), "nested deeper than the limit of 32"),
        "shared modules": (with_layer(doubling(sequential(), lambda m: sequential(m, m), 28)), "limit of 20,000"),
        "repeated calls": (with_layer(pools_within_pools()), "limit of 20,000 calls"),
        "shared weights": (with_layer(sequential(*[wide] * 5000)), "weights"),
        "shared attributes": (with_layer(sequential(*[crowded] * 5000)), "limit of 1,000,000 attributes"),
        "huge map": (with_layer(upsample), "values for each input pixel"),
        "huge padding": (with_layer(conv(np.ones((4, 4, 1, 1)), padding=(10**9, 10**9))), "`padding`"),
    }


UNDER_CAPS = """
import json, pathlib, resource, sys
from yolo_eval.core.errors import InputError
from yolo_eval.network.load import load_network
in_use = int(pathlib.Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (in_use + 400 * 2**20,) * 2)
resource.setrlimit(resource.RLIMIT_CPU, (30, 30))
for path in sys.argv[1:]:
    try:
        print(json.dumps(load_network(pathlib.Path(path)).kind))
    except InputError as error:
        print(json.dumps(str(error).replace(path, "")))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="caps memory as Linux does")
def test_blow_ups_are_refused_within_caps_on_memory_and_time(tmp_path):
    cases = blow_ups()
    paths = [tmp_path / f"{name}.pt" for name in cases]
    for path, (content, _) in zip(paths, cases.values(), strict=True):
        content(path) if callable(content) else save(path, content)
    done = subprocess.run([sys.executable, "-c", UNDER_CAPS, *paths], cwd=ROOT, capture_output=True, text=True)
    (tmp_path / "5 GiB.pt").unlink()
    assert done.returncode == 0, done.stdout + done.stderr
    for (name, (_, expected)), line in zip(cases.items(), done.stdout.splitlines(), strict=True):
        assert expected in json.loads(line) and len(line) < 500, name
