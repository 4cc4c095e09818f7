"""A result as users get it: the table, then a run folder with the files."""

import dataclasses
from pathlib import Path

from yolo_eval.core.result import Result
from yolo_eval.core.settings import Settings
from yolo_eval.engine.ranks import Ranks
from yolo_eval.engine.validation import validate_sizes
from yolo_eval.report.files.run_folder import create_run_folder
from yolo_eval.report.files.save import save_result
from yolo_eval.report.table import print_result, print_saved
from yolo_eval.report.text import printed_first


def publish(result: Result, folder: Path | None = None) -> Result:
    """Print the table, and write into `folder` or a new run folder."""
    with printed_first(lambda: print_result(result)):
        result = dataclasses.replace(result, save_dir=folder or create_run_folder(result.settings))
        save_result(result)
    print_saved(result)
    return result


def run_once(settings: Settings, ranks: Ranks) -> list[Result]:
    """Rank 0 gets the one result."""
    return [publish(result) for result in validate_sizes(settings, (), ranks)]
