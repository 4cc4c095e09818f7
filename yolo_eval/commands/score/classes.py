"""Matching the class ids and names in saved predictions to the ground truth's classes."""

from collections.abc import Iterable
from functools import cached_property

import numpy as np

from yolo_eval.commands.score.columns import NOT_SCORED, SavedColumns
from yolo_eval.commands.score.evidence import LabelHits, find_label_hits, is_outvoted, rows_to_examine
from yolo_eval.commands.score.layout import BoxLayout
from yolo_eval.commands.score.truth import Reading, Truth
from yolo_eval.core.console import notice
from yolo_eval.core.errors import InputError
from yolo_eval.core.records import Bools, Ints
from yolo_eval.core.settings import Settings
from yolo_eval.datasets.class_map import DROPPED, ClassMap, suggestion
from yolo_eval.datasets.coco.document import id_key
from yolo_eval.datasets.coco.truth import COCO_CATEGORY_IDS
from yolo_eval.datasets.files.reading import BadFile, some
from yolo_eval.datasets.labels.annotations import Id
from yolo_eval.datasets.spelling import folded

_MEANINGS = {
    "annotations": "the annotation file's ids",
    "index": "class indices from 0, as YOLOv5 writes them",
    "from-1": "class indices from 1, as Ultralytics writes them",
    "coco": "COCO's 91 ids",
}


