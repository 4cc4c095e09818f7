"""Matching the image ids and names in saved predictions to the ground truth's images."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from yolo_eval.commands.score.columns import NOT_SCORED, SavedColumns
from yolo_eval.commands.score.evidence import find_label_hits, is_outvoted, rows_to_examine
from yolo_eval.commands.score.layout import BoxLayout
from yolo_eval.commands.score.truth import Reading, Truth
from yolo_eval.core.console import notice
from yolo_eval.core.errors import InputError
from yolo_eval.core.records import Ints
from yolo_eval.datasets.coco.document import id_key
from yolo_eval.datasets.files.names import ImageIndex, Parts, best, name_parts, spelling_rank, without_image_suffix
from yolo_eval.datasets.files.reading import BadFile, some

_FEWEST_HITS = 0.1  # the share of confident boxes that must hit a label before an image counts as merely moved
_LAYOUT_FOLDERS = ("images", "labels")  # every image may lie in these, so they do not tell two apart


class KnownImage(NamedTuple):
    path: str
    sample: int  # its index among the dataset's samples, or `NOT_SCORED`


class ImageJoin:
    """A `file_name` decides where there is one. Otherwise the ids must all fit as the JSON's ids, or all as stems."""

    def __init__(self, saved: SavedColumns, truth: Truth, layout: BoxLayout, rule: str | None) -> None:
        self._saved, self._truth, self._layout, self._rule = saved, truth, layout, rule
        self._dataset = truth.dataset
        self._has_ids = saved.form == "json" and truth.ids.annotations is not None
        self._given = list(map(id_key, saved.images.values))
        self._names = [name or word for name, word in zip(saved.images.names, self._given, strict=True)]

    def sample_indices(self) -> Ints:
        """For each image code, its index among the dataset's samples, or `NOT_SCORED`."""
        if self._rule == "id" and not self._has_ids:
            raise InputError("--match-images id needs COCO JSON files for both the predictions and the truth")
        if self._rule == "id":
            reading = self._all_known(self._by_id, self._given)
        elif self._rule == "name" or not self._has_ids:
            reading = self._known_by_name()
        elif any(self._saved.images.names):
            reading = self._by_file_name()
        elif None in self._by_id:
            reading = self._by_stem()
        else:
            reading = self._by_id
            self._refuse_if_stems()
        sample_indices = np.array(reading, np.int32)
        self._refuse_other_sizes(sample_indices)
        return sample_indices

    def uses_truths_ids(self, sample_indices: Ints) -> bool:
        """Whether the file was made from the annotation JSON: it has that JSON's ids, and they are not mere stems."""
        return self._has_ids and self._by_id == sample_indices.tolist() and not all(self._is_own_stem)

    @cached_property
    def _by_id(self) -> Reading:
        ids = self._truth.ids.images
        sample_indices = {id_key(ids[sample.key]): at for at, sample in enumerate(self._dataset.samples)}
        if not sample_indices.keys() >= set(self._given) and self._truth.annotations:
            listed = (id_key(image.id) for image in self._truth.annotations.images)
            sample_indices = dict.fromkeys(listed, NOT_SCORED) | sample_indices
        return list(map(sample_indices.get, self._given))

    @cached_property
    def _is_own_stem(self) -> list[bool]:
        """For each id of an image that is scored, whether it is also that image's stem."""
        samples, pairs = self._dataset.samples, zip(self._given, self._by_id, strict=True)
        return [word.lstrip("0") == samples[at].key.lstrip("0") for word, at in pairs if at is not None and at >= 0]

    @cached_property
    def _found(self) -> list[KnownImage | None]:
        """The image that has each name."""
        scored = {sample.key: KnownImage(sample.path, place) for place, sample in enumerate(self._dataset.samples)}
        if scored.keys() >= set(self._names):
            return [scored[name] for name in self._names]
        unscored = (KnownImage(path, NOT_SCORED) for path in self._truth.unscored_paths())
        index = _index_images([*scored.values(), *unscored])
        return [scored.get(name) or _find_image(index, name) for name in self._names]

    @cached_property
    def _by_name(self) -> Reading:
        return [image.sample if image else None for image in self._found]

    def _all_known(self, reading: Reading, words: Sequence[str], hint: str = "") -> Reading:
        """Return `reading`, or refuse the file with those of `words` that match no image."""
        if None in reading:
            ids = self._truth.ids.images
            examples = ids.values() if self._saved.form == "json" and not any(self._saved.images.names) else ids
            shown = self._saved.images.values if words == self._given else words
            known = f"Its images are {some(map(repr, examples), 3)}{hint}"
            raise self._truth.unknown(self._saved, "image", shown, reading, known)
        return reading

    def _known_by_name(self) -> Reading:
        reading = self._all_known(self._by_name, self._names)
        self._refuse_other_folders(reading, [True for _ in reading])
        return reading

    def _by_stem(self) -> Reading:
        """Some ids are not the JSON's, so all must be stems. If neither fits, the closer reading words the error."""
        if None in self._by_name and self._by_id.count(None) <= self._by_name.count(None):
            self._all_known(self._by_id, self._given)
        reading = self._known_by_name()
        notice(
            f"The predictions' image ids are not those of {self._truth.name}; matched as file names.",
            code="images-matched-by-name",
        )
        return reading

    def _by_file_name(self) -> Reading:
        """Match by name, but keep an id if either file gives it no name, or if both give it the same one."""
        assert self._truth.annotations
        stated = {id_key(image.id): image.file_name for image in self._truth.annotations.images}
        pairs = zip(self._given, self._saved.images.names, strict=True)
        is_named = [word not in stated or bool(name and stated[word] not in ("", name)) for word, name in pairs]
        if not any(is_named):
            return self._by_id
        reading = [(self._by_name if named else self._by_id)[code] for code, named in enumerate(is_named)]
        ids_fit = None not in self._by_id
        self._all_known(
            reading, self._names, "; to go by `image_id` instead, give --match-images id" if ids_fit else ""
        )
        self._refuse_other_folders(reading, is_named)
        if ids_fit and reading != self._by_id:
            notice(
                f"The predictions' image ids mean other images in {self._truth.name}; matched by their `file_name`.",
                code="images-matched-by-name",
            )
        return reading

    def _refuse_if_stems(self) -> None:
        """YOLOv5 calls `7.jpg` image 7, and a COCO JSON may have given that id to another file."""
        if sum(self._is_own_stem) == len(self._given):  # as in COCO itself, which spares the search by name
            return
        if None in self._by_name or self._by_name == self._by_id:
            return
        as_ids, as_stems = np.array(self._by_id), np.array(self._by_name)
        examined = rows_to_examine(self._saved, as_ids != as_stems)
        by_id, by_stem = (
            find_label_hits(self._saved, examined, sample_indices, self._layout, self._dataset)
            for sample_indices in (as_ids, as_stems)
        )
        if not is_outvoted(by_stem.closer_than(by_id), by_id.closer_than(by_stem)):
            word = self._given[np.flatnonzero(as_ids != as_stems)[0]]
            raise BadFile(
                f"{self._saved.source}: image {word} may be an id in {self._truth.name} or the stem of a file name, "
                "and those are different images. Give --match-images name if the ids are stems, as YOLOv5 writes "
                "them, or --match-images id if they are that file's"
            )

    def _refuse_other_folders(self, reading: Reading, is_named: Sequence[bool]) -> None:
        """Refuse a match on the name alone if `day/000` was matched to `night/000.jpg`, unless the image was moved."""
        names_by_sample: dict[int | None, set[str]] = defaultdict(set)
        for code in np.flatnonzero(is_named):
            names_by_sample[reading[code]].add(self._names[code])
        elsewhere = [
            named and image is not None and image.sample != NOT_SCORED and _in_other_folders(name, image.path)
            for named, name, image in zip(is_named, self._names, self._found, strict=True)
        ]
        contested = [place != NOT_SCORED and len(names_by_sample[place]) > 1 for place in reading]
        uncontested = [None if elsewhere[code] and contested[code] else place for code, place in enumerate(reading)]
        self._all_known(uncontested, self._names)
        if any(contested):
            first, second, *_ = sorted(names_by_sample[reading[contested.index(True)]])
            raise BadFile(f"{self._saved.source}: both {first} and {second} are for one image")
        if self._rule is None and any(elsewhere):
            self._refuse_if_labels_missed(np.array(reading), elsewhere)

    def _refuse_if_labels_missed(self, sample_indices: Ints, elsewhere: Sequence[bool]) -> None:
        by_folder: dict[str, list[int]] = defaultdict(list)
        for code in np.flatnonzero(elsewhere).tolist():
            by_folder[_folders_of(self._names[code])[0]].append(code)
        for codes in by_folder.values():
            examined = rows_to_examine(self._saved, np.isin(np.arange(len(sample_indices)), codes))
            found = find_label_hits(self._saved, examined, sample_indices, self._layout, self._dataset)
            if np.count_nonzero(found.overlaps) < _FEWEST_HITS * found.tried.sum():
                raise BadFile(
                    f"{self._saved.source}: has predictions for {self._names[codes[0]]}, an unknown image: "
                    f"{self._dataset.samples[sample_indices[codes[0]]].path} lies in another folder, and they miss its "
                    "labels. If it is the same image, give --match-images name"
                )

    def _refuse_other_sizes(self, sample_indices: Ints) -> None:
        """Boxes in the pixels of a resized copy of an image do not fit its labels."""
        for code, (width, height) in self._saved.image_sizes.items():
            if sample_indices[code] != NOT_SCORED and not self._layout.normalised:
                sample = self._dataset.samples[sample_indices[code]]
                if (sample.width, sample.height) != (width, height) and sample.key not in self._dataset.unsized:
                    raise BadFile(
                        f"{self._saved.source}: {self._names[code]} is {width:g} x {height:g} pixels there, but "
                        f"{sample.width} x {sample.height} in {self._truth.name}"
                    )


