"""`evaluate()`: a validation from Python. Importing this loads no heavy library."""

from __future__ import annotations

import dataclasses
import difflib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

from yolo_eval.core.inputs import protecting_inputs
from yolo_eval.core.settings import Settings

if TYPE_CHECKING:
    from yolo_eval.core.result import Result

Data: TypeAlias = str | Path | Mapping[str, Any]
Weights: TypeAlias = str | Path | Sequence[str | Path] | None


def evaluate(data: Data, weights: Weights = None, **options: Any) -> Result:
    """Validate a detector, segmenter or classifier as the command does: print the table and write a run folder.

    `options` are the command's flags with underscores: `imgsz=1280`, `plots=False`, `classes=["person"]`.
    Bad input raises `InputError`.
    """
    return run_standalone(settings_of_call({"data": data, "weights": weights, **options}))


def settings_of_call(given: Mapping[str, Any]) -> Settings:
    known = [setting.name for setting in dataclasses.fields(Settings)]
    for name in given.keys() - known:
        hint = "".join(f"; did you mean {close!r}?" for close in difflib.get_close_matches(name, known, 1))
        raise TypeError(f"unexpected keyword argument {name!r}{hint}")
    return Settings(**given)


def run_standalone(settings: Settings) -> Result:
    from yolo_eval.engine.launch import launch
    from yolo_eval.engine.publish import run_once

    with protecting_inputs(settings.exist_ok):  # a new folder holds no input
        return launch(run_once, settings)[0]
