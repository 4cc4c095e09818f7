"""Validate a segmenter: `python segment/val.py --data coco.yaml --weights yolov5s-seg.pt`. A drop-in for YOLOv5's."""

import sys
from pathlib import Path

try:
    import yolo_eval.segment
    from yolo_eval.dropin import DropIn
except Exception as error:
    if __name__ != "__main__":
        raise
    print(f"error: {sys.executable} cannot import yolo_eval: {error!r}", file=sys.stderr)
    sys.exit(3)  # Python's own status 1 would read as a failed gate

ROOT = Path(__file__).resolve().parent.parent
_val = DropIn(yolo_eval.segment.run, ROOT, "segment")
run, parse_opt, main = _val.run, _val.parse_opt, _val.main

if __name__ == "__main__":
    _val.command()