def _index_images(images: Iterable[KnownImage]) -> ImageIndex[KnownImage]:
    entries = []
    for image in images:
        stem, folders = without_image_suffix(name_parts(image.path)[0]), _folders_of(image.path)
        number = (stem.lstrip("0") or "0") if stem.isdecimal() else stem  # YOLOv5 writes `007` as 7
        entries += [((spelling, *folders), image) for spelling in {stem, number}]
    return ImageIndex(entries)


def _find_image(index: ImageIndex[KnownImage], name: str) -> KnownImage | None:
    """The image with this file name or stem. It is None if there is no such image, or if several fit equally."""
    file_name, folders = name_parts(name)[0], _folders_of(name)
    candidates = index.nearest((file_name, *folders)) or index.nearest((without_image_suffix(file_name), *folders))
    closest = best(candidates, lambda image: spelling_rank(name, image.path, without_image_suffix(image.path)))
    return closest[0] if len({image.sample for image in closest}) == 1 else None


def _folders_of(path: str) -> Parts:
    """The folders that can tell a path from another, the nearest first."""
    return tuple(folder for folder in name_parts(path)[1:] if folder not in _LAYOUT_FOLDERS)


def _in_other_folders(first: str, second: str) -> bool:
    """Whether both paths name a folder, and the nearest ones differ."""
    return len({*_folders_of(first)[:1], *_folders_of(second)[:1]}) == 2
