"""Run in the reference's environment: its segment `run` and ours on the same arguments.

python reference_masks.py SHARED DATA_YAML SCRATCH
"""

import json
import shutil
import sys
from pathlib import Path

shared, data_file, scratch = map(Path, sys.argv[1:])
sys.path.insert(0, str(shared / "peers"))
__import__("reference").prepare()

from yolov5 import export  # noqa: E402
from yolov5.models.experimental import attempt_load  # noqa: E402
from yolov5.segment import val as theirs  # noqa: E402
from yolov5.utils.general import check_dataset  # noqa: E402
from yolov5.utils.segment.dataloaders import create_dataloader  # noqa: E402
from yolov5.utils.segment.loss import ComputeLoss  # noqa: E402

import yolo_eval.segment  # noqa: E402

WEIGHTS = shared / "weights" / "yolov5n-seg-small.pt"
COMMON = {"batch_size": 5, "imgsz": 320, "max_det": 50, "plots": False, "workers": 0, "half": False}


class Recorder:
    def __init__(self):
        self.names = []

    def run(self, name, *arguments):
        self.names.append(name)


def compare(case, data, **options):
    outcomes = {}
    for side, run in (("ours", yolo_eval.segment.run), ("theirs", theirs.run)):
        folder, hooks = scratch / case / side, Recorder()
        folder.mkdir(parents=True)
        places = {"save_dir": folder, "project": folder.parent, "name": side, "exist_ok": True}
        scores, maps, _ = run(data, callbacks=hooks, **places, **COMMON | options)
        outcomes[side] = {"scores": list(map(float, scores)), "maps": maps.tolist(), "hooks": hooks.names}
    (scratch / case / "outcomes.json").write_text(json.dumps(outcomes))


def compare_live(case, overlap, ratio, **options):
    loading = {"pad": 0.5, "rect": True, "workers": 0, "overlap_mask": overlap, "mask_downsample_ratio": ratio}
    loader = create_dataloader(data["val"], 320, 5, 32, options.get("single_cls", False), **loading)[0]
    live = {"model": model, "dataloader": loader, "compute_loss": ComputeLoss(model, overlap=overlap)}
    compare(case, data, overlap=overlap, mask_downsample_ratio=ratio, **live, **options)


data = check_dataset(str(data_file))
model = attempt_load(str(WEIGHTS), device="cpu", fuse=False)
model.hyp = {"box": 0.05, "obj": 1.0, "cls": 0.5, "cls_pw": 1.0, "obj_pw": 1.0, "fl_gamma": 0.0, "anchor_t": 4.0}

compare_live("live-overlap", True, 4)
compare_live("live-apart", False, 1, single_cls=True)
compare_live("live-last-call", True, 4, save_json=True, plots=True)
compare("overlap", str(data_file), weights=WEIGHTS, overlap=True, mask_downsample_ratio=4)
compare("halved", str(data_file), weights=WEIGHTS, mask_downsample_ratio=2, single_cls=True)
compare("json", str(data_file), weights=WEIGHTS, save_json=True, imgsz=416)

checkpoint = shutil.copyfile(WEIGHTS, scratch / "exported.pt")
export.run(weights=checkpoint, include=["onnx"], imgsz=[320, 320])
compare("export", str(data_file), weights=checkpoint.with_suffix(".onnx"))
