"""Finding weights, and fetching the official ones."""

from pathlib import Path

from yolo_eval.core.errors import InputError
from yolo_eval.core.files import BUNDLED_DATA


def find_weights(name: str, root: Path) -> Path:
    """The file or folder that `--weights` names."""
    for place in (Path(name).expanduser(), root / name, BUNDLED_DATA / name.removeprefix("data/")):
        if place.exists():
            return place
    raise InputError(f"{name}: no such file")
