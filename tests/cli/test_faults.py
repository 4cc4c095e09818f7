"""Interrupts, full disks and runs that meet."""

import json
import os
import signal
import subprocess
import sys

import pytest
from support import DEMO_FLAGS, run_command

pytestmark = pytest.mark.skipif(os.name != "posix", reason="uses signals and resource limits")


def start(*flags, cwd):
    command = [sys.executable, "-m", "yolo_eval", *map(str, [*DEMO_FLAGS, *flags])]
    return subprocess.Popen(command, cwd=cwd, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)


def test_ctrl_c_ends_a_run_at_once_and_leaves_nothing(tmp_path):
    with start("--imgsz", 4001, cwd=tmp_path) as process:
        next(line for line in process.stderr if "--imgsz" in line)  # printed just before the loop starts
        with pytest.raises(subprocess.TimeoutExpired):
            process.wait(0.5)
        process.send_signal(signal.SIGINT)
        assert process.wait(5) == 130
        assert process.stderr.read().strip() == "Interrupted"
    assert not list(tmp_path.iterdir())


def test_an_unwritable_folder_is_an_error_after_the_scores(tmp_path):
    (tmp_path / "runs").write_text("a file where the folder belongs")
    done = run_command(*DEMO_FLAGS, cwd=tmp_path)
    assert done.returncode == 2
    assert "0.959" in done.stdout
    assert "error: cannot write" in done.stderr


def test_a_full_disk_leaves_no_half_written_file(tmp_path):
    import resource

    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000))

    environment = os.environ | {"PYTHONDONTWRITEBYTECODE": "1"}
    done = run_command(*DEMO_FLAGS, "--save-json", cwd=tmp_path, preexec_fn=limit_file_size, env=environment)
    assert (done.returncode, done.stderr.count("error: cannot write")) == (2, 1)
    assert "0.959" in done.stdout
    folder = tmp_path / "runs/val/exp"
    assert json.loads((folder / "results.json").read_text())["metrics"]["map50"] == pytest.approx(0.959, abs=1e-3)
    assert all(0 < path.stat().st_size < 20_000 and not path.name.startswith(".") for path in folder.iterdir())


def test_runs_started_together_get_a_folder_each(tmp_path):
    processes = [start("--no-plots", "--count", 2, cwd=tmp_path) for _ in range(4)]
    folders = {process.communicate()[0].split()[-1] for process in processes}
    assert len(folders) == len(list(tmp_path.rglob("results.json"))) == 4


def test_a_closed_pipe_is_no_traceback(tmp_path):
    with start("--no-plots", "--count", 2, cwd=tmp_path) as process:
        process.stdout.close()
        assert "Traceback" not in process.stderr.read()
