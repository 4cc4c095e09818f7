"""Refuses to compare what was scored on other data or by other rules, and says what could not be verified."""

import itertools
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from yolo_eval.backends.formats import is_checkpoint
from yolo_eval.commands.compare.result import Entry
from yolo_eval.commands.compare.sources.options import SUBSET, is_chosen, typed
from yolo_eval.commands.compare.sources.scores import Scores
from yolo_eval.core.errors import InputError
from yolo_eval.core.findings import Finding
from yolo_eval.core.records import Sample
from yolo_eval.core.settings import Settings
from yolo_eval.datasets.files.locate import native
from yolo_eval.datasets.files.reading import some
from yolo_eval.metrics.detection.protocols import protocol_named
from yolo_eval.report.files.provenance import differ_by_rounding_at_most, label_fingerprint

_ON_TODAYS_DATA = "To score a run on today's data, name its weights or its predictions in place of its folder"
_CHANGED_IMAGE = "other images (they have the same names, but a file has changed)"
_MOVED = "other labels (as many of each class, but some were moved, or an image was resized)"
_AGAIN = "Run both the same way, or compare the models themselves"


class Truth(NamedTuple):
    """What is known of the images and labels behind a score."""

    image_count: int
    class_counts: Mapping[str, int]
    per_image: Mapping[str, str]  # each image's number of labels, or its class; empty where that is not known
    fingerprint: Mapping[str, str | None]
    sketch: dict[str, Any] | None

    @classmethod
    def of(cls, scores: Scores) -> "Truth":
        counts = Counter[str]()
        for row in scores.classes:
            counts[row["name"]] += row["labels"]
        per_image = {name: row.get("labels", row.get("label", "")) for name, row in scores.images.items()}
        return cls(scores.image_count, counts, per_image, scores.fingerprint, scores.data.get("label_sketch"))

    @classmethod
    def of_samples(cls, samples: Sequence[Sample], names: Sequence[str]) -> "Truth":
        """As a run on them will record it, but without reading the images."""
        counts = Counter(names[index] for each in samples for index in each.labels.classes.tolist())
        labels, sketch = label_fingerprint(samples, names)
        return cls(len(samples), counts, {}, {"labels": labels}, sketch)

    def difference_from(self, other: "Truth") -> str | None:
        """The most telling one, in words."""
        has_fingerprints = self.fingerprint.get("labels") and other.fingerprint.get("labels")
        if has_fingerprints and (not self.differs_in("labels", other) or self.is_rounded(other)):
            return _CHANGED_IMAGE if self.differs_in("images", other) else None
        named = self.per_image and other.per_image
        if odd := sorted(self.per_image.keys() ^ other.per_image.keys()) if named else []:
            return f"other images ({self.image_count} and {other.image_count}; only one has {some(odd, 3)})"
        if self.image_count != other.image_count:
            return f"other images ({self.image_count} and {other.image_count})"
        counts = [
            f"{self.class_counts.get(name, 0)} and {other.class_counts.get(name, 0)} of {name}"
            for name in {**self.class_counts, **other.class_counts}
            if self.class_counts.get(name) != other.class_counts.get(name)
        ]
        changed = sorted(name for name, cell in self.per_image.items() if other.per_image.get(name, cell) != cell)
        if counts or changed:
            parts = [some(counts, 3), changed and f"in {some(changed, 3)}"]
            return f"other labels ({'; '.join(map(str, filter(None, parts)))})"
        return _MOVED if has_fingerprints else None

    def differs_in(self, part: str, other: "Truth") -> bool:
        hashes = {self.fingerprint.get(part), other.fingerprint.get(part)}
        return len(hashes) == 2 and None not in hashes

    def is_rounded(self, other: "Truth") -> bool:
        return bool(self.sketch and other.sketch and differ_by_rounding_at_most(self.sketch, other.sketch))


def require_one_task(kinds: Mapping[str, str]) -> None:
    """`kinds` holds each one's task, by its name."""
    if len(names := {kind: name for name, kind in reversed(list(kinds.items()))}) > 1:
        each = " and ".join(f"{name} is for {kind}" for kind, name in reversed(names.items()))
        raise InputError(f"only models of one task can be compared, but {each}")


