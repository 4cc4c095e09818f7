"""Signals, full disks, exit statuses and runs that meet."""

import json
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
from support import DEMO_DATA, DEMO_FLAGS, DEMO_WEIGHTS, ROOT, run_command, run_python

pytestmark = pytest.mark.skipif(os.name != "posix", reason="uses signals and resource limits")


linux_only = pytest.mark.skipif(sys.platform != "linux", reason="uses /proc, /dev/full or the GNU C library")
QUICK = [*DEMO_FLAGS, "--no-plots", "--count", 2]
ENTRIES = {
    "module": "import runpy; runpy.run_module('yolo_eval', run_name='__main__')",
    "val.py": f"import runpy; runpy.run_path({str(ROOT / 'val.py')!r}, run_name='__main__')",
    "script": f"import sys; sys.path.append({str(ROOT)!r}); import val; val.main(val.parse_opt())",
}


def failing_in(function, action):
    """Code that makes the run do `action` just before it calls one of our functions."""
    module, _, name = function.rpartition(".")
    return (
        f"import ctypes, os, signal, sys, tempfile, time, yolo_eval.{module} as module\nreal = module.{name}\n"
        f"def faulty(*arguments, **options):\n    {action}\n    return real(*arguments, **options)\n"
        f"module.{name} = faulty\n"
    )


def start(*flags, cwd, **options):
    command = [sys.executable, "-m", "yolo_eval", *map(str, [*DEMO_FLAGS, *flags])]
    return subprocess.Popen(command, cwd=cwd, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, **options)


@pytest.mark.parametrize(("name", "status"), [("SIGINT", 130), ("SIGTERM", 143), ("SIGHUP", 129)])
def test_a_signal_ends_a_run_at_once_and_leaves_nothing(name, status, tmp_path):
    with start("--imgsz", 4001, cwd=tmp_path) as process:
        next(line for line in process.stderr if "--imgsz" in line)  # printed just before the loop starts
        with pytest.raises(subprocess.TimeoutExpired):
            process.wait(0.5)
        process.send_signal(signal.Signals[name])
        assert process.wait(5) == status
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
    assert (folder / "UNFINISHED").is_file()


def test_runs_started_together_get_a_folder_each(tmp_path):
    processes = [start("--no-plots", "--count", 2, cwd=tmp_path) for _ in range(4)]
    folders = {process.communicate()[0].split()[-1] for process in processes}
    assert len(folders) == len(list(tmp_path.rglob("results.json"))) == 4


def test_a_closed_pipe_is_no_traceback(tmp_path):
    with start("--no-plots", "--count", 2, cwd=tmp_path) as process:
        process.stdout.close()
        assert "Traceback" not in process.stderr.read()


def test_a_run_under_nohup_outlives_its_terminal(tmp_path):
    script = failing_in("cli.val.settings_from", "os.kill(os.getpid(), signal.SIGHUP)")
    script += f"signal.signal(signal.SIGHUP, signal.SIG_IGN)\n{ENTRIES['module']}"
    assert run_python("-c", script, *QUICK, cwd=tmp_path).returncode == 0


def test_sigterm_removes_temporary_folders_that_there_is_no_time_to_unwind_to(tmp_path):
    stuck = "tempfile.mkdtemp(dir='.')\n    try: os.kill(os.getpid(), signal.SIGTERM)\n    finally: time.sleep(200)"
    done = run_python("-c", failing_in("cli.val.settings_from", stuck) + ENTRIES["module"], cwd=tmp_path, timeout=100)
    assert done.returncode == 143
    assert not list(tmp_path.iterdir())


@linux_only
@pytest.mark.parametrize("name", ["SIGTERM", "SIGKILL"])
def test_no_rank_outlives_the_leader(name, tmp_path):
    environment = os.environ | {"TMPDIR": str(tmp_path)}
    with start("--device", "cpu,cpu", "--imgsz", 4001, cwd=tmp_path, env=environment) as leader:
        next(line for line in leader.stderr if "--imgsz" in line)
        assert Path(f"/proc/{leader.pid}/task/{leader.pid}/children").read_text()
        time.sleep(0.5)  # so that both ranks are at work
        leader.send_signal(signal.Signals[name])
        leader.communicate(timeout=20)  # the other rank holds stderr open for as long as it lives
    assert leader.returncode == (143 if name == "SIGTERM" else -9)
    assert name == "SIGKILL" or not list(tmp_path.glob("tmp*"))


def score(predictions, cwd):
    return run_command("score", "--predictions", predictions, "--data", DEMO_DATA, "--no-plots", cwd=cwd)


