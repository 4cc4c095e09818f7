"""Validate a model: `python val.py --data coco.yaml --weights yolov5s.pt`. A drop-in for YOLOv5's val.py."""

from pathlib import Path

import yolo_eval
from yolo_eval.dropin import DropIn

ROOT = Path(__file__).resolve().parent
_val = DropIn(yolo_eval.run, ROOT)
run, parse_opt, main = _val.run, _val.parse_opt, _val.main

if __name__ == "__main__":
    _val.command()
