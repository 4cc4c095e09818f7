"""A classifier with as many classes as ImageNet-21k."""

import json
import tracemalloc

import numpy as np
import onnx
from PIL import Image

import yolo_eval

CLASSES = 21_000


def brightness_classifier(path):
    """An image of grey level g is class 80 * g, because that logit is the least far from it."""
    model = onnx.parser.parse_model(f"""
        <ir_version: 8, opset_import: ["" : 17]>
        classifier (float[N, 3, 8, 8] images) => (float[N, {CLASSES}] logits) {{
            mean = ReduceMean <axes = [1, 2, 3], keepdims = 1> (images)
            level = Flatten(mean)
            offsets = Sub(level, levels)
            distances = Abs(offsets)
            logits = Neg(distances)
        }}""")
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.arange(CLASSES, dtype=np.float32) / 80, "levels"))
    onnx.save(model, path)
    return path


def test_the_confusion_matrix_is_never_held_whole(tmp_path):
    (tmp_path / "images").mkdir()
    for name, level in {"a": 0, "b": 250, "c": 250, "d": 250}.items():
        Image.new("L", (8, 8), level).save(tmp_path / "images" / f"{name}.png")
    (tmp_path / "labels.txt").write_text("a.png 0\nb.png 20000\nc.png 7\nd.png 7\n")
    options = {"label_file": tmp_path / "labels.txt", "mean": 0, "scale": 1, "project": tmp_path, "report": True}
    weights = brightness_classifier(tmp_path / "model.onnx")
    tracemalloc.start()
    try:
        result = yolo_eval.evaluate(tmp_path / "images", weights, **options)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < CLASSES**2  # a byte for each cell
    saved = json.loads((result.save_dir / "results.json").read_text())
    assert saved["confusion_matrix"]["cells"] == [[0, 0, 1], [20000, 7, 2], [20000, 20000, 1]]
    counts = [(row["class"], row["tp"], row["fp"], row["fn"]) for row in saved["classes"]]
    assert counts == [(0, 1, 0, 0), (7, 0, 0, 2), (20000, 1, 2, 0)]
    rows = (result.save_dir / "confusion_matrix.csv").read_text().split()
    assert rows == ["predicted,true,count", "0,0,1", "20000,7,2", "20000,20000,1"]
