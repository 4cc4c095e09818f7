"""The cost of a run's files, slices and thresholds, and the size and opening time of report.html, at 5,000 images.

    python benchmarks/report.py

The records are yolov5n's on coco128, repeated with noise in boxes, scores and classes so that copies share neither
slider steps nor matrix cells. Each copy has its own link to the image, so no picture is stored for two. Needs Chromium.
"""

import dataclasses
import os
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
from harness import SHARED, alternate, parser_with_rounds

from yolo_eval.core.records import ImageRecord, Instances
from yolo_eval.core.result import Result
from yolo_eval.core.settings import Settings
from yolo_eval.engine.validation import validate
from yolo_eval.metrics.bootstrap import score_intervals
from yolo_eval.metrics.detection.shapes import BOXES
from yolo_eval.report.decisions.slices import score_slices
from yolo_eval.report.decisions.thresholds import find_thresholds
from yolo_eval.report.decisions.weak_slices import find_weak_slices
from yolo_eval.report.files.objects_csv import save_objects
from yolo_eval.report.files.predictions import save_coco_json
from yolo_eval.report.files.save import save_result
from yolo_eval.report.html.page import save_report
from yolo_eval.report.suspects.ranking import find_suspects
from yolo_eval.tasks.scoring import ObjectScorer

TARGET_MB, TARGET_SECONDS = 15, 2
QUIET_FLAGS = ("disable-quic", "disable-background-networking", "disable-component-update", "disable-sync")


def multiplied(result: Result, images: int, scratch: Path) -> Result:
    random = np.random.default_rng(0)
    records = []
    for number in range(images):
        record = result.records[number % len(result.records)]
        found, link = record.detections, scratch / f"{number}.jpg"
        assert found.scores is not None
        link.symlink_to(record.sample.path)
        boxes = found.boxes + random.normal(0, 1.5, (len(found), 2)).astype(np.float32)[:, [0, 1, 0, 1]]
        classes = np.where(
            random.random(len(found)) < 0.05, random.integers(len(result.names), size=len(found)), found.classes
        )
        scores = found.scores ** np.float32(random.uniform(0.8, 1.2))
        sample = dataclasses.replace(record.sample, path=str(link), key=str(number))
        records.append(ImageRecord(sample, Instances(boxes, classes, scores), record.labels))
    return ObjectScorer("detect", [BOXES], result.settings, None).result(records, result.names)


def time_call(work: str, call: Callable[[], object]) -> None:
    wall, cpu = time.perf_counter(), time.process_time()
    call()
    print(f"{work:<58} {time.perf_counter() - wall:6.2f} s, {time.process_time() - cpu:6.2f} s of CPU", flush=True)


def time_decisions(result: Result, scratch: Path) -> None:
    print(f"{len(result.records)} images, {sum(len(record.detections) for record in result.records)} detections")

    def asking(**options: str) -> Result:
        return dataclasses.replace(result, settings=result.settings.replace(**options))

    table = scratch / "slices.csv"
    for count in (5, 50):
        rows = (
            f"{record.sample.path},{number * count // len(result.records)}"
            for number, record in enumerate(result.records)
        )
        table.write_text("\n".join(["image,part", *rows]))
        time_call(f"  --slice-by, {count} slices from a CSV", lambda: score_slices(asking(slice_by=str(table))))
    time_call("  for comparison, the whole run's intervals", lambda: score_intervals(result))
    time_call("  --want precision=0.9", lambda: find_thresholds(asking(want="precision=0.9")))
    time_call("  the weakest slices", lambda: find_weak_slices(result))
    time_call("  the likely label mistakes", lambda: find_suspects(result))
    time_call("  --save-objects", lambda: save_objects(result, scratch / "objects.csv"))
    time_call("  Result.objects()", result.objects)


def main() -> None:
    parser = parser_with_rounds(__doc__)
    parser.add_argument("--images", type=int, default=5000)
    parser.add_argument("--browser", default="chromium")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        small = validate(
            Settings(data=str(SHARED / "datasets/coco128.yaml"), weights=(str(SHARED / "weights/yolov5n.pt"),))
        )
        time_call(
            "coco128: every default file and picture", lambda: save_result(dataclasses.replace(small, save_dir=scratch))
        )

        large, page = multiplied(small, options.images, scratch), scratch / "report.html"
        time_decisions(small, scratch)
        time_decisions(large, scratch)
        size = f"{options.images} images, {sum(len(record.detections) for record in large.records)} detections"
        time_call(f"{size}: predictions JSON", lambda: save_coco_json(large, scratch / "predictions.json"))
        time_call(f"{size}: all of report.html", lambda: save_report(large, page))

        browser = [
            options.browser,
            "--headless",
            "--disable-gpu",
            "--no-first-run",
            *(f"--{flag}" for flag in QUIET_FLAGS),
        ]
        browser += (["--no-sandbox"] if os.geteuid() == 0 else []) + [f"--user-data-dir={scratch / 'profile'}"]
        browser += ["--window-size=1280,2000", f"--screenshot={scratch / 'page.png'}"]
        costs = alternate(
            {"blank": [*browser, "about:blank"], "page": [*browser, page.as_uri()]}, scratch, options.rounds
        )
        opening = costs["page"].seconds - costs["blank"].seconds
        for work, value, unit, target in (
            ("size of report.html", page.stat().st_size / 1e6, "MB", TARGET_MB),
            (f"opening and painting, less a blank page's {costs['blank'].seconds:.2f} s", opening, "s", TARGET_SECONDS),
        ):
            print(f"{work:<58} {value:6.2f} {unit}  target {target} {unit} {'met' if value < target else 'MISSED'}")


if __name__ == "__main__":
    main()
