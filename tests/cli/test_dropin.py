"""Only val.py, copied into a foreign tree."""

import json
import re
import shutil
import zipfile

import numpy as np
import pytest
from support import DEMO_FLAGS, DEMO_WEIGHTS, ROOT, copy_demo, demo_settings, run_command, run_python

from yolo_eval.engine.validation import validate


@pytest.fixture
def checkout(tmp_path):
    """A YOLOv5 tree with its own data/, default weights, and packages that must not be imported."""
    root = tmp_path / "yolov5"
    for package in ("models", "utils"):
        (root / package).mkdir(parents=True)
        (root / package / "__init__.py").write_text("raise SystemExit('imported the checkout')")
    shutil.copy(ROOT / "val.py", root)
    shutil.copy(DEMO_WEIGHTS, root / "yolov5s.pt")
    (root / "data").mkdir()
    text = copy_demo(tmp_path / "datasets").read_text()
    (root / "data/shapes.yaml").write_text(text.replace("path: demo", "path: ../datasets/demo"))
    (tmp_path / "elsewhere").mkdir()
    return root


def test_the_command_from_another_folder(checkout):
    done = run_python(checkout / "val.py", "--data", "shapes.yaml", "--img", 250, cwd=checkout.parent / "elsewhere")
    assert done.returncode == 0, done.stderr
    assert done.stdout.splitlines()[:2] == [
        "                 Class     Images  Instances          P          R      mAP50   mAP50-95",
        "                   all         48        318      0.957      0.904      0.959      0.706",
    ]
    speed = r"Speed: [\d.]+ms pre-process, [\d.]+ms inference, [\d.]+ms NMS per image at shape \(32, 3, 256, 256\)"
    assert re.search(speed, done.stdout)
    assert "--imgsz 250" in done.stderr
    assert not set(done.stdout + done.stderr) & {"\r", "\x1b"}
    written = {path.name for path in (checkout / "runs/val/exp").iterdir()}
    pictures = [f"{name}_curve.png" for name in ("PR", "F1", "P", "R")]
    pictures += [f"val_batch{batch}_{side}.jpg" for batch in (0, 1) for side in ("labels", "pred")]
    assert written >= {"results.json", "confusion_matrix.png", *pictures}
    assert not list((checkout.parent / "elsewhere").iterdir())


def test_import_val(checkout):
    script = """
import sys, torch, val
scores, maps, times = val.run("shapes.yaml", None, 32, 256, device=torch.device("cpu"), plots=False)
assert (len(scores), maps.shape, len(times)) == (7, (5,), 3) and abs(scores[3] - 0.70592765) < 5e-4
sys.argv[1:] = ["--data", "shapes.yaml", "--imgsz", "256", "--no-plots"]
opt = val.parse_opt()
assert val.run(**vars(opt))[0] == scores
opt.name = "by-main"
val.main(opt)
"""
    done = run_python("-c", script, cwd=checkout)
    assert done.returncode == 0, done.stderr
    assert sorted(path.name for path in (checkout / "runs/val").iterdir()) == ["by-main", "exp", "exp2"]


def test_json_stands_alone_on_stdout_and_a_failed_gate_is_status_1(tmp_path):
    done = run_command(*DEMO_FLAGS, "--no-plots", "--json", "--fail-under", "map50=0.99", cwd=tmp_path)
    assert done.returncode == 1
    assert json.loads(done.stdout) == json.loads((tmp_path / "runs/val/exp/results.json").read_text())
    assert run_command(*DEMO_FLAGS, "--no-plots", "--fail-under", "map50=0.9", cwd=tmp_path).returncode == 0


def test_a_classifier_has_no_study(shared, tmp_path):
    flags = ["--data", shared / "datasets/corn-cls", "--weights", shared / "weights/corn-cls.pt", "--task", "study"]
    done = run_command(*flags, cwd=tmp_path)
    assert (done.returncode, done.stdout) == (2, "")
    assert "--task speed" in done.stderr


def test_study(tmp_path):
    shutil.copy(DEMO_WEIGHTS, tmp_path / "other.pt")
    flags = ["--weights", DEMO_WEIGHTS, "other.pt", "--task", "study", "--study-sizes", 128, 256, "--device", "cpu"]
    done = run_command(*DEMO_FLAGS, *flags, cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("Engine: torch") == 4
    rows = np.loadtxt(tmp_path / "study_demo_other.txt")
    expected = [[*validate(demo_settings(imgsz=size)).metrics.values(), 0, 0, 0] for size in (128, 256)]
    np.testing.assert_allclose(rows[:, :7], expected, atol=2e-4)
    assert (rows[:, 7:] > 0).all()
    assert zipfile.ZipFile(tmp_path / "study.zip").namelist() == ["study_demo_demo.txt", "study_demo_other.txt"]
    assert (tmp_path / "study.png").is_file()
    assert (tmp_path / "runs/val/exp2/128/results.json").is_file()
