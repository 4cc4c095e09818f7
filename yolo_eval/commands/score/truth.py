"""The truth as the joins of saved predictions see it."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from yolo_eval.commands.score.columns import SavedColumns
from yolo_eval.core.records import Sample
from yolo_eval.core.result import CocoIds
from yolo_eval.datasets.coco.document import CocoFile, Id, read_coco
from yolo_eval.datasets.dataset import Dataset
from yolo_eval.datasets.files.reading import BadFile, some

Reading = list[int | None]  # for each distinct id, what it means; None where it is unknown


@dataclass(frozen=True)
class Truth:
    dataset: Dataset
    ids: CocoIds

    @property
    def name(self) -> str:
        return self.ids.annotations.name if self.ids.annotations else "the dataset"

    @cached_property
    def json(self) -> CocoFile | None:
        """It may know more images and categories than are scored."""
        return self.dataset.coco or (read_coco(self.ids.annotations) if self.ids.annotations else None)

    def has_size(self, sample: Sample) -> bool:
        """A JSON that is scored without its images may leave their sizes out."""
        entry = self.dataset.coco_images.get(sample.key)
        return bool(self.dataset.sources or (entry and entry.width and entry.height))

    def unknown(self, saved: SavedColumns, what: str, given: Sequence[Id], reading: Reading, known: str) -> BadFile:
        strangers = dict.fromkeys(repr(word) for word, meaning in zip(given, reading, strict=True) if meaning is None)
        return BadFile(
            f"{saved.source}: has predictions for {len(strangers)} unknown {what} id(s), which {self.name} "
            f"lacks: {some(strangers)}. {known}"
        )
