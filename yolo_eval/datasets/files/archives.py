"""Unpacking zip and tar files safely, and keeping local ones unpacked in the user's cache."""

import os
import shutil
import stat
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from importlib import import_module
from pathlib import Path, PureWindowsPath
from typing import IO, Any, NamedTuple

from yolo_eval.core.console import notice, progress
from yolo_eval.core.errors import OutputError
from yolo_eval.core.files import file_sha256, temporary_path, writing
from yolo_eval.datasets.files.cache import cache_folder, is_whole, store
from yolo_eval.datasets.files.listing import is_clutter
from yolo_eval.datasets.files.reading import MIB, BadFile, unreadable

# Photographs hardly compress, and labels about threefold.
MAX_EXPANSION = 100
FREE_EXPANSION_BYTES = 256 * MIB

_TAR_OPENERS = {".tar": "io", ".tar.gz": "gzip", ".tgz": "gzip", ".tar.bz2": "bz2", ".tar.xz": "lzma"}
_MEMBER_BYTES = 2048  # added to each member's size, so that the limit covers empty members too
_LONGEST_READ = 4 * MIB


class _Member(NamedTuple):
    name: str
    open: Callable[[], Any] | None = None  # a regular file's
    link: str | None = None  # a link's target, from the archive's top


def is_archive(name: str) -> bool:
    return name.lower().endswith((".zip", *_TAR_OPENERS))


@contextmanager
def staging(parent: Path) -> Iterator[Path]:
    """A temporary hidden folder under `parent`. Files are prepared there and renamed out, so none is seen half done."""
    with temporary_path(parent) as folder:
        with writing(parent):
            folder.mkdir(parents=True)
        yield folder.resolve()


def publish(staged: Path, destination: Path, last: str = "") -> None:
    """Move a folder into place, overwriting nothing. Where folders must be merged, the entry `last` arrives last."""
    with writing(destination):
        if not os.path.lexists(destination) or (destination.is_dir() and not os.listdir(destination)):
            with suppress(OSError):  # another run got there first
                staged.rename(destination)
                return
        if not os.path.lexists(destination):
            staged.rename(destination)
        elif staged.is_dir() and not staged.is_symlink() and destination.is_dir():
            for name in sorted(os.listdir(staged), key=lambda name: name == last):
                publish(staged / name, destination / name)


def unpacked(archive: Path) -> Path:
    """The archive's content, in a cache folder named after its digest: a changed archive is unpacked anew."""
    try:
        digest = file_sha256(archive)
    except OSError as error:
        raise unreadable(archive, error) from None
    folder = cache_folder() / "archives" / digest[:24]
    if not is_whole(folder):
        if os.path.isdir(folder):
            notice(f"The unpacked copy of {archive} may be incomplete, so it is unpacked again")
        try:
            with staging(folder.parent) as scratch:
                unpack(archive, scratch / "content")
                store(scratch / "content", folder)
        except OutputError as error:
            raise OutputError(f"{error}. Set XDG_CACHE_HOME to unpack archives elsewhere") from None
    return folder.resolve()


def unpack(archive: Path, folder: Path, wanted: Callable[[str], bool] = bool, source: object = None) -> None:
    """Unpack the files whose names are `wanted` into `folder`, which holds no links yet.

    Raises `BadFile`, naming `source`, for a damaged archive, one past the limit, or a member that leads outside.
    """
    import lzma
    import tarfile
    import zipfile
    import zlib

    from yolo_eval.network.checkpoint import failed_download

    source = source or archive
    with archive.open("rb") as file:
        if cause := failed_download(file.read(512), "archive"):
            raise BadFile(f"{source} {cause}")
    limit = FREE_EXPANSION_BYTES + MAX_EXPANSION * archive.stat().st_size
    members = _zip_members if archive.name.lower().endswith(".zip") else _tar_members
    links = []
    with writing(folder), progress(None, "Unpacking", "file", delay=0.5) as bar:
        folder.mkdir(parents=True, exist_ok=True)
        try:
            for member in members(archive, limit):
                path = PureWindowsPath(member.name)  # takes both kinds of slash, and knows drives
                if path.anchor or ".." in path.parts:
                    raise ValueError(f"its member {member.name} would land outside its folder")
                if not path.parts or any(map(is_clutter, path.parts)) or not wanted(path.as_posix()):
                    continue
                target = folder.joinpath(*path.parts)
                if member.link is not None:
                    links.append((target, member))
                elif member.open:
                    target.parent.mkdir(parents=True, exist_ok=True)
                    with member.open() as content, target.open("wb") as copy:
                        shutil.copyfileobj(content, copy, MIB)
                bar.update()
            for target, member in links:  # last, so that no file is written through one
                _link(target, member, folder)
        except ValueError as fault:
            raise BadFile(f"{source}: {fault}") from None
        except (FileExistsError, NotADirectoryError, IsADirectoryError) as error:
            raise BadFile(f"{source}: holds two things named {Path(error.filename).name}") from None
        except (zipfile.BadZipFile, tarfile.TarError, zlib.error, lzma.LZMAError, EOFError, RuntimeError) as error:
            raise BadFile(f"{source}: a damaged, cut-short or unsupported archive ({error})") from None
        except OSError as error:
            if error.errno:
                raise
            raise BadFile(f"{source}: a damaged archive ({error})") from None  # gzip's and bz2's way to say so


