"""Fixtures that every test may use."""

import os

import pytest
from support import REFERENCE_PYTHON, SHARED, need

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # for the reference and the oracles; the product sets it itself
os.environ["YOLO_EVAL_MIRROR"] = "offline://"  # no test may reach an official host
os.environ["OMP_WAIT_POLICY"] = "PASSIVE"  # tests run side by side, and spinning threads would starve them


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    os.environ["XDG_CACHE_HOME"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="session")
def shared():
    """The folder of real weights, datasets and expected results."""
    need(SHARED.is_dir(), f"needs real weights and data in {SHARED} (set YOLO_EVAL_SHARED)")
    return SHARED


@pytest.fixture(scope="session")
def reference_python(shared):
    """The interpreter of the environment that holds the reference, and sees this project and its libraries too."""
    need(REFERENCE_PYTHON.is_file(), f"needs the reference in {REFERENCE_PYTHON} (tests/run installs it)")
    return REFERENCE_PYTHON
