"""Validate a classifier: `python classify/val.py --data DIR --weights yolov5s-cls.pt`. A drop-in for YOLOv5's."""

from pathlib import Path

import yolo_eval.classify
from yolo_eval.dropin import DropIn

ROOT = Path(__file__).resolve().parent.parent
_val = DropIn(yolo_eval.classify.run, ROOT, "classify")
run, parse_opt, main = _val.run, _val.parse_opt, _val.main

if __name__ == "__main__":
    _val.command()
