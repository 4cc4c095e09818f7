"""Run by the reference's interpreter: `reference_batches.py SHARED JOBS.json` saves what YOLOv5's loader yields."""

import hashlib
import json
import sys
from pathlib import Path

sys.path.insert(0, str(Path(sys.argv[1]) / "peers"))
import reference

reference.prepare()
from yolov5.utils.dataloaders import create_dataloader  # noqa: E402

jobs = Path(sys.argv[2])
answers = []
for job in json.loads(jobs.read_text()):
    loader, _ = create_dataloader(
        job["source"], job["imgsz"], job["batch_size"], job["stride"], pad=0.5, rect=job["rect"], workers=0
    )
    answers.append(
        [
            {
                "canvas": list(images.shape),
                "pixels": [hashlib.sha1(image.numpy().tobytes()).hexdigest() for image in images],
                "targets": targets.tolist(),
                "names": [Path(path).name for path in paths],
                "shapes": shapes,
            }
            for images, targets, paths, shapes in loader
        ]
    )
jobs.write_text(json.dumps(answers))
