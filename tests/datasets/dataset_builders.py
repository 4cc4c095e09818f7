"""Small datasets made on the spot, and ways to look at what was read of them."""

import json
import os

import cv2
import numpy as np

from yolo_eval.core.settings import Settings
from yolo_eval.datasets.classification.folders import load_class_dataset
from yolo_eval.datasets.load import load_dataset
from yolo_eval.datasets.options import DataOptions

LABELS = {"a": "0 0.5 0.5 0.25 0.5\n1 0.25 0.75 0.125 0.25\n", "b": "1 0.5 0.25 0.5 0.25\n", "c": None}
CLEAN = {"a": [[0, 0.5, 0.5, 0.25, 0.5], [1, 0.25, 0.75, 0.125, 0.25]], "b": [[1, 0.5, 0.25, 0.5, 0.25]], "c": []}
HEIGHT, WIDTH = 32, 64


def noise(height=HEIGHT, width=WIDTH, seed=0):
    return np.random.default_rng(seed).integers(0, 256, (height, width, 3), np.uint8)


def encoded(suffix=".jpg", height=HEIGHT, width=WIDTH, options=()):
    return cv2.imencode(suffix, noise(height, width), options)[1].tobytes()


def put(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def make_split(folder, labels=LABELS, layout="valid/{}"):
    """Images with their label files; returns the images' folder."""
    for stem, text in labels.items():
        put(folder / layout.format("images") / f"{stem}.jpg", encoded())
        if text is not None:
            put(folder / layout.format("labels") / f"{stem}.txt", text)
    return folder / layout.format("images")


def make_dataset(folder, labels=LABELS, yaml="val: valid/images\nnames: [cat, dog]\n", layout="valid/{}"):
    """Returns the YAML."""
    make_split(folder, labels, layout)
    return put(folder / "data.yaml", yaml)


def coco_document(image_ids=(10, 20, 30), category_ids=(3, 7)):
    """`CLEAN` as COCO annotations, without `info` and with an annotation id of 0."""
    images, annotations = [], []
    for image_id, (stem, rows) in zip(image_ids, CLEAN.items(), strict=True):
        images.append({"id": image_id, "file_name": f"{stem}.jpg", "height": HEIGHT, "width": WIDTH})
        for label, x, y, w, h in rows:
            box = [(x - w / 2) * WIDTH, (y - h / 2) * HEIGHT, w * WIDTH, h * HEIGHT]
            annotation = {"image_id": image_id, "category_id": category_ids[label], "bbox": box, "area": 50.0}
            annotations.append({"id": len(annotations), "iscrowd": 0, **annotation})
    categories = [{"id": number, "name": name} for number, name in zip(category_ids, ("cat", "dog"), strict=True)]
    return {"images": images, "annotations": annotations, "categories": categories}


def put_json(path, document):
    return put(path, json.dumps(document))


def load(data, outlines=False, model_names=None, **settings):
    return load_dataset(Settings(data=data, **settings).part(DataOptions), outlines=outlines, model_names=model_names)


def rows_of(dataset):
    return {
        sample.key: np.column_stack([sample.labels.classes, sample.labels.boxes]).tolist() for sample in dataset.samples
    }


def snapshot(folder):
    """Everything under a folder, with what any write to it would change."""
    return {path: (status.st_mtime_ns, status.st_size) for path in folder.rglob("*") if (status := os.lstat(path))}


def make_images(root, *paths):
    for path in paths:
        put(root / path, encoded(".png"))
    return root


def labels_of(root, names, count=None, **options):
    """By path under `root`, the class that each image is scored as."""
    dataset = load_class_dataset(Settings(data=root, **options).part(DataOptions), names, count or len(names))
    return {sample.path[len(str(root)) + 1 :]: int(sample.labels.classes[0]) for sample in dataset.samples}
