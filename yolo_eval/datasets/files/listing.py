"""The image files of a split: folders searched recursively, and text files that list images."""

import os
from collections import Counter, defaultdict, deque
from collections.abc import Iterator, Mapping, Sequence
from functools import cache, partial
from pathlib import Path

from yolo_eval.core.console import notice, warn
from yolo_eval.core.errors import InputError
from yolo_eval.datasets.files.image_sets import image_folder, read_stems, root_of_image_set
from yolo_eval.datasets.files.locate import Spellings, is_absolute, loosely, native, parts_of, path_endings
from yolo_eval.datasets.files.reading import MAX_LIST_BYTES, read_start, read_text, some, unreadable

IMAGE_SUFFIXES = (".bmp", ".dng", ".jpeg", ".jpg", ".mpo", ".png", ".tif", ".tiff", ".webp", ".pfm")

_CLUTTER = ("__MACOSX", "@eaDir", "$RECYCLE.BIN")  # macOS's archives, Synology's thumbnails, Windows's bin


def is_clutter(name: str) -> bool:
    """Whether a file or folder is hidden or was left by the system, as `._x.jpg` and `.ipynb_checkpoints` are."""
    return name.startswith(".") or name in _CLUTTER


def is_image(name: str, suffixes: tuple[str, ...] = IMAGE_SUFFIXES) -> bool:
    return name.lower().endswith(suffixes)


def visible_entries(folder: str | Path) -> list[os.DirEntry[str]]:
    """What a folder holds apart from clutter, in no order."""
    try:
        with os.scandir(folder) as entries:
            return [entry for entry in entries if not is_clutter(entry.name)]
    except OSError as error:
        raise unreadable(folder, error) from None


def list_images(sources: Sequence[Path], homes: Sequence[Path], relocated: dict[str, str]) -> list[str]:
    """Every image once, in sorted path order.

    If a list holds paths from another machine, they are looked for under `homes` and recorded in `relocated`.
    """
    images: list[str] = []
    for source in sources:
        if source.is_dir():
            images += (found := list(walk_images(source)))
            if not found and len(sources) > 1:
                warn(f"{source} holds no images", code="empty-folder")
        elif is_image(source.name):
            images.append(str(source))
        elif _lists_stems(source):
            images += _images_of_stems(source)
        else:
            images += _listed_images(source, homes, relocated)
    distinct = set(images)
    if len(distinct) < len(images):
        repeated = [path for path, uses in Counter(images).items() if uses > 1]
        notice(
            f"Images that are listed more than once are scored once ({len(repeated)}): {some(repeated, 1)}",
            code="repeated-images",
        )
    return sorted(distinct)


def walk_images(folder: Path, suffixes: tuple[str, ...] = IMAGE_SUFFIXES) -> Iterator[str]:
    """The files with these suffixes under `folder`, in no order. Links are followed, but enter no folder twice."""
    pending, seen = deque([str(folder)]), set()
    while pending:
        current = pending.popleft()
        if (real := os.path.realpath(current)) in seen:
            continue
        seen.add(real)
        links = []
        for entry in visible_entries(current):
            if entry.is_dir(follow_symlinks=False):
                pending.appendleft(entry.path)
            elif is_image(entry.name, suffixes):
                yield entry.path
            elif os.path.isdir(entry.path):
                links.append(entry.path)
        pending.extend(sorted(links))  # links come last, so that a folder is found under its own name first
        if current == str(folder):  # no link may lead back to a folder above the start
            seen.update(map(str, Path(real).parents))


def is_image_list(file: Path) -> bool:
    """Whether `file` is a txt that lists images. Notepad also saves YAML files as txt."""
    return file.suffix.lower() == ".txt" and (bool(root_of_image_set(file)) or _ends_with_image(file))


def _ends_with_image(file: Path) -> bool:
    return is_image(read_text(file, MAX_LIST_BYTES).rstrip().rstrip("\"'"))


def _lists_stems(file: Path) -> bool:
    return bool(root_of_image_set(file)) and not ("/" in native(read_start(file)) and _ends_with_image(file))


