"""Has Ultralytics make checkpoints and run them. Usage, in its environment: SHARED FOLDER CASE...

A case is a YAML's name, which gives an untrained model, or a file in SHARED/weights. `+fused` saves it after fusing.
Each gives CASE.built.pt and CASE.npz, and CASE.one-to-one.npz where the head has those branches too.
"""

import shutil
import sys
from pathlib import Path

import torch

shared, folder, *cases = sys.argv[1:]
sys.path.insert(0, f"{shared}/peers")
import ultralytics_val as peer  # noqa: E402

peer.prepare()
from ultralytics import YOLO  # noqa: E402


def noise_with_probe(count, seed, noise=peer.noise):
    """Norms are fitted to the probe too. Otherwise it swells in a deep model, until rounding moves whole pixels."""
    probe = noise(1, seed=1)
    return probe if count == 1 else torch.cat([noise(count - 2, seed), probe, probe.flip(3)])


peer.noise = noise_with_probe
torch.set_num_threads(1)
for case in cases:
    name, *changes = case.split("+")
    weights = Path(folder, f"{case}.built.pt")  # Ultralytics would download yolov3u.pt in place of yolov3.pt
    if name.endswith(".pt"):
        shutil.copyfile(Path(shared, "weights", name), weights)
    else:
        peer.random(YOLO(f"{name}.yaml"), weights)
    if changes:
        model = YOLO(weights)
        if "one-to-one" in changes:
            model.model.end2end = True
        model.fuse()
        model.save(weights)
    head = YOLO(weights).model.model[-1]
    if getattr(head, "cv2", True) is not None:
        peer.forward(YOLO(weights), Path(folder, f"{case}.npz"))
    if getattr(head, "one2one_cv2", None) is not None:
        peer.forward(YOLO(weights), Path(folder, f"{case}.one-to-one.npz"), nms=False)
