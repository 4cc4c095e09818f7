"""The label formats, and which of them a split has."""

import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from pkgutil import resolve_name

from yolo_eval.core.console import notice
from yolo_eval.core.errors import InputError
from yolo_eval.datasets.coco.reader import CocoLabels
from yolo_eval.datasets.files.reading import BadFile, some
from yolo_eval.datasets.labels.foreign import SUFFIXES, foreign_format
from yolo_eval.datasets.labels.nearby import label_places
from yolo_eval.datasets.labels.reader import LabelReader, LabelRequest
from yolo_eval.datasets.options import DataOptions
from yolo_eval.datasets.yolo.reader import YoloLabels

# Each recognises its own files. Any other annotation file is read as COCO JSON, and with none the labels are YOLO txt.
READERS = [
    "yolo_eval.datasets.drawn.voc:VocLabels",
    "yolo_eval.datasets.drawn.cvat:CvatLabels",
    "yolo_eval.datasets.drawn.labelme:LabelMeLabels",
    "yolo_eval.datasets.yolo.darknet:DarknetLabels",
]


def open_reader(request: LabelRequest) -> LabelReader:
    if len(readers := _recognising(request)) > 1:
        formats = " and ".join(reader.title for reader in readers)
        raise InputError(f"{request.annotations} holds {formats}. Give --annotations the file or folder of one")
    if readers:
        return readers[0](request)
    if YoloLabels.recognises(request):
        return YoloLabels(request)
    try:
        if not CocoLabels.recognises(request):
            raise BadFile(_why_unread(request))
        return CocoLabels(request)
    except BadFile:
        refuse_foreign(request.some_paths(*SUFFIXES))
        raise


def refuse_foreign(files: Iterable[str]) -> None:
    if foreign := foreign_format(files):
        raise BadFile(f"{foreign}. Export the labels as {_titles()}") from None


def with_nearby_labels(request: LabelRequest, sources: Sequence[Path]) -> LabelRequest:
    """`request` with the annotations that lie where labelling tools leave them, if there are any."""
    found = [each for each in _nearby(request, sources) if _recognising(each)]
    if len(found) > 1:
        places = some(each.annotations for each in found)
        raise InputError(f"these images have labels in several places. Give --annotations one of {places}")
    if found:
        notice(f"Reading the labels from {found[0].annotations}")
        return found[0]
    files = (file for each in _nearby(request, sources) for file in each.some_paths(*SUFFIXES))
    return replace(request, unread_labels=foreign_format(files))


def holds_labels(path: Path, options: DataOptions) -> bool:
    return bool(_recognising(LabelRequest(options, path, outlines=False)))


def _recognising(request: LabelRequest) -> list[type[LabelReader]]:
    return [reader for reader in map(resolve_name, READERS) if reader.recognises(request)]


def _nearby(request: LabelRequest, sources: Sequence[Path]) -> Iterator[LabelRequest]:
    """A request for each place where these images' labels may lie."""
    if not all(source.is_dir() for source in sources):
        sources = list(map(Path, filter(os.path.isdir, sorted(set(map(os.path.dirname, request.images))))))
    for places in filter(None, label_places(sources)):
        yield replace(request, annotations=Path(os.path.commonpath(places)), places=places)


def _why_unread(request: LabelRequest) -> str:
    path = request.annotations
    if path and path.is_dir() and (files := request.some_paths(".json")):
        return f"{path}: holds several JSON files; give --annotations one of {some(files)}"
    if path and path.is_dir() and request.some_paths(".txt"):
        return (
            f"{path}: YOLO's txt files are found from their images' paths, in `labels` or beside them; give only --data"
        )
    return f"{path}: holds no labels in a format that is read: {_titles()}"


def _titles() -> str:
    return f"{CocoLabels.title}, {', '.join(resolve_name(name).title for name in READERS)} or {YoloLabels.title}"
