"""Three real processes give every rank the single-process result, to the last bit."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from metric_cases import CASES, EVERYTHING, plain
from support import ROOT, need

WORKER = Path(__file__).with_name("rank_worker.py")
SAMPLES = {
    "padded": EVERYTHING,
    "mostly padding": [0, 1],
    "uneven": [0, 1, 2, 3, 5, 6, 7, 8],
    "continued": EVERYTHING,
}


def check_job(command, folder, convert):
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join([str(ROOT), str(WORKER.parent)])}
    job = subprocess.run([*command, folder], capture_output=True, text=True, timeout=300, env=environment)
    assert job.returncode == 0, job.stderr[-3000:]
    expected = {
        key: {name: plain(case.fed(samples, 50, convert).compute()) for name, case in CASES.items()}
        for key, samples in SAMPLES.items()
    }
    for rank in range(3):
        results = json.loads((folder / f"{rank}.json").read_text())
        for key, figures in expected.items():
            assert results[key] == figures, (rank, key)
        assert results["broadcast"] == "from 0"
        assert "call add() first" in results["nothing added"]
        if rank == 0:
            assert results["alone"] == CASES["top1"].fed([0, 1, 2], 3).compute()


def test_under_torchrun(tmp_path):
    import torch

    torchrun = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"]
    check_job([*torchrun, "--nproc-per-node=3", WORKER, "torch"], tmp_path, torch.from_numpy)


@pytest.mark.heavy
def test_under_mpirun(tmp_path):
    need(shutil.which("mpirun"), "needs Open MPI's mpirun")
    mpirun = ["mpirun", "--allow-run-as-root", "--oversubscribe", "-n", "3"]
    check_job([*mpirun, sys.executable, "-m", "mpi4py", "-m", "rank_worker", "mpi"], tmp_path, np.asarray)


@pytest.mark.parametrize("name", ["yolo", "coco", "voc"])
def test_the_cases_hold_ties_that_make_order_matter(name):
    assert CASES[name].fed(EVERYTHING, 50).compute() != CASES[name].fed(EVERYTHING[::-1], 50).compute()
