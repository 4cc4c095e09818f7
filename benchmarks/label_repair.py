"""Plants label mistakes in real datasets, and scores our ranking of suspects beside cleanlab's.

.venv-reference/bin/python benchmarks/label_repair.py [--rounds 5] [SET ...]

It needs cleanlab in .venv-reference, which `tests/run --heavy` installs. Each model predicts once. Each round then
spoils 5% of the labels in each of four ways. The figures are average precisions: 1 if every planted mistake comes
before everything else. The datasets' own mistakes count against both tools.

- objects: all four kinds are planted together, and a tool's list for a kind must point at the very label or object.
- images: one kind is planted at a time, and images are ranked by the tool's scores for that kind. We add them up.
- overall: the same, but by each tool's one ranking for all kinds. cleanlab's is `get_label_quality_scores`.
- look-alike: as for objects, but each wrong class is the one that the model most often takes the right one for.
- listed: the share of the planted mistakes that our list holds, and that list's length for each of them.

Rotated boxes and poses are judged as their upright boxes, which is all that cleanlab takes.
Except overall, cleanlab gets the best of three settings of its thresholds, chosen on that very set. It has no score
for a label on nothing, and gets the better of its other two.
Our constants were tuned on the sets marked so, and never on the others.
"""

import dataclasses
import itertools
import math
import sys
from collections import defaultdict
from collections.abc import Iterator

import numpy as np
from cleanlab.object_detection import rank
from harness import ROOT, SHARED, parser_with_rounds

sys.path.insert(0, str(ROOT))
import yolo_eval
from yolo_eval.core.notices import quietly
from yolo_eval.core.records import ImageRecord, Instances
from yolo_eval.metrics.detection.shapes import BOXES
from yolo_eval.ops.boxes import box_iou
from yolo_eval.tasks.scoring import ObjectScorer

KINDS = ("missing", "wrong_class", "badly_placed", "on_nothing")
SHARE = 0.05
DATA = SHARED / "datasets"
VOC_NAMES = "aeroplane=airplane motorbike=motorcycle sofa=couch tvmonitor=tv"
VOC = {"data": DATA / "voc100/images", "annotations": DATA / "voc100/voc", "count_difficult": True}
VOC["class_map"] = [*VOC_NAMES.split(), "diningtable=dining table", "pottedplant=potted plant"]
COCO = {"data": DATA / "coco.yaml", "save_json": False}
SETS = {
    "dota": ("yolo11n-obb.pt", {"data": DATA / "dota.yaml"}),
    "coco-pose": ("yolo11n-pose.pt", {"data": DATA / "coco-pose.yaml", "save_json": False}),
    "coco-yolo26": ("yolo26n.pt", COCO),
    "voc100-yolov5nu": ("yolov5nu.pt", VOC),
    "coco": ("yolov5n.pt", COCO),
    "voc100": ("yolov8n.pt", VOC),
    "tuned-corn-pest": ("corn-pest.pt", {"data": DATA / "corn-pest.yaml"}),
    "tuned-coco128": ("yolov5n.pt", {"data": DATA / "coco128.yaml"}),
    "tuned-coco128-yolov8": ("yolov8n.pt", {"data": DATA / "coco128.yaml"}),
    "tuned-coco128-yolo26": ("yolo26n.pt", {"data": DATA / "coco128.yaml"}),
}
CLEANLAB_SCORES = dict(zip(KINDS, (["overlooked"], ["swap"], ["badloc"], ["badloc", "swap"]), strict=True))
CLEANLAB_THRESHOLDS = ((0.95, 0.5), (0.5, 0.25), (0.25, 0.1))  # for a confident prediction and for any; its own first

Planted = dict[str, list[tuple[int, object]]]  # by kind: the image, and the label's row or the missing label's box
Ranked = list[tuple[float, int, object]]  # suspicion, image, and the label's row or the detection's box


