"""Many cores, played by two: the limits are lowered until the demo is worth two real child processes."""

import json
import shutil
import sys

import pytest
import yaml
from support import DEMO_DATA, DEMO_WEIGHTS

import yolo_eval
from yolo_eval.engine import processes

pytestmark = pytest.mark.skipif(sys.platform != "linux" or processes.usable_cores() < 2, reason="needs two streams")
LOW_LIMITS = {"MAX_STREAMS": 1, "CORES_PER_PROCESS": 1, "IMAGES_PER_TURN": 6, "LOCK_BOUND_RATE": 0, "LEAST_SECONDS": 0}


@pytest.fixture
def turns_run_here(monkeypatch):
    """How many images each run of the loop in this process had. The first is the trial."""
    counts, run_here = [], processes._run_here

    def counted(stepper, plans, *rest):
        counts.append(sum(len(plan.samples) for plan in plans))
        return run_here(stepper, plans, *rest)

    for name, value in (LOW_LIMITS | {"_run_here": counted, "usable_cores": lambda: 2}).items():
        monkeypatch.setattr(processes, name, value)
    return counts


def saved(folder, data=DEMO_DATA, weights=DEMO_WEIGHTS, **options):
    options = {"imgsz": 256, "batch_size": 4, "save_json": True, "device": "cpu"} | options
    result = yolo_eval.evaluate(data, weights, project=folder, **options)
    files = {path.name: path.read_bytes() for path in result.save_dir.iterdir()}
    figures = json.loads(files.pop("results.json"))
    assert figures["speed"]["inference_ms"] > 0
    return files, figures | {"speed": None, "created": None}


def saved_by_one_process(monkeypatch, *arguments, **options):
    with monkeypatch.context() as patch:
        patch.setattr(processes, "MAX_STREAMS", 1000)
        return saved(*arguments, **options)


@pytest.mark.parametrize("options", [{}, {"tile": 128}, {"engine": "torch", "batch_size": 1}, {"classes": ["star"]}])
def test_children_change_no_file(turns_run_here, monkeypatch, tmp_path, options):
    children, start = [], processes._start_child
    monkeypatch.setattr(processes, "_start_child", lambda *given: children.append(start(*given)) or children[-1])
    shared = saved(tmp_path, **options)
    assert [child.returncode for child in children] == [-9, -9]
    assert len(turns_run_here) == 1 and turns_run_here[0] < 48
    assert shared == saved_by_one_process(monkeypatch, tmp_path, **options)


def test_an_image_that_a_child_cannot_decode_is_reported(turns_run_here, monkeypatch, tmp_path):
    folder = shutil.copytree(DEMO_DATA.with_suffix(""), tmp_path / "data")
    image = max((folder / "images" / "val").iterdir())
    content = image.read_bytes()
    image.write_bytes(content[: content.index(b"\xff\xda") + 4] + b"\xff\xd9")
    data = yaml.safe_load(DEMO_DATA.read_text()) | {"path": str(folder)}
    shared = saved(tmp_path / "runs", data, rect="square")
    assert turns_run_here == [32] and len(shared[1]["images"]["skipped"]) == 1
    assert shared == saved_by_one_process(monkeypatch, tmp_path / "runs", data, rect="square")


@pytest.mark.parametrize("mishap", ["killed", "new weights"])
def test_what_children_fail_to_do_is_done_with_the_first_model(turns_run_here, monkeypatch, tmp_path, mishap):
    weights = shutil.copy(DEMO_WEIGHTS, tmp_path)
    expected, start = saved_by_one_process(monkeypatch, tmp_path, weights=weights), processes._start_child

    def start_badly(*arguments):
        if mishap == "new weights":
            with open(weights, "ab") as file:
                file.write(b" ")
        child = start(*arguments)
        if mishap == "killed":
            child.kill()
        return child

    monkeypatch.setattr(processes, "_start_child", start_badly)
    assert saved(tmp_path, weights=weights) == expected
    assert turns_run_here == [48, 32, 8, 8]


@pytest.mark.parametrize("limit", [("LOCK_BOUND_RATE", 1e9), ("LEAST_SECONDS", 1e9), ("memory_limit", lambda: 1e8)])
def test_a_slow_model_a_short_run_or_little_memory_starts_no_child(turns_run_here, monkeypatch, tmp_path, limit):
    monkeypatch.setattr(processes, *limit)
    saved(tmp_path)
    assert turns_run_here == [32, 16]
