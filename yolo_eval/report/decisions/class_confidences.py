"""`--thresholds`: a confidence for each class, from the thresholds.csv of an earlier run or from rules."""

import os
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress

import numpy as np

from yolo_eval.core.errors import InputError
from yolo_eval.core.records import Floats
from yolo_eval.core.settings import Settings
from yolo_eval.datasets.classification.tables import PADDING
from yolo_eval.datasets.files.reading import BadFile, some
from yolo_eval.datasets.spelling import folded
from yolo_eval.metrics.detection.counts import COUNTS_IOU
from yolo_eval.report.decisions.image_table import read_table
from yolo_eval.report.decisions.thresholds import OVERALL
from yolo_eval.report.figures import EVERY_CLASS, find_classes
from yolo_eval.report.text import spreadsheet_text

THRESHOLDS_FILE = "thresholds.csv"
_BY_INDEX = "index:"  # starts a rule for a class that its name does not tell from the others


def with_thresholds_read(settings: Settings, names: Sequence[str], unscored: Mapping[int, int]) -> Settings:
    """`settings` with a rule for each class that has its own confidence, and that of the rest as `at_conf`.

    A replay then does not depend on the file. A later rule replaces an earlier file's, `--at-conf` replaces `*`,
    and `--at-iou` replaces the IoU that a file's thresholds were found at.
    `unscored` holds the class that each merged one has become, and -1 for one that is left out.
    """
    if not settings.thresholds:
        return settings
    by_class, rest, ious = _confidences(settings, names)
    if settings.at_iou is None and ious - {COUNTS_IOU}:
        if len(ious) > 1:
            raise InputError(f"--thresholds were found at the IoUs {some(sorted(ious))}: choose one with --at-iou")
        settings = settings.replace(at_iou=ious.pop())
    for index, into in unscored.items():
        if index in by_class and into >= 0:
            raise InputError(f"--thresholds names {names[index]}, which --class-map has merged into {names[into]}")
    lacking = [name for index, name in enumerate(names) if index not in by_class and index not in unscored]
    if rest is None and lacking:
        raise InputError(f"--thresholds has no confidence for {lacking[0]}: add --at-conf for the classes without one")
    if rest is None or (by_class and not lacking):
        rest = min(by_class.values())
        if settings.at_conf not in (None, rest):  # a replay gives back the value that is recorded here
            raise InputError("--at-conf does not apply, since --thresholds gives every class its own confidence")
    if settings.conf_thres > max(lowest := min([rest, *by_class.values()]), Settings.conf_thres):
        raise InputError(f"--thresholds: {lowest:g} cannot be counted above --conf-thres {settings.conf_thres:g}")
    indices = _indices_by_spelling(names)
    spellings = [
        name if indices[name] == [at] and not name.startswith(_BY_INDEX) else f"{_BY_INDEX}{at}"
        for at, name in enumerate(names)
    ]
    rules = [f"{spellings[at]}={conf!r}" for at, conf in sorted(by_class.items())]
    return settings.replace(thresholds=rules, at_conf=rest)


def class_confidences(settings: Settings, names: Sequence[str]) -> Floats | None:
    """The confidence of each class, under settings that `with_thresholds_read` returned."""
    if not settings.thresholds:
        return None
    by_class, rest, _ = _confidences(settings, names)
    return np.array([by_class.get(index, rest) for index in range(len(names))], float)


def _indices_by_spelling(names: Sequence[str]) -> dict[str, list[int]]:
    """The classes that a name may mean. A table gives a name back without padding, and a formula with a quote."""
    indices = defaultdict(list)
    for index, name in enumerate(names):
        for spelling in {name, spreadsheet_text(name).strip(PADDING)}:
            indices[spelling].append(index)
    return indices


def _confidences(settings: Settings, names: Sequence[str]) -> tuple[dict[int, float], float | None, set[float]]:
    """The confidences of the classes that have their own, that of the rest, and the IoUs that any files state."""
    given = settings.thresholds
    rules = [f"{name}={conf}" for name, conf in given.items()] if isinstance(given, Mapping) else given
    indices = _indices_by_spelling(names)
    in_rules = indices | {f"{_BY_INDEX}{at}": [at] for at in range(len(names))}
    by_class: dict[int, float] = {}
    typed: dict[tuple[int, ...], float] = {}
    rest, ious = None, set()
    for rule in rules:
        name, equals, number = rule.rpartition("=")
        if equals and not os.path.exists(os.path.expanduser(rule)):
            place = f"--thresholds {rule}"
            classes = tuple(in_rules.get(name) or find_classes(place, name, names))
            _keep_once(typed, classes, _fraction(place, number), f"{place}: {name}")
            read = {classes: typed[classes]}
        else:
            read, found_at = _read_file(os.path.expanduser(rule), indices)
            ious |= found_at
        for classes, conf in read.items():
            by_class |= dict.fromkeys(classes, conf)
            rest = rest if classes else conf
    return by_class, rest if settings.at_conf is None else settings.at_conf, ious


def _read_file(path: str, indices: Mapping[str, list[int]]) -> tuple[dict[tuple[int, ...], float], set[float]]:
    """Each confidence by its classes, which are none for the rest; and the IoUs that they were found at.

    Names decide, since a later dataset may renumber. The rest get the row `*`, or else the overall one.
    """
    file = os.path.join(path, THRESHOLDS_FILE) if os.path.isdir(path) else path
    header, rows = read_table(file, ["confidence"])
    titles = list(map(folded, header))
    if titles.count("name") != 1 or titles.count("confidence") != 1:
        raise BadFile(f"{file}: a table of thresholds needs one column `name` and one `confidence`")
    read: dict[tuple[int, ...], float] = {}
    overall: dict[tuple[int, ...], float] = {}
    ious = set()
    for line, cells in rows:
        row, place = dict(zip(titles, cells, strict=False)), f"{file}:{line}"
        if not row["confidence"]:
            continue
        name, may_be_of_no_class = row["name"], row["name"] in (EVERY_CLASS, OVERALL)
        # A class that is called `*` or `all` has its index in the column `class`.
        classes = [] if may_be_of_no_class and row.get("class") == "" else indices.get(name, [])
        if not (classes or may_be_of_no_class):
            raise BadFile(f"{place}: no class is called {name!r}; the classes are {some(indices, 10)}")
        classes = [index for index in classes if str(index) == row.get("class")] or classes  # where two share a name
        kept = overall if name == OVERALL and not classes else read
        _keep_once(kept, tuple(classes), _fraction(place, row["confidence"]), f"{place}: {name}")
        if row.get("iou"):
            ious.add(_fraction(place, row["iou"], "an IoU"))
    if not (read or overall):
        raise BadFile(f"{file} holds no confidence")
    return overall | read, ious


def _keep_once(kept: dict[tuple[int, ...], float], classes: tuple[int, ...], conf: float, subject: str) -> None:
    if kept.setdefault(classes, conf) != conf:
        raise InputError(f"{subject} has two confidences, {kept[classes]} and {conf}")


def _fraction(place: str, number: str, meaning: str = "a confidence") -> float:
    with suppress(ValueError):
        if 0 <= (value := float(number.replace(",", "."))) <= 1:
            return value
    raise InputError(f"{place}: {meaning} is a number from 0 to 1, such as 0.4, and not {number!r}")
