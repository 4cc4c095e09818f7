"""`--trust-code`: a fork's checkpoint runs on the fork's own code."""

import subprocess
import sys

import pytest
import torch

from yolo_eval.core.errors import InputError
from yolo_eval.network.load import UnknownBlockError, load_network
from yolo_eval.network.trusted import load_trusted_module

FORK = """
import pathlib
import torch
from torch import nn

class Gate(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.norm, self.gain = nn.Conv2d(3, 7, 8, 8), nn.BatchNorm2d(7), nn.Parameter(torch.rand(7, 1, 1))

    def forward(self, x):
        return self.norm(self.conv(x)) * self.gain

class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.model = nn.Sequential(Gate(), nn.Upsample(scale_factor=2))
        self.names, self.nc, self.stride = {0: "cat", 1: "dog"}, 2, torch.tensor([4.0])

    def forward(self, x):
        return self.model(x).flatten(2).transpose(1, 2), None

class WindowsFolder:
    def __reduce__(self):
        return pathlib.WindowsPath, ("C:/", "runs")
"""
TRAIN = """
import torch
from models.yolo import Model, WindowsFolder
ema, images = Model().half().float().eval(), torch.rand(1, 3, 16, 16)
torch.save((images, ema(images)[0].detach()), "expected.pt")
del ema.model[1].recompute_scale_factor  # as an older torch saved it
checkpoint = {"model": Model().half(), "ema": ema.half().train(), "project": WindowsFolder()}
torch.save(checkpoint, "best.pt")
torch.save(checkpoint, "legacy.pt", _use_new_zipfile_serialization=False)
"""


def write_fork(folder):
    (folder / "models").mkdir()
    (folder / "models" / "__init__.py").touch()
    (folder / "models" / "yolo.py").write_text(FORK)
    return folder


@pytest.fixture(scope="module")
def fork(tmp_path_factory):
    folder = write_fork(tmp_path_factory.mktemp("fork"))
    subprocess.run([sys.executable, "-c", TRAIN], cwd=folder, check=True)
    return folder


@pytest.fixture(autouse=True)
def no_fork_imported(monkeypatch):
    names = ("models", "models.yolo")
    for name in names:
        monkeypatch.delitem(sys.modules, name, raising=False)
    yield
    for name in names:
        sys.modules.pop(name, None)


def test_without_trust_the_block_is_named_and_nothing_is_imported(fork):
    with pytest.raises(UnknownBlockError, match=r"model\.0 is a models\.yolo\.Gate.*--trust-code"):
        load_network(fork / "best.pt")
    assert "models" not in sys.modules


@pytest.mark.parametrize("name", ["best.pt", "legacy.pt"])
def test_the_forks_own_code_runs_its_ema(fork, name):
    search_path = list(sys.path)
    model = load_trusted_module(fork / name, fork)
    images, expected = torch.load(fork / "expected.pt")
    torch.testing.assert_close(model(images)[0], expected)
    assert model.names == ["cat", "dog"] and model.stride.tolist() == [4]
    assert sys.path == search_path


def test_wrong_folder(fork, tmp_path):
    with pytest.raises(InputError, match=r"cannot load .*No module named 'models(\.yolo)?'.*folder of the code"):
        load_trusted_module(fork / "best.pt", tmp_path)
    with pytest.raises(InputError, match="is not a folder"):
        load_trusted_module(fork / "best.pt", tmp_path / "absent")


def test_a_second_fork_never_runs_on_the_first_ones_code(fork, tmp_path):
    load_trusted_module(fork / "best.pt", fork)
    with pytest.raises(InputError, match=r"already imported another `models\.yolo`"):
        load_trusted_module(fork / "best.pt", write_fork(tmp_path))


def test_file_without_a_model(fork):
    with pytest.raises(InputError, match="holds no model"):
        load_trusted_module(fork / "expected.pt", fork)
