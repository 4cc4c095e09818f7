"""Images a second on a CPU, on two cores and on all of them. Linux only.

python benchmarks/cores.py
"""

import json
import os
import tempfile
from pathlib import Path

from harness import OURS, SHARED, measure, stage

IMAGES_PER_CORE = 160
TARGET_AT_16 = 6

if __name__ == "__main__":
    cores, rates = sorted(os.sched_getaffinity(0)), []
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        data = stage("coco", scratch, IMAGES_PER_CORE * len(cores) // 80)
        flags = [
            "--data",
            data,
            "--weights",
            SHARED / "weights" / "yolov5n.pt",
            "--device",
            "cpu",
            "--project",
            scratch,
        ]
        for count in sorted({2, len(cores)}):
            os.sched_setaffinity(0, cores[:count])
            measure([*OURS, *flags, "--count", IMAGES_PER_CORE * count, "--name", count], scratch)
            speed = json.loads((scratch / str(count) / "results.json").read_text())["speed"]
            rates.append(speed["images_per_second"])
            print(f"{count} cores, {speed['streams']} streams: {rates[-1]:.0f} images/s, {rates[-1] / rates[0]:.1f}x")
    print(f"The target for 16 cores is {TARGET_AT_16}x.")
