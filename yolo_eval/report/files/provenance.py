"""What ties a score to its model and its data: hashes of files, and a fingerprint of the scored images and labels."""

import hashlib
import itertools
import os
import zlib
from collections.abc import Iterator, Sequence
from concurrent.futures import Future
from datetime import datetime, timezone
from pathlib import Path
from typing import Any

import numpy as np

from yolo_eval.core.files import file_sha256
from yolo_eval.core.records import Floats, Instances, Ints, Sample
from yolo_eval.core.result import Result
from yolo_eval.core.threads import Worker
from yolo_eval.ops.boxes import centres_to_corners

# Coordinates count in tenths of a pixel. The steps fall between hundredths, where no tool's rounded value lies.
_STEPS_PER_PIXEL, _STEP_OFFSET = 10, 0.55
_BUCKETS, _RADIUS = 32, 100
_TURN = np.array([[0.8, -0.6], [0.6, 0.8]])
_ROUNDING = 0.02  # pixels; five times the usual error of coordinates that were written with two decimals
_OUTLINE, _FIRST_KEYPOINT = 2, 3  # the role of a point in its label; 0 and 1 are the corners of the box


def now() -> str:
    return datetime.now(timezone.utc).isoformat(timespec="seconds")


def start_hashing(files: Sequence[Path]) -> Future[str | None]:
    """On a spare thread: one file's SHA-256, or that of several files' digests in a row. None if one is no file."""
    return Worker().submit(_hash_files, files)


def _hash_files(files: Sequence[Path]) -> str | None:
    if not (files and all(map(os.path.isfile, files))):
        return None
    digests = list(map(file_sha256, files))
    return digests[0] if len(digests) == 1 else hashlib.sha256("".join(digests).encode()).hexdigest()


def provenance_keys(result: Result) -> dict[str, Any]:
    """The keys of results.json that say when a run was made, by which weights and on which data."""
    origin, samples = result.provenance, [record.sample for record in result.records]
    images = None
    if origin.image_checksums:
        images = _digest(_mixed(_keys(samples), np.array([origin.image_checksums[sample.path] for sample in samples])))
    labels, sketch = result.prepared.label_fingerprint or label_fingerprint(samples, result.names)
    return {
        "created": origin.created,
        "weights_sha256": origin.weights_sha256,
        "fingerprint": {"images": images, "labels": labels},
        "label_sketch": sketch,
        "coco_truth_sha256": origin.coco_truth_sha256,
    }


def differ_by_rounding_at_most(first: dict[str, Any], second: dict[str, Any]) -> bool:
    """Whether two `label_sketch`es are of the same labels, which another format may have written to fewer digits."""
    if first["objects"] != second["objects"] or len(first["positions"]) != len(second["positions"]):
        return False
    return bool(np.abs(np.subtract(first["positions"], second["positions"])).max(initial=0) <= _ROUNDING)


def label_fingerprint(samples: Sequence[Sample], names: Sequence[str]) -> tuple[str, dict[str, Any]]:
    """A hash, and a sketch that tolerates rounding. Neither depends on any order, nor on how classes are numbered."""
    keys, counts = _keys(samples), [len(sample.labels) for sample in samples]
    labels = Instances.join([sample.labels for sample in samples])
    sizes = np.repeat([(sample.width, sample.height) for sample in samples], counts, axis=0)
    classes = np.array([_crc(name) for name in names])[labels.classes]
    masks = [_crc(mask["counts"]) if isinstance(mask, dict) else 0 for mask in labels.masks or ()]
    objects = _mixed(np.repeat(keys, counts), classes, np.array(masks or 0))
    owners, roles, points = map(np.concatenate, zip(*_points(labels, sizes), strict=True))
    kinds = _mixed(objects[owners], roles)
    steps = np.floor(points * _STEPS_PER_PIXEL + _STEP_OFFSET).astype(np.int64)
    placed = objects.copy()
    np.add.at(placed, owners, _mixed(kinds, *steps.T))
    return _digest(keys, placed), {"objects": _digest(keys, objects), "positions": _sketch(kinds, points)}


def names_fingerprint(samples: Sequence[Sample]) -> str:
    """Of which images these are, in any order."""
    return _digest(_mixed(_keys(samples)))


def _points(labels: Instances, sizes: Ints) -> Iterator[tuple[Ints, Ints, Floats]]:
    """For the corners of boxes, the vertices of outlines and keypoints: each one's label, role, and place in pixels."""
    rows = np.arange(len(labels))
    corners = centres_to_corners(labels.columns.get("boxes", np.zeros((len(rows), 4)))).clip(0, 1)
    yield np.repeat(rows, 2), np.tile([0, 1], len(rows)), (corners.reshape(-1, 2, 2) * sizes[:, None]).reshape(-1, 2)
    if polygons := {row: mask for row, mask in enumerate(labels.masks or ()) if not isinstance(mask, dict)}:
        vertices = [
            mask * sizes[row] if isinstance(mask, np.ndarray) else np.reshape([*itertools.chain(*mask)], (-1, 2))
            for row, mask in polygons.items()
        ]
        owners = np.repeat(list(polygons), list(map(len, vertices)))
        yield owners, np.full(len(owners), _OUTLINE), np.concatenate(vertices)
    if labels.keypoints is not None:
        owners, numbers = np.nonzero(labels.keypoints[..., 2] > 0)
        yield owners, _FIRST_KEYPOINT + numbers, labels.keypoints[owners, numbers, :2] * sizes[owners]


def _sketch(kinds: Ints, points: Floats) -> list[float]:
    """Sums that move by a typical coordinate's error under rounding, and by much more if any one point moves.

    Each coordinate is wound round a circle from a start of its own, so that two opposite moves do not cancel.
    """
    draws = _mixed(kinds[:, None], np.arange(2)).ravel()
    buckets = (draws % np.uint64(_BUCKETS)).astype(np.intp)
    angles = (points @ _TURN).ravel() / _RADIUS + (draws >> np.uint64(48)) * (2 * np.pi / 2**16)
    scale = _RADIUS / np.sqrt(np.maximum(np.bincount(buckets, minlength=_BUCKETS), 1))
    sums = [np.bincount(buckets, wave(angles), _BUCKETS) * scale for wave in (np.cos, np.sin)]
    return np.concatenate(sums).round(3).tolist()


def _keys(samples: Sequence[Sample]) -> Ints:
    return _mixed(np.array([_crc(sample.key) for sample in samples]))


def _crc(text: str | bytes) -> int:
    return zlib.crc32(text.encode(errors="surrogatepass") if isinstance(text, str) else text)


def _mixed(*columns: Ints) -> Ints:
    """A 64-bit hash of each row, by SplitMix64's steps."""
    mixed = np.zeros(1, np.uint64)
    for column in columns:
        mixed = mixed + column.astype(np.uint64) + np.uint64(0x9E3779B97F4A7C15)
        for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1)):
            mixed = (mixed ^ (mixed >> np.uint64(shift))) * np.uint64(factor)
    return mixed


def _digest(*hashes: Ints) -> str:
    return hashlib.sha256(np.sort(np.concatenate(hashes)).astype("<u8").tobytes()).hexdigest()[:16]
