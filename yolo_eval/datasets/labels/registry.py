"""The label formats."""

from yolo_eval.datasets.coco.reader import CocoLabels
from yolo_eval.datasets.labels.reader import LabelReader, LabelRequest
from yolo_eval.datasets.yolo.reader import YoloLabels

# The first reader that recognises the labels reads them. A new one goes at the top, because the last two take anything.
READERS: list[type[LabelReader]] = [CocoLabels, YoloLabels]


def open_reader(request: LabelRequest) -> LabelReader:
    return next(reader for reader in READERS if reader.recognises(request))(request)