class ClassJoin:
    """Class names decide where the file has them. Otherwise one of the usual numberings must fit all of its ids."""

    def __init__(
        self, saved: SavedColumns, truth: Truth, sample_indices: Ints, layout: BoxLayout, settings: Settings
    ) -> None:
        self._saved, self._truth, self._settings = saved, truth, settings
        self._sample_indices, self._layout = sample_indices, layout
        self._dataset, self._given = truth.dataset, saved.classes.values
        self._folded_names = list(map(folded, truth.dataset.names))
        self._class_map = ClassMap(settings.class_map)
        # If the labels put their classes in no order, a number means nothing until the user says that it does.
        is_numbered = truth.dataset.has_class_order or settings.category_ids or settings.match_classes == "index"
        self._indices = range(len(truth.dataset.names) if is_numbered else 0)

    def classes(self, *, uses_truths_ids: bool) -> Ints:
        """For each class code, the class that it is scored as, or `NOT_SCORED`."""
        settings, numbering = self._settings, self._stated_numbering()
        self._class_map.require_used([*self._dataset.known_names, *self._saved_names], is_whole=False)
        keeps_all = self._dataset.selected is None and DROPPED not in self._class_map.rules.values()
        if settings.single_cls and (keeps_all or self._is_from_single_cls_run(numbering)):
            return np.zeros(len(self._given), np.int32)
        if self._saved.form == "masks":
            reading = self._all_known(list(map(self._class_of_mask, self._given)), "index")
        elif numbering:
            reading = self._all_known(self._numberings[numbering], numbering)
        elif settings.match_classes == "name":
            reading = self._by_names_alone()
        else:
            reading = self._by_stated_names() or self._by_fitting_numbering(uses_truths_ids)
        names = self._dataset.stated_names
        paired = [None if index is None or index == NOT_SCORED else names[index] for index in reading]
        self._class_map.require_followed(self._saved_names, paired, self._dataset.known_names)
        return self._as_scored(reading)

    @cached_property
    def _saved_names(self) -> list[str]:
        return [str(name or word) for word, name in zip(self._given, self._saved.classes.names, strict=True)]

    def _stated_numbering(self) -> str | None:
        numbering, rule = self._settings.category_ids, self._settings.match_classes
        if self._saved.form == "masks" and (numbering or rule):
            raise InputError("--category-ids and --match-classes do not apply to mask images; name them by class")
        # Beside --data, `--match-classes index` also pairs the annotation file's categories with the names.
        if numbering and rule and not (rule == "index" and self._truth.named_annotations and self._dataset.sources):
            raise InputError("give either --category-ids or --match-classes")
        if numbering and numbering not in self._numberings:
            needed = "a COCO JSON" if numbering == "annotations" else "COCO's 80 classes"
            raise InputError(f"--category-ids {numbering} needs {needed} for the truth")
        return numbering or ("index" if rule == "index" else None)

    def _is_from_single_cls_run(self, numbering: str | None) -> bool:
        return self._numberings[numbering or self._usual] == [0] and self._named == [None]

    def _as_scored(self, reading: Reading) -> Ints:
        classes = np.array([NOT_SCORED if index is None else index for index in reading], np.int32)
        return self._dataset.scored_classes(classes, self._settings.single_cls)

    @cached_property
    def _usual(self) -> str:
        """The numbering that the format prescribes."""
        if self._saved.form == "json" and self._truth.ids.annotations:
            return "annotations"
        is_coco = self._saved.form == "json" and tuple(self._truth.ids.categories) == COCO_CATEGORY_IDS
        return "coco" if is_coco else "index"

    @cached_property
    def _numberings(self) -> dict[str, Reading]:
        count = len(self._indices)
        numberings = {"index": self._read(range(count)), "from-1": self._read(range(1, count + 1))}
        if count == len(COCO_CATEGORY_IDS) and folded(self._dataset.stated_names[0]) == "person":
            # A model with 91 outputs, such as DETR, can predict the ids that COCO never annotated.
            unused = range(92) if self._settings.category_ids == "coco" else ()
            numberings["coco"] = self._read(COCO_CATEGORY_IDS, unused)
        if self._truth.ids.annotations:
            reading = self._read(self._truth.ids.categories)
            if None in reading and (listed := self._truth.annotations):
                placeholder = [] if listed.placeholder_id is None else [listed.placeholder_id]
                reading = self._read(self._truth.ids.categories, [*listed.category_ids, *placeholder])
            numberings = {"annotations": reading} | numberings
        return numberings

    def _read(self, ids: Iterable[Id], unscored: Iterable[Id] = ()) -> Reading:
        """Interpret the file's ids on the assumption that the dataset's classes have these `ids`, in order."""
        classes = dict.fromkeys(map(id_key, unscored), NOT_SCORED) | {id_key(word): at for at, word in enumerate(ids)}
        return [classes.get(id_key(word)) for word in self._given]

    def _class_named(self, given: Id) -> int | None:
        """The one class that has this name. A name that the dataset does not state goes through `--class-map` first."""
        name, dataset = str(given), self._dataset
        if name not in dataset.stated_names and (new := self._class_map.renamed([name])[0]) != name:
            if new == DROPPED:
                return NOT_SCORED
            name = new
        for known, word in ((dataset.stated_names, name), (dataset.names, name), (self._folded_names, folded(name))):
            if word in known:
                return known.index(word) if known.count(word) == 1 else None
        return None

    def _class_of_mask(self, stem: Id) -> int | None:
        """A mask file's class is a name or else an index, and a running number may follow: `dog`, `dog_2`, `16_2`."""
        front, _, number = str(stem).rpartition("_")
        words = [str(stem), front] if number.isdecimal() else [str(stem)]
        indices = {str(index): index for index in self._indices}
        return next((at for at in [*map(self._class_named, words), *map(indices.get, words)] if at is not None), None)

    @cached_property
    def _named(self) -> Reading:
        """For each id, the dataset's class that has the name which the file gives to that id."""
        return [None if name is None else self._class_named(name) for name in self._saved.classes.names]

    def _by_stated_names(self) -> Reading | None:
        """Match by the file's class names if all are known, or by its ids if those are names. Otherwise None."""
        usual = self._numberings[self._usual]
        if None not in self._named:
            if None not in usual and self._merged(usual) != self._merged(self._named):
                notice(
                    f"The predictions' class ids mean other classes in {self._truth.name}; matched by their names.",
                    code="classes-matched-by-name",
                )
            return self._named
        ids_as_names = list(map(self._class_named, self._given))
        return ids_as_names if None in usual and None not in ids_as_names else None

    def _by_names_alone(self) -> Reading:
        """Under `--match-classes name`, a class that the truth lacks is left out."""
        names = self._saved.classes.names
        if None in names:
            if self._saved.form == "txt":
                raise InputError(
                    f"--match-classes name: {self._saved.source} has no classes.txt that names its classes"
                )
            return self._by_stated_names() or self._all_known(self._numberings[self._usual], self._usual)
        if names and set(self._named) == {None}:
            raise InputError(f"--match-classes name: {self._truth.name} has none of the classes {some(names)}")
        if unknown := [name for name, index in zip(names, self._named, strict=True) if index is None]:
            notice(
                f"Predictions of classes that {self._truth.name} lacks are left out: {some(unknown)}",
                code="unknown-classes-left-out",
            )
        return self._named

    def _by_fitting_numbering(self, uses_truths_ids: bool) -> Reading:
        """Take the usual numbering if it fits, or else the only other that does. Refuse if the labels cast doubt."""
        if not self._given:
            return []
        distinct: dict[str, Reading] = {}
        for name in dict.fromkeys([self._usual, *self._numberings]):
            if (reading := self._numberings[name]) not in distinct.values() and self._agrees_with_names(reading):
                distinct[name] = reading
        fitting = [name for name, reading in distinct.items() if None not in reading]
        if not fitting:
            raise self._no_numbering_fits()
        chosen, is_usual = fitting[0], fitting[0] == self._usual
        if not is_usual and len(fitting) > 1:
            raise self._in_doubt(fitting)
        for rival in fitting[1:] if is_usual else [name for name in distinct if name != chosen]:
            votes, opposing = self._votes(distinct[rival], distinct[chosen])
            # A file that has the JSON's own image ids was made from it, so a tie goes to the JSON's category ids.
            if not (votes <= opposing if is_usual and uses_truths_ids else is_outvoted(votes, opposing)):
                raise self._in_doubt([rival, chosen])
        if not is_usual:
            is_right = self._has_labels_class(distinct[chosen])
            if is_right.sum() < (~is_right).sum():  # the model may list its classes in another order
                raise self._in_doubt([chosen])
            notice(f"The predictions' class ids only fit as {_MEANINGS[chosen]}.", code="class-ids-renumbered")
        self._tell_of_other_names(distinct[chosen])
        return distinct[chosen]

    def _agrees_with_names(self, reading: Reading) -> bool:
        pairs = zip(self._named, self._merged(self._named), self._merged(reading), strict=True)
        return all(named in (None, NOT_SCORED) or own == other for named, own, other in pairs)

    def _merged(self, reading: Reading) -> Reading:
        merges = self._dataset.merges
        return [at if merges is None or at in (None, NOT_SCORED) else int(merges[at]) for at in reading]

    def _tell_of_other_names(self, reading: Reading) -> None:
        differing = [
            f"{name} = {self._dataset.names[index]}"
            for word, name, index in zip(self._given, self._saved.classes.names, reading, strict=True)
            if name and index is not None and index != NOT_SCORED
            if folded(name) not in (id_key(word), self._folded_names[index])
        ]
        if differing:
            notice(
                f"The predictions' class names differ from the truth's; matched by id: {some(differing)}",
                code="class-names-differ",
            )

    @cached_property
    def _hits(self) -> LabelHits:
        examined = rows_to_examine(self._saved, self._sample_indices != NOT_SCORED)
        return find_label_hits(self._saved, examined, self._sample_indices, self._layout, self._dataset)

    def _has_labels_class(self, reading: Reading) -> Bools:
        """For each confident box that hits a label, whether it has that label's class."""
        is_hit = self._hits.classes >= 0
        codes = self._saved.classes.codes[self._hits.rows[is_hit]]
        return self._as_scored(reading)[codes] == self._hits.classes[is_hit]

    def _votes(self, first: Reading, second: Reading) -> tuple[int, int]:
        """How many boxes have their label's class only under the first reading, and how many only under the second."""
        under_first, under_second = self._has_labels_class(first), self._has_labels_class(second)
        return int((under_first & ~under_second).sum()), int((under_second & ~under_first).sum())

    def _in_doubt(self, numberings: list[str]) -> BadFile:
        flags = {name: f"--category-ids {name}" for name in numberings} | {"index": "--match-classes index"}
        choices = "; or ".join(f"{flags[name]} if they are {_MEANINGS[name]}" for name in numberings)
        return BadFile(f"{self._saved.source}: its class ids are in doubt. Give {choices}")

    def _no_numbering_fits(self) -> BadFile:
        names = self._saved.classes.names
        if None in names:
            return self._unknown(self._numberings[self._usual], self._usual)
        unknown = [name for name, index in zip(names, self._named, strict=True) if index is None]
        return BadFile(
            f"{self._saved.source}: has predictions for classes that {self._truth.name} lacks: {some(unknown)}. "
            "Give --match-classes name to leave them out, or --category-ids to go by the ids"
            + suggestion(self._unpredicted(), list(map(str, unknown)))
        )

    def _unpredicted(self) -> list[str]:
        """The truth's classes that none of the file's names stands for."""
        found, names = {*self._merged(self._named), NOT_SCORED}, self._dataset.stated_names
        return [name for name, at in zip(names, self._merged([*range(len(names))]), strict=True) if at not in found]

    def _all_known(self, reading: Reading, numbering: str) -> Reading:
        if None in reading:
            raise self._unknown(reading, numbering)
        return reading

    def _unknown(self, reading: Reading, numbering: str) -> BadFile:
        names, first = self._dataset.names, int(numbering == "from-1")
        known = f"Its classes are {first} to {first + len(names) - 1}: {some(names)}"
        if not self._indices:
            known = f"Its classes have names only ({some(names)}); give --data a YAML with `names` in the model's order"
        elif numbering in ("annotations", "coco"):
            ids = COCO_CATEGORY_IDS if numbering == "coco" else self._truth.ids.categories
            known = f"Its ids are {some(map(repr, ids), 15)}"
        if "coco" in self._numberings and not self._settings.category_ids:
            known += f"; give --category-ids coco if they are {_MEANINGS['coco']}, to leave out the unused ones"
        what = "category" if self._saved.form == "json" else "class"
        return self._truth.unknown(self._saved, what, self._given, reading, known)
