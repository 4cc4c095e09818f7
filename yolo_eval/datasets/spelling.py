"""Finding a class by its name, however that is spelled."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Sequence


def folded(name: str) -> str:
    """A name in the form used to compare it. Case, the encoding of accents, and `_` or `-` for a space are ignored."""
    return re.sub(r"[\s_-]+", " ", unicodedata.normalize("NFKC", name).casefold()).strip()


def join_names(names: Sequence[str], known: Sequence[str]) -> list[int]:
    """Each name's index in `known`, or -1. If a name is repeated, its occurrences are paired in order."""
    found = [-1] * len(names)
    for spelling in (str, folded):
        taken = set(found)
        free: dict[str, list[int]] = {}
        for index in reversed(range(len(known))):
            if index not in taken:
                free.setdefault(spelling(known[index]), []).append(index)
        for position, name in enumerate(names):
            if found[position] < 0 and (indices := free.get(spelling(name))):
                found[position] = indices.pop()
    return found


def places_of(names: Iterable[str], known: Sequence[str]) -> dict[str, list[int]]:
    """For each name, the indices in `known` that are spelled exactly like it, or else those that fold alike."""
    if not (names := list(names)):
        return {}
    alike = defaultdict(list)
    for index, name in enumerate(known):
        alike[folded(name)].append(index)
    return {name: [at for at in alike[folded(name)] if known[at] == name] or alike[folded(name)] for name in names}
