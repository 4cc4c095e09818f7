"""The project installs outside the checkout, and runs the demo from any folder. Only the heavy test downloads."""

import json
import os
import shutil
import site
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest
from manual import install_beside_yolov5
from support import ROOT

OFFLINE = ["--no-deps", "--no-index", "--no-build-isolation", "--no-cache-dir", "--quiet"]
DEMO = ["--data", "demo.yaml", "--weights", "demo.pt", "--imgsz", "256", "--report", "--json"]
# OpenCV and torch of this age were built for NumPy 1, and fail beside NumPy 2.
YOLOV5_ON_NUMPY_1 = ["numpy==1.26.4", "opencv-python==4.8.1.78", "torch==2.1.0", "torchvision==0.16.0"]


def run(*command, cwd):
    """Without PYTHONPATH, which could show the checkout, and without the variables of a git hook."""
    environment = {name: value for name, value in os.environ.items() if not name.startswith(("PYTHONPATH", "GIT_"))}
    done = subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True, timeout=1200)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def wheel(folder):
    run(sys.executable, "-m", "pip", "wheel", *OFFLINE, ROOT, cwd=folder)
    (built,) = folder.glob("*.whl")
    return built


def git_url(folder):
    """A repository of the working tree as it is now, less what git ignores."""
    repository = folder / "project.git"
    git = ["git", f"--git-dir={repository}", f"--work-tree={ROOT}", "-c", "user.name=test", "-c", "user.email="]
    run("git", "init", "--bare", repository, cwd=folder)
    run(*git, "add", "--all", cwd=ROOT)
    run(*git, "commit", "--no-gpg-sign", "--no-verify", "--message", "The working tree", cwd=ROOT)
    return f"git+{repository.as_uri()}"


@pytest.fixture
def environment(tmp_path):
    """A new one that borrows the tests' libraries. Their own .pth files, which name the checkout, are not read."""
    folder = tmp_path / "environment"
    venv.create(folder, symlinks=True)
    packages = Path(sysconfig.get_path("purelib", vars={"base": folder}))
    (packages / "borrowed.pth").write_text("\n".join(site.getsitepackages()))
    return folder


@pytest.mark.parametrize("source", [wheel, git_url])
def test_it_installs_and_runs_the_demo_elsewhere(source, environment, tmp_path):
    python, elsewhere = environment / "bin" / "python", tmp_path / "elsewhere"
    elsewhere.mkdir()
    locate = [python, "-c", "import importlib.util as u; s = u.find_spec('yolo_eval'); print(s and s.origin or '')"]
    assert run(*locate, cwd=elsewhere).strip() == ""
    run(python, "-m", "pip", "install", *OFFLINE, "--ignore-installed", "--no-compile", source(tmp_path), cwd=tmp_path)
    assert Path(run(*locate, cwd=elsewhere).strip()).is_relative_to(environment)

    result = json.loads(run(environment / "bin" / "yolo-eval", *DEMO, cwd=elsewhere))
    assert result["metrics"]["map50_95"] == pytest.approx(0.7059, abs=0.0005)
    folder = elsewhere / "runs" / "val" / "exp"
    assert (folder / "images.csv").read_text().splitlines()[1].startswith(str(environment))
    assert (folder / "report.html").read_text(encoding="utf-8").count("data:image/jpeg") == 48
    assert (folder / "PR_curve.png").is_file()


@pytest.mark.heavy
@pytest.mark.skipif(sys.version_info >= (3, 12), reason="that torch has no build for this Python")
def test_the_install_beside_yolov5_changes_no_package(tmp_path):
    programs, clone = tmp_path / "environment" / "bin", tmp_path / "clone"
    venv.create(programs.parent, symlinks=True, with_pip=True)
    run(programs / "pip", "install", "--no-compile", *YOLOV5_ON_NUMPY_1, "matplotlib", "pyyaml", "tqdm", cwd=tmp_path)
    shutil.copytree(ROOT, clone, ignore=shutil.ignore_patterns(".*", "runs"))

    def installed():
        return set(run(programs / "pip", "list", "--format=freeze", cwd=tmp_path).split())

    before = installed()
    for line in install_beside_yolov5():
        run("sh", "-c", f'. "$0/activate" && {line.code}', programs, cwd=clone)
    assert installed() > before >= set(YOLOV5_ON_NUMPY_1)

    def check_demo(engine):
        result = json.loads(run(programs / "yolo-eval", *DEMO, cwd=tmp_path))
        assert result["metrics"]["map50_95"] == pytest.approx(0.7059, abs=0.0005)
        assert result["settings"]["engine"] == engine

    check_demo("torch")
    constraints = clone / "installed.txt"
    constraints.write_text(constraints.read_text(), encoding="utf-16")  # as Windows PowerShell's `>` writes it
    run(programs / "pip", "install", "--constraint", "installed.txt", "onnxruntime>=1.18", cwd=clone)
    assert installed() > before
    check_demo("onnxruntime")
    shutil.rmtree(programs.parent)  # pytest would keep its 5 GB
