"""Run in the reference's environment: its `run()` and ours on its live model and loader. Prints both as JSON."""

import json
import sys
from pathlib import Path
from types import SimpleNamespace

shared = Path(sys.argv[1])
sys.path.insert(0, str(shared / "peers"))


def main():
    import reference

    reference.prepare()
    import torch
    from yolov5.classify import val
    from yolov5.models.experimental import attempt_load
    from yolov5.utils.dataloaders import create_classification_dataloader

    import yolo_eval

    model = attempt_load(str(shared / "weights" / "corn-cls.pt"), fuse=False)
    loader = create_classification_dataloader(
        shared / "datasets" / "corn-cls" / "val", imgsz=128, batch_size=32, augment=False, workers=0, shuffle=False
    )
    outcomes = {}
    for name, run in (("ours", yolo_eval.classify.run), ("reference", val.run)):
        bar = SimpleNamespace(desc="1/10".rjust(10) + " " * 60, n=0)
        criterion = torch.nn.CrossEntropyLoss(label_smoothing=0.1)
        scores = run(model=model.train(), dataloader=loader, criterion=criterion, pbar=bar)
        outcomes[name] = {"scores": list(map(float, scores)), "line": bar.desc}
    print(json.dumps(outcomes))


if __name__ == "__main__":
    main()