def _images_of_stems(listing: Path) -> Iterator[str]:
    """The images that one of VOC's lists names. One that is missing gets a path too, so that it is reported."""
    root = root_of_image_set(listing)
    if not (root and (folder := image_folder(root))):
        raise InputError(f"{listing}: lists the stems of images, but {root} has no folder `JPEGImages` or `images`")
    paths: dict[str, list[str]] = defaultdict(list)
    for path in walk_images(folder):
        name = loosely(path[len(str(folder)) + 1 :].replace(os.sep, "/"))
        for spelling in {name, name.rpartition(".")[0], os.path.basename(name).rpartition(".")[0]}:
            paths[spelling].append(path)
    for stem in read_stems(listing):
        if len(found := paths.get(loosely(stem)) or [f"{folder / stem}.jpg"]) > 1:
            raise InputError(f"{listing}: {stem} may be any of {some(sorted(found))}; add its folder or its suffix")
        yield found[0]


def read_list(listing: Path) -> dict[str, list[str]]:
    """The file names in an image list, grouped by their folder as the list spells it."""
    by_folder: dict[str, list[str]] = defaultdict(list)
    others = []
    for number, line in enumerate(read_text(listing, MAX_LIST_BYTES).splitlines(), 1):
        above, slash, name = line.strip().strip("\"'").replace("\\", "/").rpartition("/")
        if not name or name.startswith("._") or line.startswith("# "):
            continue
        if is_image(name):
            by_folder[above + slash].append(name)
        else:
            others.append(f"line {number}, {line.strip()[:200]!r}")
    first = f": {others[0]}" if others else ""
    if not by_folder:
        raise InputError(f"{listing}: lists no images{first}. Each line must be an image's path, with its suffix")
    if others:
        warn(
            f"{listing}: lines without an image's suffix are passed over ({len(others)}){first}",
            code="unread-list-lines",
        )
    return by_folder


def _listed_images(listing: Path, homes: Sequence[Path], relocated: dict[str, str]) -> Iterator[str]:
    by_folder = read_list(listing)
    beside = list(dict.fromkeys([listing.parent, listing.resolve().parent]))
    disk, homes, has_warned = Spellings(), list(dict.fromkeys([*beside, *homes])), False
    endings = cache(partial(_unambiguous_endings, by_folder))
    for written, names in by_folder.items():
        starts = beside if written.startswith("./") else [Path.cwd(), *homes]
        direct = [start / native(written) for start in starts]
        folder = disk.folder_holding(direct, names)
        is_here = (written.startswith("./") or is_absolute(written)) and os.path.isdir(direct[0])
        if not folder and not is_here:
            folder = disk.folder_holding((home / tail for tail in endings()[written] for home in homes), names)
            if folder:
                relocated[written] = folder
                if not has_warned:
                    notice(f"{listing}: {written} does not exist here; using {folder}", code="relocated-path")
                has_warned = True
        folder = folder or (written if is_absolute(written) else os.path.abspath(direct[0]))
        yield from (os.path.join(folder, disk.name(folder, name) or name) for name in names)


def _unambiguous_endings(by_folder: Mapping[str, list[str]]) -> dict[str, list[Path]]:
    """For each folder, the endings of its path under which it may be looked for on this machine.

    If two folders list images of the same name, an ending that they share is left out, as it could mean either.
    """
    uses = Counter(name for names in by_folder.values() for name in set(names))
    ends = {written: list(path_endings(parts_of(written), 0)) for written in by_folder}
    alike = {written for written, names in by_folder.items() if any(uses[name] > 1 for name in names)}
    sharers = Counter(tail for written in alike for tail in ends[written])
    return ends | {written: [tail for tail in ends[written] if sharers[tail] == 1] for written in alike}


def image_keys(paths: Sequence[str]) -> list[str]:
    """A unique name for each image. It is the stem; where stems collide, the folders and then the suffix are added."""
    keys = [name.rpartition(".")[0] or name for name in (path.rpartition(os.sep)[2] for path in paths)]
    if len(set(keys)) == len(keys):
        return keys
    common = os.path.commonpath([os.path.dirname(os.path.abspath(path)) for path in paths])
    for with_suffix in (False, True, True):  # a third round separates `a.jpg.png` from an `a.jpg` with its suffix
        uses = Counter(keys)
        for at, key in enumerate(keys):
            if uses[key] > 1:
                relative = os.path.relpath(paths[at], common).replace(os.sep, "/")
                keys[at] = relative if with_suffix else os.path.splitext(relative)[0]
    return keys
