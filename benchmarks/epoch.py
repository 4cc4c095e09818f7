"""An epoch's validation of a live yolov5n, with the reference's loader, loss and hooks: its `run` and ours.

.venv-reference/bin/python benchmarks/epoch.py [--rounds 3] [--device 0]

On a CPU it has coco128. On a GPU it has 5,040 images, in FP16. The first round includes each side's first-time costs.
"""

import importlib
import statistics
import sys
import tempfile
import time
from pathlib import Path

from harness import SHARED, parser_with_rounds, stage

import yolo_eval

sys.path.insert(0, str(SHARED / "peers"))
importlib.import_module("reference").prepare()

HYPERPARAMETERS = {"box": 0.05, "obj": 1.0, "cls": 0.5, "cls_pw": 1.0, "obj_pw": 1.0, "fl_gamma": 0.0, "anchor_t": 4.0}
CPU_TARGET, GPU_TARGET = 2.8, 5


def main(rounds: int, device: str, scratch: Path) -> None:
    from yolov5 import val
    from yolov5.models.experimental import attempt_load
    from yolov5.utils.callbacks import Callbacks
    from yolov5.utils.dataloaders import create_dataloader
    from yolov5.utils.general import check_dataset
    from yolov5.utils.loss import ComputeLoss

    on_cpu = device == "cpu"
    data = check_dataset(str(stage("coco128", scratch) if on_cpu else stage("coco", scratch, 63)))
    model = attempt_load(
        str(SHARED / "weights" / "yolov5n.pt"), device=device if on_cpu else f"cuda:{device}", fuse=False
    )
    model.hyp = HYPERPARAMETERS
    loader = create_dataloader(data["val"], 640, 32, 32, pad=0.5, rect=True, workers=2 if on_cpu else 16)[0]
    epoch = {"model": model, "dataloader": loader, "compute_loss": ComputeLoss(model), "callbacks": Callbacks()}
    times: dict[str, list[float]] = {"ours": [], "reference": []}
    for _ in range(rounds):
        for name, run in (("ours", yolo_eval.run), ("reference", val.run)):
            start = time.perf_counter()
            scores = run(data, save_dir=scratch, plots=False, **epoch)[0]
            times[name].append(time.perf_counter() - start)
            print(f"{name}: {times[name][-1]:.2f} s, {[round(float(score), 6) for score in scores]}")
    start = time.perf_counter()
    for _ in loader:
        pass
    print(f"the loader alone: {time.perf_counter() - start:.2f} s")
    target = CPU_TARGET if on_cpu else GPU_TARGET
    for title, rounds_meant in (("first epoch", slice(1)), ("later epochs", slice(1, None)))[:rounds]:
        ours, reference = (statistics.median(each[rounds_meant]) for each in times.values())
        verdict = f"target {target}x {'met' if reference / ours >= target else 'MISSED'}"
        print(f"{title}: ours {ours:.2f} s, peer {reference:.2f} s, {reference / ours:.1f}x faster; {verdict}")


if __name__ == "__main__":
    parser = parser_with_rounds(__doc__)
    parser.add_argument("--device", default="cpu")
    with tempfile.TemporaryDirectory() as folder:
        main(**vars(parser.parse_args()), scratch=Path(folder))
