"""A run as users see it: validate, print the table, write the files."""

import dataclasses
from pathlib import Path

from yolo_eval.core.result import Result
from yolo_eval.core.settings import Settings
from yolo_eval.report.run_folder import create_run_folder
from yolo_eval.report.save import save_result
from yolo_eval.report.table import print_result, print_saved
from yolo_eval.workflows.ranks import Ranks
from yolo_eval.workflows.validation import validate_sizes


def publish(result: Result, folder: Path | None = None) -> Result:
    """Print first, so that a folder that cannot be written costs only the files."""
    print_result(result)
    result = dataclasses.replace(result, save_dir=folder or create_run_folder(result.settings))
    save_result(result)
    print_saved(result)
    return result


def run_once(settings: Settings, ranks: Ranks) -> list[Result]:
    """Rank 0 gets the one result."""
    return [publish(result) for result in validate_sizes(settings, (), ranks)]
