"""Random-weight exports by the Ultralytics package, and its own outputs for `images.npy`. It stays offline.

ultralytics_exports.py FOLDER
"""

import os
import sys
from pathlib import Path

folder = Path(sys.argv[1])
os.chdir(folder)
os.environ.update(YOLO_OFFLINE="true", YOLO_AUTOINSTALL="false", YOLO_CONFIG_DIR=str(folder), ORT_DISABLE_TELEMETRY="1")

import numpy as np  # noqa: E402
import torch  # noqa: E402
from ultralytics import YOLO, settings  # noqa: E402

settings.update(sync=False)
torch.set_num_threads(1)
pixels = np.load("images.npy")
images = torch.from_numpy(pixels).permute(0, 3, 1, 2).contiguous() / 255


def lively(architecture):
    """A fresh network answers alike to every image; with norms that fit the images, it does not."""
    torch.manual_seed(0)
    model = YOLO(f"{architecture}.yaml")
    for module in model.model.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.momentum = 1.0
    with torch.no_grad():
        model.model.train()(images)
        for name, parameter in model.model.named_parameters():
            if "cv3" in name and parameter.shape == (80,) and name.endswith(".2.bias"):
                parameter.normal_(-3, 0.5)
    model.model.eval()
    return model


def first_tensor(nested):
    return nested if isinstance(nested, torch.Tensor) else first_tensor(nested[0])


size = list(images.shape[2:])
for name, architecture, options in [
    ("v5u", "yolov5n", {}),
    ("v8", "yolov8n", {}),
    ("v8-script", "yolov8n", {"format": "torchscript"}),
    ("11", "yolo11n", {"dynamic": True}),
    ("11-seg", "yolo11n-seg", {}),
    ("11-nms", "yolo11n", {"nms": True, "conf": 0.1}),
    ("26", "yolo26n", {"nms": False}),
    ("11-cls", "yolo11n-cls", {"imgsz": 96}),
    ("11-pose", "yolo11n-pose", {}),
]:
    model = lively(architecture)
    as_onnx = {} if "format" in options else {"format": "onnx", "simplify": False}
    exported = Path(model.export(**{"imgsz": size, **as_onnx, **options}))
    exported = exported.rename(name + exported.suffix)
    if name == "11-cls":
        expected = YOLO(exported).predict(np.ascontiguousarray(pixels[0, ..., ::-1]), imgsz=96)[0].probs.data
    elif name in ("11-nms", "26"):
        expected = YOLO(exported).predict(images[:1], imgsz=size, conf=0.1)[0].boxes.data
    else:
        with torch.no_grad():
            expected = first_tensor(model.model(images[:1]))
    np.save(name, expected)
