"""A tiny truth, and the `score` command run in this process."""

import contextlib
import io
import json

import numpy as np

from yolo_eval.cli.score import main

HEIGHT, WIDTH = 50, 100
# Image, class, box. Boxes are whole pixels, so that they are also exact masks.
OBJECTS = [(0, 0, [10, 10, 20, 20]), (0, 1, [50, 5, 40, 30]), (1, 1, [0, 20, 50, 25])]


def score(folder, predictions, *flags):
    """What `--json` prints, with the exit status."""
    flags = ["--predictions", predictions, "--project", folder / "runs", "--json", "--no-plots", *flags]
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        status = main(list(map(str, flags)))
    return json.loads(printed.getvalue()) | {"status": status}


def save(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes((content if isinstance(content, str) else json.dumps(content)).encode())
    return path


def polygon(x, y, w, h):
    return [x, y, x + w, y, x + w, y + h, x, y + h]


def pixels(x, y, w, h):
    mask = np.zeros((HEIGHT, WIDTH), np.uint8)
    mask[y : y + h, x : x + w] = 1
    return mask


def make_truth(folder, images=(1, 2, 3), categories=(1, 2), files=("a.jpg", "b.jpg", "c.jpg"), **extra):
    """The flags for a JSON of `OBJECTS`, and perfect predictions for it. The third image is a background."""
    found = [{"image_id": images[at], "category_id": categories[label], "bbox": box} for at, label, box in OBJECTS]
    truth = {
        "images": [
            {"id": at, "file_name": file, "height": HEIGHT, "width": WIDTH}
            for at, file in zip(images, files, strict=True)
        ],
        "categories": [{"id": at, "name": name} for at, name in zip(categories, ["cat", "sea lion"], strict=True)],
        "annotations": [
            entry | {"id": number, "segmentation": [polygon(*entry["bbox"])]} | extra
            for number, entry in enumerate(found)
        ],
    }
    return ["--annotations", save(folder / "truth.json", truth)], [entry | {"score": 0.9} for entry in found]


def counts(result, prefix=""):
    point = result["operating_points"][f"{prefix}counts"]
    return point["tp"], point["fp"], point["fn"]
