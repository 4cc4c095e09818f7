"""The metric library against torchmetrics and MMEval: COCO AP, mean IoU, accuracy and F1 through `add` and `compute`.

    python benchmarks/metrics.py [--only TEXT] [--rounds N]

Each peer runs in its fastest form: torchmetrics without argument checks and with either COCO backend, MMEval with each
class that gives the figure. Inputs are converted for them beforehand. The figures must agree before a time counts.
"""

import contextlib
import io
import json
import logging
import math
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import mmeval
import numpy as np
import torch
from harness import SHARED, parser_with_rounds
from torchmetrics import classification as tm
from torchmetrics.detection import MeanAveragePrecision

from yolo_eval import metrics

TARGET = 2.0
Batches = Sequence[tuple[Any, Any]]


@dataclass(frozen=True)
class Contender:
    name: str
    make: Callable[[], Any]
    batches: Batches
    figure: str | None = None  # its key in the result

    def run(self) -> tuple[float, float]:
        """Seconds taken, and the figure."""
        with contextlib.redirect_stdout(io.StringIO()):
            metric = self.make()
            add = metric.add if hasattr(metric, "add") else metric.update
            start = time.perf_counter()
            for batch in self.batches:
                add(*batch)
            result = metric.compute()
            seconds = time.perf_counter() - start
        return seconds, float(result[self.figure] if self.figure else result)


Race = tuple[str, list[Contender]]  # ours comes first


def tensors(values: Any) -> Any:
    if isinstance(values, dict):
        return {key: tensors(value) for key, value in values.items()}
    if isinstance(values, list | tuple):
        return [tensors(value) for value in values]
    return torch.from_numpy(values)


def in_batches(predictions: Any, labels: Any, size: int) -> Batches:
    return [(predictions[start : start + size], labels[start : start + size]) for start in range(0, len(labels), size)]


def forms(batches: Batches) -> list[tuple[str, Batches]]:
    return [("NumPy", batches), ("torch", tensors(batches))]


def classification_races(rng: np.random.Generator) -> Iterator[Race]:
    for classes, samples, size in [(10, 10_000, 32), (10, 50_000, 4096), (1000, 5000, 32), (1000, 10_000, 1024)]:
        labels = rng.permutation(samples) % classes
        scores = rng.random((samples, classes), np.float32)
        scores[np.arange(samples), labels] += rng.random(samples, np.float32)
        as_torch = tensors(in_batches(scores, labels, size))
        unchecked: dict[str, Any] = {"num_classes": classes, "validate_args": False}
        for form, batches in forms(in_batches(scores, labels, size)):
            work = f"{classes} classes, batches of {size}, {form}"
            for k in (1, 5):
                yield (
                    f"top-{k} accuracy, {work}",
                    [
                        Contender("ours", partial(metrics.Accuracy, k), batches, f"top{k}"),
                        Contender("MMEval", partial(mmeval.Accuracy, k, thrs=None), batches, f"top{k}"),
                        Contender(
                            "torchmetrics",
                            partial(tm.MulticlassAccuracy, top_k=k, average="micro", **unchecked),
                            as_torch,
                        ),
                    ],
                )
            yield (
                f"F1, {work}",
                [
                    Contender("ours", metrics.PrecisionRecallF1, batches, "f1"),
                    Contender(
                        "MMEval", partial(mmeval.SingleLabelPrecisionRecallF1score, classes), batches, "f1-score"
                    ),
                    Contender("torchmetrics", partial(tm.MulticlassF1Score, **unchecked), as_torch),
                ],
            )
    labels = rng.integers(0, 100, 50_000)
    predicted = np.where(rng.random(len(labels)) < 0.7, labels, rng.permutation(labels))
    for size in (128, 4096):
        as_torch = tensors(in_batches(predicted, labels, size))
        for form, batches in forms(in_batches(predicted, labels, size)):
            yield (
                f"F1, class indices, batches of {size}, {form}",
                [
                    Contender("ours", partial(metrics.PrecisionRecallF1, 100), batches, "f1"),
                    Contender(
                        "MMEval", partial(mmeval.F1Score, 100, "macro"), [([a], [b]) for a, b in batches], "macro_f1"
                    ),
                    Contender("torchmetrics", partial(tm.MulticlassF1Score, 100, validate_args=False), as_torch),
                ],
            )


