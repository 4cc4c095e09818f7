"""Where the tests' material is, and how they run the product."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parent.parent
SHARED = Path(os.environ.get("YOLO_EVAL_SHARED", ROOT.parent / "shared")).resolve()
REFERENCE_PYTHON = ROOT / ".venv-reference" / "bin" / "python"


def need(present, reason):
    """Skip when something is absent, except in CI, where a skip would hide it."""
    if not present:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


def run_command(*arguments, cwd, timeout=300, **options):
    """`yolo-eval ARGUMENTS` as a real process."""
    command = [sys.executable, "-m", "yolo_eval", *map(str, arguments)]
    return subprocess.run(command, cwd=cwd, capture_output=True, text=True, timeout=timeout, **options)
