"""Time and memory as the job grows: in images, and in objects per image. Each should stay linear.

python benchmarks/scale.py [--most-images 50000]
python benchmarks/scale.py --cores    # yolov5n's images a second on two cores and on all of them; Linux only
"""

import argparse
import itertools
import json
import os
import re
import sys
import tempfile
from pathlib import Path

import cv2
import numpy as np
from harness import OURS, ROOT, SHARED, Command, measure, stage

DEMO = ROOT / "data" / "demo"
NAMES = "names: [circle, square, triangle, star, cross]\n"
IMAGES_PER_CORE, TARGET_AT_16 = 320, 6
CELL = 28  # pixels per object in a dense scene

# The command, with the CPU time of writing its files. Two long runs differ by more than a report takes.
WITH_TIMED_SAVING = """
import os, time
os.environ["OPENBLAS_NUM_THREADS"] = "1"
from yolo_eval.cli.main import main
from yolo_eval.engine import publish

def timed(result, save=publish.save_result):
    start, result = time.process_time(), save(result)
    print(f"saving took {time.process_time() - start:.1f} s of CPU")
    return result

publish.save_result = timed
main()
"""


def empty_dataset(folder: Path) -> Path:
    for part in ("images", "labels"):
        (folder / part).mkdir(parents=True)
    (folder / "data.yaml").write_text(f"path: {folder}\ntrain: images\nval: images\n{NAMES}")
    return folder / "data.yaml"


def many_images(folder: Path, count: int) -> Path:
    data = empty_dataset(folder)
    for index, labels in zip(range(count), itertools.cycle(sorted((DEMO / "labels" / "val").iterdir()))):
        (folder / "labels" / f"{index}.txt").symlink_to(labels)
        (folder / "images" / f"{index}.jpg").symlink_to(DEMO / "images" / "val" / f"{labels.stem}.jpg")
    return data


def dense_scenes(folder: Path, objects: int, images: int = 100, side: int = 1280) -> Path:
    """Circles and squares on a grid, which the demo's model finds."""
    data, random, across = empty_dataset(folder), np.random.default_rng(0), side // CELL
    for index in range(images):
        pixels, rows = np.full((side, side, 3), 60, np.uint8), []
        for cell in random.permutation(across**2)[:objects].tolist():
            x, y, radius, shape = cell % across * CELL + 14, cell // across * CELL + 14, 10, cell % 2
            colour = random.integers(130, 256, 3).tolist()
            if shape:
                cv2.rectangle(pixels, (x - radius, y - radius), (x + radius, y + radius), colour, -1)
            else:
                cv2.circle(pixels, (x, y), radius, colour, -1)
            rows.append(f"{shape} {x / side} {y / side} {2 * radius / side} {2 * radius / side}\n")
        cv2.imwrite(str(folder / "images" / f"{index}.jpg"), pixels)
        (folder / "labels" / f"{index}.txt").write_text("".join(rows))
    return data


def report(work: str, units: int, data: Path, flags: Command) -> None:
    inputs = ["--data", data, "--weights", DEMO.with_suffix(".pt"), "--project", data.parent.parent]
    cost = measure([sys.executable, "-c", WITH_TIMED_SAVING, *inputs, *flags], ROOT)
    [saving] = re.findall("saving took .*", cost.output)
    print(
        f"{work:<28} {cost.seconds:7.1f} s {cost.cpu_seconds:7.1f} s of CPU {cost.peak_mb:6.0f} MB   "
        f"per thousand: {1000 * cost.seconds / units:6.2f} s {1000 * cost.peak_mb / units:6.1f} MB   {saving}",
        flush=True,
    )


def main(most_images: int, scratch: Path) -> None:
    for count in (most_images // 25, most_images // 5, most_images):
        data = many_images(scratch / f"images{count}", count)
        report(f"{count} images", count, data, ["--imgsz", 256])
    report(f"{count} images, --report", count, data, ["--imgsz", 256, "--report"])
    for objects in (250, 500, 1000, 2000):
        data = dense_scenes(scratch / f"objects{objects}", objects)
        report(f"{objects} objects per image", objects, data, ["--imgsz", 1280, "--max-det", 3000])


def over_cores(scratch: Path) -> None:
    cores, rates = sorted(os.sched_getaffinity(0)), []
    flags = ["--data", stage("coco", scratch, IMAGES_PER_CORE * len(cores) // 80), "--project", scratch]
    flags += ["--weights", SHARED / "weights" / "yolov5n.pt", "--device", "cpu"]
    for count in sorted({2, len(cores)}):
        os.sched_setaffinity(0, cores[:count])
        measure([*OURS, *flags, "--count", IMAGES_PER_CORE * count, "--name", count], scratch)
        rates.append(json.loads((scratch / str(count) / "results.json").read_text())["speed"]["images_per_second"])
        print(f"{count} cores: {rates[-1]:.0f} images/s, {rates[-1] / rates[0]:.1f}x; target at 16: {TARGET_AT_16}x")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--most-images", type=int, default=50_000)
    parser.add_argument("--cores", action="store_true")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        if options.cores:
            over_cores(Path(folder))
        else:
            main(options.most_images, Path(folder))
