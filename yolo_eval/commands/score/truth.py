"""What saved predictions are matched to: the dataset, its ids, and the annotations behind them."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from yolo_eval.commands.score.columns import SavedColumns
from yolo_eval.core.result import CocoIds
from yolo_eval.datasets.coco.document import id_key, read_coco
from yolo_eval.datasets.dataset import Dataset
from yolo_eval.datasets.files.listing import list_images
from yolo_eval.datasets.files.reading import BadFile, some
from yolo_eval.datasets.labels.annotations import Annotations, Id

# One way to interpret a file's ids: for each distinct id, the index of its image or class, or None if it has none.
Reading = list[int | None]


@dataclass(frozen=True)
class Truth:
    dataset: Dataset
    ids: CocoIds

    @property
    def name(self) -> str:
        return self.ids.annotations.name if self.ids.annotations else "the dataset"

    @property
    def named_annotations(self) -> Annotations | None:
        return self.dataset.reader.annotations if self.dataset.reader else None

    @cached_property
    def annotations(self) -> Annotations | None:
        """They may list more images and categories than are scored."""
        return self.named_annotations or (read_coco(self.ids.annotations) if self.ids.annotations else None)

    def unscored_paths(self) -> list[str]:
        """The images that the dataset or its annotations know, but that are not being scored."""
        dataset = self.dataset
        paths = list_images(dataset.sources, [dataset.root], dict(dataset.relocated))
        # Without ids, an entry cannot be told from the image file that it stands for, which is listed already.
        if self.annotations and (self.ids.annotations or not dataset.sources):
            scored = set(map(id_key, self.ids.images.values()))
            paths += [image.file_name for image in self.annotations.images if id_key(image.id) not in scored]
        return sorted(set(paths) - {"", *(sample.path for sample in dataset.samples)})

    def unknown(self, saved: SavedColumns, what: str, given: Sequence[Id], reading: Reading, known: str) -> BadFile:
        """The error for ids that have no meaning in `reading`. `known` is a sentence about the ids that do exist."""
        unknown = dict.fromkeys(repr(word) for word, meaning in zip(given, reading, strict=True) if meaning is None)
        return BadFile(
            f"{saved.source}: has predictions for {len(unknown)} unknown {what} id(s), which {self.name} "
            f"lacks: {some(unknown)}. {known}"
        )
