"""The folder that a run writes into."""

import itertools
from contextlib import suppress
from pathlib import Path

from yolo_eval.core.errors import OutputError
from yolo_eval.core.files import writing
from yolo_eval.core.settings import Settings


def create_run_folder(settings: Settings) -> Path:
    """Make the first free one of `exp`, `exp2`, `exp3` ..., or reuse `exp` under `exist_ok`.

    Making the folder is the test of whether it is free, so two runs that start together never share one.
    """
    folder = first = settings.project_dir / settings.name
    with writing(first):
        if settings.exist_ok:
            if settings.save_txt or settings.save_hybrid:
                refuse_dataset_folder(first)
            first.mkdir(parents=True, exist_ok=True)
            return first
        first.parent.mkdir(parents=True, exist_ok=True)
        for number in itertools.count(2):
            with suppress(FileExistsError):
                folder.mkdir()
                break
            folder = Path(f"{first}{number}")
    return folder


def refuse_dataset_folder(folder: Path) -> None:
    """Beside an `images` folder, `labels` holds somebody's ground truth, which detections must not replace."""
    if (folder / "images").is_dir():
        raise OutputError(
            f"{folder} holds an `images` folder, so detections written to its `labels` would become that dataset's "
            "truth; choose another --project or --name"
        )
