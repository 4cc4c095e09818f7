"""Many cores, played by two: the limits are lowered until the demo is worth two real child processes."""

import dataclasses
import json
import os
import shutil
import sys
from contextlib import closing
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch
import yaml
from support import DEMO_DATA, DEMO_WEIGHTS

import yolo_eval
from yolo_eval.backends.checkpoints.on_torch import CheckpointOnTorch
from yolo_eval.engine import helpers, processes
from yolo_eval.network.load import load_network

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


@pytest.fixture
def children(monkeypatch):
    """Every child that is started. `children.on_start` may harm each one."""

    class Started(list):
        def on_start(self, child):
            pass

    started, start = Started(), helpers.Helpers._start

    def watched(self, count):
        line = start(self, count)
        started.append(self.children[-1])
        started.on_start(started[-1])
        return line

    monkeypatch.setattr(helpers.Helpers, "_start", watched)
    return started


def saved(folder, data=DEMO_DATA, weights=DEMO_WEIGHTS, **options):
    options = {"imgsz": 256, "batch_size": 4, "save_json": True, "device": "cpu"} | options
    result = yolo_eval.evaluate(data, weights, project=folder, **options)
    files = {path.name: path.read_bytes() for path in result.save_dir.rglob("*") if path.is_file()}
    figures = json.loads(files.pop("results.json"))
    assert figures["speed"]["inference_ms"] > 0
    return files, figures | {"speed": None, "created": None}


def saved_by_one_process(monkeypatch, *arguments, **options):
    with monkeypatch.context() as patch:
        patch.setattr(processes, "MAX_STREAMS", 1000)
        return saved(*arguments, **options)


@pytest.mark.parametrize("options", [{}, {"tile": 128}, {"engine": "torch", "batch_size": 1}, {"classes": ["star"]}])
def test_children_change_no_file(turns_run_here, children, monkeypatch, tmp_path, options):
    shared = saved(tmp_path, **options)
    assert [child.returncode for child in children] == [-9, -9]
    assert len(turns_run_here) == 1 and turns_run_here[0] < 48
    assert shared == saved_by_one_process(monkeypatch, tmp_path, **options)


def with_a_damaged_image(tmp_path):
    folder = shutil.copytree(DEMO_DATA.with_suffix(""), tmp_path / "data")
    image = max((folder / "images" / "val").iterdir())
    content = image.read_bytes()
    image.write_bytes(content[: content.index(b"\xff\xda") + 4] + b"\xff\xd9")
    return yaml.safe_load(DEMO_DATA.read_text()) | {"path": str(folder)}


def test_an_image_that_a_child_cannot_decode_is_reported(turns_run_here, monkeypatch, tmp_path):
    data = with_a_damaged_image(tmp_path)
    shared = saved(tmp_path / "runs", data, rect="square")
    assert turns_run_here == [32] and len(shared[1]["images"]["skipped"]) == 1
    assert shared == saved_by_one_process(monkeypatch, tmp_path / "runs", data, rect="square")


@pytest.mark.parametrize("mishap", ["killed", "new weights"])
def test_what_children_fail_to_do_is_done_with_the_first_model(turns_run_here, children, monkeypatch, tmp_path, mishap):
    weights = shutil.copy(DEMO_WEIGHTS, tmp_path)
    expected = saved_by_one_process(monkeypatch, tmp_path, weights=weights)

    def replace_weights(_):
        with open(weights, "ab") as file:
            file.write(b" ")

    children.on_start = replace_weights if mishap == "new weights" else lambda child: child.kill()
    assert saved(tmp_path, weights=weights) == expected
    assert turns_run_here == [48, 32, 8, 8]


@pytest.mark.parametrize("limit", ["processes.LOCK_BOUND_RATE", "processes.LEAST_SECONDS", "helpers.memory_limit"])
def test_a_slow_model_a_short_run_or_little_memory_starts_no_child(turns_run_here, monkeypatch, tmp_path, limit):
    monkeypatch.setattr(f"yolo_eval.engine.{limit}", (lambda: 1e8) if "memory" in limit else 1e9)
    saved(tmp_path)
    assert turns_run_here == [32, 16]


@pytest.fixture(
    params=["cpu", pytest.param("0", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="GPU"))]
)
def beside_gpu(request, monkeypatch, tmp_path):
    """Saves a run with and without helpers. On the CPU, the GPU's backend stands in under another device's name."""

    def stand_in(settings):
        backend = CheckpointOnTorch(load_network(Path(settings.weights[0])), "cpu", "fp32", followers=1)
        backend.info = dataclasses.replace(backend.info, device="stand-in")
        return backend

    def both(*arguments, **options):
        alone = saved(tmp_path / "runs", *arguments, device=request.param, **options)
        monkeypatch.setattr(processes, "LEAST_IMAGES_BESIDE_GPU", 0)
        return saved(tmp_path / "runs", *arguments, device=request.param, **options), alone

    if request.param == "cpu":
        monkeypatch.setattr("yolo_eval.engine.validation.open_model", stand_in)
    monkeypatch.setattr(processes, "LEAST_HELPERS", 2)
    monkeypatch.setattr(processes, "MOST_HELPERS", 2)
    return both


@pytest.mark.parametrize("options", [{}, {"tile": 192}, {"rect": "square", "batch_size": 1}])
def test_helpers_beside_a_gpu_change_no_file(beside_gpu, children, tmp_path, options):
    helped, alone = beside_gpu(with_a_damaged_image(tmp_path), **options)
    assert helped == alone and len(helped[1]["images"]["skipped"]) == 1
    assert [child.returncode for child in children] == [-9, -9]  # so neither had failed


def test_helpers_beside_a_gpu_make_the_same_masks(beside_gpu, children, shared):
    data, weights = shared / "datasets" / "coco-seg.yaml", shared / "weights" / "yolov5n-seg-small.pt"
    helped, alone = beside_gpu(data, weights, count=14, batch_size=5, save_txt=True)
    assert helped == alone and helped[1]["metrics"]["mask_map50"] > 0
    assert [child.returncode for child in children] == [-9, -9]


def test_a_gpu_run_outlives_its_helpers(beside_gpu, children):
    children.on_start = lambda child: child.kill()
    helped, alone = beside_gpu()
    assert helped == alone and len(children) == 2


def test_large_arrays_cross_whole_into_the_callers_memory():
    sent, memory = np.random.default_rng(0).random((3, 300, 100)), []

    def allocate(shape, dtype):
        memory.append(np.empty(shape, dtype))
        return memory[-1]

    with closing(helpers.Helpers(1)) as pool:
        for count in (3, 1):
            parts = pool.call(partial(list, sent[:count]), allocate=allocate)
            np.testing.assert_array_equal(parts, sent[:count])
            assert all(map(np.shares_memory, parts, memory[-count:]))
        assert pool.call(os.getpid) == pool.children[0].pid


def test_an_error_in_a_child_is_raised_here_and_retires_the_child():
    with closing(helpers.Helpers(1)) as pool:
        with pytest.raises(ValueError, match="invalid literal"):
            pool.call(partial(int, "x"))
        assert pool.call(os.getpid) == os.getpid()
