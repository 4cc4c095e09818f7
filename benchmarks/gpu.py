"""5,040 images with --half on a GPU, beside the reference, as whole processes.

python benchmarks/gpu.py [--device 0] [--rounds 3]
"""

import json
import tempfile
from pathlib import Path

from harness import OURS, REFERENCE, SHARED, alternate, parser_with_rounds, print_ratio, stage

MAP_TOLERANCE = 0.002


def main(device: str, copies: int, rounds: int, scratch: Path) -> None:
    data, weights = stage("coco", scratch, copies), SHARED / "weights" / "yolov5n.pt"
    common = ["--data", data, "--weights", weights, "--device", device, "--project", scratch, "--exist-ok"]
    common += [] if device == "cpu" else ["--half"]
    commands = {
        "ours": [*OURS, *common, "--name", "ours"],
        "reference": [*REFERENCE, "val", *common, "--result", scratch / "reference.json"],
    }
    costs = alternate(commands, scratch, rounds)
    print_ratio(f"{80 * copies} images on device {device}", costs["ours"], costs["reference"], 3)
    ours = json.loads((scratch / "ours" / "results.json").read_text())["metrics"]["map50_95"]
    theirs = json.loads((scratch / "reference.json").read_text())[0][3]
    verdict = "met" if abs(ours - theirs) <= MAP_TOLERANCE else "MISSED"
    print(f"mAP50-95: ours {ours:.4f}, peer {theirs:.4f}; target within {MAP_TOLERANCE} {verdict}")


if __name__ == "__main__":
    parser = parser_with_rounds(__doc__)
    parser.add_argument("--device", default="0")
    parser.add_argument("--copies", type=int, default=63, help="of each of the 80 images")
    with tempfile.TemporaryDirectory() as folder:
        main(**vars(parser.parse_args()), scratch=Path(folder))
