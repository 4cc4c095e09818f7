"""Protocols: the rules by which a tool turns detections into P, R and AP. Each is a module here, and a line below."""

from yolo_eval.metrics.detection.protocols.base import Protocol
from yolo_eval.metrics.detection.protocols.yolov5 import Yolov5

PROTOCOLS: dict[str, Protocol] = {
    "yolov5": Yolov5(),
}
