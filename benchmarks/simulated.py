"""What the host costs beside a fast device. Every figure of this script is simulated: no GPU runs.

    python benchmarks/simulated.py [--delay-ms 0.2] [--rounds 3] [FLAG of val.py ...]

The command validates 5,040 images. Its model answers with yolov5n's recorded detections after a delay, during which it
holds neither a core nor the interpreter lock. The images are decoded beforehand, as if there were cores to spare.
"""

import functools
import json
import os
import pickle
import statistics
import sys
import tempfile
import time
import zlib
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from typing import Any

STAGE_TARGET_MS, TAIL_TARGET_SECONDS = 0.25, 0.4


def fingerprint(canvas: Any) -> tuple[tuple[int, ...], int]:
    return canvas.shape, zlib.crc32(canvas[::61, ::61].tobytes())


def record(data: Path, weights: Path, file: Path) -> None:
    """Run the real model once on each distinct canvas, and keep its detections as rows."""
    import numpy as np

    from yolo_eval.core.settings import Settings
    from yolo_eval.engine.open_model import open_model
    from yolo_eval.engine.planned_batches import PlannedBatches
    from yolo_eval.ops.boxes import corners_to_centres
    from yolo_eval.ops.nms import non_max_suppression
    from yolo_eval.tasks.detection import DetectionTask

    settings = Settings(data=str(data), weights=(str(weights),), device="cpu", alone=True)
    model, answers = open_model(settings), {}
    task = DetectionTask(settings, model.info, None)
    plans = task.plan(task.open_dataset(settings, model.info)[0])
    for load in PlannedBatches(model, task, plans, cached_reader()).batches():
        canvases = load().batch.images
        if fingerprint(canvases[0]) not in answers:
            (found,) = non_max_suppression(model.infer(model.prepare(canvases)), 1, task.rules)
            rows = np.zeros((len(found), 5 + model.info.class_count), np.float32)
            rows[:, :4], rows[:, 4] = corners_to_centres(found.boxes), 1
            rows[np.arange(len(found)), 5 + found.classes] = found.scores
            answers[fingerprint(canvases[0])] = rows
    file.write_bytes(pickle.dumps((model.info, answers)))


def cached_reader() -> Callable[..., Any]:
    from harness import SHARED

    from yolo_eval.datasets.files.images import read_image

    # The copies of an image have its size in bytes, and the 80 images differ in that.
    by_size = {path.stat().st_size: read_image(path) for path in (SHARED / "datasets/coco/images/val2017").iterdir()}

    def read(path: str, checksums: dict[str, int] | None = None) -> Any:
        size = os.path.getsize(path)
        if checksums is not None:  # a real one is part of decoding, which is left out
            checksums[path] = size
        return by_size[size]

    return read


