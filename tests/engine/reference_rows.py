"""Run in the reference's environment: our `DetectMultiBackend` beside its own, and an ensemble's scores.

python reference_rows.py SHARED DATA_YAML
"""

import json
import sys

import numpy as np
import torch

shared, data = sys.argv[1:]
sys.path.insert(0, f"{shared}/peers")
__import__("reference").prepare()

from yolov5 import val  # noqa: E402
from yolov5.models.common import DetectMultiBackend  # noqa: E402

import yolo_eval  # noqa: E402

torch.manual_seed(0)
torch.set_grad_enabled(False)
for name, shape, augment, engine in [
    ("yolov5n.pt", (2, 3, 96, 160), False, "onnxruntime"),
    ("yolov5n.pt", (2, 3, 96, 160), True, "onnxruntime"),
    ("yolov5n.pt", (2, 3, 96, 160), True, "torch"),
    ("yolov5n-seg-small.pt", (2, 3, 96, 64), False, "torch"),
    ("corn-cls.pt", (2, 3, 64, 64), False, "auto"),
    ("yolov5n.onnx", (1, 3, 640, 640), False, "auto"),
]:
    weights, images = f"{shared}/weights/{name}", torch.rand(shape)
    ours, theirs = yolo_eval.DetectMultiBackend(weights, engine=engine), DetectMultiBackend(weights)
    for attribute in ["stride", "names", "device", "fp16", "pt", "jit", "onnx", "dnn", "xml", "engine", "tflite"]:
        assert getattr(ours, attribute) == getattr(theirs, attribute), (name, attribute)
    ours.warmup(shape)
    found, wanted = (
        [out] if torch.is_tensor(out) else out for out in (m(images, augment=augment) for m in (ours, theirs))
    )
    assert len(found) == 1 + ("seg" in name)
    for mine, its in zip(found, wanted, strict=False):
        np.testing.assert_allclose(mine, its, rtol=1e-3, atol=2e-3, err_msg=name)

# Two copies of one model would hide a member that is ignored.
checkpoint = torch.load(f"{shared}/weights/yolov5n.pt")
for weight in checkpoint["model"].parameters():
    weight *= 1 + 0.02 * torch.randn_like(weight)
torch.save(checkpoint, "second.pt")
print(
    json.dumps(
        val.run(
            data,
            [f"{shared}/weights/yolov5n.pt", "second.pt"],
            batch_size=8,
            imgsz=224,
            half=False,
            plots=False,
            project="runs",
        )[0]
    )
)
