"""A few of a dataset's images that stand for all."""

from collections.abc import Sequence
from typing import TypeVar

Item = TypeVar("Item")


def spread(items: Sequence[Item], count: int) -> list[Item]:
    """At most `count` items at even steps. The first few of a sorted dataset may all show one class or scene."""
    count = min(count, len(items))
    return [items[step * len(items) // count] for step in range(count)]
