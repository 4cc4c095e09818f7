"""`run(model=...)` with a plain torch module: the caller's things stay as they were."""

import gc
import json
import os
import sys
import threading
import tracemalloc

import numpy as np
import pytest
import torch
from support import DEMO_DATA, DEMO_WEIGHTS, ROOT, demo_settings, run_python

import yolo_eval
from yolo_eval.engine.validation import validate
from yolo_eval.network.load import load_network
from yolo_eval.network.to_torch import to_torch


class Detector(torch.nn.Module):
    """The demo's network with YOLOv5's outputs, a dropout that shows the mode, and a weight that shows the dtype."""

    def __init__(self):
        super().__init__()
        self.network = load_network(DEMO_WEIGHTS)
        self.body, self.dropout = to_torch(self.network.graph), torch.nn.Dropout(0.9)
        self.gain = torch.nn.Parameter(torch.ones(1, 3, 1, 1))
        self.names, self.calls = self.network.names, []

    def forward(self, images):
        self.calls.append(len(images))
        rows, raw = [], []
        for level, output in zip(self.network.levels, self.body(self.dropout(images) * self.gain), strict=True):
            raw.append(output.unflatten(1, (3, -1)).permute(0, 1, 3, 4, 2))
            y, x = torch.meshgrid(*map(torch.arange, output.shape[2:]), indexing="ij")
            s = raw[-1].sigmoid()
            centres = (s[..., :2] * 2 - 0.5 + torch.stack([x, y], -1)) * level.stride
            sizes = (s[..., 2:4] * 2) ** 2 * torch.tensor(level.anchors).view(3, 1, 1, 2)
            rows.append(torch.cat([centres, sizes, s[..., 4:]], -1).flatten(1, 3))
        return torch.cat(rows, 1), raw


@pytest.fixture(scope="module")
def loader():
    return yolo_eval.Loader(DEMO_DATA, imgsz=256, cache_mb=64)


@pytest.fixture(scope="module")
def standalone():
    return list(validate(demo_settings()).metrics.values())


def run(model, loader, **options):
    return yolo_eval.run({"nc": 5}, model=model, dataloader=loader, **{"plots": False} | options)


def state_of(model):
    tensors = {
        name: (value.dtype, value.stride(), value.data_ptr(), value.tolist())
        for name, value in model.state_dict().items()
    }
    return tensors, [part.training for part in model.modules()]


def test_scores_equal_a_standalone_runs(loader, standalone, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    model = Detector().train()
    scores, maps, times = run(model, loader)
    assert scores == pytest.approx([*standalone, 0, 0, 0], abs=1e-5)
    assert (maps.shape, len(times), sum(model.calls)) == ((5,), 3, 48)
    assert [line.split()[0] for line in capsys.readouterr().out.splitlines()] == ["Class", "all"]
    assert not list(tmp_path.iterdir())


def test_without_a_loader_it_makes_one(standalone):
    assert yolo_eval.run(DEMO_DATA, model=Detector(), imgsz=256, plots=False)[0][:4] == pytest.approx(
        standalone, abs=1e-5
    )


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.float64])
@pytest.mark.parametrize("fails", [False, True])
def test_the_model_is_left_as_it_was_found(loader, standalone, dtype, fails):
    model = Detector().to(dtype).train()
    model.body.eval()  # a frozen part
    model.leftover = model.gain * 2  # an activation that a training step kept, which deepcopy refuses
    before, threads = state_of(model), torch.get_num_threads()

    def loss(raw, targets):
        if fails:
            raise KeyError("the caller's bug")
        return None, torch.zeros(3)

    if fails:
        with pytest.raises(KeyError):
            run(model, loader, compute_loss=loss)
    else:
        assert run(model, loader, compute_loss=loss)[0][3] == pytest.approx(standalone[3], abs=0.005)
    assert state_of(model) == before
    assert torch.get_num_threads() == threads
    assert torch.is_grad_enabled()


def test_the_loss_sees_whole_batches_and_is_averaged_over_them(loader):
    batches = list(loader)
    untouched = [targets.clone() for _, targets, _, _ in batches]

    def loss(raw, targets):
        assert [level.shape[1::3] for level in raw] == [(3, 10)] * 3
        targets[:, 2:] *= 2  # a careless loss
        return None, torch.tensor([len(raw[0]), targets[:, 0].max(), targets[:, 2:].max() <= 2])

    assert run(Detector(), batches, compute_loss=loss)[0][4:] == (24, 23, 1)
    assert all(torch.equal(batch[1], targets) for batch, targets in zip(batches, untouched, strict=True))


