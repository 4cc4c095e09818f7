"""Each class's detections by falling score, and the precision, recall and AP that follow from their hits."""

import bisect
import operator
from collections.abc import Iterator, Sequence

import numpy as np

from yolo_eval.core.records import Bools, Floats, Ints
from yolo_eval.core.result import ClassAP
from yolo_eval.core.threads import ordered_map, usable_cores
from yolo_eval.metrics.detection.protocols.base import Curves, Protocol
from yolo_eval.ops.matching import distinct

_CURVE_POINTS = np.linspace(0, 1, 1000)
_SMOOTHING = 101  # points in the moving mean of F1
_CELLS_AT_ONCE = 1 << 21  # of a thread's (resamples, detections) arrays
_RANKED_AT_ONCE = 1 << 19
_MAX_THREADS = 8


class Ranking:
    """The detections of each class that has labels. `hit_rows` are those that find a label at any threshold, ascending.

    Equal scores fall as NumPy's default `argsort` of all the scores leaves them, as they do in YOLOv5.
    """

    def __init__(self, scores: Floats, classes: Ints, label_classes: Ints, hit_rows: Ints) -> None:
        self.classes, self.label_counts = np.unique(label_classes.astype(np.int64), return_counts=True)
        self._scores, self._hit_rows = scores, hit_rows
        self._ranked = rank_by_class(np.argsort(-scores).astype(np.int32), classes, self.classes)
        self._is_hit = np.zeros(len(scores), bool)
        self._is_hit[hit_rows] = True

    def _of_class(self, row: int, hits: Bools) -> tuple[Floats, Ints, Bools]:
        """One class's scores, the ranks of those that ever hit, and their (T, ranks) hits."""
        ranked = self._ranked[row]
        ranks = np.flatnonzero(self._is_hit.take(ranked))
        own_hits = hits[np.searchsorted(self._hit_rows, ranked[ranks])]
        return self._scores.take(ranked).astype(np.float64), ranks, own_hits.T

    def class_ap(self, hits: Bools, ious: Floats, protocol: Protocol, cut: bool) -> ClassAP:
        """`hits` has a row for each of `hit_rows`, and a column for each of `ious`."""
        ap = np.zeros((len(self.classes), len(ious)))
        precision, recall, pr_curve = np.zeros((3, len(self.classes), len(_CURVE_POINTS)))
        for row, label_count in enumerate(self.label_counts):
            scores, ranks, own_hits = self._of_class(row, hits)
            if len(ranks):
                curves = _curves(own_hits.cumsum(axis=1), ranks + 1, len(scores), label_count, cut)
                ap[row] = protocol.average_precision(curves)
                first = Curves(curves.recall[:1], curves.precision[:1], curves.last_precision[:1])
                pr_curve[row] = protocol.precision_at(first, _CURVE_POINTS)[0]
            if len(scores):
                # Only the detections on either side of a point of the curve bear on it.
                above = np.searchsorted(-scores, -_CURVE_POINTS, "right")
                near = distinct(np.append(above - 1, above).clip(0, len(scores) - 1))
                found = np.searchsorted(ranks[own_hits[0]], near, "right")
                recall[row] = np.interp(-_CURVE_POINTS, -scores[near], found / label_count, left=0)
                precision[row] = np.interp(-_CURVE_POINTS, -scores[near], found / (near + 1), left=1)

        f1 = 2 * precision * recall / (precision + recall + 1e-16)
        best = int(smoothed(f1.mean(axis=0)).argmax()) if len(self.classes) else 0
        return ClassAP(
            self.classes,
            self.label_counts,
            ious,
            ap,
            confidence=float(_CURVE_POINTS[best]),
            precision=precision[:, best],
            recall=recall[:, best],
            f1=f1[:, best],
            precision_curve=precision,
            recall_curve=recall,
            f1_curve=f1,
            pr_curve=pr_curve,
            cut=cut,
        )

    def resampled(
        self, hits: Bools, table: ClassAP, protocol: Protocol, images: Ints, label_images: list[Ints], weights: Ints
    ) -> Floats:
        """(4, resamples): P, R, mAP50 and mAP50-95 of datasets that hold each image as often as `weights` says.

        `images` has each detection's image, and `label_images` those of each class's labels.
        """

        def of_class(row: int) -> Floats:
            scores, ranks, own_hits = self._of_class(row, hits)
            label_counts = weights[:, label_images[row]].sum(axis=1, dtype=int)
            figures, own_images = np.zeros((5, len(weights))), images[self._ranked[row]].astype(np.intp)
            figures[4] = label_counts > 0
            is_hit = np.zeros(len(scores), bool)
            is_hit[ranks[own_hits[0]]] = True
            hit_places = list(map(np.flatnonzero, own_hits))
            step = max(_CELLS_AT_ONCE // max(len(scores), 1), 1)
            for part in (slice(start, start + step) for start in range(0, len(weights) if len(scores) else 0, step)):
                copies, counts = weights[part].take(own_images, axis=1), np.maximum(label_counts[part], 1)
                figures[:2, part] = _precision_and_recall(copies, is_hit, scores, table.confidence, counts)
                for column, curves in _weighted_curves(copies, ranks, hit_places, counts, table.cut):
                    ap = protocol.average_precision(curves)
                    figures[2, part] += ap if column == 0 else 0
                    figures[3, part] += ap / len(own_hits)
            return figures * figures[4]

        threads = min(usable_cores(), _MAX_THREADS)
        totals = sum(ordered_map(of_class, range(len(self.classes)), threads), np.zeros((5, len(weights))))
        return _ratio(totals[:4], totals[4], np.nan)


def _curves(found: Ints, seen: Ints, total: Ints | int, label_counts: Ints, cut: bool) -> Curves:
    """From how many hits were `found`, and how many detections were `seen`, up to each step and in `total`."""
    last_precision = np.zeros(len(found)) if cut else _ratio(found[:, -1], np.asarray(total))
    return Curves(found / np.reshape(label_counts, (-1, 1)), found / seen, last_precision)


def _weighted_curves(
    copies: Ints, ranks: Ints, hit_places: Sequence[Ints], label_counts: Ints, cut: bool
) -> Iterator[tuple[int, Curves]]:
    """For each threshold with hits, the resamples' curves. `copies` is how often each holds each detection.

    `hit_places` say, for each threshold, which of `ranks` hit there.
    """
    hit_copies = copies.take(ranks, axis=1)
    ahead = np.add.reduceat(copies, np.r_[0, ranks], axis=1, dtype=np.int32)
    if len(ranks) and ranks[0] == 0:
        ahead[:, 0] = 0  # reduceat gives an empty stretch its first element
    ahead = ahead.cumsum(axis=1)
    seen, total = np.maximum(ahead[:, :-1] + hit_copies, 1), ahead[:, -1]
    for column, own in enumerate(hit_places):
        if len(own):
            found = hit_copies.take(own, axis=1).cumsum(axis=1, dtype=np.int32)
            yield column, _curves(found, seen.take(own, axis=1), total, label_counts, cut)


def _precision_and_recall(copies: Ints, hits: Bools, scores: Floats, confidence: float, label_counts: Ints) -> Floats:
    """(2, resamples) P and R of one class, interpolated between the detections on either side of `confidence`."""
    cut = bisect.bisect_right(scores, -confidence, key=operator.neg)
    above, below = copies[:, :cut], copies[:, cut:]
    seen, found = above.sum(axis=1, dtype=int), above[:, hits[:cut]].sum(axis=1, dtype=int)
    has_below = below.any(axis=1)
    figures = np.array([_ratio(found, seen), found / label_counts])
    between = np.flatnonzero(has_below & (seen > 0))
    if len(between):
        upper = scores[cut - 1 - (above[between, ::-1] > 0).argmax(axis=1)]
        following = cut + (below[between] > 0).argmax(axis=1)
        found_next = found[between] + hits[following]
        at_next = np.array([found_next / (seen[between] + 1), found_next / label_counts[between]])
        figures[:, between] += (at_next - figures[:, between]) * (upper - confidence) / (upper - scores[following])
    figures[0, has_below & (seen == 0)] = 1
    return figures


def _ratio(part: Floats | Ints, whole: Floats | Ints, otherwise: float = 0) -> Floats:
    return np.divide(part, whole, out=np.full(np.broadcast(part, whole).shape, float(otherwise)), where=whole > 0)


def smoothed(curve: Floats) -> Floats:
    """The moving mean whose peak, for the mean F1, is where the table's P and R are read."""
    padded = np.pad(curve, _SMOOTHING // 2, mode="edge")
    return np.convolve(padded, np.full(_SMOOTHING, 1 / _SMOOTHING), mode="valid")


def narrowed(classes: Ints) -> Ints:
    """`classes` in the smallest integer type that holds them."""
    return classes.astype(np.min_scalar_type(int(classes.max(initial=0))), copy=False)


def rank_by_class(ranking: Ints, classes: Ints, wanted: Ints) -> list[Ints]:
    """Split a ranking of all detections into one for each wanted class."""
    classes = narrowed(classes)  # NumPy sorts small integers in linear time
    pieces = []
    for part in np.array_split(ranking, len(ranking) // _RANKED_AT_ONCE + 1):  # which keeps the temporaries small
        own = classes.take(part)
        order = np.argsort(own, kind="stable")
        grouped, own = part.astype(np.int32, copy=False).take(order), own.take(order).astype(np.int64)
        starts, ends = (np.searchsorted(own, wanted, side).tolist() for side in ("left", "right"))
        pieces.append([grouped[start:end] for start, end in zip(starts, ends, strict=True)])
    return list(map(np.concatenate, zip(*pieces, strict=True)))
