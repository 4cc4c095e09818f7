"""`yolo-eval compare`: what converting or quantising a model cost, and where."""

import argparse
import sys
from collections.abc import Sequence
from contextlib import nullcontext, redirect_stdout, suppress

from yolo_eval.cli.flags import FLAGS, Parser, make_parser, settings_from
from yolo_eval.cli.val import GATE_FAILED, add_json_flag
from yolo_eval.core.settings import DefaultStr
from yolo_eval.report.text import print_lines, printed_first

# Flags that write one model's files, or that would make the models' work differ; and those that are redefined below.
_LEFT_OUT = {"augment", "study_sizes", "eval_ious", "fail_under", "plots", "weights", "task", "project"}


def _tolerance(text: str) -> tuple[float, float]:
    with suppress(ValueError):
        cosine, euclidean = map(float, text.split(","))
        if -1 <= cosine <= 1 and -1 <= euclidean <= 1:
            return cosine, euclidean
    raise argparse.ArgumentTypeError(f"expected two numbers up to 1, such as 0.99,0.99, not {text!r}")


def _drop(text: str) -> tuple[str | None, float]:
    metric, _, number = text.rpartition("=")
    with suppress(ValueError):
        if 0 <= float(number) < 1:
            return metric or None, float(number)
    raise argparse.ArgumentTypeError(f"expected a number from 0 to below 1, such as 0.01 or map50=0.01, not {text!r}")


def _parser() -> Parser:
    names = [name for name in FLAGS if name not in _LEFT_OUT and not name.startswith("save_")]
    parser = make_parser("yolo-eval compare", "Score models on the same pixels, and explain the differences.", names)
    add = parser.add_argument
    add("models", nargs="*", metavar="MODEL", help="the original, then one or more made from it")
    add("--weights", nargs="+", default=[], metavar="FILE", help="the same, as YOLOv5 spells it")
    add("--layers", action="store_true", help="also compare every tensor that the models share")
    tolerance = "exit with status 1 if a tensor is less alike: 0.99,0.99 suits float, 0.85,0.45 INT8; implies --layers"
    add("--tolerance", type=_tolerance, metavar="COSINE,EUCLIDEAN", help=tolerance)
    drop = "exit with status 1 if mAP50-95 or top-1 falls by more than X, or the METRIC that is named; may be repeated"
    add("--max-drop", type=_drop, action="append", default=[], metavar="[METRIC=]X", help=drop)
    add("--task", choices=("train", "val", "test"), default="val", help="the split (default: val)")
    add("--project", default=DefaultStr("runs/compare"), metavar="DIR", help="folder that holds the run folders")
    add_json_flag(parser)
    return parser


def main(arguments: Sequence[str]) -> int:
    parser = _parser()
    options = parser.parse_intermixed_args(arguments)
    models = [*options.models, *options.weights]
    if len(models) < 2:
        parser.error("name at least two models: the original, then what was made from it")
    settings = settings_from(options, weights=models)

    from yolo_eval.commands.compare.files import comparison_as_json, save_comparison
    from yolo_eval.commands.compare.result import Tolerance
    from yolo_eval.commands.compare.run import compare
    from yolo_eval.commands.compare.tables import print_comparison
    from yolo_eval.report.files.run_folder import create_run_folder

    as_json = getattr(options, "json", False)
    with redirect_stdout(sys.stderr) if as_json else nullcontext():
        tolerance = options.tolerance and Tolerance(*options.tolerance)
        comparison = compare(settings, layers=options.layers, tolerance=tolerance, max_drops=options.max_drop)
        with printed_first(lambda: print_comparison(comparison)):
            folder = create_run_folder(settings)
            save_comparison(comparison, folder)
        print_lines([f"Results saved to {folder}", *([f"Report: {folder / 'report.html'}"] if settings.report else [])])
    if as_json:
        print(comparison_as_json(comparison))
    return 0 if comparison.passed else GATE_FAILED
