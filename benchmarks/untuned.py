"""Every command and entry point, on inputs that nothing was tuned on, beside the reference's nearest equivalent.

python benchmarks/untuned.py [--rounds 1] [PART OF A NAME ...]
"""

import shutil
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import cv2
from harness import (
    CALLS,
    OURS,
    REFERENCE,
    REFERENCE_PYTHON,
    ROOT,
    SHARED,
    Command,
    alternate,
    built,
    parser_with_rounds,
    print_ratio,
    stage,
)
from scale import dense_scenes

WEIGHTS = SHARED / "weights"
NANO = WEIGHTS / "yolov5n.pt"
Pair = tuple[Command, Command]


def subset(scratch: Path, count: int, long_side: int | None = None) -> Path:
    """The first images of the COCO sample, enlarged if asked."""
    data = stage("coco", scratch, 2)
    images = sorted(next(data.parent.glob("coco/images/*")).iterdir())
    for image in images[count:]:
        image.unlink()
    for image in images[:count] if long_side else ():
        pixels = cv2.imread(str(image))
        assert pixels is not None and long_side is not None
        scale = long_side / max(pixels.shape)
        cv2.imwrite(str(image), cv2.resize(pixels, None, fx=scale, fy=scale, interpolation=cv2.INTER_CUBIC))
    return data


def val(scratch: Path, data: Path, weights: Path, *flags: object) -> Pair:
    common = ["--data", data, "--weights", weights, "--device", "cpu", "--project", scratch / "runs", *flags]
    return [*OURS, *common], [*REFERENCE, "val", *common]


def call(*arguments: object) -> Pair:
    return [sys.executable, CALLS, "ours", *arguments], [REFERENCE_PYTHON, CALLS, "reference", *arguments]


def export(scratch: Path) -> Pair:
    weights = shutil.copyfile(WEIGHTS / "corn-pest.pt", scratch / "best.pt")
    ours = [*OURS, "export", "--weights", weights, "--output", scratch / "ours.onnx", "--exist-ok"]
    return ours, [*REFERENCE, "export", "--weights", weights, "--include", "onnx"]


def compare(scratch: Path) -> Pair:
    """The reference has no such command; it validates one file and then the other."""
    data, models = stage("corn-pest", scratch), [WEIGHTS / "corn-pest.pt", WEIGHTS / "corn-pest-int8.onnx"]
    runs = [" ".join(f"'{word}'" for word in val(scratch, data, model, "--imgsz", 416)[1]) for model in models]
    return [*OURS, "compare", *models, "--data", data, "--project", scratch / "runs"], ["sh", "-c", " && ".join(runs)]


def model_eval(scratch: Path) -> Pair:
    data, model = stage("coco", scratch).rename(scratch / "data.yaml"), NANO.with_suffix(".onnx")
    folder = SHARED / "datasets" / "coco"
    ours = [*OURS, "model-eval", "--model_file", model, "--dataset_type", "coco", "--postprocess_type", "coco_mAP"]
    ours += ["--dataset", folder / "images/val2017", "--coco_annotation", folder / "annotations/instances_val2017.json"]
    return ours, val(scratch, data, model, "--conf-thres", 0.01)[1]


def loader(scratch: Path) -> Pair:
    data = stage("coco128", scratch)
    return call("Loader", data)[0], call("Loader", data.parent / "coco128/images/train2017")[1]


WORKS: dict[str, Callable[[Path], Pair]] = {
    "--help": lambda at: ([*OURS, "--help"], [*REFERENCE, "val", "--help"]),
    "one image": lambda at: val(at, subset(at, 1), NANO),
    "yolov5s, 64 images": lambda at: val(at, subset(at, 64), built(at, "yolov5s")),
    "yolov5l, 32 images": lambda at: val(at, subset(at, 32), built(at, "yolov5l")),
    "yolov5n6 at 1280, 64 images": lambda at: val(at, subset(at, 64), built(at, "yolov5n6"), "--imgsz", 1280),
    "12 megapixels, 64 images": lambda at: val(at, subset(at, 64, 4032), NANO),
    "one class, 160 images": lambda at: val(at, subset(at, 160), NANO, "--single-cls"),
    "corn-pest at 416, 233 images": lambda at: val(at, stage("corn-pest", at), WEIGHTS / "corn-pest.pt", "--img", 416),
    "1,000 objects, 32 images": lambda at: val(
        at, dense_scenes(at / "dense", 1000, 32), ROOT / "data/demo.pt", "--imgsz", 1280, "--max-det", 3000
    ),
    "--save-txt, 160 images": lambda at: val(at, subset(at, 160), NANO, "--save-txt", "--save-conf"),
    "run(), 160 images": lambda at: call("run", subset(at, 160), NANO),
    "DetectMultiBackend, 200 calls of 1": lambda at: call("DetectMultiBackend", NANO, 1, 200),
    "DetectMultiBackend, 10 calls of 16": lambda at: call("DetectMultiBackend", NANO, 16, 10),
    "Loader, 3 epochs of 128 images": loader,
    "export": export,
    "compare, 233 images": compare,
    "model-eval, 80 images": model_eval,
}


def main(wanted: list[str], rounds: int) -> None:
    for name, make in WORKS.items():
        if not wanted or any(part in name for part in wanted):
            with tempfile.TemporaryDirectory() as scratch:
                ours, peer = make(Path(scratch))
                costs = alternate({"ours": ours, "peer": peer}, Path(scratch), rounds)
            print_ratio(name, costs["ours"], costs["peer"])


if __name__ == "__main__":
    parser = parser_with_rounds(__doc__, 1)
    parser.add_argument("wanted", nargs="*")
    main(**vars(parser.parse_args()))
