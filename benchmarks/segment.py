"""Segmentation against the reference on 80 images, as whole processes with plots on.

python benchmarks/segment.py [--rounds N]
"""

import json
import tempfile
from pathlib import Path

from harness import OURS, REFERENCE, SHARED, alternate, parser_with_rounds, print_ratio, stage

MEMORY_TARGET = 6
CASES = [("default flags", [], 6), ("--save-json --max-det 100", ["--save-json", "--max-det", "100"], 8)]


def main() -> None:
    rounds = parser_with_rounds(__doc__).parse_args().rounds
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        weights = SHARED / "weights" / "yolov5n-seg-small.pt"
        common = ["--data", stage("coco-seg", scratch), "--weights", weights, "--device", "cpu", "--project", scratch]
        for title, flags, target in CASES:
            commands = {
                "ours": [*OURS, *common, *flags, "--name", "ours", "--exist-ok"],
                "peer": [*REFERENCE, "segment.val", *common, *flags, "--result", scratch / "peer.json"],
            }
            costs = alternate(commands, scratch, rounds)
            print_ratio(f"segmentation, {title}", costs["ours"], costs["peer"], target)
            if not flags:
                met = costs["peer"].peak_mb >= MEMORY_TARGET * costs["ours"].peak_mb
                print(f"  memory target {MEMORY_TARGET}x {'met' if met else 'MISSED'}")
            ours = json.loads((scratch / "ours" / "results.json").read_text())["metrics"]["mask_map50_95"]
            theirs = json.loads((scratch / "peer.json").read_text())[0][7]
            print(f"  mask mAP50-95: ours {ours:.5f}, the reference's {theirs:.5f}", flush=True)


if __name__ == "__main__":
    main()
