"""Metadata in a zip: TorchScript files are one, and TFLite files may end in one."""

import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from yolo_eval.backends.metadata import MAX_METADATA_BYTES, literal

MOST_MEMBERS = 16  # that are looked into


def zipped_metadata(path: Path, endings: tuple[str, ...]) -> Mapping[str, Any]:
    """The first mapping among the members whose names have one of `endings`."""
    if not zipfile.is_zipfile(path):
        return {}
    with zipfile.ZipFile(path) as archive:
        for name in [name for name in archive.namelist() if name.endswith(endings)][:MOST_MEMBERS]:
            with archive.open(name) as member:
                stored = literal(member.read(MAX_METADATA_BYTES).decode(errors="replace"))
            if isinstance(stored, Mapping):
                return stored
    return {}
