"""`--class-map`: rules that rename, merge or drop classes, in the data and in the model alike."""

import difflib
import os
import shlex
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from yolo_eval.core.console import notice
from yolo_eval.core.errors import InputError
from yolo_eval.core.records import Ints
from yolo_eval.datasets.files.locate import native
from yolo_eval.datasets.files.reading import some
from yolo_eval.datasets.files.yaml_file import NULLS, read_yaml
from yolo_eval.datasets.spelling import folded, join_names, places_of

DROPPED = ""  # the new name of a class that is not scored
_FORMS = "Write OLD=NEW, OLD,OLD=NEW to merge, OLD= to drop, or a YAML file's path. Quote a rule that has spaces"
_NEAR = 0.6  # difflib's usual cut-off
_SUGGESTIONS = 30


class ClassMap:
    """A class keeps its index whatever the rules do, so saved predictions mean the same with and without them."""

    def __init__(self, given: Iterable[str] | Mapping[str, Any] = ()) -> None:
        pairs = _from_mapping(given, "class_map") if isinstance(given, Mapping) else _from_words(given)
        self.rules: dict[str, str] = {}  # each old name's new one
        for old, new in pairs:
            if not old or self.rules.setdefault(old, new) != new:
                raise InputError(f"--class-map: {f'{old!r} has two rules' if old else 'a rule names no class'}")
        onward = {folded(old): new for old, new in self.rules.items() if folded(old) != folded(new)}
        if chained := next((old for old, new in self.rules.items() if folded(new) in onward), None):
            raise InputError(
                f"--class-map: {chained!r} becomes {self.rules[chained]!r}, which has a rule of its own. Rules apply "
                "to the model's names too, so they cannot swap or shift classes; give each class its last name"
            )

    def __bool__(self) -> bool:
        return bool(self.rules)

    def renamed(self, names: Sequence[str]) -> list[str]:
        """Each name after the rules."""
        renamed = list(names)
        places = places_of(self.rules, names)
        for old in sorted(self.rules, key=set(names).__contains__):  # an exactly spelled rule is applied last, and wins
            for index in places[old]:
                renamed[index] = self.rules[old]
        return renamed

    def applied(self, names: Sequence[str]) -> tuple[Sequence[str], Ints | None]:
        """The names to show, and the class that each is scored as, or -1; None if that is always itself.

        Merged classes take the index of the one that has the new name already, or else that of the first.
        """
        renamed, shown, targets = self.renamed(names), list(names), np.arange(len(names))
        wanted = set(self.rules.values()) - {DROPPED}
        homes = {folded(new): places[0] for new, places in places_of(sorted(wanted), names).items() if places}
        for index, (old, new) in enumerate(zip(names, renamed, strict=True)):
            if new == DROPPED:
                targets[index] = -1
            elif new != old:
                targets[index] = home = homes.setdefault(folded(new), index)
                shown[home] = renamed[home]
        return shown, None if (targets == np.arange(len(names))).all() else targets

    def join(self, names: Sequence[str], known: Sequence[str]) -> list[int]:
        """As `join_names`, but a name also finds a class to which the rules give the same name."""
        found, renamed = join_names(names, known), self.renamed(names)
        places = places_of(set(self.rules.values()) - {DROPPED}, self.renamed(known))
        homes = {folded(new): indices[0] for new, indices in places.items() if indices}
        return [homes.get(folded(new), -1) if at < 0 else at for at, new in zip(found, renamed, strict=True)]

    def require_used(self, names: Sequence[str], is_whole: bool) -> None:
        """Refuse a rule that matches none of `names`. If they are not the whole list, refuse only a likely typo."""
        for old in (old for old, places in places_of(self.rules, names).items() if not places):
            others = [name for name in names if folded(name) != folded(self.rules[old])]
            near = difflib.get_close_matches(old, others, 1, 0.8)
            if near or is_whole:
                hint = f"Did you mean {near[0]!r}?" if near else f"They have: {some(dict.fromkeys(names), 100)}"
                raise InputError(f"--class-map: neither the data nor the model has a class {old!r}. {hint}")
            notice(f"--class-map: there is no {old!r} here, so its rule changes nothing.", code="class-rule-unused")

    def require_followed(self, names: Sequence[str], paired: Sequence[str | None], own: Sequence[str]) -> None:
        """Refuse a rule that matching by index would ignore. `paired` holds the `own` name for each of `names`."""
        elsewhere = ClassMap({old: self.rules[old] for old, places in places_of(self.rules, own).items() if not places})
        results = dict(zip(own, self.renamed(own), strict=True))
        for name, new, other in zip(names, elsewhere.renamed(names), paired, strict=True):
            if new != name and folded(new) != folded(results.get(other or "", DROPPED)):
                raise InputError(
                    f"--class-map: the classes are matched by index, which takes {name!r} for {other or 'nothing'!r}. "
                    f"Write its rule with one of these names: {some(own, 100)}"
                )


def suggestion(unknown: Sequence[str], known: Sequence[str]) -> str:
    """Sentences to end an error with, which offer rules for the `unknown` names that are near one of the `known`."""
    by_letters = {folded(name).replace(" ", ""): name for name in known}
    rules, rest = [], []
    for name in unknown[:_SUGGESTIONS]:
        letters = folded(name).replace(" ", "")
        near = difflib.get_close_matches(letters, by_letters, 1, _NEAR)
        near = near or [other for other in by_letters if len(other) > 1 and letters.startswith(other)]
        if near and not {"=", ","} & set(name + by_letters[near[0]]) and any(map(str.isalpha, letters)):
            rules.append(shlex.quote(f"{name}={by_letters[near[0]]}"))
        else:
            rest.append(name)
    if not rules:
        return ".\nTo rename or merge classes, give --class-map OLD=NEW; to drop one, --class-map OLD="
    others = f".\nWrite a rule of your own for {some(rest, 10)}: OLD=NEW renames or merges, OLD= drops" if rest else ""
    return f"{others}.\nIf these near names mean the same, add: --class-map {' '.join(rules)}"


def _from_words(words: Iterable[str]) -> Iterator[tuple[str, str]]:
    for word in words:
        if os.path.isfile(native(word)) or (word.lower().endswith((".yaml", ".yml")) and "=" not in word):
            yield from _from_mapping(read_yaml(Path(native(word)), "a class map", distinct=None), word)
            continue
        olds: list[str] = []
        for field in word.strip().rstrip(",").split(","):  # `a=b,c=d` is two rules
            old, is_last, new = field.partition("=")
            olds.append(old.strip())
            if "=" in new:
                raise InputError(f"--class-map {word!r} is not one rule. {_FORMS}")
            if is_last:
                yield from ((each, new.strip()) for each in olds)
                olds = []
        if olds:
            raise InputError(f"--class-map {word!r} is not a rule. {_FORMS}")


def _from_mapping(rules: Any, source: str) -> Iterator[tuple[str, str]]:
    """`old: new` renames, `new: [old, old]` merges, and `old:` drops."""
    expected = f"{source}: a class map has lines like `old: new`, `new: [old, old]`, or `old:` to drop a class"
    if not isinstance(rules, Mapping):
        raise InputError(expected)
    for key, value in rules.items():
        members = value if isinstance(value, list | tuple) else [value]
        if not members or any(isinstance(member, list | tuple | Mapping) for member in members):
            raise InputError(expected)
        if members is value:
            yield from ((str(old).strip(), str(key).strip()) for old in members)
        else:
            yield str(key).strip(), DROPPED if (new := str(value).strip()) in NULLS else new