def test_a_module_that_needs_contiguous_input(loader, standalone):
    class Viewing(Detector):
        def forward(self, images):
            return super().forward(images.view(len(images), -1).view(images.shape))[0]

    assert run(Viewing(), loader)[0][:4] == pytest.approx(standalone, abs=1e-5)


def test_the_wrong_kind_of_model_names_the_right_run(loader):
    class Segmenter(Detector):
        def forward(self, images):
            rows, raw = super().forward(images)
            return rows, torch.zeros(len(images), 2, 8, 8), raw

    with pytest.raises(yolo_eval.InputError, match=r"yolo_eval\.segment\.run"):
        run(Segmenter(), loader)


def test_names_come_from_a_yaml_and_single_cls_merges_any_loaders_labels(loader, capsys):
    model = Detector()
    del model.names
    yolo_eval.run(DEMO_DATA, model=model, dataloader=loader, plots=False, verbose=True)
    assert "triangle" in capsys.readouterr().out
    scores, maps, _ = run(model, loader, single_cls=True)
    assert [*maps, scores[3]] == pytest.approx(
        [validate(demo_settings(single_cls=True)).metrics["map50_95"]] * 2, abs=1e-5
    )


def test_hooks_are_skipped_only_where_the_callbacks_show_that_nobody_listens(loader):
    class Callbacks(list):
        def get_registered_actions(self, hook):
            return [print] if hook == "on_val_batch_end" else []

        def run(self, name, *arguments):
            self.append(name)

    class Logging(Callbacks):
        def run(self, name, *arguments):
            super().run(name, *arguments)

    for callbacks, hears_images in ((Callbacks(), False), (Logging(), True)):
        run(Detector(), loader, callbacks=callbacks)
        assert (callbacks.count("on_val_batch_end"), "on_val_image_end" in callbacks) == (2, hears_images)


def test_a_loader_that_merged_the_classes_needs_a_run_that_does_too():
    with pytest.raises(yolo_eval.InputError, match="single_cls=True"):
        run(Detector(), yolo_eval.Loader(DEMO_DATA, imgsz=64, single_cls=True))


def test_a_high_threshold_draws_its_warning(loader, capsys):
    run(Detector(), loader, conf_thres=0.8)
    assert "changes mAP" in capsys.readouterr().err


def test_what_a_hook_keeps_is_never_overwritten(loader):
    class Keeper(list):
        def run(self, name, *arguments):
            if name == "on_val_image_end":
                self.append((arguments[4], arguments[4].clone()))

    kept = Keeper()
    run(Detector(), [*loader, *loader], callbacks=kept)
    assert len(kept) > 90
    assert all(torch.equal(*pair) for pair in kept)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda images, *rest: (images / 255, *rest), "0-255"),
        (
            lambda images, targets, *rest: (images, targets * torch.tensor([1, 1, 256, 256, 256, 256]), *rest),
            "normalised",
        ),
        (lambda images, targets, *rest: (images, targets), "must yield"),
        (lambda images, targets, paths, _: (images, targets, paths, (None,) * len(paths)), "mosaics"),
    ],
)
def test_a_loader_that_would_score_wrongly_is_refused(loader, change, cause):
    with pytest.raises(yolo_eval.InputError, match=cause):
        run(Detector(), [change(*batch) for batch in loader])


@pytest.mark.parametrize(
    ("change", "options", "cause"),
    [
        (lambda rows: rows[..., [0, 1, 2, 3, 5, 6, 7, 8, 9]].transpose(1, 2), {}, "objectness"),
        (lambda rows: rows[..., :5], {}, "class scores"),
        (lambda rows: rows, {"compute_loss": print}, "raw outputs"),
        (lambda rows: rows, {"augment": True}, "takes `augment`"),
        (lambda rows: rows, {"classes": [0]}, "does not apply to this validation of a live model"),
    ],
)
def test_outputs_and_options_that_do_not_fit_are_refused(loader, change, options, cause):
    model = Detector()
    model.register_forward_hook(lambda _, __, output: change(output[0]))
    with pytest.raises(yolo_eval.InputError, match=cause):
        run(model, loader, **options)


