"""`yolo-eval bench`: one model on every installed engine, target and precision."""

import sys
from collections.abc import Sequence
from contextlib import nullcontext, redirect_stdout

from yolo_eval.cli.flags import Parser, make_parser, settings_from
from yolo_eval.cli.val import add_json_flag
from yolo_eval.commands.bench.result import Workload
from yolo_eval.core.files import BUNDLED_DATA, write_bytes
from yolo_eval.core.threads import usable_cores
from yolo_eval.report.text import print_lines, printed_first

# What a converted model may leave unsaid.
MODEL_SETTINGS = (
    *("mean", "scale", "pixel_format", "resize", "crop_fraction", "interpolation"),
    *("anchors", "output_layout", "box_units", "trust_code"),
)
IMAGE = BUNDLED_DATA / "demo" / "images" / "val" / "val_00.jpg"


def _parser() -> Parser:
    description = "Time one model on every installed engine, target and precision, and check what each one computes."
    parser = make_parser("yolo-eval bench", description, ("imgsz", "name", "exist_ok", *MODEL_SETTINGS))
    add = parser.add_argument
    add("model", nargs="?", metavar="MODEL", help="a .pt file, or a converted model")
    add("--weights", metavar="FILE", help="the same, as YOLOv5 spells it")
    add("--reference", metavar="FILE", help="the .pt file that a converted model was made from, for the errors")
    add("--engine", default="auto", help="only this engine")
    add("--device", default="", help="only this device: cpu, 0 ...")
    add("--precision", choices=("fp32", "fp16", "bf16"), help="fp32: only that; bf16: that too, on CPUs that have it")
    add("--image", default=str(IMAGE), metavar="FILE", help="the input (default: one of the demo's)")
    for flag, default, help in (
        ("--batch-size", Workload.batch_size, "images per call, unless the model fixes it"),
        ("--threads", usable_cores(), "threads of a call on the CPU"),
        ("--warmup", Workload.warm_up, "calls that are not timed"),
        ("--runs", Workload.runs, "calls that are timed"),
    ):
        add(flag, type=int, default=default, metavar="N", help=f"{help} (default: {default})")
    add("--project", default="runs/bench", metavar="DIR", help="folder of the run folders (default: runs/bench)")
    add_json_flag(parser)
    return parser


def main(arguments: Sequence[str]) -> int:
    parser = _parser()
    options = parser.parse_args(arguments)
    if bool(options.model) == bool(options.weights):
        parser.error("name one model")
    if min(options.threads, options.runs, options.warmup + 1) < 1:
        parser.error("--threads and --runs must be at least 1, and --warmup at least 0")
    settings = settings_from(options, weights=options.model or options.weights)
    workload = Workload(options.image, settings.batch_size, options.threads, options.warmup, options.runs)

    from yolo_eval.commands.bench.output import bench_as_json, bench_lines
    from yolo_eval.commands.bench.run import bench
    from yolo_eval.report.files.run_folder import create_run_folder

    result, as_json = bench(settings, workload, options.reference), "json" in options
    with redirect_stdout(sys.stderr) if as_json else nullcontext():
        with printed_first(lambda: print_lines(list(bench_lines(result)))):
            folder = create_run_folder(settings)
            write_bytes(folder / "bench.json", bench_as_json(result).encode())
        print_lines([f"Results saved to {folder}"])
    if as_json:
        print(bench_as_json(result))
    return 0
