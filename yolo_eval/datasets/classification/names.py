"""Matching class folders to a classifier's outputs. Sorted order is used only where no folder can be missing."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

from yolo_eval.core.console import notice
from yolo_eval.core.errors import InputError
from yolo_eval.core.files import BUNDLED_DATA
from yolo_eval.datasets.class_map import ClassMap, suggestion
from yolo_eval.datasets.classes import side_by_side
from yolo_eval.datasets.files.reading import some

IMAGENET_CLASSES = 1000
_NAMES_SHOWN = 20


@dataclass(frozen=True)
class ModelClasses:
    """A classifier's classes, with the options that say how the data's classes are matched to them."""

    names: Sequence[str]  # empty if the model has none
    count: int
    rule: str | None  # the value of --match-classes
    class_map: ClassMap = field(default_factory=ClassMap)


def match_folders(folders: Sequence[str], empty: Collection[str], model: ModelClasses) -> dict[str, int]:
    """The class of each of the sorted `folders` that is not `empty`.

    Under `--match-classes name`, a class that the model lacks gets an index after the model's last.
    """
    names, count, rule = model.names, model.count, model.rule
    used = [folder for folder in folders if folder not in empty]
    by_place = {folder: place for place, folder in enumerate(folders) if folder not in empty}
    by_name = {folder: at for folder, at in zip(used, model.class_map.join(used, names), strict=True) if at >= 0}
    both_lists = side_by_side(names, count, "folders", folders, _NAMES_SHOWN)
    if rule == "index":
        if max(by_place.values()) >= count:
            raise InputError(f"--match-classes index: there are more folders than the model has classes{both_lists}")
        return by_place
    if len(by_name) == len(used):
        if by_name != by_place:
            notice(
                "Matched the folders to the model's classes by name, which differs from their sorted order.",
                code="classes-matched-by-name",
            )
        return by_name
    if by_id := _by_wordnet_id(used, count):
        notice("The folders are WordNet ids: matched to the model's 1000 classes in ImageNet's order.")
        return by_id
    if not by_name and all(folder.isdecimal() for folder in folders):
        return _by_number(by_place, len(folders), model, both_lists)
    unknown = [folder for folder in used if folder not in by_name]
    if rule == "name":
        if not by_name:
            raise InputError(f"--match-classes name: no folder has the name of one of the model's classes{both_lists}")
        notice(f"The model has no class {some(unknown)}; those images count as wrong.", code="classes-not-in-model")
        return by_name | {folder: count + extra for extra, folder in enumerate(unknown)}
    is_in_order = all(at in (place, -1) for place, at in enumerate(model.class_map.join(folders, names)))
    if len(folders) != count or not is_in_order:
        raise InputError(
            f"cannot tell which of the model's classes the folders {some(unknown)} are. Name them as the model does, "
            "have a folder for every class (an empty one will do), list `folder id` lines in a --label-file, or give "
            f"--match-classes index (sorted order) or name (other folders count as wrong){both_lists}"
            + (suggestion(unknown, names) if names else "")
        )
    if names:
        differing = (f"{folder} = {names[by_place[folder]]}" for folder in unknown)
        notice(
            f"The folders' names differ from the model's; matched in sorted order: {some(differing)}",
            code="classes-matched-by-index",
        )
    return by_place


def _by_wordnet_id(folders: Sequence[str], count: int) -> dict[str, int] | None:
    """The classes of any subset of ImageNet-1k's folders, such as Imagenette's."""
    if count != IMAGENET_CLASSES:
        return None
    indices = {word: at for at, word in enumerate((BUNDLED_DATA / "imagenet-wordnet-ids.txt").read_text().split())}
    return {folder: indices[folder] for folder in folders} if indices.keys() >= set(folders) else None


def _by_number(by_place: dict[str, int], folder_count: int, model: ModelClasses, both_lists: str) -> dict[str, int]:
    """Numbers may be indices, from 0 or from 1, or mere names, which training sorted as text: 0, 1, 10, 2 ..."""
    numbers = {folder: int(folder) for folder in by_place}
    low, high = min(numbers.values()), max(numbers.values())
    count, complete = model.count, folder_count == model.count
    first = 1 if low > 0 and high == count else 0
    by_number = {folder: number - first for folder, number in numbers.items()}
    if high - first >= count:
        if complete and model.rule is None:
            notice(
                "The folders' numbers are not class indices: matched in sorted order.", code="classes-matched-by-index"
            )
            return by_place
        raise InputError(f"folder {high} is not one of the model's classes, 0 to {count - 1}{both_lists}")
    # A model with other names was not trained on these folders, so their order as text means nothing to it.
    order_is_clear = model.names or not complete or by_number == by_place
    start_is_clear = complete or low == 0 or high == count
    if model.rule is None and not (order_is_clear and start_is_clear):
        raise InputError(
            f"the folders' numbers are ambiguous. Give --match-classes name if folder {low} is class {low - first} and "
            "so on, --match-classes index if the classes are the folders sorted as text (0, 1, 10, 2 ...), "
            f"or list `folder id` lines in a --label-file{both_lists}"
        )
    notice(f"The folders' numbers are taken as class indices, counted from {first}.", code="classes-matched-by-index")
    return by_number
