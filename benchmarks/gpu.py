"""Whole commands on a GPU, beside the reference.

python benchmarks/gpu.py [--device 0] [--rounds 3] [detect] [segment] [large]
"""

import json
import tempfile
from pathlib import Path

from harness import (
    CALLS,
    OURS,
    REFERENCE,
    REFERENCE_PYTHON,
    SHARED,
    alternate,
    measure,
    parser_with_rounds,
    print_ratio,
    stage,
)

MAP_TOLERANCE = 0.002
# Name: dataset, copies of each of its 80 images, weights, the reference's script, flags, target.
WORKS = {
    "detect": ("coco", 63, "yolov5n.pt", "val", ["--half"], 8),
    "segment": ("coco-seg", 13, "yolov5n-seg-small.pt", "segment.val", ["--half"], 15),
    "large": ("coco", 63, "yolov5x", "val", [], 3),  # with its initial weights
}


def compare(name: str, device: str, rounds: int, scratch: Path) -> None:
    dataset, copies, model, script, flags, target = WORKS[name]
    weights = SHARED / "weights" / model
    if not weights.suffix:
        weights = scratch / f"{model}.pt"
        measure([REFERENCE_PYTHON, CALLS, "reference", "build", model, weights], scratch)
    common = ["--data", stage(dataset, scratch, copies), "--weights", weights, "--device", device, "--project", scratch]
    commands = {
        "ours": [*OURS, *common, *flags, "--name", "ours", "--exist-ok"],
        "reference": [*REFERENCE, script, *common, *flags, "--result", scratch / "reference.json"],
    }
    costs = alternate(commands, scratch, rounds)
    print_ratio(f"{name}: {80 * copies} images on device {device}", costs["ours"], costs["reference"], target)
    metrics = json.loads((scratch / "ours" / "results.json").read_text())["metrics"]
    theirs = json.loads((scratch / "reference.json").read_text())[0]
    for figure, place in (("map50_95", 3), ("mask_map50_95", 7)):
        if figure in metrics:
            verdict = "met" if abs(metrics[figure] - theirs[place]) <= MAP_TOLERANCE else "MISSED"
            print(f"  {figure}: ours {metrics[figure]:.4f}, peer {theirs[place]:.4f}; within {MAP_TOLERANCE} {verdict}")


if __name__ == "__main__":
    parser = parser_with_rounds(__doc__)
    parser.add_argument("--device", default="0")
    parser.add_argument("works", nargs="*", help=f"some of {', '.join(WORKS)} (default: all)")
    options = parser.parse_args()
    for work in options.works or WORKS:
        with tempfile.TemporaryDirectory() as folder:
            compare(work, options.device, options.rounds, Path(folder))
