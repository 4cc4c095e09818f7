"""Class names as datasets and models store them: a list, an array, or a mapping from index to name."""

from collections.abc import Collection, Mapping
from typing import Any

MAX_CLASSES = 100_000


def default_name(index: int) -> str:
    """What a class without a name is called."""
    return f"class{index}"


def names_by_index(stored: Collection[Any]) -> dict[int, Any]:
    """Each stored name under its class index. A mapping's keys may be numbers or digits; other keys are left out."""
    if not isinstance(stored, Mapping):
        return dict(enumerate(stored))
    return {int(str(key)): name for key, name in stored.items() if str(key).isdecimal()}


def parse_class_names(stored: Any) -> list[str]:
    """The names in index order. Raises `ValueError` with words that complete "the names must be ..."."""
    is_collection = isinstance(stored, Collection) and not isinstance(stored, str | bytes)
    by_index = names_by_index(stored) if is_collection else {}
    if not is_collection or any(isinstance(name, list | tuple | Mapping) for name in by_index.values()):
        raise ValueError("a list, like [cat, dog], or a mapping with lines like `0: cat`")
    if set(by_index) != set(range(len(stored))):
        raise ValueError(f"numbered from 0 without gaps, not {', '.join(map(str, list(stored)[:20]))}")
    return [str(by_index[index]).strip() or default_name(index) for index in range(len(by_index))]