def _link(path: Path, member: _Member, folder: Path) -> None:
    target = Path(os.path.realpath(folder / str(member.link)))
    if not target.is_relative_to(folder.resolve()):
        raise ValueError(f"its link {member.name} leads outside its folder; pack the files themselves (tar -h)")
    path.parent.mkdir(parents=True, exist_ok=True)
    path.symlink_to(os.path.relpath(target, path.parent.resolve()))


def _check_size(total: int, limit: int) -> None:
    if total > limit:
        raise ValueError(
            f"unpacks to over {limit // MIB} MiB, past the limit of {MAX_EXPANSION} times its size "
            f"plus {FREE_EXPANSION_BYTES // MIB} MiB. If it is sound, unpack it yourself"
        )


def _zip_members(archive: Path, limit: int) -> Iterator[_Member]:
    import zipfile

    with zipfile.ZipFile(archive) as file:
        # No member yields more than it declares.
        _check_size(sum(entry.file_size + _MEMBER_BYTES for entry in file.infolist()), limit)
        for entry in file.infolist():
            name = entry.filename
            if not entry.flag_bits & 0x800:  # macOS and Linux write UTF-8 names without saying so
                with suppress(UnicodeError):
                    name = name.encode("cp437").decode()
            if entry.header_offset < 0:
                raise zipfile.BadZipFile("its start is missing")
            if stat.S_ISLNK(entry.external_attr >> 16):
                target = os.fsdecode(file.open(entry).read(4096))
                yield _Member(name, link=os.path.join(os.path.dirname(name), target))
            elif not name.endswith(("/", "\\")):
                yield _Member(name, partial(file.open, entry))


class _ShortReads:
    """Limits each read, because `tarfile` reads a member's name into memory however long its header says it is."""

    def __init__(self, stream: IO[bytes]) -> None:
        self._stream, self.seek, self.tell, self.seekable = stream, stream.seek, stream.tell, stream.seekable

    def read(self, size: int) -> bytes:
        if not 0 <= size <= _LONGEST_READ:
            raise ValueError("a damaged archive (a header is too long)")
        return self._stream.read(size)


def _tar_members(archive: Path, limit: int) -> Iterator[_Member]:
    import tarfile

    module = next(module for suffix, module in _TAR_OPENERS.items() if archive.name.lower().endswith(suffix))
    with import_module(module).open(archive, "rb") as stream:
        short_reads: Any = _ShortReads(stream)
        file, total = tarfile.TarFile(fileobj=short_reads), 0
        for entry in file:
            total += entry.size + _MEMBER_BYTES
            _check_size(max(total, entry.offset_data), limit)
            if entry.issym() or entry.islnk():
                start = os.path.dirname(entry.name) if entry.issym() else ""
                yield _Member(entry.name, link=os.path.join(start, entry.linkname))
            elif entry.isfile():
                yield _Member(entry.name, partial(file.extractfile, entry))
        # `tarfile` stops silently at a truncated or damaged header, and a stream's checksum is only at its end.
        stream.seek(file.offset)
        if not (padding := stream.read(_LONGEST_READ)) or any(padding):
            raise tarfile.ReadError("it has no proper end")
