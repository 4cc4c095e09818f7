"""Input past a stated limit is refused by a process that has little memory and time."""

import gzip
import os
import struct
import subprocess
import sys
import tarfile
import zipfile
import zlib

import pytest
from dataset_builders import encoded, make_dataset, put
from support import ROOT

CAPPED = """
import resource, sys
from yolo_eval.core.errors import InputError
from yolo_eval.core.settings import Settings
from yolo_eval.datasets.load import load_dataset
from yolo_eval.datasets.options import DataOptions

in_use = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (in_use + (200 << 20),) * 2)
resource.setrlimit(resource.RLIMIT_FSIZE, (20 << 20,) * 2)
resource.setrlimit(resource.RLIMIT_CPU, (10, 10))
try:
    load_dataset(Settings(data=sys.argv[1], strict=True).part(DataOptions))
    print("loaded")
except InputError as error:
    print(error)
"""


def sparse(path, size):
    os.truncate(put(path, b""), size)


def huge_png(folder):
    png, header = encoded(".png"), b"IHDR" + struct.pack(">IIBBBBB", 20000, 20000, 8, 2, 0, 0, 0)
    put(folder / "valid/images/x.png", png[:12] + header + struct.pack(">I", zlib.crc32(header)) + png[33:])


def huge_bmp(folder):
    put(folder / "valid/images/x.bmp", encoded(".bmp")[:18] + struct.pack("<ii", 50000, 50000) + encoded(".bmp")[26:])


def laughs(levels, each):
    lines = [f"a{level}: &a{level} [{', '.join([f'*a{level - 1}'] * each)}]" for level in range(1, levels)]
    return "\n".join(["a0: &a0 x", *lines, ""])


def zip_bomb(folder):
    with zipfile.ZipFile(folder / "x.zip", "w") as archive:
        archive.writestr("zeros", b"")
        archive.infolist()[0].file_size = 1 << 40
    return folder / "x.zip"


def tar_bomb(folder, kind):
    member = tarfile.TarInfo("zeros")
    member.size, member.type = 4 << 30, kind
    return put(folder / "x.tar.gz", gzip.compress(member.tobuf(tarfile.GNU_FORMAT) + bytes(1 << 20)))


def huge_json(folder):
    sparse(folder / "x.json", 3 << 30)
    put(folder / "data.yaml", "val: valid/images\nannotations: x.json")


CASES = {
    "png": (huge_png, "20000 x 20000 pixels; the limit"),
    "bmp": (huge_bmp, "50000 x 50000 pixels; the limit"),
    "label file": (lambda f: sparse(f / "valid/labels/c.txt", 4 << 30), "limit of 16 MiB"),
    "endless label file": (lambda f: (f / "valid/labels/c.txt").symlink_to("/dev/zero"), "c.txt: not a regular file"),
    "pipe": (lambda f: os.mkfifo(f / "valid/images/x.jpg"), "x.jpg: "),
    "yaml": (lambda f: sparse(f / "data.yaml", 4 << 30), "limit of 4 MiB"),
    "yaml aliases": (lambda f: put(f / "data.yaml", laughs(30, 100)), "1000 aliases"),
    "yaml laughs": (lambda f: put(f / "data.yaml", laughs(30, 9) + "val: *a29"), "must be a path"),
    "yaml laughs in names": (lambda f: put(f / "data.yaml", laughs(30, 9) + "names: *a29"), "must be a list"),
    "yaml laughs in nc": (lambda f: put(f / "data.yaml", laughs(30, 9) + "nc: *a29"), "must be a number"),
    "yaml laughs in kpt_shape": (lambda f: put(f / "data.yaml", laughs(30, 9) + "kpt_shape: *a29"), "as in [17, 3]"),
    "yaml depth": (lambda f: put(f / "data.yaml", "val: " + "[" * 40), "32 nested levels"),
    "yaml abyss": (lambda f: put(f / "data.yaml", "val: " + "[" * 10**6), "nest"),
    "json": (huge_json, "limit of 2047 MiB"),
    "zip": (zip_bomb, "past the limit of 100 times"),
    "tar": (lambda f: tar_bomb(f, tarfile.REGTYPE), "past the limit of 100 times"),
    "tar name": (lambda f: tar_bomb(f, tarfile.GNUTYPE_LONGNAME), "header is too long"),
    "100,000 labels are within it": (
        lambda f: put(f / "valid/labels/c.txt", "".join(f"0 0.{row:05} 0.5 0.1 0.1\n" for row in range(100_000))),
        "loaded",
    ),
}


@pytest.mark.skipif(sys.platform != "linux", reason="the caps are Linux's")
@pytest.mark.parametrize("case", CASES)
def test_limit(tmp_path, case):
    spoil, message = CASES[case]
    data = make_dataset(tmp_path)
    made = spoil(tmp_path)
    command = [sys.executable, "-c", CAPPED, made if made and made.name.startswith("x.") else data]
    process = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=120)
    assert message in process.stdout, process.stderr
