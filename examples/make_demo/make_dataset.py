"""Write the demo's images, labels and YAML: `python examples/make_demo/make_dataset.py [FOLDER]`."""

import argparse
from pathlib import Path

import numpy as np
import yaml
from scenes import NAMES, draw_scene

from yolo_eval.core.files import BUNDLED_DATA, write_bytes
from yolo_eval.ops.boxes import corners_to_centres

SPLITS = {"val": 48, "train": 16}  # a split's seed is its position here
ASPECT_RATIOS = (1, 4 / 3, 3 / 4, 3 / 2, 2 / 3, 16 / 9, 2)  # width / height
BACKGROUND_IMAGE = 7  # this image of each split has no objects, and so no label file
HEADER = """\
# Generated shapes with generated labels, from examples/make_demo/make_dataset.py.
# demo.pt has seen none of these images; `train` is there to calibrate and fine-tune on.
"""


def write_split(folder: Path, split: str, count: int, seed: int) -> None:
    random = np.random.default_rng(seed)
    for number in range(count):
        ratio = random.choice(ASPECT_RATIOS)
        width, height = (random.integers(224, 321) * np.minimum(1, [ratio, 1 / ratio])).astype(int)
        scene = draw_scene(random, height, width, 0 if number == BACKGROUND_IMAGE else int(random.integers(3, 14)))
        write_bytes(folder / "images" / split / f"{split}_{number:02}.jpg", scene.jpeg)
        boxes = corners_to_centres(scene.boxes) / ([width, height] * 2)
        rows = [
            f"{class_index} {' '.join(f'{value:.6f}' for value in box)}\n"
            for class_index, box in zip(scene.classes, boxes, strict=True)
        ]
        if rows:
            write_bytes(folder / "labels" / split / f"{split}_{number:02}.txt", "".join(rows).encode())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path, default=BUNDLED_DATA)
    folder = parser.parse_args().folder
    for seed, (split, count) in enumerate(SPLITS.items()):
        write_split(folder / "demo", split, count, seed)
    config = {"path": "demo", "train": "images/train", "val": "images/val", "names": dict(enumerate(NAMES))}
    write_bytes(folder / "demo.yaml", (HEADER + yaml.safe_dump(config, sort_keys=False)).encode())


if __name__ == "__main__":
    main()