def segmentation_races(rng: np.random.Generator) -> Iterator[Race]:
    for classes, side, count, size in [(21, 128, 256, 1), (21, 512, 32, 1), (19, 512, 32, 8), (150, 512, 32, 8)]:
        regions = rng.choice([*range(classes), 255], (count, side // 16, side // 16))
        labels = regions.repeat(16, axis=1).repeat(16, axis=2)
        predicted = np.roll(labels, 2, axis=2) % classes
        as_torch = tensors(in_batches(predicted, labels, size))
        jaccard = partial(tm.MulticlassJaccardIndex, classes, ignore_index=255, validate_args=False)
        for form, batches in forms(in_batches(predicted, labels, size)):
            yield (
                f"mean IoU, {classes} classes, batches of {size} x {side} px, {form}",
                [
                    Contender("ours", partial(metrics.MeanIoU, classes, 255), batches, "miou"),
                    Contender("MMEval", partial(mmeval.MeanIoU, classes), batches, "mIoU"),
                    Contender("torchmetrics", jaccard, as_torch),
                ],
            )


def coco_images() -> tuple[list[dict[str, Any]], list[dict[str, Any]]]:
    """A real detector's output on 80 COCO images, and their labels without crowds."""
    truth = json.loads((SHARED / "datasets/coco/annotations/instances_val2017.json").read_text())
    results = json.loads((SHARED / "expected/coco-yolov5n-predictions.json").read_text())

    def objects(annotations: list[dict[str, Any]], image: int) -> dict[str, Any]:
        own = [each for each in annotations if each["image_id"] == image and not each.get("iscrowd")]
        boxes = np.array([each["bbox"] for each in own], np.float32).reshape(-1, 4)
        return {
            "boxes": np.hstack([boxes[:, :2], boxes[:, :2] + boxes[:, 2:]]),
            "labels": np.array([each["category_id"] for each in own], np.int64),
            "scores": np.array([each.get("score", 1) for each in own], np.float32),
        }

    ids = [image["id"] for image in truth["images"]]
    return [objects(results, image) for image in ids], [objects(truth["annotations"], image) for image in ids]


def coco_races() -> Iterator[Race]:
    found, truth = coco_images()
    their_found, their_truth = [
        [
            {**image, "bboxes": image["boxes"], "img_id": index, "width": 640, "height": 640}
            for index, image in enumerate(images)
        ]
        for images in (found, truth)
    ]
    oracle = partial(
        mmeval.COCODetection, dataset_meta={"classes": [str(index) for index in range(91)]}, print_results=False
    )
    # By default torchmetrics rounds these to float32, which moves AP in its fourth digit.
    grids = {"iou_thresholds": np.linspace(0.5, 0.95, 10).tolist(), "rec_thresholds": np.linspace(0, 1, 101).tolist()}
    for size in (1, 32):
        as_torch = tensors(in_batches(found, truth, size))
        for form, batches in forms(in_batches(found, truth, size)):
            yield (
                f"COCO AP, 80 images, batches of {size}, {form}",
                [
                    Contender("ours", metrics.CocoAP, batches, "ap"),
                    Contender("MMEval", oracle, in_batches(their_found, their_truth, size), "bbox_mAP"),
                    *(
                        Contender(
                            f"torchmetrics ({backend})",
                            partial(MeanAveragePrecision, backend=backend, **grids),
                            as_torch,
                            "map",
                        )
                        for backend in ("pycocotools", "faster_coco_eval")
                    ),
                ],
            )


def report(work: str, contenders: list[Contender], rounds: int) -> None:
    """Alternate the contenders and compare their best times. A peer far behind the fastest is not run again."""
    best: dict[str, float] = {}
    expected = contenders[0].run()[1]
    for round_number in range(rounds):
        for contender in contenders:
            seconds, figure = contender.run()
            # MMEval gives some figures in percent, and the peers work in float32.
            if not any(math.isclose(figure, expected * unit, rel_tol=1e-4) for unit in (1, 100)):
                raise SystemExit(f"{work}: {contender.name} gives {figure}, and we give {expected}")
            best[contender.name] = min(seconds, best.get(contender.name, math.inf))
        peer = min(list(best)[1:], key=best.__getitem__)
        if round_number:
            contenders = contenders[:1] + [each for each in contenders[1:] if best[each.name] < 2 * best[peer]]
    ratio = best[peer] / best["ours"]
    print(
        f"{work:<60} ours {best['ours'] * 1e3:7.1f} ms  {peer:>12} {best[peer] * 1e3:7.1f} ms  {ratio:5.1f}x faster"
        f"  target {TARGET:g}x {'met' if ratio >= TARGET else 'MISSED'}",
        flush=True,
    )


def main() -> None:
    parser = parser_with_rounds(__doc__, 5)
    parser.add_argument("--only", default="", help="run only the rows whose name holds this text")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    rng = np.random.default_rng(0)
    for races in (classification_races(rng), segmentation_races(rng), coco_races()):
        for work, contenders in races:
            if options.only in work:
                report(work, contenders, options.rounds)


if __name__ == "__main__":
    main()
