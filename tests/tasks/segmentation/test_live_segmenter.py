"""A caller's own segmenter and loader, made so that the right score is known."""

import math

import cv2
import numpy as np
import pytest
import torch

import yolo_eval

SIDE, CELL = 320, 16
DATA = {"nc": 1, "names": ["tile"]}
PERFECT = 0.995
# 400 squares of 8 pixels, as cx, cy, w, h.
SQUARES = torch.tensor([[x + 8.0, y + 8, 8, 8] for y in range(0, SIDE, CELL) for x in range(0, SIDE, CELL)])
DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU"))]


class Tiles(torch.nn.Module):
    """Finds every square, and fills the boxes of the first `filled`."""

    def __init__(self, filled=400, prototype=5.0):
        super().__init__()
        signs = torch.where(torch.arange(len(SQUARES)) < filled, 1.0, -1.0)
        scores = torch.linspace(0.9, 0.5, len(SQUARES))
        self.rows = torch.nn.Parameter(torch.column_stack([SQUARES, scores, torch.ones(len(SQUARES)), signs]))
        self.prototype = prototype

    def forward(self, images):
        prototypes = images.new_full((len(images), 1, SIDE // 4, SIDE // 4), self.prototype)
        return self.rows.expand(len(images), -1, -1), prototypes, [images[:, :, 0, 0]]


def loader(overlap, ratio, images=3):
    index_map = torch.zeros(SIDE // ratio, SIDE // ratio)
    for number, (x, y) in enumerate(SQUARES[:, :2].int().tolist(), 1):
        index_map[(y - 4) // ratio : (y + 4) // ratio, (x - 4) // ratio : (x + 4) // ratio] = number
    masks = index_map[None] if overlap else index_map == torch.arange(1, len(SQUARES) + 1)[:, None, None]
    targets = [torch.cat([torch.tensor([[at, 0]]).expand(len(SQUARES), 2), SQUARES / SIDE], 1) for at in range(images)]
    shapes = [((SIDE, SIDE), ((1.0, 1.0), (0.0, 0.0)))] * images
    pixels = torch.zeros(images, 3, SIDE, SIDE, dtype=torch.uint8)
    return [(pixels, torch.cat(targets), [f"{at}.jpg" for at in range(images)], shapes, masks.repeat(images, 1, 1))]


def run(model, batches, **options):
    options = {"max_det": 400, "plots": False, "overlap": True} | options
    return yolo_eval.segment.run(DATA, model=model, dataloader=batches, **options)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    ("overlap", "ratio", "resolution"), [(True, 4, "proto"), (False, 4, "proto"), (True, 1, "input")]
)
def test_more_than_255_objects(device, overlap, ratio, resolution):
    options = {"overlap": overlap, "mask_resolution": resolution}
    scores, maps, _ = run(Tiles().to(device), loader(overlap, ratio), **options)
    assert scores == pytest.approx([1, 1, PERFECT, PERFECT] * 2 + [0] * 4)
    assert maps == pytest.approx([2 * PERFECT])
    scores, _, _ = run(Tiles(filled=300).to(device), loader(overlap, ratio), **options)
    assert scores[3] == pytest.approx(PERFECT)
    assert scores[5] == pytest.approx(0.75, abs=0.01)


def test_the_loss_gets_the_whole_batch():
    batches, given = loader(True, 4), []

    def compute_loss(outputs, targets, masks):
        given.append((outputs, targets, masks))
        return None, torch.tensor([1.0, 2, 3, 4])

    assert run(Tiles(), batches, compute_loss=compute_loss, half=False)[0][8:] == (1, 2, 3, 4)
    (((raw, prototypes), targets, masks),) = given
    assert (raw[0].shape, prototypes.shape) == ((3, 3), (3, 1, 80, 80))
    assert torch.equal(targets, batches[0][1]) and torch.equal(masks, batches[0][4])


def test_prototypes_that_are_not_finite_warn_and_score_zero(capsys, tmp_path):
    options = {"compute_loss": lambda *_: (None, torch.ones(4)), "plots": True, "save_dir": tmp_path}
    scores, _, _ = run(Tiles(prototype=math.nan), loader(True, 4), **options)
    assert scores[:8] == (0,) * 8 and np.isnan(scores[8:]).all()
    assert "NaN or infinity" in capsys.readouterr().err


def test_mosaics_show_the_loaders_masks_and_the_models(tmp_path):
    def mosaics(model, batches):
        run(model, batches, plots=True, save_dir=tmp_path)
        return [cv2.imread(str(tmp_path / f"val_batch0_{kind}.jpg")).mean() for kind in ("labels", "pred")]

    batches = loader(True, 4, images=1)
    without_masks = [(*batches[0][:4], batches[0][4] * 0)]
    assert (np.subtract(mosaics(Tiles(), batches), mosaics(Tiles(filled=0), without_masks)) > 1).all()


def test_a_loader_without_masks_is_refused():
    with pytest.raises(yolo_eval.InputError, match="paths, shapes, masks"):
        run(Tiles(), [batch[:4] for batch in loader(True, 4)])


@pytest.mark.parametrize("overlap", [False, True])
def test_a_loader_that_disagrees_on_overlap_is_refused(overlap):
    with pytest.raises(yolo_eval.InputError, match="overlap"):
        run(Tiles(), loader(not overlap, 4), overlap=overlap)


def test_the_detectors_run_refuses_a_segmenter():
    with pytest.raises(yolo_eval.InputError, match=r"segment\.run"):
        yolo_eval.run(DATA, model=Tiles(), dataloader=[batch[:4] for batch in loader(True, 4)], plots=False)