@pytest.mark.parametrize(
    ("name", "reused", "moment"),
    [
        ("SIGKILL", False, "_txt_rows"),
        ("SIGTERM", False, "_txt_rows"),
        ("SIGKILL", True, "_txt_rows"),
        ("SIGKILL", True, "remove_stale"),
    ],
)
def test_the_txt_files_of_a_stopped_run_are_never_scored(name, reused, moment, tmp_path):
    flags, folder = [*QUICK, "--save-txt", "--save-conf", "--exist-ok"], tmp_path / "runs/val/exp"
    if reused:
        assert run_command(*flags, cwd=tmp_path).returncode == 0
    stop = failing_in(f"report.files.txt_files.{moment}", f"os.kill(os.getpid(), signal.{name}); time.sleep(60)")
    assert run_python("-c", stop + ENTRIES["module"], *flags, cwd=tmp_path).returncode in (-9, 143)
    assert (folder / "labels").exists() == reused
    assert name == "SIGKILL" or not list(folder.rglob(".*"))
    places = [folder, folder / "labels"]
    if moment == "remove_stale":  # a folder that was half replaced carries its mark along
        places.append(shutil.copytree(folder / "labels", tmp_path / "copy"))
    for place in places:
        refused = score(place, tmp_path)
        assert (refused.returncode, "did not finish" in refused.stderr) == (2, True)
    if moment == "remove_stale":
        assert run_command(*flags, cwd=tmp_path).returncode == 0
        assert score(folder, tmp_path).returncode == 0


@linux_only
@pytest.mark.parametrize("entry", ENTRIES)
@pytest.mark.parametrize(
    ("action", "status", "words"),
    [
        ("{}['key']", 3, ["bug", "KeyError: 'key'", "in faulty", "Python 3."]),
        ("bytearray(1 << 60)", 3, ["out of memory"]),
        ("import absent_library", 3, ["absent_library", "missing"]),
        ("ctypes.CDLL(None).exit(1)", 3, ["native library"]),
        ("sys.exit(1)", 3, ["SystemExit"]),
        ("os.kill(os.getpid(), signal.SIGTERM)", 143, ["Interrupted"]),
        ("arguments[0].max_det = 0", 2, ["error: --max-det"]),
    ],
)
def test_no_failure_has_the_status_of_a_failed_gate(entry, action, status, words, tmp_path):
    done = run_python("-c", failing_in("cli.val.settings_from", action) + ENTRIES[entry], cwd=tmp_path)
    assert done.returncode == status
    assert all(word in done.stderr for word in words), done.stderr
    assert status != 2 or "Traceback" not in done.stderr


def test_a_script_may_catch_bad_input_and_keeps_its_own_status(tmp_path):
    script = f"import yolo_eval\ntry:\n    {ENTRIES['script']}\nexcept yolo_eval.InputError:\n    raise SystemExit(7)"
    assert run_python("-c", script, "--max-det", 0, cwd=tmp_path).returncode == 7


@pytest.mark.parametrize("script", ["val.py", "segment/val.py", "classify/val.py"])
def test_a_copy_of_val_without_the_package_is_status_3(script, tmp_path):
    done = run_python("-I", "-S", shutil.copy(ROOT / script, tmp_path), cwd=tmp_path)
    assert (done.returncode, "cannot import yolo_eval" in done.stderr) == (3, True)


@linux_only
def test_a_full_stdout_is_status_3_and_keeps_the_files(tmp_path):
    for flags in (["--version"], [*QUICK, "--json"], [*QUICK, "--fail-under", "map50=1"]):
        with open("/dev/full", "w") as full:
            command = [sys.executable, "-m", "yolo_eval", *map(str, flags)]
            done = subprocess.run(command, cwd=tmp_path, stdout=full, stderr=subprocess.PIPE, text=True)
        assert (done.returncode, done.stderr.count("error: cannot write to stdout")) == (3, 1)
    assert len(list(tmp_path.rglob("results.json"))) == 2


@pytest.mark.parametrize(
    ("action", "status"),
    [
        ("raise module.InputError('unreadable') from RuntimeError('std::bad_alloc')", 3),
        ("module.write_bytes(module.Path(sys.executable, 'not a folder'), b'')", 2),
    ],
)
def test_the_machines_faults_do_not_fail_a_tolerance(action, status, tmp_path):
    script = failing_in("commands.compare.layers.compare_layers", action) + ENTRIES["module"]
    flags = ["compare", DEMO_WEIGHTS, DEMO_WEIGHTS, "--data", DEMO_DATA, "--imgsz", 64, "--count", 2]
    assert run_python("-c", script, *flags, "--tolerance", "0.9,0.9", cwd=tmp_path).returncode == status
