"""Validation beside the reference, as whole processes with default flags.

python benchmarks/validate.py [--rounds 3] [--device 0] [WORK ...]
"""

import json
import tempfile
from pathlib import Path
from typing import NamedTuple

from harness import (
    CALLS,
    OURS,
    REFERENCE,
    REFERENCE_PYTHON,
    SHARED,
    Command,
    alternate,
    built,
    parser_with_rounds,
    print_ratio,
    stage,
)

# By the reference's script: the figures to show, with their places in its result.
HEADLINES = {"val": {"map50_95": 3}, "segment.val": {"map50_95": 3, "mask_map50_95": 7}, "classify.val": {"top1": 0}}


class Work(NamedTuple):
    dataset: str
    copies: int  # of each image
    target: float | None
    weights: str = "yolov5n.pt"  # without a suffix, that architecture with its initial weights
    flags: Command = ()
    script: str = "val"
    our_flags: Command = ()
    their_weights: str = ""


SEGMENTER = {"weights": "yolov5n-seg-small.pt", "script": "segment.val"}
ON_A_CPU = {
    "coco128": Work("coco128", 1, 7),
    "coco128-x8": Work("coco128", 8, 7),
    "coco128-against-onnx": Work("coco128", 1, 3.5, their_weights="yolov5n.onnx"),
    "torch-x8": Work("coco128", 8, 3.5, our_flags=["--engine", "torch"]),
    "augment": Work("coco128", 1, 6, flags=["--augment"]),
    "study": Work("coco", 1, 4, flags=["--task", "study"], script="study"),
    "speed": Work("coco128", 1, None, flags=["--task", "speed", "--batch-size", 1], script="speed"),
    "onnx-x8": Work("coco128", 8, 2, "yolov5n.onnx"),
    "tflite-x8": Work("coco128", 8, 1.5, "yolov5n-fp16.tflite"),
    "int8-tflite-x8": Work("coco128", 8, 1.5, "yolov5n-int8.tflite"),
    "segment": Work("coco-seg", 1, 6, **SEGMENTER),
    "segment-json": Work("coco-seg", 1, 8, flags=["--save-json", "--max-det", 100], **SEGMENTER),
    "classify": Work("corn-cls", 17, 3, "corn-cls.pt", script="classify.val"),
}
ON_A_GPU = {
    "detect": Work("coco", 63, 8, flags=["--half"]),
    "segment": Work("coco-seg", 13, 15, flags=["--half"], **SEGMENTER),
    "large": Work("coco", 63, 3, "yolov5x"),
}


def compare(name: str, work: Work, device: str, rounds: int, scratch: Path) -> None:
    weights = SHARED / "weights" / work.weights if Path(work.weights).suffix else built(scratch, work.weights)
    data, result = stage(work.dataset, scratch, work.copies), scratch / "reference.json"
    if data.name == "coco.yaml":  # the reference would go on to a COCOeval step that fails on this subset
        data = data.rename(data.with_name("data.yaml"))
    common = ["--data", data, "--device", device, "--project", scratch / "runs", *work.flags]
    timing_tasks = {"study": [REFERENCE_PYTHON, CALLS, "reference", "study"], "speed": [*REFERENCE, "val"]}
    theirs = timing_tasks.get(work.script, [*REFERENCE, work.script, "--result", result])
    commands = {
        "ours": [*OURS, *common, "--weights", weights, *work.our_flags, "--name", "ours", "--exist-ok"],
        "reference": [*theirs, *common, "--weights", weights.with_name(work.their_weights or weights.name)],
    }
    costs = alternate(commands, scratch, rounds)
    print_ratio(name, costs["ours"], costs["reference"], work.target)
    for figure, place in HEADLINES.get(work.script, {}).items():
        ours, returned = (json.loads(path.read_text()) for path in (scratch / "runs/ours/results.json", result))
        expected = (returned[0] if isinstance(returned[0], list) else returned)[place]
        print(f"  {figure}: ours {ours['metrics'][figure]:.5f}, theirs {expected:.5f}", flush=True)


if __name__ == "__main__":
    parser = parser_with_rounds(__doc__)
    parser.add_argument("--device", default="cpu", help=f"a GPU's works are {', '.join(ON_A_GPU)}")
    parser.add_argument("works", nargs="*", help=f"some of {', '.join(ON_A_CPU)} (default: all)")
    options = parser.parse_args()
    works = ON_A_CPU if options.device == "cpu" else ON_A_GPU
    for each in options.works or works:
        with tempfile.TemporaryDirectory() as folder:
            compare(each, works[each], options.device, options.rounds, Path(folder))
