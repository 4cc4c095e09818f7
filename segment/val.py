"""Validate a segmenter: `python segment/val.py --data coco.yaml --weights yolov5s-seg.pt`. A drop-in for YOLOv5's."""

from pathlib import Path

import yolo_eval.segment
from yolo_eval.dropin import DropIn

ROOT = Path(__file__).resolve().parent.parent
_val = DropIn(yolo_eval.segment.run, ROOT, "segment")
run, parse_opt, main = _val.run, _val.parse_opt, _val.main

if __name__ == "__main__":
    _val.command()
