"""Run in the reference's environment: its `run` and ours on the same live model, loader, loss and hooks.

python reference_epoch.py SHARED DATA_YAML WEIGHTS SCRATCH
"""

import sys
from pathlib import Path

import numpy as np
import torch

shared, data_file, weights, scratch = map(Path, sys.argv[1:])
sys.path.insert(0, str(shared / "peers"))
__import__("reference").prepare()

from yolov5 import val as theirs  # noqa: E402
from yolov5.models.experimental import attempt_load  # noqa: E402
from yolov5.utils.dataloaders import create_dataloader  # noqa: E402
from yolov5.utils.general import check_dataset  # noqa: E402
from yolov5.utils.loss import ComputeLoss  # noqa: E402

import yolo_eval  # noqa: E402


class Recorder:
    def __init__(self):
        self.events = []

    def run(self, name, *arguments):
        self.events.append((name, plain(arguments)))


def plain(value):
    if isinstance(value, torch.Tensor):
        return value.clone().numpy()
    if hasattr(value, "matrix"):
        # Our background column also counts false alarms on images where nothing matched.
        return [value.matrix[:, :-1], value.nc, value.conf, value.iou_thres]
    return [plain(part) for part in value] if isinstance(value, list | tuple) else value


def assert_same(ours, wanted, where):
    if isinstance(wanted, list):
        assert len(ours) == len(wanted), where
        for index, pair in enumerate(zip(ours, wanted, strict=True)):
            assert_same(*pair, f"{where}[{index}]")
    elif isinstance(wanted, np.ndarray):
        assert ours.shape == wanted.shape, where
        np.testing.assert_allclose(ours, wanted, atol=2e-3, err_msg=where)
    else:
        assert ours == wanted, where


data = check_dataset(str(data_file))
model = attempt_load(str(weights), device="cpu", fuse=False)
model.hyp = {"box": 0.05, "obj": 1.0, "cls": 0.5, "cls_pw": 1.0, "obj_pw": 1.0, "fl_gamma": 0.0, "anchor_t": 4.0}

loss = ComputeLoss(model)
for single_cls, extras in [
    (False, {"compute_loss": loss, "plots": False}),
    (True, {"augment": True, "plots": False}),
    (False, {"plots": True}),
]:
    loader = create_dataloader(data["val"], 256, 11, 32, single_cls, pad=0.5, rect=True, workers=0)[0]
    outcomes = []
    for run in (yolo_eval.run, theirs.run):
        hooks = Recorder()
        options = {"single_cls": single_cls, "conf_thres": 0.02, "save_dir": scratch, "callbacks": hooks, **extras}
        outcomes.append((*run(data, batch_size=11, imgsz=256, model=model, dataloader=loader, **options)[:2], hooks))
    (scores, maps, hooks), (their_scores, their_maps, their_hooks) = outcomes
    np.testing.assert_allclose(scores, their_scores, atol=1e-5)
    np.testing.assert_allclose(maps, their_maps, atol=1e-5)
    assert scores[2] > 0.8
    assert [name for name, _ in hooks.events] == [name for name, _ in their_hooks.events]
    for (name, arguments), (_, wanted) in zip(hooks.events, their_hooks.events, strict=True):
        if name == "on_val_end" or not extras["plots"]:  # the reference's plotting rescales the hooks' arrays in place
            assert_same(arguments, wanted, name)
    print("same", len(hooks.events), "events")
