"""Naming the label formats that are not read, so that a refusal can say what the file is."""

import os
import re
from collections.abc import Iterable

from yolo_eval.datasets.files.reading import read_start

_BY_SUFFIX = {".tfrecord": "TFRecord", ".record": "TFRecord", ".parquet": "Parquet", ".mat": "MATLAB"}
SUFFIXES = (".json", ".jsonl", ".ndjson", ".manifest", ".xml", ".csv", ".txt", *_BY_SUFFIX)
_NUMBER = r"-?\d[\d.e+-]*"
# Each format has all of these patterns near the start of its files.
_SIGNS = {
    "Label Studio JSON": ('"(from_name|rectanglelabels|polygonlabels|completed_by|original_width)"',),
    "Supervisely JSON": ('"(classTitle|geometryType)"',),
    "CreateML JSON": ('"annotations?"', '"coordinates"', '"label"'),
    "VGG Image Annotator (VIA)": ("_via_settings|shape_attributes",),
    "Datumaro JSON": ('"dm_format_version"|"label_id"|"parent"', '"items"|"labels"', '"categories"'),
    "Labelbox JSON": ('"data_row"|"DataRow ID"',),
    "SageMaker Ground Truth": ('"source-ref"',),
    "V7 Darwin JSON": ('"bounding_box"|darwin', '"item"|"dataset"'),
    "BDD100K (Scalabel) JSON": ('"box2d"|"poly2d"',),
    "Cityscapes JSON": ('"imgHeight"', '"objects"'),
    "dlib XML": ("<dataset>", "<image file="),
    "Open Images CSV": ("ImageID", "LabelName"),
    "TensorFlow object detection CSV": (r"\A.*filename", r"\A.*xmin"),
    "DOTA txt": (rf"(?m)^({_NUMBER} +){{8}}[A-Za-z]",),
    "KITTI txt": (rf"\A[A-Za-z]\S*( +{_NUMBER}){{14}}",),
    "MOT txt": (rf"\A\d+, ?-?\d+(, ?{_NUMBER}){{7,8}}\s",),
    "VisDrone txt": (r"\A\d+(,\d+){7},?\s",),
    "YOLO Keras txt": (r"\A.+\.(?i:jpe?g|png) \d+(,\d+){4}",),
    "RetinaNet CSV": (r"\A.+\.(?i:jpe?g|png)(,\d+){4},",),
}


def foreign_format(files: Iterable[str]) -> str | None:
    """A sentence that names the first of `files` whose format is known and not read."""
    for file in files:
        name = _BY_SUFFIX.get(os.path.splitext(file)[1].lower())
        start = "" if name else read_start(file)
        matching = (title for title, signs in _SIGNS.items() if all(re.search(sign, start) for sign in signs))
        if name := name or next(matching, None):
            return f"{file} is {name}, a format that is not read"
    return None
