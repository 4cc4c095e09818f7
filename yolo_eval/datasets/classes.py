"""Which of a dataset's classes are scored, and which of a model's classes stands for each."""

import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from yolo_eval.core.console import notice
from yolo_eval.core.errors import InputError
from yolo_eval.core.records import Ints, Sample
from yolo_eval.datasets.class_map import DROPPED, ClassMap, suggestion
from yolo_eval.datasets.dataset import Dataset
from yolo_eval.datasets.files.reading import some
from yolo_eval.datasets.options import DataOptions
from yolo_eval.datasets.spelling import places_of

_NAMES_SHOWN = 100
# Chinese, Korean or Russian text in its own code page is read as a run of accented letters and signs.
_GARBLED = re.compile("[\x80-\xff]{4}|^[\x80-\xff]{2,}$")


def with_class_choices(dataset: Dataset, options: DataOptions) -> Dataset:
    """Apply `--class-map` and then `--classes` to the names of a dataset that has no samples yet."""
    names, merges = ClassMap(options.class_map).applied(dataset.names)
    selected = select_classes(options.classes, names, merges)
    return replace(dataset, names=names, names_before_map=dataset.names, merges=merges, selected=selected)


def with_samples(dataset: Dataset, samples: list[Sample], options: DataOptions) -> Dataset:
    """Give `dataset` these samples, with `--class-map`, `--classes` and `--single-cls` applied to their labels."""

    def as_scored(sample: Sample) -> Sample:
        labels = sample.labels.replace(classes=dataset.scored_classes(sample.labels.classes, options.single_cls))
        if labels.classes.min(initial=0) >= 0:
            return replace(sample, labels=labels)
        return replace(sample, labels=labels[labels.classes >= 0]).leaving_out(labels.boxes[labels.classes < 0])

    if dataset.selected is not None or dataset.merges is not None or options.single_cls:
        samples = list(map(as_scored, samples))
    return replace(dataset, samples=samples)


def within_classes(dataset: Dataset, class_count: int, options: DataOptions) -> Dataset:
    """Leave out the labels of the classes from `class_count` on, which a model with that many cannot predict."""
    if max(dataset.labelled_classes(), default=0) < class_count:
        return dataset
    notice(f"The model has {class_count} classes; the labels of later ones are left out.", code="classes-not-in-model")
    kept = frozenset(index for index in dataset.selected or range(class_count) if index < class_count)
    return with_samples(replace(dataset, selected=kept), dataset.samples, options)


def select_classes(wanted: Sequence[str], names: Sequence[str], merges: Ints | None = None) -> frozenset[int] | None:
    """The class indices that `--classes` selects, or None for all of them."""
    selected = frozenset(index for word in wanted for index in _meant(word, names))
    if merges is not None and (gone := [names[index] for index in sorted(selected) if merges[index] != index]):
        raise InputError(f"--classes: --class-map has merged or dropped {some(gone)}; give the new names")
    return selected or None


def _meant(word: str, names: Sequence[str]) -> list[int]:
    name, number = word.removeprefix("name:"), word.strip().removeprefix("index:")
    by_name = places_of([name], names)[name]
    by_index = [int(number)] if number.isdecimal() and int(number) < len(names) else []
    if by_name and by_index and by_name != by_index:
        raise InputError(f"--classes {word} is ambiguous, as class names are numbers. Give name:{word} or index:{word}")
    if by_name or by_index:
        return by_name or by_index
    if "," in word:
        return [index for part in word.split(",") if part.strip() for index in _meant(part, names)]
    raise InputError(
        f"--classes: the dataset has no class {word!r}. Give an index from 0 to {len(names) - 1}, "
        f"or one of: {some(names, _NAMES_SHOWN)}"
    )


