import copy
import json
import math
import subprocess
from pathlib import Path

import pytest
import torch
from torch.utils.data import DataLoader, TensorDataset

import yolo_eval

CLASSES = 9


@pytest.fixture
def model():
    torch.manual_seed(0)
    nn = torch.nn
    layers = [nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.Flatten(), nn.Dropout(), nn.Linear(4 * 6 * 6, CLASSES)]
    return nn.Sequential(*layers)


@pytest.fixture
def loader():
    torch.manual_seed(1)
    return DataLoader(TensorDataset(torch.randn(70, 3, 8, 8), torch.randint(CLASSES, (70,))), batch_size=16)


def test_run_equals_the_references(shared, reference_python, tmp_path):
    script = Path(__file__).with_name("reference_classifier.py")
    done = subprocess.run([reference_python, script, shared], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    outcomes = json.loads(done.stdout.splitlines()[-1])
    assert outcomes["ours"]["scores"] == pytest.approx(outcomes["reference"]["scores"], abs=1e-5)
    assert outcomes["ours"]["line"] == outcomes["reference"]["line"]


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_plain_torch_agrees_and_the_model_is_left_as_found(model, loader, dtype):
    model.to(dtype)[3].eval()
    before, modes = copy.deepcopy(model.state_dict()), [part.training for part in model.modules()]
    criterion = torch.nn.CrossEntropyLoss()
    scores = yolo_eval.classify.run(model=model, dataloader=loader, criterion=criterion, half=True)
    assert [part.training for part in model.modules()] == modes
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0, check_stride=True)

    model.float().eval()
    images, labels = loader.dataset.tensors
    found = (model(images).topk(5).indices == labels[:, None]).numpy()
    losses = [criterion(model(batch), truth).item() for batch, truth in loader]
    assert scores == pytest.approx((found[:, 0].sum() / 70, found.sum() / 70, sum(losses) / 5), abs=1e-6)


def test_ties_fall_as_in_torchs_argsort():
    torch.manual_seed(0)
    logits, labels = torch.randint(12, (400, 40)).float(), torch.randint(40, (400,))
    found = (logits.argsort(dim=1, descending=True)[:, :5] == labels[:, None]).numpy()
    scores = yolo_eval.classify.run(model=torch.nn.Flatten(), dataloader=[(logits[..., None, None], labels)])
    assert scores == (found[:, 0].mean(), found.any(axis=1).mean(), 0)


def test_the_mode_is_restored_after_an_exception(model, loader):
    with pytest.raises(ZeroDivisionError):
        yolo_eval.classify.run(model=model, dataloader=loader, criterion=lambda *_: 1 / 0)
    assert all(part.training for part in model.modules())


def test_a_diverged_model_scores_zero(model, loader, capsys):
    model[4].bias.data[0] = math.nan
    top1, top5, loss = yolo_eval.classify.run(model=model, dataloader=loader, criterion=torch.nn.CrossEntropyLoss())
    assert (top1, top5, math.isnan(loss)) == (0, 0, True)
    assert "NaN" in capsys.readouterr().err


def test_only_verbose_prints_the_table(model, loader, capsys):
    model.names = [f"kind {index}" for index in range(CLASSES)]
    assert yolo_eval.classify.run(model=model, dataloader=loader)[2] == 0
    assert not capsys.readouterr().out
    yolo_eval.classify.run(model=model, dataloader=loader, verbose=True)
    assert "kind 8" in capsys.readouterr().out


@pytest.mark.parametrize("options", [{"classes": [0]}, {"count": 3}, {"fail_under": "top11=0.5"}])
def test_what_a_live_detector_refuses_is_refused_before_the_first_batch(model, options):
    def loader():
        raise AssertionError
        yield

    with pytest.raises(yolo_eval.InputError, match=r"live model|unknown metric"):
        yolo_eval.classify.run(model=model, dataloader=loader(), **options)
    with pytest.raises(yolo_eval.InputError, match=r"live model|unknown metric"):
        yolo_eval.run({"nc": 2}, model=model, dataloader=loader(), **options)


def test_a_gate_is_printed_and_ends_nothing(model, loader, capsys):
    assert yolo_eval.classify.run(model=model, dataloader=loader, fail_under="top1=0.99")[0] < 0.99
    assert "Gate FAILED: top1" in capsys.readouterr().out


def test_images_that_overflow_run_again_in_fp32(loader, capsys):
    class Brittle(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.gain = torch.nn.Parameter(torch.ones(1))

        def forward(self, images):
            return images.flatten(1)[:, :CLASSES] * (self.gain if images.dtype == torch.float32 else math.inf)

    scores = [
        yolo_eval.classify.run(
            model=Brittle(), dataloader=loader, criterion=torch.nn.CrossEntropyLoss(), precision=each
        )
        for each in ("fp32", "bf16")
    ]
    assert scores[1] == pytest.approx(scores[0], abs=1e-3)
    assert capsys.readouterr().err.count("again in FP32") == 1
