"""Run in the reference's environment: its own exports of real checkpoints, and what torch makes of some images.

reference_exports.py SHARED FOLDER
"""

import shutil
import sys
from pathlib import Path

import numpy as np

shared, folder = map(Path, sys.argv[1:])
sys.path.insert(0, str(shared / "peers"))

import reference  # noqa: E402

reference.prepare()

import onnx  # noqa: E402
import torch  # noqa: E402
from yolov5 import export  # noqa: E402
from yolov5.models.experimental import attempt_load  # noqa: E402

torch.set_num_threads(1)
images = torch.from_numpy(np.load(folder / "images.npy")).permute(0, 3, 1, 2) / 255
size = list(images.shape[2:])
for name, checkpoint, options in [
    ("detect", "yolov5n", {"include": ["onnx", "torchscript"], "batch_size": 2}),
    ("segment", "yolov5n-seg-small", {"include": ["onnx", "torchscript"]}),
    ("classify", "corn-cls", {"include": ["onnx"], "imgsz": [224, 224]}),
]:
    weights = shutil.copyfile(shared / "weights" / f"{checkpoint}.pt", folder / f"{name}.pt")
    export.run(weights=weights, **{"imgsz": size, **options})
    if name in ("detect", "segment"):
        with torch.no_grad():
            outputs = attempt_load(str(weights))(images)
        np.savez(folder / f"{name}.npz", rows=outputs[0], **({"prototypes": outputs[1]} if name == "segment" else {}))

# The reference's own --dynamic leaves the grids of one size in the graph.
model = attempt_load(str(folder / "detect.pt"), inplace=False)
model.model[-1].dynamic = model.model[-1].export = True
axes = {"images": {0: "batch", 2: "height", 3: "width"}, "output0": {0: "batch", 1: "rows"}}
names = {"input_names": ["images"], "output_names": ["output0"]}
torch.onnx.export(model, images[:1], folder / "dynamic.onnx", opset_version=13, dynamic_axes=axes, **names)
dynamic = onnx.load(folder / "dynamic.onnx")
dynamic.metadata_props.extend(onnx.load(folder / "detect.onnx").metadata_props)
onnx.save(dynamic, folder / "dynamic.onnx")
