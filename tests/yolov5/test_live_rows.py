"""A live model's rows are read by what the model states, in a training loop and for a fork under `--trust-code`."""

import pytest
import torch
from support import DEMO_DATA, DEMO_WEIGHTS, demo_settings
from test_live_model import Detector

import yolo_eval
from yolo_eval.backends import torch_backend
from yolo_eval.backends.augment import Augmented
from yolo_eval.backends.checkpoints.on_torch import CheckpointOnTorch
from yolo_eval.backends.live import LiveModel
from yolo_eval.core.findings import collecting_findings
from yolo_eval.engine.validation import validate
from yolo_eval.network import to_torch as translation
from yolo_eval.network.load import load_network
from yolo_eval.network.to_onnx import to_onnx


def keypoints(rows):
    return torch.cat([rows[..., :2], rows[..., 4:5]] * 17, -1)


def anchor_free(rows):
    return torch.cat([rows[..., :4], rows[..., 5:] * rows[..., 4:5]], -1)


def corners(rows):
    return torch.cat([rows[..., :2] - rows[..., 2:4] / 2, rows[..., :2] + rows[..., 2:4] / 2], -1)


class Posing(Detector):
    stride = 32

    def forward(self, images):
        rows = super().forward(images)[0]
        return torch.cat([rows, keypoints(rows)], -1)


class Anchored(torch.nn.Module):
    """A head of an unknown name, with the demo's anchors in cells."""

    def __init__(self):
        super().__init__()
        levels = load_network(DEMO_WEIGHTS).levels
        self.stride = torch.tensor([level.stride for level in levels])
        self.register_buffer("anchors", torch.stack([torch.tensor(level.anchors / level.stride) for level in levels]))


@pytest.fixture(scope="module")
def loader():
    return yolo_eval.Loader(DEMO_DATA, imgsz=256, cache_mb=64)


@pytest.fixture(scope="module")
def plain():
    return pytest.approx(list(validate(demo_settings()).metrics.values()), abs=1e-5)


def run(change, loader, data_classes=5, **attributes):
    model = Detector()
    vars(model).update(attributes)
    model.register_forward_hook(lambda _, __, output: change(output[0]))
    return yolo_eval.run({"nc": data_classes}, model=model, dataloader=loader, plots=False)[0][:4]


@pytest.mark.parametrize(
    ("change", "attributes", "codes"),
    [
        (lambda rows: torch.cat([rows, keypoints(rows)], -1), {}, ["extra-columns"]),
        (lambda rows: torch.cat([rows, keypoints(rows)], -1), {"names": None}, ["extra-columns"]),
        (lambda rows: torch.cat([rows, torch.ones_like(rows)], -1), {"names": None, "nc": 5}, ["extra-columns"]),
        (lambda rows: torch.cat([rows[..., :5], *[rows[..., :2]] * 5, rows[..., 5:]], -1), {}, ["extra-columns"]),
        (lambda rows: torch.cat([corners(rows), rows[..., 4:]], -1), {}, []),
        (lambda rows: rows, {"nc": 80}, []),
        (lambda rows: rows, {"names": None, "data_classes": 3}, []),
    ],
)
def test_columns(loader, plain, change, attributes, codes):
    with collecting_findings() as findings:
        assert run(change, loader, **attributes) == plain
    assert [finding.code for finding in findings if finding.code == "extra-columns"] == codes


@pytest.mark.parametrize(
    ("change", "attributes", "cause"),
    [
        (anchor_free, {}, "no objectness"),
        (anchor_free, {"names": None}, "no objectness"),
        (lambda rows: torch.cat([anchor_free(rows), keypoints(rows)], -1), {}, "cannot be told from 5 class scores"),
        (lambda rows: torch.cat([anchor_free(rows), keypoints(rows)], -1).transpose(1, 2), {}, "transposed"),
        (lambda rows: torch.cat([rows[..., :4] % 1, rows[..., 4:]], -1), {}, "undecoded"),
        (lambda rows: torch.cat([corners(rows), rows[..., 4:5], rows[..., 5:6].round()], -1), {}, "finished"),
    ],
)
def test_rows_that_cannot_be_read(loader, change, attributes, cause):
    with pytest.raises(yolo_eval.InputError, match=cause):
        run(change, loader, **attributes)


def test_a_forks_keypoints_are_not_classes(tmp_path, plain):
    (tmp_path / "models").mkdir()
    torch.save({"model": Posing()}, tmp_path / "fork.pt")
    result = validate(demo_settings(weights=tmp_path / "fork.pt", trust_code=str(tmp_path)))
    assert list(result.metrics.values()) == plain


def test_anchors_come_from_a_trusted_fork(tmp_path):
    (tmp_path / "raw.onnx").write_bytes(to_onnx(load_network(DEMO_WEIGHTS).graph, (1, 3, 256, 256)))
    torch.save({"model": Anchored()}, tmp_path / "fork.pt")
    settings = demo_settings(weights=tmp_path / "raw.onnx", anchors=tmp_path / "fork.pt")
    with pytest.raises(yolo_eval.InputError, match="--trust-code"):
        validate(settings)
    metrics = validate(settings.replace(trust_code=str(tmp_path))).metrics
    assert (metrics["map50"], metrics["map50_95"]) == pytest.approx((0.964, 0.713), abs=5e-4)


@pytest.mark.parametrize("kind", ["checkpoint", "augmented", "live"])
def test_silu_gets_contiguous_input_on_a_device_that_needs_it(monkeypatch, kind):
    """The CPU stands in for MPS: memory order passes from layer to layer by the same rules."""
    monkeypatch.setattr(torch_backend, "CONTIGUOUS_DEVICES", ("cpu",))
    silu, contiguous = torch.nn.functional.silu, []
    monkeypatch.setattr(
        torch.nn.functional, "silu", lambda x, inplace: contiguous.append(x.is_contiguous()) or silu(x, inplace)
    )
    if kind == "live":
        backend = LiveModel(Detector().to(memory_format=torch.contiguous_format), "detect", 5, "fp32", False)
    else:
        backend = CheckpointOnTorch(load_network(DEMO_WEIGHTS), "cpu", "fp32")
        backend = Augmented(backend, 32, 0.001) if kind == "augmented" else backend
    backend.infer(backend.prepare(torch.zeros(2, 96, 128, 3, dtype=torch.uint8)))
    assert set(contiguous) == {True}


@pytest.mark.parametrize("operator", [None, lambda x, *_: x.new_zeros(1, 4, 6, 6)])
def test_plain_convolutions_serve_where_the_private_operator_is_missing_or_differs(monkeypatch, plain, operator):
    monkeypatch.setattr(torch.ops.mkldnn._convolution_pointwise, "default", operator)
    monkeypatch.setattr(translation, "_can_pack", translation._can_pack.__wrapped__)
    assert list(validate(demo_settings(engine="torch")).metrics.values()) == plain
