"""Finding an image by the name that another tool gave it: a path from any machine, a file name, or a stem."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, Generic, TypeVar

from yolo_eval.datasets.files.listing import is_image
from yolo_eval.datasets.files.locate import loosely

Image = TypeVar("Image")
Parts = tuple[str, ...]  # a file's name and then its folders, from the nearest outwards


def name_parts(path: str) -> Parts:
    """Split a path from any system into parts, in the form in which Windows and macOS compare names."""
    name, *folders = loosely(path).replace("\\", "/").split("/")[::-1]
    return (name, *[folder for folder in folders if folder not in ("", ".", "..")])


def without_suffix(name: str) -> str:
    return name.rpartition(".")[0] or name


def without_image_suffix(name: str) -> str:
    """The name's stem, unless it is one already: `v1.2` stays as it is."""
    return without_suffix(name) if is_image(name) else name


def base_name(path: str) -> str:
    """The file name in a path from any system."""
    return path.replace("\\", "/").rpartition("/")[2]


def loose_stem(path: str) -> str:
    """A file's stem, in the form in which Windows and macOS compare names."""
    return without_suffix(loosely(base_name(path)))


class ImageIndex(Generic[Image]):
    """Looks images up by their parts. Images that share a name are told apart by their folders."""

    def __init__(self, images: Iterable[tuple[Parts, Image]]) -> None:
        self._images = list(images)
        self._groups: dict[Parts, dict[Parts, list[tuple[Parts, Image]]]] = {}

    def agreeing(self, parts: Parts) -> list[Image]:
        """The images whose parts equal `parts` until one of the two paths runs out."""
        steps = list(self._narrow(parts))
        return [image for ended, _ in steps for _, image in ended] + [image for _, image in steps[-1][1]]

    def nearest(self, parts: Parts) -> list[Image]:
        """The images that have this name and share the most folders with it, even if that is none."""
        groups = [matching for _, matching in self._narrow(parts) if matching]
        return [image for _, image in groups[-1]] if groups else []

    def _narrow(self, parts: Parts) -> Iterator[tuple[Sequence[tuple[Parts, Image]], Sequence[tuple[Parts, Image]]]]:
        """For one part after another: the images whose path ended before it, and the images that have it too."""
        matching: Sequence[tuple[Parts, Image]] = self._images
        for depth, part in enumerate(parts):
            # The groups are kept for later look-ups, because a thousand videos may each have a frame 1.
            if (groups := self._groups.get(parts[:depth])) is None:
                groups = self._groups[parts[:depth]] = defaultdict(list)
                for entry in matching:
                    groups[entry[0][depth : depth + 1]].append(entry)
            matching = groups.get((part,), ())
            yield groups.get((), ()), matching
            if not matching:
                return


def best(candidates: list[Image], rank: Callable[[Image], Any]) -> list[Image]:
    """The candidates that rank highest. More than one means that the name is ambiguous."""
    if len(candidates) < 2:
        return candidates
    ranks = list(map(rank, candidates))
    highest = max(ranks)
    return [candidate for candidate, own in zip(candidates, ranks, strict=True) if own == highest]


def spelling_rank(name: str, *paths: str) -> tuple[bool, bool]:
    """Whether `name` has the same file name as any of `paths`: first ignoring case, and then exactly."""
    given, *spellings = map(base_name, (name, *paths))
    return loosely(given) in map(loosely, spellings), given in spellings
