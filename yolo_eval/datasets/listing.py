"""The image files of a split: folders searched recursively, and text files that list images."""

import os
from collections import Counter, defaultdict, deque
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from yolo_eval.core.console import notice
from yolo_eval.core.errors import InputError
from yolo_eval.datasets.locate import Spellings, is_absolute, native, parts_of, tails, tidy
from yolo_eval.datasets.reading import MIB, read_text, unreadable

IMAGE_SUFFIXES = (".bmp", ".dng", ".jpeg", ".jpg", ".mpo", ".png", ".tif", ".tiff", ".webp", ".pfm")
MAX_LIST_BYTES = 512 * MIB

_CLUTTER = ("__MACOSX", "@eaDir", "$RECYCLE.BIN")  # macOS's archives, Synology's thumbnails, Windows's bin


def is_clutter(name: str) -> bool:
    """Whether a file or folder is hidden or a system's by-product, as `._x.jpg` and `.ipynb_checkpoints` are."""
    return name.startswith(".") or name in _CLUTTER


def is_image(name: str, suffixes: tuple[str, ...] = IMAGE_SUFFIXES) -> bool:
    return name.lower().endswith(suffixes)


def list_images(sources: Sequence[Path], homes: Sequence[Path], relocated: dict[str, str]) -> list[str]:
    """Every image once, in sorted path order.

    A list's entries from another machine are looked for under `homes`, and recorded in `relocated`.
    """
    images: set[str] = set()
    for source in sources:
        if source.is_dir():
            images.update(walk_images(source))
        elif is_image(source.name):
            images.add(str(source))
        else:
            images.update(_listed_images(source, homes, relocated))
    return sorted(images)


def walk_images(folder: Path, suffixes: tuple[str, ...] = IMAGE_SUFFIXES) -> Iterator[str]:
    """The images under `folder`, in no order. Links are followed, but no folder is entered twice."""
    pending, seen = deque([str(folder)]), set()
    while pending:
        current = pending.popleft()
        if (real := os.path.realpath(current)) in seen:
            continue
        seen.add(real)
        try:
            with os.scandir(current) as entries:
                visible = [entry for entry in entries if not is_clutter(entry.name)]
        except OSError as error:
            raise unreadable(current, error) from None
        links = []
        for entry in visible:
            if entry.is_dir(follow_symlinks=False):
                pending.appendleft(entry.path)
            elif is_image(entry.name, suffixes):
                yield entry.path
            elif os.path.isdir(entry.path):
                links.append(entry.path)
        pending.extend(sorted(links))  # last, so that a folder keeps its own name; none may lead back up
        seen.update(map(str, Path(real).parents) if current == str(folder) else ())


def _listed_images(listing: Path, homes: Sequence[Path], relocated: dict[str, str]) -> Iterator[str]:
    by_folder: dict[str, list[str]] = defaultdict(list)
    for line in read_text(listing, MAX_LIST_BYTES).splitlines():
        above, slash, name = line.strip().strip("\"'").replace("\\", "/").rpartition("/")
        if is_image(name) and not name.startswith("._") and not line.startswith("# "):
            by_folder[above + slash].append(name)
    if not by_folder:
        raise InputError(f"{listing}: lists no images. A split is a folder, or a text file with an image on each line")
    beside = list(dict.fromkeys([listing.parent, listing.resolve().parent]))
    disk, homes, said = Spellings(), list(dict.fromkeys([*beside, *homes])), False
    for written, names in by_folder.items():
        starts = beside if written.startswith("./") else [Path.cwd(), *homes]
        direct = [start / native(written) for start in starts]
        folder = _holder(direct, names, disk)
        is_here = (written.startswith("./") or is_absolute(written)) and os.path.isdir(direct[0])
        if not folder and not is_here:
            folder = _holder((home / tail for tail in tails(parts_of(written), 0) for home in homes), names, disk)
            if folder:
                relocated[written] = folder
                if not said:
                    notice(f"{listing}: {written} does not exist here; using {folder}")
                said = True
        folder = folder or (written if is_absolute(written) else os.path.abspath(direct[0]))
        yield from (os.path.join(folder, disk.name(folder, name) or name) for name in names)


def _holder(places: Iterable[Path], names: list[str], disk: Spellings) -> str | None:
    """The first of `places` that holds any of `names`."""
    folders = (str(tidy(folder)) for folder in map(disk.path, places) if folder)
    return next((folder for folder in folders if any(disk.name(folder, name) for name in names)), None)


def image_keys(paths: Sequence[str]) -> list[str]:
    """A unique name for each image: its stem, with folders in front and then its suffix only where stems collide."""
    keys = [name.rpartition(".")[0] or name for name in (path.rpartition(os.sep)[2] for path in paths)]
    if len(set(keys)) == len(keys):
        return keys
    common = os.path.commonpath([os.path.dirname(os.path.abspath(path)) for path in paths])
    for with_suffix in (False, True, True):  # the last round parts `a.jpg.png` from an `a.jpg` that kept its suffix
        uses = Counter(keys)
        for at, key in enumerate(keys):
            if uses[key] > 1:
                relative = os.path.relpath(paths[at], common).replace(os.sep, "/")
                keys[at] = relative if with_suffix else os.path.splitext(relative)[0]
    return keys
