"""Which of the truth's images and classes the saved predictions mean. One reading must fit the whole file."""

import os
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import cached_property

import numpy as np

from yolo_eval.core.console import notice
from yolo_eval.core.records import Ints
from yolo_eval.core.result import CocoIds
from yolo_eval.core.settings import Settings
from yolo_eval.datasets.classes import folded
from yolo_eval.datasets.coco_json import CocoFile, Id, id_key, read_coco
from yolo_eval.datasets.dataset import Dataset
from yolo_eval.datasets.listing import image_keys, is_image, list_images
from yolo_eval.datasets.locate import loosely, native
from yolo_eval.datasets.reading import BadFile, some
from yolo_eval.datasets.saved_columns import SavedColumns

NOT_SCORED = -1  # known, but left out by --count, by --classes, or as a bad image

Reading = list[int | None]  # for each distinct id, what it means; None where it is unknown


def join_to_truth(saved: SavedColumns, dataset: Dataset, ids: CocoIds, settings: Settings) -> tuple[Ints, Ints]:
    """For each row, its place among the dataset's samples and the class that it is scored as, or `NOT_SCORED`."""
    joiner = _Joiner(saved, dataset, ids, settings)
    images = joiner.images()
    return np.array(images, np.int32)[saved.images.codes], np.array(joiner.classes(), np.int32)[saved.classes.codes]


