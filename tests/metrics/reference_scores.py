"""Run by the reference's Python: `SHARED SCENES.pkl OUT.pkl` scores the scenes with its matching, AP and confusion."""

import pickle
import sys
from pathlib import Path

import numpy as np
import torch

shared, source, target = map(Path, sys.argv[1:])
sys.path.insert(0, str(shared / "peers"))
__import__("reference").prepare()

from yolov5.utils.metrics import ConfusionMatrix, ap_per_class  # noqa: E402
from yolov5.val import process_batch  # noqa: E402

results = []
for found, truth in pickle.loads(source.read_bytes()):
    hits, confusion = [], ConfusionMatrix(3)
    for image, objects in zip(found, truth, strict=True):
        detections = torch.tensor(np.column_stack([image["boxes"], image["scores"], image["classes"]])).float()
        labels = torch.tensor(np.column_stack([objects["classes"], objects["boxes"]])).float()
        hits.append(process_batch(detections, labels, torch.linspace(0.5, 0.95, 10)).numpy())
        confusion.process_batch(detections, labels)
    scores, classes = (np.concatenate([image[name] for image in found]) for name in ("scores", "classes"))
    label_classes = np.concatenate([objects["classes"] for objects in truth])
    _, _, precision, recall, f1, ap, _ = ap_per_class(np.vstack(hits), scores, classes, label_classes, names={})
    results.append({"precision": precision, "recall": recall, "f1": f1, "ap": ap, "matrix": confusion.matrix})
target.write_bytes(pickle.dumps(results))
