"""Where the tests' material is, and how they run the product."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from yolo_eval.backends.options import ModelOptions
from yolo_eval.core.settings import Settings

ROOT = Path(__file__).resolve().parent.parent
SHARED = Path(os.environ.get("YOLO_EVAL_SHARED", ROOT.parent / "shared")).resolve()
DEMO_DATA, DEMO_WEIGHTS = ROOT / "data" / "demo.yaml", ROOT / "data" / "demo.pt"
DEMO_FLAGS = ["--data", DEMO_DATA, "--weights", DEMO_WEIGHTS, "--imgsz", 256]
REFERENCE_PYTHON = ROOT / ".venv-reference" / "bin" / "python"
# NumPy 1 sorts ties otherwise, and the OpenCV of its day fills polygons otherwise. Both move YOLOv5's own figures too.
needs_the_references_libraries = pytest.mark.skipif(
    np.__version__.startswith("1."), reason="the reference's figures come from newer libraries than these"
)


def need(present, reason):
    """Skip when something is absent, except in CI, where a skip would hide it."""
    if not present:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


def run_command(*arguments, cwd, timeout=300, **options):
    """`yolo-eval ARGUMENTS` as a real process."""
    return run_python("-m", "yolo_eval", *arguments, cwd=cwd, timeout=timeout, **options)


def run_python(*arguments, cwd, ranks=None, timeout=300, **options):
    """`python ARGUMENTS`, under torchrun if there are `ranks`."""
    torchrun = ["-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1", f"--nproc-per-node={ranks}"]
    command = [sys.executable, *(torchrun if ranks else ()), *map(str, arguments)]
    return subprocess.run(command, cwd=cwd, capture_output=True, text=True, timeout=timeout, **options)


def expected_case(name):
    """The settings of one of the reference's cases, and what it got."""
    from yolo_eval.cli.flags import make_parser, settings_from

    case = json.loads((SHARED / "expected" / "reference.json").read_text())[name]
    flags = [str(SHARED / word) if "/" in word else word for word in case["flags"].split()]
    return settings_from(make_parser("test", "").parse_args(flags)), case


def demo_settings(**changes):
    from yolo_eval.core.settings import Settings

    return Settings(**{"data": DEMO_DATA, "weights": DEMO_WEIGHTS, "imgsz": 256, "device": "cpu"} | changes)


def copy_demo(folder):
    """A copy of the demo's dataset that a test may change; returns its YAML."""
    shutil.copytree(DEMO_DATA.with_suffix(""), folder / "demo")
    return Path(shutil.copy(DEMO_DATA, folder))


def model_options(**settings):
    return Settings(**settings).part(ModelOptions)
