"""Hands a result to the user: prints its table, then writes its run folder."""

import dataclasses
from pathlib import Path

from yolo_eval.backends.protocol import Backend
from yolo_eval.core.result import Prepared, Result
from yolo_eval.core.settings import Settings
from yolo_eval.engine.ranks import Ranks
from yolo_eval.engine.validation import validate_sizes
from yolo_eval.report.files.run_folder import OutputOptions, create_run_folder
from yolo_eval.report.files.save import save_result
from yolo_eval.report.table import print_result, print_saved
from yolo_eval.report.text import printed_first


def publish(result: Result, folder: Path | None = None, *, save: bool = True) -> Result:
    """Print the table. With `save`, write the files into `folder`, or else into a new run folder."""
    with printed_first(lambda: print_result(result)):
        if not save:
            return result
        result = dataclasses.replace(result, save_dir=folder or create_run_folder(result.settings.part(OutputOptions)))
        result = save_result(result)
    print_saved(result)
    return dataclasses.replace(result, prepared=Prepared())


def run_once(settings: Settings, ranks: Ranks, *, save: bool = True, backend: Backend | None = None) -> list[Result]:
    """Validate and publish. The list holds the one result on rank 0, and is empty on the other ranks."""
    return [publish(result, save=save) for result in validate_sizes(settings, (), ranks, backend, will_save=save)]
