"""The reference's own training pieces around our `run`."""

import csv
import shutil
import subprocess
from pathlib import Path

import pytest
import yaml
from support import DEMO_WEIGHTS, ROOT, copy_demo

HERE = Path(__file__).parent


@pytest.fixture
def data(tmp_path):
    file = copy_demo(tmp_path)
    file.write_text(yaml.safe_dump(yaml.safe_load(file.read_text()) | {"path": str(tmp_path / "demo")}))
    return file


def run_script(python, script, *arguments, cwd):
    command = [python, HERE / script, *map(str, arguments)]
    done = subprocess.run(command, cwd=cwd, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stderr[-4000:]
    return done.stdout


def test_same_metrics_losses_and_hook_arguments(reference_python, shared, data, tmp_path):
    output = run_script(reference_python, "reference_epoch.py", shared, data, DEMO_WEIGHTS, tmp_path, cwd=tmp_path)
    assert output.count("same") == 3


def test_two_epochs_of_its_training_log_the_same_numbers(reference_python, shared, tmp_path):
    data = run_script(reference_python, shared / "peers/stage.py", "coco", tmp_path, cwd=tmp_path).strip()
    shutil.rmtree(
        tmp_path / "coco/annotations"
    )  # the reference's COCOeval step fails on this subset, and ours does not
    foreign_tree = tmp_path / "checkout"
    foreign_tree.mkdir()
    shutil.copy(ROOT / "val.py", foreign_tree)
    flags = [
        "--data",
        data,
        "--weights",
        shared / "weights/yolov5n.pt",
        "--epochs",
        2,
        "--imgsz",
        160,
        "--batch-size",
        8,
    ]
    flags += ["--workers", 0, "--device", "cpu", "--noautoanchor", "--project", tmp_path / "runs"]
    logs = {}
    for name, folder in [("theirs", "-"), ("ours", foreign_tree)]:
        output = run_script(
            reference_python, "reference_training.py", shared, folder, *flags, "--name", name, cwd=tmp_path
        )
        assert output.count("validated by") == (3 if name == "ours" else 0)  # each epoch, and best.pt at the end
        rows = list(csv.DictReader((tmp_path / "runs" / name / "results.csv").read_text().splitlines()))
        # Each class's mAP50 comes from this packaging's extra list, which YOLOv5's own `run` does not return.
        logs[name] = [float(row[key]) for row in rows for key in row if row[key] and not key.endswith("_mAP_50")]
        assert len(rows) == 3
    assert logs["ours"] == pytest.approx(logs["theirs"], abs=2e-5)
    assert {"PR_curve.png", "confusion_matrix.png", "val_batch0_pred.jpg"} <= {
        path.name for path in (tmp_path / "runs/ours").iterdir()
    }
