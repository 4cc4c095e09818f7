"""A dataset as it was found and read."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from yolo_eval.core.records import Sample, Skipped

if TYPE_CHECKING:
    from yolo_eval.datasets.coco.document import CocoFile, CocoImage


@dataclass(frozen=True)
class Dataset:
    """The images of one split, in sorted path order, with their labels."""

    names: Sequence[str]  # every class, also under `single_cls`, where all labels are of class 0
    samples: list[Sample] = field(repr=False)
    root: Path
    skipped: Sequence[Skipped] = ()
    relocated: Mapping[str, str] = field(default_factory=dict)  # a path from another machine -> its stand-in
    selected: frozenset[int] | None = None  # the classes being scored; labels of the others are gone
    sources: Sequence[Path] = ()  # the split's folders and image lists
    coco: CocoFile | None = field(default=None, repr=False)  # the annotation JSON that the user named
    coco_images: Mapping[str, CocoImage] = field(default_factory=dict, repr=False)  # its entries, by `Sample.key`
    labels_from_json: bool = False  # such labels name their class, so the order of `names` means nothing

    @property
    def annotations(self) -> Path | None:
        """The JSON that the user named. `coco_truth` also looks for one, and says which it used."""
        return self.coco.path if self.coco else None

    def labelled_classes(self) -> set[int]:
        return {label for sample in self.samples for label in sample.labels.classes.tolist()}

    def __len__(self) -> int:
        return len(self.samples)
