"""`yolo-eval score` against pycocotools on 5,000 images and 1.2 million boxes, as whole processes.

python benchmarks/score.py [--many-classes]

It also times `compare` of that file with a noisy copy, and of the two runs that scored them.

With --many-classes it measures only our memory, on 2,000 images whose objects are spread over 1,203 classes.
"""

import argparse
import dataclasses
import json
import random
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from harness import OURS, SHARED, Cost, alternate, measure, print_ratio

IMAGES = 5000
MANY_CLASSES, MANY_CLASSES_MB = (2000, 1203), 300
ROUNDS = 5  # of ours; pycocotools takes over a minute, and runs once
_ID_STEP = 1_000_000  # above every COCO image id

PYCOCOTOOLS = """
import json, sys
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
truth = COCO(sys.argv[1])
evaluation = COCOeval(truth, truth.loadRes(sys.argv[2]), "bbox")
evaluation.evaluate(); evaluation.accumulate(); evaluation.summarize()
print(json.dumps(evaluation.stats.tolist()))
"""


def write_inputs(truth_file: Path, predictions_file: Path, image_count: int, class_count: int | None) -> int:
    """yolov5n's detections on 80 COCO images, repeated under new ids. Returns how many there are."""
    truth = json.loads((SHARED / "datasets/coco/annotations/instances_val2017.json").read_text())
    found = json.loads((SHARED / "expected/coco-yolov5n-predictions.json").read_text())
    offsets = range(0, -(-image_count // len(truth["images"])) * _ID_STEP, _ID_STEP)
    images = [
        image | {"id": image["id"] + offset, "file_name": f"{image['id'] + offset:012d}.jpg"}
        for offset in offsets
        for image in truth["images"]
    ][:image_count]
    known = {image["id"] for image in images}

    def repeated(entries: list[dict]) -> list[dict]:
        moved = (entry | {"image_id": entry["image_id"] + offset} for offset in offsets for entry in entries)
        if class_count:  # each copy of the images has classes of its own
            moved = (
                each | {"category_id": (each["category_id"] + 90 * (each["image_id"] // _ID_STEP)) % class_count + 1}
                for each in moved
            )
        return [entry for entry in moved if entry["image_id"] in known]

    annotations = [entry | {"id": number} for number, entry in enumerate(repeated(truth["annotations"]), 1)]
    if class_count:
        truth["categories"] = [{"id": index + 1, "name": f"class {index}"} for index in range(class_count)]
    truth_file.write_text(json.dumps(truth | {"images": images, "annotations": annotations}))
    predictions = repeated(found)
    predictions_file.write_text(json.dumps(predictions))
    return len(predictions)


def write_noisy(source: Path, destination: Path) -> None:
    noise, entries = random.Random(0), json.loads(source.read_text())
    for entry in entries:
        entry["bbox"][0] = round(entry["bbox"][0] + noise.uniform(0, 3), 3)
    destination.write_text(json.dumps(entries))


def time_compare(truth: Path, predictions: Path, scratch: Path, peer: Cost) -> None:
    """pycocotools has no such command: its time is that of scoring both files."""
    noisy, both = scratch / "noisy.json", dataclasses.replace(peer, seconds=2 * peer.seconds)
    with ProcessPoolExecutor(1) as pool:
        pool.submit(write_noisy, predictions, noisy).result()
    flags = ["--annotations", truth, "--project", scratch]
    measure([*OURS, "score", *flags, "--predictions", noisy, "--no-plots", "--name", "noisy"], scratch)
    pairs = {"two files": [predictions, noisy], "two saved runs": [scratch / "exp", scratch / "noisy"]}
    for name, sources in pairs.items():
        print_ratio(f"compare, {name}", measure([*OURS, "compare", *sources, *flags], scratch), both)


def main(many_classes: bool) -> None:
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        truth, predictions = scratch / "truth.json", scratch / "predictions.json"
        # In a process of its own: a child's peak memory starts at its parent's.
        with ProcessPoolExecutor(1) as pool:
            boxes = pool.submit(
                write_inputs, truth, predictions, *(MANY_CLASSES if many_classes else (IMAGES, None))
            ).result()
        flags = ["--annotations", truth, "--predictions", predictions, "--no-plots", "--project", scratch, "--exist-ok"]
        ours = alternate({"ours": [*OURS, "score", *flags]}, scratch, ROUNDS)["ours"]
        if many_classes:
            print(f"score, {boxes:,} boxes: {ours.seconds:.1f} s, {ours.peak_mb:.0f} MB; target {MANY_CLASSES_MB} MB")
            return
        peer = measure([sys.executable, "-c", PYCOCOTOOLS, truth, predictions], scratch)
        figures = json.loads((scratch / "exp" / "results.json").read_text())["coco"]["bbox"].values()
        time_compare(truth, predictions, scratch, peer)
    expected = json.loads(peer.output.splitlines()[-1])
    print_ratio(f"score, {IMAGES:,} images, {boxes:,} boxes", ours, peer, 30)
    print(f"The 12 figures differ by at most {max(abs(a - b) for a, b in zip(figures, expected, strict=True)):.1e}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--many-classes", action="store_true")
    main(parser.parse_args().many_classes)
