"""Detection beside the reference, as whole processes with default flags.

python benchmarks/detect.py [--rounds 3] [WORK ...]
"""

import tempfile
from pathlib import Path

from harness import (
    CALLS,
    OURS,
    REFERENCE,
    REFERENCE_PYTHON,
    SHARED,
    Command,
    alternate,
    parser_with_rounds,
    print_ratio,
    stage,
)

WEIGHTS = SHARED / "weights" / "yolov5n.pt"
THEIR_STUDY: Command = [REFERENCE_PYTHON, CALLS, "reference", "study"]
# Name: dataset, copies of each image, flags for both, the reference's weights, our further flags, target.
WORKS: dict[str, tuple[str, int, Command, Path, Command, float | None]] = {
    "coco128": ("coco128", 1, [], WEIGHTS, [], 7),
    "coco128-x8": ("coco128", 8, [], WEIGHTS, [], 7),
    "coco128-against-onnx": ("coco128", 1, [], WEIGHTS.with_suffix(".onnx"), [], 3.5),
    "torch-x8": ("coco128", 8, [], WEIGHTS, ["--engine", "torch"], 3.5),
    "augment": ("coco128", 1, ["--augment"], WEIGHTS, [], 6),
    "study": ("coco", 1, ["--task", "study"], WEIGHTS, [], 4),
    "speed": ("coco128", 1, ["--task", "speed", "--batch-size", 1], WEIGHTS, [], None),
}


def main(names: list[str], rounds: int) -> None:
    for name in names:
        dataset, copies, flags, their_weights, our_flags, target = WORKS[name]
        with tempfile.TemporaryDirectory() as scratch:
            # Under the name coco.yaml the reference would go on to a COCOeval step that fails on this subset.
            data = stage(dataset, Path(scratch), copies).rename(Path(scratch) / "data.yaml")
            common = ["--data", data, "--device", "cpu", "--project", Path(scratch) / "runs", *flags]
            commands = {
                "ours": [*OURS, *common, "--weights", WEIGHTS, *our_flags],
                "reference": [
                    *(THEIR_STUDY if name == "study" else [*REFERENCE, "val"]),
                    *common,
                    "--weights",
                    their_weights,
                ],
            }
            costs = alternate(commands, Path(scratch), rounds)
        print_ratio(name, costs["ours"], costs["reference"], target)


if __name__ == "__main__":
    parser = parser_with_rounds(__doc__)
    parser.add_argument("works", nargs="*", help=f"some of {', '.join(WORKS)} (default: all)")
    options = parser.parse_args()
    main(options.works or list(WORKS), options.rounds)
