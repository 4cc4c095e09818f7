"""The validation command: YOLOv5's flags, and ours."""

from __future__ import annotations

import argparse
import sys
from collections.abc import Callable, Sequence
from contextlib import nullcontext, redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING, Any

from yolo_eval import __version__
from yolo_eval.cli.flags import make_parser, settings_from
from yolo_eval.core.settings import DEFAULT_WEIGHTS, IMPLIED, Default, DefaultStr, Kind

if TYPE_CHECKING:
    from yolo_eval.core.result import Result

OTHER_COMMANDS = {
    "score": "score saved predictions, without a model",
    "compare": "what converting or quantising a model cost, and where",
    "bench": "time one model on every installed engine",
    "export": "a .pt file to ONNX, in float or INT8",
    "model-eval": "validate with TPU-MLIR's flags",
}
GATE_FAILED = 1


def parse_options(arguments: Sequence[str] | None, kind: Kind) -> argparse.Namespace:
    """The flags by their settings' names, so that `run(**vars(options))` works. `json` is there only if given."""
    parser = make_parser(
        "yolo-eval",
        "Validate a detector, segmenter or classifier. Takes the flags of YOLOv5's val.py.",
        epilog="other commands:\n" + "\n".join(f"  {name:<12}{job}" for name, job in OTHER_COMMANDS.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add_json_flag(parser)
    parser.add_argument("--version", action="version", version=__version__)
    parser.set_defaults(weights=[DEFAULT_WEIGHTS[kind]])
    if kind == "segment":
        parser.set_defaults(data=DefaultStr("data/coco128-seg.yaml"))
    options = parser.parse_args(arguments)
    if options.data.endswith("coco.yaml") and not options.save_json:
        options.save_json = IMPLIED
    options.save_txt |= options.save_hybrid
    _teach_yaml_defaults()
    return options


def _teach_yaml_defaults() -> None:
    """Scripts save their options with `yaml.safe_dump(vars(opt))`, which knows no subclass of `int` or `str`."""
    import yaml

    def as_plain(dumper: yaml.representer.SafeRepresenter, value: Any) -> yaml.Node:
        return dumper.represent_data(True if value is IMPLIED else type(value).__bases__[-1](value))

    for representer in (yaml.representer.SafeRepresenter, yaml.representer.Representer):
        for marked in Default.__subclasses__():
            representer.add_representer(marked, as_plain)


def add_json_flag(parser: argparse.ArgumentParser) -> None:
    help = "print the result alone on stdout, as JSON"
    parser.add_argument("--json", action="store_true", default=argparse.SUPPRESS, help=help)


def conclude(options: argparse.Namespace, work: Callable[[], Sequence[Result]]) -> int:
    """Do `work`, which prints its tables, and return the exit status. `--json` prints a list for several results."""
    as_json = getattr(options, "json", False)
    with redirect_stdout(sys.stderr) if as_json else nullcontext():
        results = work()
    if as_json and results:
        from yolo_eval.report.files.results_json import result_as_json

        text = ",\n".join(map(result_as_json, results))
        print(text if len(results) == 1 else f"[{text}]")
    return 0 if all(result.passed for result in results) else GATE_FAILED


def execute(options: argparse.Namespace, root: Path | None) -> int:
    settings = settings_from(options, root=root or Path.cwd())
    from yolo_eval.commands.timing import run_speed, run_study
    from yolo_eval.engine.launch import launch
    from yolo_eval.engine.publish import run_once

    job = {"speed": run_speed, "study": run_study}.get(settings.task, run_once)
    return conclude(options, lambda: launch(job, settings, join_torchrun=True))


def main(arguments: Sequence[str], root: Path | None = None, kind: Kind = "detect") -> int:
    return execute(parse_options(arguments, kind), root)
