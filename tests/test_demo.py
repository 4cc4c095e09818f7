"""The bundled demo: what it scores, that the reference agrees, and that its scripts make it."""

import json
import subprocess
import sys

import cv2
import numpy as np
import pytest
from support import ROOT, copy_demo, run_command

from yolo_eval.core.settings import Settings
from yolo_eval.engine.validation import validate

DATA = ROOT / "data"
SCRIPTS = ROOT / "examples" / "make_demo"


def score(weights=DATA / "demo.pt", **flags):
    return validate(Settings(data="demo.yaml", weights=weights, plots=False, **flags))


@pytest.mark.parametrize("flags", [["--imgsz", 256], []])
def test_the_demo_runs_from_any_folder_and_scores_well(tmp_path, flags):
    done = run_command(
        "--data", "demo.yaml", "--weights", DATA / "demo.pt", "--json", "--no-plots", *flags, cwd=tmp_path
    )
    assert done.returncode == 0, done.stderr
    result = json.loads(done.stdout)
    assert result["images"] == {"scored": 48, "background": 1, "skipped": []}
    assert result["metrics"]["map50"] > 0.8


def test_the_demo_is_small():
    assert (DATA / "demo.pt").stat().st_size < 1_000_000
    assert sum(file.stat().st_size for file in (DATA / "demo").rglob("*.*")) < 600_000


def test_the_reference_loads_the_checkpoint_and_agrees(tmp_path, shared, reference_python):
    config = copy_demo(tmp_path)  # the reference writes into a dataset, and needs its absolute path
    config.write_text(config.read_text().replace("path: demo", f"path: {tmp_path / 'demo'}"))
    flags = ["--data", tmp_path / "demo.yaml", "--weights", DATA / "demo.pt", "--imgsz", "256", "--project", tmp_path]
    command = [reference_python, shared / "peers" / "reference.py", "val", *flags, "--result", "out.json"]
    subprocess.run(command, cwd=tmp_path, check=True, capture_output=True)
    overall, by_class, *_ = json.loads((tmp_path / "out.json").read_text())
    ours = score(imgsz=256)
    assert [ours.metrics[name] for name in ("precision", "recall")] == pytest.approx(overall[:2], abs=0.002)
    assert [ours.metrics[name] for name in ("map50", "map50_95")] == pytest.approx(overall[2:4], abs=0.0005)
    assert ours.boxes.ap.mean(axis=1) == pytest.approx(by_class, abs=0.002)


def test_the_script_makes_the_bundled_dataset(tmp_path):
    subprocess.run([sys.executable, SCRIPTS / "make_dataset.py", tmp_path], check=True)
    made = sorted(file.relative_to(tmp_path) for file in tmp_path.rglob("*.*"))
    assert made == sorted(file.relative_to(DATA) for file in (*(DATA / "demo").rglob("*.*"), DATA / "demo.yaml"))
    for name in made:
        if name.suffix == ".jpg":  # another build of the encoder gives other bytes
            new, old = (cv2.imread(str(folder / name)).astype(int) for folder in (tmp_path, DATA))
            assert np.abs(new - old).mean() < 2
        else:
            assert (tmp_path / name).read_text() == (DATA / name).read_text()


@pytest.mark.heavy
def test_the_training_script_writes_a_checkpoint_that_has_learnt(tmp_path):
    subprocess.run([sys.executable, SCRIPTS / "train.py", tmp_path / "short.pt", "--steps", "150"], check=True)
    assert score(tmp_path / "short.pt", imgsz=256).metrics["map50"] > 0.03
