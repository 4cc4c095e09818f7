"""The whole command on a converted file, against the reference on the same file.

python benchmarks/converted.py [--copies 8] [--rounds 1]
"""

import tempfile
from pathlib import Path

from harness import OURS, REFERENCE, SHARED, alternate, parser_with_rounds, print_ratio, stage

TARGETS = {"yolov5n.onnx": 2.0, "yolov5n-fp16.tflite": 1.5, "yolov5n-int8.tflite": 1.5}


def main() -> None:
    parser = parser_with_rounds(__doc__, 1)
    parser.add_argument("--copies", type=int, default=8, help="of coco128's images; the targets are for 8")
    parser.add_argument("--files", nargs="+", choices=TARGETS, default=TARGETS)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        data = stage("coco128", scratch, options.copies)
        for file in options.files:
            flags = ["--data", data, "--weights", SHARED / "weights" / file, "--device", "cpu", "--project", scratch]
            costs = alternate({"ours": [*OURS, *flags], "peer": [*REFERENCE, "val", *flags]}, scratch, options.rounds)
            print_ratio(f"coco128 x{options.copies}, {file}", costs["ours"], costs["peer"], TARGETS[file])


if __name__ == "__main__":
    main()
