"""A dataset as it was found and read."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from yolo_eval.core.records import Ints, Sample, Skipped

if TYPE_CHECKING:
    from yolo_eval.datasets.labels.reader import LabelReader


@dataclass(frozen=True)
class Dataset:
    """The images of one split, in sorted path order, with their labels."""

    names: Sequence[str]  # every class, also under `single_cls`, where all labels are of class 0
    samples: list[Sample] = field(repr=False)
    root: Path
    skipped: Sequence[Skipped] = ()
    relocated: Mapping[str, str] = field(default_factory=dict)  # where paths from another machine were found here
    selected: frozenset[int] | None = None  # the classes being scored; the labels of other classes have been removed
    sources: Sequence[Path] = ()  # the split's folders and image lists
    searched: Sequence[Path] = ()  # the sources that are scored whole, so that an image written there would count
    reader: LabelReader | None = field(default=None, repr=False)  # it may keep a large annotation file in memory
    labels_name_classes: bool = False  # the labels give their classes by name, and not by index into `names`
    has_class_order: bool = True  # False where nothing numbers the classes, so that an index cannot be trusted
    unsized: frozenset[str] = frozenset()  # the keys of samples whose height and width are only placeholders
    sigmas: Sequence[float] = ()  # each keypoint's spread, where the YAML states them
    names_before_map: Sequence[str] = ()  # `names` as they were before `--class-map`, which moves no index
    merges: Ints | None = None  # the class that `--class-map` makes of each, or -1; None if that is always itself

    @property
    def stated_names(self) -> Sequence[str]:
        """The class names as the dataset's own files state them, before `--class-map`."""
        return self.names_before_map or self.names

    @property
    def known_names(self) -> list[str]:
        """The stated names, followed by the names in the annotations, which may be spelled differently."""
        return [*self.stated_names, *(self.reader.names if self.reader else ())]

    @property
    def class_targets(self) -> list[int]:
        """For each class, the one that it is scored as under `--classes` and `--class-map`, or -1 if it is not."""
        return list(self.scored_classes(np.arange(len(self.names)), single_cls=False).tolist())

    def labelled_classes(self) -> set[int]:
        return {label for sample in self.samples for label in sample.labels.classes.tolist()}

    def scored_classes(self, classes: Ints, single_cls: bool) -> Ints:
        """`classes` after `--class-map`, `--classes` and `--single-cls`, with -1 for those that are not scored."""
        if self.merges is not None:  # under `--single-cls`, a class may be out of range
            is_known = (classes >= 0) & (classes < len(self.merges))
            classes = np.where(is_known, self.merges.take(classes, mode="clip"), classes).astype(classes.dtype)
        if self.selected is not None:
            is_selected = [each in self.selected for each in classes.tolist()]  # an image has too few for `np.isin`
            classes = np.where(is_selected, classes, -1)
        return np.minimum(classes, 0) if single_cls else classes

    def __len__(self) -> int:
        return len(self.samples)
