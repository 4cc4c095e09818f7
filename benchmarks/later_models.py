"""Ultralytics' models beside Ultralytics itself, as whole processes with default settings, so with plots.

python benchmarks/later_models.py [--rounds 3] [--device 0] [WORK ...]
"""

import json
import shutil
import tempfile
from pathlib import Path

from harness import OURS, REFERENCE_PYTHON, SHARED, Command, alternate, measure, parser_with_rounds, print_ratio, stage

PEER: Command = [REFERENCE_PYTHON, SHARED / "peers" / "ultralytics_val.py"]
# Name: weights, dataset, copies of each image, target.
WORKS = {
    "coco128": ("yolov8n.pt", "coco128", 1, 4.5),
    "coco128-against-onnx": ("yolov8n.pt", "coco128", 1, 3),
    "yolo26-x8": ("yolo26n.pt", "coco128", 8, 4),
    "segment": ("yolo11n-seg.pt", "coco-seg", 3, 4),
    "pose": ("yolo11n-pose.pt", "coco-pose", 9, 4),
    "obb": ("yolo11n-obb.pt", "dota", 7, 4),
    "classify": ("weather-cls.pt", "weather", 25, 4),
}
ON_A_GPU = {"gpu": ("yolov8n.pt", "coco", 63, 3)}


def compare(name: str, scratch: Path, device: str, rounds: int) -> None:
    file, dataset, copies, target = (WORKS | ON_A_GPU)[name]
    data = stage(dataset, scratch, copies)
    weights = theirs = shutil.copyfile(SHARED / "weights" / file, scratch / file)
    if name.endswith("onnx"):
        measure([*PEER, "export", f"model={weights}", "format=onnx"], scratch)
        theirs = weights.with_suffix(".onnx")
    common = [f"data={data}", f"device={device}", f"half={device != 'cpu'}", f"project={scratch}", "exist_ok=True"]
    commands = {
        "ours": [*OURS, "val", f"model={weights}", *common, "name=ours"],
        "peer": [*PEER, "val", f"model={theirs}", *common, "name=peer", "--result", scratch / "peer.json"],
    }
    costs = alternate(commands, scratch, rounds)
    saved, peer = (json.loads(path.read_text()) for path in (scratch / "ours/results.json", scratch / "peer.json"))
    print_ratio(f"{name}, {saved['images']['scored']} images", costs["ours"], costs["peer"], target)
    headlines = [figure for figure in saved["metrics"] if figure.endswith(("map50_95", "top1"))]
    print("  " + "; ".join(f"{each} {saved['metrics'][each]:.5f}, theirs {peer[each]:.5f}" for each in headlines))


if __name__ == "__main__":
    parser = parser_with_rounds(__doc__)
    parser.add_argument("--device", default="cpu", help="on a GPU, 5,040 images run in FP16")
    parser.add_argument("works", nargs="*", help=f"some of {', '.join(WORKS)} (default: all)")
    options = parser.parse_args()
    for work in options.works or (WORKS if options.device == "cpu" else ON_A_GPU):
        with tempfile.TemporaryDirectory() as folder:
            compare(work, Path(folder), options.device, options.rounds)