def map_classes(
    model_names: Sequence[str] | None, model_class_count: int, dataset: Dataset, options: DataOptions
) -> Ints:
    """For each of the model's classes, the class that it is scored as, or -1 where it is dropped."""
    class_map, names = ClassMap(options.class_map), dataset.stated_names
    class_map.require_used([*dataset.known_names, *(model_names or ())], dataset.has_class_order)
    if options.single_cls and (model_class_count == 1 or (dataset.selected is None and not class_map)):
        return np.zeros(model_class_count, np.int64)
    if options.single_cls and dataset.selected is None and model_names and options.match_classes != "index":
        return np.array([-1 if name == DROPPED else 0 for name in class_map.renamed(model_names)])
    mapping = _match(model_names, model_class_count, dataset, options.match_classes, class_map)
    if class_map and model_names and mapping != class_map.join(model_names, names):
        paired = [names[at] if at >= 0 else None for at in mapping]
        class_map.require_followed(model_names, paired, dataset.known_names)
    return dataset.scored_classes(np.array(mapping, np.int64), options.single_cls)


def side_by_side(model_names: Sequence[str] | None, count: int, title: str, names: Sequence[str], shown: int) -> str:
    """The model's classes and the data's on a line each, to end a message about a mismatch."""
    model = some(model_names or ["(no names)"], shown)
    return f"\n  model ({count}): {model}\n  {title} ({len(names)}): {some(names, shown)}"


def _match(
    model_names: Sequence[str] | None, count: int, dataset: Dataset, rule: str | None, class_map: ClassMap
) -> list[int]:
    """For each of the model's classes, its index among the names that the dataset states."""
    names = dataset.stated_names
    by_index = [index if index < len(names) else -1 for index in range(count)]
    if rule == "index":
        return by_index
    by_name = class_map.join(model_names, names) if model_names else [-1] * count
    # The class that each is merged into. The last entry is what the index -1 finds.
    merged = [*(range(len(names)) if dataset.merges is None else dataset.merges.tolist()), -1]
    found = {merged[index] for index in by_name} - {-1}
    lacking = set(merged) - found - {-1}
    both_lists = side_by_side(model_names, count, "data", names, _NAMES_SHOWN)
    if rule == "name":
        if not found:
            raise InputError(f"--match-classes name: the model and the data have no class name in common{both_lists}")
        if lacking:
            notice(
                f"The model lacks {len(lacking)} of the data's classes; their labels count as missed.",
                code="classes-not-in-model",
            )
        return by_name
    if not lacking and len(names) != count:
        if others := by_name.count(-1):
            notice(
                f"Matched the data's {len(found)} classes by name; the model's other {others} are dropped.",
                code="classes-matched-by-name",
            )
        return by_name
    if dataset.labels_name_classes and found and not lacking & dataset.labelled_classes():
        return by_name
    if model_names and lacking:
        spare = [name for name, index in zip(model_names, by_name, strict=True) if index < 0]
        both_lists += suggestion([names[index] for index in sorted(lacking)], spare or model_names)
    if not dataset.has_class_order and by_name != by_index:
        raise InputError(
            "the labels give their classes by name, and the model lacks some of those names. Give --data a YAML with "
            f"`names` in the model's order, or give --match-classes name or --single-cls{both_lists}"
        )
    if count != len(names):
        raise InputError(
            f"the model has {count} classes and the data {len(names)}. Use the data that the model was trained on, "
            f"or give --match-classes name, --match-classes index or --single-cls{both_lists}"
        )
    if model_names and [merged[index] for index in by_name] != merged[:-1]:
        pairs = ((at, to) for at, to in enumerate(by_name) if to >= 0 and merged[to] != merged[at])
        if moved := [f"{model_names[at]} is {at} and {to}" for at, to in pairs]:
            raise InputError(
                f"the model and the data have class names in another order ({some(moved, 3)}). Give --match-classes "
                f"name if both lists are right, or --match-classes index if the labels follow the model's order"
                f"{both_lists}"
            )
        if any(_GARBLED.search(name) for at, name in enumerate(names) if by_name[at] != at):
            raise InputError(
                "the data's class names look garbled, so their order cannot be checked. Save their file as UTF-8, "
                f"or give --match-classes index{both_lists}"
            )
        differing = (f"{model_names[at]} = {names[at]}" for at in by_index if by_name[at] != at)
        notice(
            f"The model's class names differ from the data's; matched by index: {some(differing)}",
            code="classes-matched-by-index",
        )
    return by_index