class _Joiner:
    def __init__(self, saved: SavedColumns, dataset: Dataset, ids: CocoIds, settings: Settings) -> None:
        self._saved, self._dataset, self._ids, self._settings = saved, dataset, ids, settings
        self._truth = ids.annotations.name if ids.annotations else "the dataset"
        self._ignores_json_ids = False

    @cached_property
    def _json(self) -> CocoFile | None:
        """It may know more images and categories than are scored."""
        return self._dataset.coco or (read_coco(self._ids.annotations) if self._ids.annotations else None)

    def images(self) -> Reading:
        given = self._saved.images.values
        readings = []
        if self._saved.form == "json" and self._ids.annotations:
            readings.append(self._images_by_id())
            if None not in readings[0]:
                return readings[0]
        by_name = self._images_by_name()
        if None in by_name:
            best = min([*readings, by_name], key=lambda reading: reading.count(None))
            examples = self._ids.images.values() if self._saved.form == "json" else self._ids.images
            raise self._unknown("image", given, best, f"Its images are {some(map(repr, examples), 3)}")
        if readings:
            self._ignores_json_ids = True
            notice(f"The predictions' image ids are not those of {self._truth}; matched as file names.")
        if self._saved.form != "json":
            owners: dict[int | None, Id] = {}
            for name, place in zip(given, by_name, strict=True):
                if place != NOT_SCORED and owners.setdefault(place, name) != name:
                    raise BadFile(f"{self._saved.source}: both {owners[place]} and {name} are for one image")
        return by_name

    def _images_by_id(self) -> Reading:
        places = {id_key(self._ids.images[sample.key]): at for at, sample in enumerate(self._dataset.samples)}
        wanted = list(map(id_key, self._saved.images.values))
        if not places.keys() >= set(wanted) and self._json:
            places = dict.fromkeys((id_key(image.id) for image in self._json.images), NOT_SCORED) | places
        return list(map(places.get, wanted))

    def _images_by_name(self) -> Reading:
        dataset = self._dataset
        images = {sample.key: (sample.path, place) for place, sample in enumerate(dataset.samples)}
        if dataset.sources:
            listed = list_images(dataset.sources, [dataset.root], dict(dataset.relocated))
            images = _unscored(listed) | images
        wanted = list(map(id_key, self._saved.images.values))
        if not images.keys() >= set(wanted) and self._json:
            images = _unscored(sorted({native(image.file_name) for image in self._json.images} - {""})) | images
        spellings = [(loosely(word), place) for key, (path, place) in images.items() for word in _spellings(key, path)]
        uses = Counter(word for word, _ in set(spellings))
        places = {word: place for word, place in spellings if uses[word] == 1}

        def find(name: str) -> int | None:
            parts = native(name).split("/")
            for tail in ("/".join(parts[start:]) for start in range(len(parts))):
                if tail in images:
                    return images[tail][1]
                if loosely(tail) in places:
                    return places[loosely(tail)]
            return None

        return list(map(find, wanted))

    def classes(self) -> Reading:
        settings, selected, given = self._settings, self._dataset.selected, self._saved.classes.values
        if settings.single_cls and selected is None:
            return [0] * len(given)
        reading = self._classes_in_json() if self._saved.form == "json" else self._classes_in_folder()
        if settings.single_cls and reading == [0]:  # as a run with --single-cls saves them
            return reading
        kept = (index if selected is None or index in selected else NOT_SCORED for index in reading)
        return [0 if settings.single_cls and index != NOT_SCORED else index for index in kept]

    def _by_index(self, words: Iterable[Id]) -> Reading:
        indices = {str(index): index for index in range(len(self._dataset.names))}
        return [indices.get(id_key(word)) for word in words]

    def _by_name(self, words: Iterable[Id]) -> Reading:
        names = list(map(folded, self._dataset.names))
        return [names.index(word) if names.count(word) == 1 else None for word in (folded(str(w)) for w in words)]

    def _classes_in_folder(self) -> Reading:
        given = self._saved.classes.values
        reading = self._by_index(given) if self._saved.form == "txt" else list(map(self._class_of_mask, given))
        if None in reading:
            names = self._dataset.names
            raise self._unknown("class", given, reading, f"Its classes are 0 to {len(names) - 1}: {some(names)}")
        return reading

    def _class_of_mask(self, stem: Id) -> int | None:
        """A name or else an index, which a number may follow: `dog`, `dog_2`, `16_2`."""
        front, _, number = str(stem).rpartition("_")
        words = [stem, front] if number.isdecimal() else [stem]
        return next((index for index in [*self._by_name(words), *self._by_index(words)] if index is not None), None)

    def _classes_in_json(self) -> Reading:
        given, rule = self._saved.classes.values, self._settings.match_classes
        by_index = self._by_index(given)
        places = {id_key(identifier): index for index, identifier in enumerate(self._ids.categories)}
        if not places.keys() >= set(map(id_key, given)) and self._json:
            places = dict.fromkeys(map(id_key, self._json.category_ids), NOT_SCORED) | places
            # Among ids that may all be class indices, 0 is more likely the first class than the JSON's placeholder.
            if self._json.placeholder_id is not None and (rule == "name" or None in by_index):
                places[id_key(self._json.placeholder_id)] = NOT_SCORED
        reading = by_index if rule == "index" else [places.get(id_key(word)) for word in given]
        if None in reading and rule != "index" and None not in (by_name := self._by_name(given)):
            return by_name
        use_index = "give --match-classes index if they are class indices, as YOLOv5 writes them"
        if None in reading:
            known = range(len(self._ids.categories)) if rule == "index" else self._ids.categories
            hint = f"; {use_index}" if None not in by_index else ""
            raise self._unknown("category", given, reading, f"Its ids are {some(map(repr, known), 15)}{hint}")
        if self._ignores_json_ids and rule is None and None not in by_index and reading != by_index:
            raise BadFile(
                f"{self._saved.source}: does not use the image ids of {self._truth}, so its category ids are in doubt: "
                f"{use_index}, or --match-classes name if they are that file's"
            )
        return reading

    def _unknown(self, what: str, given: Sequence[Id], reading: Reading, known: str) -> BadFile:
        strangers = [repr(word) for word, meaning in zip(given, reading, strict=True) if meaning is None]
        return BadFile(
            f"{self._saved.source}: has predictions for {len(strangers)} unknown {what} id(s), which {self._truth} "
            f"lacks: {some(strangers)}. {known}"
        )


def _unscored(paths: Sequence[str]) -> dict[str, tuple[str, int]]:
    return {key: (path, NOT_SCORED) for key, path in zip(image_keys(paths), paths, strict=True)}


def _spellings(key: str, path: str) -> set[str]:
    """What other tools call an image: its file name, or its stem, which YOLOv5 turns into a number if it can."""
    name = os.path.basename(native(path))
    suffix = os.path.splitext(name)[1] if is_image(name) else ""
    stem = name.removesuffix(suffix)
    number = (stem.lstrip("0") or "0") if stem.isdecimal() else stem
    return {key, key + suffix, name, stem, number}