def test_numpy_batches_and_names_in_any_form(loader, standalone, capsys):
    model, batches = Detector(), [(images.numpy(), targets.numpy(), *rest) for images, targets, *rest in loader]
    model.names = np.array(model.names)
    data = {"names": dict(reversed(list(enumerate("abcde"))))}
    scores = yolo_eval.run(data, model=model, dataloader=batches, plots=False, verbose=True)[0]
    assert scores[:4] == pytest.approx(standalone, abs=1e-5)
    assert [line.split()[0] for line in capsys.readouterr().out.splitlines()[2:]] == list("abcde")


def test_a_diverged_model_warns_and_scores_zero(loader, capsys, tmp_path):
    class Diverging(Detector):
        def forward(self, images):
            rows, raw = super().forward(images)
            return rows * (np.nan if sum(self.calls) > 40 else 1), raw

    scores, maps, _ = run(Diverging(), loader, plots=True, save_dir=tmp_path)
    assert (scores, maps.tolist()) == ((0,) * 7, [0] * 5)
    assert "NaN or infinity" in capsys.readouterr().err


def test_missing_labels_warn_and_score_zero(loader, capsys):
    unlabelled = [(images, targets[:0], paths, shapes) for images, targets, paths, shapes in loader]
    assert run(Detector(), unlabelled)[0] == (0,) * 7
    assert "no labels" in capsys.readouterr().err


def test_the_last_call_of_a_training_saves_json_and_plots(loader, tmp_path, capsys):
    options = {"save_json": True, "save_txt": True, "verbose": True, "save_dir": tmp_path}
    yolo_eval.run(DEMO_DATA, model=Detector(), dataloader=loader, **options)
    assert json.loads((tmp_path / "_predictions.json").read_text())[0]["image_id"].startswith("val_")
    assert (tmp_path / "labels/val_00.txt").is_file()
    assert (tmp_path / "PR_curve.png").is_file()
    assert not (tmp_path / "results.json").exists()
    output = capsys.readouterr().out
    assert "triangle" in output
    assert "Average Precision" in output
    assert "Speed" not in output


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_100_epochs_leave_nothing_behind(capsys):
    model, loader = Detector(), yolo_eval.Loader(DEMO_DATA, imgsz=32, task="train", batch_size=8, cache_mb=1)

    def footprint_after(epochs):
        for _ in range(epochs):
            run(model, loader, conf_thres=0.2, compute_loss=lambda raw, targets: (None, raw[0].mean().expand(3)))
            model.calls.clear()
            capsys.readouterr()
        sys._clear_type_cache()  # it holds on to up to 4,096 attribute names
        gc.collect()
        tensors = sum(type(value) is torch.Tensor for value in gc.get_objects())
        return threading.active_count(), len(os.listdir("/proc/self/fd")), tensors, tracemalloc.get_traced_memory()[0]

    tracemalloc.start()
    try:
        *counts, memory = footprint_after(3)
        *later_counts, later_memory = footprint_after(100)
    finally:
        tracemalloc.stop()
    assert later_counts == counts
    assert later_memory - memory < 100_000


def test_rank_0_alone_does_not_wait_for_the_others(tmp_path, standalone):
    script = tmp_path / "train.py"
    script.write_text(f"""
import sys, torch
sys.path[:0] = [{str(ROOT / "tests")!r}, {str(ROOT / "tests/yolov5")!r}]
from test_live_model import *
torch.distributed.init_process_group("gloo")
model = torch.nn.parallel.DistributedDataParallel(Detector())
if torch.distributed.get_rank() == 0:
    print("live", run(model, yolo_eval.Loader(DEMO_DATA, imgsz=256))[0][3])
    print("file", yolo_eval.run(DEMO_DATA, DEMO_WEIGHTS, imgsz=256, device="cpu", plots=False)[0][3])
torch.distributed.barrier()
torch.distributed.destroy_process_group()
""")
    done = run_python(script, ranks=2, cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    scores = [float(line.split()[1]) for line in done.stdout.splitlines() if line.startswith(("live", "file"))]
    assert scores == pytest.approx([standalone[3]] * 2, abs=1e-5)


def test_the_example_trains_and_validates(tmp_path):
    done = run_python(ROOT / "examples/training_loop.py", "--epochs", 2, cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("mAP50-95 ") == 2
