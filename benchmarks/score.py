"""`yolo-eval score` against pycocotools on 5,000 images and 1.2 million boxes, as whole processes.

python benchmarks/score.py
"""

import json
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from harness import OURS, SHARED, alternate, measure, print_ratio

IMAGES = 5000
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


def write_inputs(truth_file: Path, predictions_file: Path) -> int:
    """yolov5n's detections on 80 COCO images, repeated under new ids. Returns how many there are."""
    truth = json.loads((SHARED / "datasets/coco/annotations/instances_val2017.json").read_text())
    found = json.loads((SHARED / "expected/coco-yolov5n-predictions.json").read_text())
    offsets = range(0, -(-IMAGES // len(truth["images"])) * _ID_STEP, _ID_STEP)
    images = [
        image | {"id": image["id"] + offset, "file_name": f"{image['id'] + offset:012d}.jpg"}
        for offset in offsets
        for image in truth["images"]
    ][:IMAGES]
    known = {image["id"] for image in images}

    def repeated(entries: list[dict]) -> list[dict]:
        moved = (entry | {"image_id": entry["image_id"] + offset} for offset in offsets for entry in entries)
        return [entry for entry in moved if entry["image_id"] in known]

    annotations = [entry | {"id": number} for number, entry in enumerate(repeated(truth["annotations"]), 1)]
    truth_file.write_text(json.dumps(truth | {"images": images, "annotations": annotations}))
    predictions = repeated(found)
    predictions_file.write_text(json.dumps(predictions))
    return len(predictions)


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        truth, predictions = scratch / "truth.json", scratch / "predictions.json"
        # In a process of its own: a child's peak memory starts at its parent's.
        with ProcessPoolExecutor(1) as pool:
            boxes = pool.submit(write_inputs, truth, predictions).result()
        flags = ["--annotations", truth, "--predictions", predictions, "--no-plots", "--project", scratch, "--exist-ok"]
        ours = alternate({"ours": [*OURS, "score", *flags]}, scratch, ROUNDS)["ours"]
        peer = measure([sys.executable, "-c", PYCOCOTOOLS, truth, predictions], scratch)
        figures = json.loads((scratch / "exp" / "results.json").read_text())["coco"]["bbox"].values()
    expected = json.loads(peer.output.splitlines()[-1])
    print_ratio(f"score, {IMAGES:,} images, {boxes:,} boxes", ours, peer, 30)
    print(f"The 12 figures differ by at most {max(abs(a - b) for a, b in zip(figures, expected, strict=True)):.1e}")


if __name__ == "__main__":
    main()