def moved(box: np.ndarray, size: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """The box shifted and resized, to an IoU of 0.2 to 0.6 with where it was."""
    sides = box[2:] - box[:2]
    while True:
        centre, half = box[:2] + sides * random.uniform(0, 1, 2), sides / 2 * np.exp(random.uniform(-0.5, 0.5, 2))
        new = np.concatenate([centre - half, centre + half]).clip(0, np.tile(size, 2))
        if 0.2 <= box_iou(new, box) <= 0.6:
            return new


def look_alikes(result: yolo_eval.Result) -> np.ndarray:
    """For each class, the labelled class whose detections gather the most confidence on its labels."""
    votes = np.zeros((len(result.names),) * 2)
    for found, truth in ((each.detections, each.labels) for each in result.records):
        rows, labels = np.nonzero(box_iou(found.boxes[:, None], truth.boxes) >= 0.5)
        np.add.at(votes, (truth.classes[labels], found.classes[rows]), found.scores[rows])
    np.fill_diagonal(votes, -1)
    present = result.main.scores.classes
    return present[votes[:, present].argmax(axis=1)]


def plant(
    result: yolo_eval.Result, kinds: tuple[str, ...], seed: int, taken_for: np.ndarray | None = None
) -> tuple[yolo_eval.Result, Planted]:
    """The run as it would be with spoiled labels, and where the mistakes are. `taken_for` chooses the wrong classes."""
    random, records = np.random.default_rng(seed), result.records
    sizes = [np.array([each.sample.width, each.sample.height]) for each in records]
    boxes, classes = ([list(each.labels.columns[name]) for each in records] for name in ("boxes", "classes"))
    places = [(image, row) for image, each in enumerate(boxes) for row in range(len(each))]
    count, present = round(SHARE * len(places)), np.unique([each for image in classes for each in image])
    victims = iter(random.permutation(places).tolist())
    planted: Planted = {kind: [next(victims) for _ in range(count)] for kind in kinds}
    for image, row in planted.get("wrong_class", ()):
        own = classes[image][row]
        classes[image][row] = random.choice(present[present != own]) if taken_for is None else taken_for[own]
    for image, row in planted.get("badly_placed", ()):
        boxes[image][row] = moved(boxes[image][row], sizes[image], random)
    for at, (source, row) in enumerate(planted.get("on_nothing", ())):  # a real label's class and size, elsewhere
        relative = np.diff(boxes[source][row].reshape(2, 2), axis=0)[0] / sizes[source]
        while True:
            image = random.integers(len(records))
            corner = random.uniform(0, 1, 2) * (1 - relative)
            box = np.concatenate([corner, corner + relative]) * np.tile(sizes[image], 2)
            if box_iou(box, records[image].labels.boxes).max(initial=0) < 0.1:
                break
            relative = relative * 0.99  # a box that fills its image fits nowhere
        planted["on_nothing"][at] = (image, len(boxes[image]))
        boxes[image].append(box)
        classes[image].append(classes[source][row])
    kept = [np.ones(len(each), bool) for each in boxes]
    for image, row in planted.get("missing", ()):
        kept[image][row] = False
    planted = {
        kind: [(at, boxes[at][row] if kind == "missing" else int(kept[at][:row].sum())) for at, row in each]
        for kind, each in planted.items()
    }
    spoiled = [
        ImageRecord(
            dataclasses.replace(record.sample, labels=Instances(classes=np.array(names, int)[rows])),
            Instances(record.detections.boxes, record.detections.classes, record.detections.scores),
            Instances(np.array(corners, np.float32).reshape(-1, 4), np.array(names, int))[rows],
        )
        for record, corners, names, rows in zip(records, boxes, classes, kept, strict=True)
    ]
    with quietly():
        return ObjectScorer(result.kind, [BOXES], result.settings, None).result(spoiled, result.names), planted


def average_precision(suspicions: list[float], hits: list[bool], wanted: int) -> float:
    """Ties are broken by chance."""
    order = np.lexsort((np.random.default_rng(0).random(len(hits)), np.negative(suspicions)))
    ranks = np.flatnonzero(np.array(hits, bool)[order]) + 1
    return float((np.arange(1, len(ranks) + 1) / ranks).sum() / wanted)


def object_hits(ranked: Ranked, planted: list[tuple[int, object]]) -> list[bool]:
    """Whether each suspect is the first to point at a planted mistake."""
    left, hits = defaultdict(list), [False] * len(ranked)
    for image, target in planted:
        left[image].append(target)
    for at in sorted(range(len(ranked)), key=lambda at: -ranked[at][0]):
        _, image, given = ranked[at]
        for index, target in enumerate(left.get(image, ())):
            if np.ndim(given) == np.ndim(target) and (
                box_iou(given, target) >= 0.5 if np.ndim(given) else given == target
            ):
                hits[at] = True
                del left[image][index]
                break
    return hits


def object_ap(ranked: Ranked, planted: list[tuple[int, object]]) -> float:
    return average_precision([each[0] for each in ranked], object_hits(ranked, planted), len(planted))


def image_ap(ranked: Ranked, planted: list[tuple[int, object]], count: int, join: np.ufunc = np.maximum) -> float:
    suspicions, spoiled = np.zeros(count), {image for image, _ in planted}
    join.at(suspicions, np.array([each[1] for each in ranked], int), [each[0] for each in ranked])
    return average_precision(suspicions.tolist(), [image in spoiled for image in range(count)], len(spoiled))


def our_lists(result: yolo_eval.Result) -> dict[str, Ranked]:
    lists: dict[str, Ranked] = {kind: [] for kind in KINDS}
    for each in yolo_eval.find_suspects(result):
        target = np.array(each.suggested_box) if each.kind == "missing" else each.label
        lists[each.kind].append((each.suspicion, each.record, target))
    return lists


def suspicion_of(quality: float) -> float:
    """cleanlab's qualities differ as far down as 1e-16, which one minus the quality would round into ties."""
    return -math.log(max(float(quality), sys.float_info.min))


def cleanlab_inputs(result: yolo_eval.Result) -> dict[str, list]:
    labels = [{"bboxes": each.labels.boxes, "labels": each.labels.classes} for each in result.records]
    predictions = []
    for record in result.records:
        found = record.detections[record.detections.scores > np.min(CLEANLAB_THRESHOLDS)]
        rows, by_class = np.column_stack([found.boxes, found.scores]), np.empty(len(result.names), object)
        for index in range(len(by_class)):
            by_class[index] = rows[found.classes == index]
        predictions.append(by_class)
    return {"labels": labels, "predictions": predictions}


def cleanlab_lists(given: dict[str, list], kind: str) -> Iterator[tuple[str, Ranked]]:
    """Its scores for this kind of mistake, at each setting."""
    boxes = [np.concatenate(each)[:, :4] for each in given["predictions"]]
    for name, (high, low) in itertools.product(CLEANLAB_SCORES[kind], CLEANLAB_THRESHOLDS):
        setting = {"low_probability_threshold": low} if name == "badloc" else {"high_probability_threshold": high}
        ranked = [
            (suspicion_of(score), image, boxes[image][row] if name == "overlooked" else row)
            for image, scores in enumerate(getattr(rank, f"compute_{name}_box_scores")(**given, **setting))
            for row, score in enumerate(scores)
            if not np.isnan(score)
        ]
        yield f"{name} {max(setting.values())}", ranked


def compare(name: str, rounds: int) -> None:
    weights, options = SETS[name]
    result = yolo_eval.evaluate(weights=SHARED / "weights" / weights, quiet=True, save=False, **options)
    kinds = tuple(kind for kind in KINDS if kind != "wrong_class" or len(result.main.scores.classes) > 1)
    count, figures, listed = len(result.records), defaultdict(lambda: defaultdict(list)), defaultdict(list)

    def score_objects(titles: dict[str, str], spoiled: yolo_eval.Result, planted: Planted) -> None:
        ours, given = our_lists(spoiled), cleanlab_inputs(spoiled)
        for title, kind in titles.items():
            listed[title].append(
                np.divide([sum(object_hits(ours[kind], planted[kind])), len(ours[kind])], len(planted[kind]))
            )
            for tool, ranked in [("ours", ours[kind]), *cleanlab_lists(given, kind)]:
                figures[title, "objects"][tool].append(object_ap(ranked, planted[kind]))

    for seed in range(rounds):
        score_objects({kind: kind for kind in kinds}, *plant(result, kinds, seed))
        if "wrong_class" in kinds:
            score_objects({"look-alike": "wrong_class"}, *plant(result, kinds, seed, look_alikes(result)))
        for kind in kinds:
            spoiled, planted = plant(result, (kind,), seed)
            ours, given = our_lists(spoiled), cleanlab_inputs(spoiled)
            figures[kind, "images"]["ours"].append(image_ap(ours[kind], planted[kind], count, np.add))
            for tool, ranked in cleanlab_lists(given, kind):
                figures[kind, "images"][tool].append(image_ap(ranked, planted[kind], count))
            everything = [each for ranked in ours.values() for each in ranked]
            figures[kind, "overall"]["ours"].append(image_ap(everything, planted[kind], count, np.add))
            qualities = enumerate(rank.get_label_quality_scores(**given, verbose=False))
            ranked = [(suspicion_of(quality), image, -1) for image, quality in qualities]
            figures[kind, "overall"]["default"].append(image_ap(ranked, planted[kind], count))
    labels, suspects = sum(len(record.labels) for record in result.records), yolo_eval.find_suspects(result)
    print(f"{name}, {weights}: {count} images, {labels} labels, {len(suspects)} suspects before planting")
    for title, shares in listed.items():
        line = "  {:<13} listed {:.2f} in {:4.1f}".format(title, *np.mean(shares, axis=0))
        for level in ("objects", "images", "overall"):
            if means := {tool: np.mean(values) for tool, values in figures[title, level].items()}:
                own, best = means.pop("ours"), max(means, key=means.__getitem__)
                line += f"   {level} {own:.3f}, cleanlab {means[best]:.3f} {f'({best})':<17}"
        print(line.rstrip(), flush=True)


if __name__ == "__main__":
    parser = parser_with_rounds(__doc__, 5)
    parser.add_argument("sets", nargs="*", help=f"some of {', '.join(SETS)} (default: those not tuned on)")
    arguments = parser.parse_args()
    for each in arguments.sets or [name for name in SETS if not name.startswith("tuned")]:
        compare(each, arguments.rounds)