def simulated_command(file: Path, delay_ms: float) -> None:
    """val.py, with the simulated device for its model. It writes each stage's CPU time beside `file`."""
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    import dataclasses
    import weakref

    import numpy as np

    from yolo_eval.backends.devices import GPU_FOLLOWERS
    from yolo_eval.backends.protocol import Backend
    from yolo_eval.cli.main import main
    from yolo_eval.engine import planned_batches, processes, validation
    from yolo_eval.ops.heads import ListedRows, Prediction
    from yolo_eval.tasks import coco_scoring, detection, scoring

    info, answers = pickle.loads(file.read_bytes())

    class Device(Backend):
        followers, images_per_call, busy_until = GPU_FOLLOWERS, 1 << 30, 0.0

        def __init__(self) -> None:
            self.info = dataclasses.replace(info, engine="simulated", device="simulated")
            self._idle: list[Any] = []

        def allocate(self, shape: tuple[int, ...], dtype: Any) -> Any:
            """Buffers are used again, as torch does with pinned memory."""
            block = self._idle.pop() if self._idle else np.empty(1 << 26, np.uint8)
            owner = np.frombuffer(block.data, np.uint8, int(np.prod(shape)))
            weakref.finalize(owner, self._idle.append, block)
            return owner.reshape(shape)

        def prepare(self, images: Any) -> Any:
            return images

        def infer(self, inputs: Any) -> Prediction:
            self.busy_until = self.mark() + len(inputs) * delay_ms / 1000
            rows = [answers[fingerprint(canvas)] for canvas in inputs]
            images = np.repeat(np.arange(len(rows)), list(map(len, rows)))
            return Prediction([ListedRows(images, np.concatenate(rows))], suppressed=True)

        def mark(self) -> float:
            return max(time.time(), self.busy_until)

        def seconds_between(self, start: float, end: float) -> float:
            time.sleep(max(end - time.time(), 0))
            return end - start

    device, spent = Device(), defaultdict(list)

    def clocked(stage: str, owner: type, name: str) -> None:
        method = getattr(owner, name)

        @functools.wraps(method)
        def timed(*arguments: Any) -> Any:
            start = time.thread_time()
            outcome = method(*arguments)
            spent[stage].append(time.thread_time() - start)
            return outcome

        setattr(owner, name, timed)

    clocked("letterbox, on all loaders", planned_batches.PlannedBatches, "_load")
    clocked("selection", detection.DetectionTask, "select")
    clocked("records", detection.DetectionTask, "record")
    clocked("YOLOv5's matching", scoring.ObjectScorer, "_match")
    clocked("COCO's matching", coco_scoring.CocoScorer, "add")
    validation.open_model, processes.read_image = lambda _: device, cached_reader()
    processes.LEAST_IMAGES_BESIDE_GPU = sys.maxsize  # on many cores, child processes would decode the images after all
    try:
        main()
    finally:
        stages = {stage: sum(seconds) for stage, seconds in spent.items()}
        file.with_suffix(".json").write_text(json.dumps({"stages": stages, "last_batch": device.busy_until}))


def main() -> None:
    from concurrent.futures import ProcessPoolExecutor

    from harness import SHARED, measure, parser_with_rounds, stage

    parser = parser_with_rounds(__doc__)
    parser.add_argument("--delay-ms", type=float, default=0.2, help="for each image")
    parser.add_argument("--copies", type=int, default=63, help="of each of the 80 images")
    options, flags = parser.parse_known_args()
    figures, images = defaultdict(list), 80 * options.copies
    with tempfile.TemporaryDirectory() as folder:
        scratch, weights = Path(folder), SHARED / "weights" / "yolov5n.pt"
        data, answers = stage("coco", scratch, options.copies), scratch / "answers.pickle"
        with ProcessPoolExecutor(1) as pool:
            pool.submit(record, data, weights, answers).result()
        command = [sys.executable, __file__, "--child", answers, options.delay_ms, "--data", data, "--weights", weights]
        for _ in range(options.rounds):
            cost = measure([*command, "--project", scratch, *flags], scratch)
            ended, seen = time.time(), json.loads(answers.with_suffix(".json").read_text())
            for name, seconds in seen["stages"].items():
                figures[name, "ms an image", STAGE_TARGET_MS].append(1000 * seconds / images)
            figures["from the last batch to exit", "s", TAIL_TARGET_SECONDS].append(ended - seen["last_batch"])
            figures["the whole command", "s", None].append(cost.seconds)
    print(next(line for line in cost.output.splitlines() if line.split()[:1] == ["all"]))
    for (name, unit, target), values in figures.items():
        value = statistics.median(values)
        verdict = f"target {target:g} {'met' if value <= target else 'MISSED'}" if target else ""
        print(f"simulated: {name:<30} {value:6.3f} {unit:<12} {verdict}")


if __name__ == "__main__":
    if sys.argv[1:2] == ["--child"]:
        answers_file, delay, sys.argv[1:] = Path(sys.argv[2]), float(sys.argv[3]), sys.argv[4:]
        simulated_command(answers_file, delay)
    else:
        main()
