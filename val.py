"""Validate a model: `python val.py --data coco.yaml --weights yolov5s.pt`. A drop-in for YOLOv5's val.py."""

import sys
from pathlib import Path

try:
    import yolo_eval
    from yolo_eval.dropin import DropIn
except Exception as error:
    if __name__ != "__main__":
        raise
    print(f"error: {sys.executable} cannot import yolo_eval: {error!r}", file=sys.stderr)
    sys.exit(3)  # Python's own status 1 would read as a failed gate

ROOT = Path(__file__).resolve().parent
_val = DropIn(yolo_eval.run, ROOT)
run, parse_opt, main = _val.run, _val.parse_opt, _val.main

if __name__ == "__main__":
    _val.command()
