"""The likely label mistakes of a whole run, most suspicious first."""

from collections.abc import Iterator
from operator import attrgetter

from yolo_eval.core.result import Result
from yolo_eval.datasets.files.reading import collector_paused
from yolo_eval.report.suspects.objects import object_suspects
from yolo_eval.report.suspects.suspect import LEAST_SUSPICION, Suspect


def find_suspects(result: Result) -> list[Suspect]:
    """Every likely label mistake of a run, most suspicious first. It needs the records alone, and no model."""
    if not result.records:
        return []
    suspects = object_suspects(result) if result.located else _image_suspects(result)
    with collector_paused():
        return sorted(suspects, key=attrgetter("suspicion"), reverse=True)


def _image_suspects(result: Result) -> Iterator[Suspect]:
    """A classifier's suspicion is how much more probable it finds its answer than the label."""
    for index, record in enumerate(result.records):
        ranking, scores = (record.detections.columns[name][0].tolist() for name in ("ranking", "ranking_scores"))
        label = int(record.labels.classes[0])
        # Only the five best are kept. Any other has at most the fifth's probability, and at most what they leave.
        own = scores[ranking.index(label)] if label in ranking else max(min(scores[-1], 1 - sum(scores)), 0)
        if scores[0] - own >= LEAST_SUSPICION:
            yield Suspect(index, 0, 0, "wrong_class", scores[0] - own, ranking[0], None)