def require_comparable(entries: Sequence[Entry], settings: Settings) -> None:
    require_one_task({entry.name: entry.scores.kind for entry in entries})
    for first, second in itertools.combinations(entries, 2):
        if first.is_model and second.is_model:  # they ran on one dataset with one set of settings
            continue
        names, (one, other) = f"{first.name} and {second.name}", (first.scores, second.scores)
        require_same_rules(names, rules_of(one, settings), rules_of(other, settings))
        if one.of_files != other.of_files and (other if one.of_files else one).mask_resolution:
            raise InputError(
                f"{names} cannot be compared: a validation scores masks on its canvas, and predictions are scored at "
                "the image's size. Repeat the run with --save-json, or name its model"
            )
        require_same_data(names, Truth.of(one), Truth.of(other), one.settings, other.settings)


def rules_of(scores: Scores, common: Settings) -> dict[str, Any]:
    """The settings that change what a figure means, and not how good the detections are.

    A file that is scored whole stands for the usual --conf-thres, or for a lower one in the `common` settings.
    """
    settings = scores.settings
    rules = {name: getattr(settings, name) for name in ("protocol", "single_cls", "sigmas")}
    usual = protocol_named(settings.protocol).usual_conf_thres(scores.kind)
    whole = min(usual, common.conf_thres) if is_chosen(common, "conf_thres") else usual
    rules["conf_thres"] = settings.conf_thres if scores.is_validation else settings.conf_thres or whole
    if scores.is_validation:
        rules["credit_cut_curves"] = settings.credit_cut_curves
    if scores.mask_resolution and not scores.of_files:
        rules |= {"overlap": settings.overlap, "mask_downsample_ratio": settings.mask_downsample_ratio}
        rules["mask_resolution"] = scores.mask_resolution
    return rules


def require_same_rules(names: str, first: Mapping[str, Any], second: Mapping[str, Any]) -> None:
    if differing := unlike(first, second):
        raise InputError(f"{names} are scored by other rules: {differing}. {_AGAIN}")


def require_same_data(names: str, first: Truth, second: Truth, *settings: Settings) -> None:
    if difference := first.difference_from(second):
        subsets = unlike(*({name: getattr(each, name) for name in SUBSET} for each in settings))
        remedy = f"They have {subsets}" if subsets else _ON_TODAYS_DATA
        raise InputError(f"{names} are scored on {difference}, so their scores cannot be compared. {remedy}")


def unlike(first: Mapping[str, Any], second: Mapping[str, Any]) -> str:
    """The settings that both have, but with other values, in words."""
    differing = [name for name, value in first.items() if second.get(name, value) != value]
    return ", and ".join(f"{typed(name, first[name])} against {typed(name, second[name])}" for name in differing)


def has_same_coco_rules(first: Scores, second: Scores) -> bool:
    """A JSON has crowds and areas that label files lack, so the same labels do not make the same COCO figures."""
    hashes = [each.data.get("coco_truth_sha256", "") for each in (first, second)]
    names = [Path(native(each.data["coco_truth"] or "")).name for each in (first, second)]
    truths = names if "" in hashes else hashes
    return truths[0] == truths[1] and first.settings.coco_max_det == second.settings.coco_max_det


def _may_credit_cut_curves(entry: Entry) -> bool:
    scores = entry.scores
    is_old = "credit_cut_curves" not in scores.data["settings"] and not (scores.of_files and entry.result)
    return is_old and scores.shapes[0].located and not is_checkpoint(Path(scores.settings.weights[0]))


def reservations(baseline: Entry, entry: Entry) -> Iterator[Finding]:
    """What `require_comparable` could not rule out."""
    first, second = Truth.of(baseline.scores), Truth.of(entry.scores)
    if old := [each.name for each in (baseline, entry) if not each.scores.fingerprint]:
        checked = "each image and class" if first.per_image and second.per_image else "each class"
        message = (
            f"There is no fingerprint of the data in {' or '.join(old)}. The number of labels agrees for {checked}, "
            "but a replaced image or a moved label may have gone unnoticed."
        )
        yield Finding("unverified-data", message)
    elif first.differs_in("labels", second) and not (baseline.is_model and entry.is_model):
        message = "Its labels differ from the baseline's, but by no more than another format's rounding would explain."
        yield Finding("rounded-labels", message)
    for each in filter(_may_credit_cut_curves, (baseline, entry)):
        message = (
            f"{each.name} is from a release whose mAP flattered a model that drops its unconfident detections, as one "
            "with NMS inside may. If it is such a model, go by COCO AP."
        )
        yield Finding("other-scoring", message)
    if not has_same_coco_rules(baseline.scores, entry.scores):
        message = "COCO AP is left out: it has another annotation file or --coco-max-det than the baseline."
        yield Finding("other-coco-truth", message)
