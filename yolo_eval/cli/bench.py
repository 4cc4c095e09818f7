"""Time one model on every installed engine, target and precision, and check what each one computes.

examples:
  yolo-eval bench demo.pt --imgsz 256
  yolo-eval bench best.onnx --reference best.pt --engine openvino
"""

from collections.abc import Sequence

from yolo_eval.cli.flags import CONVERTED_MODEL_FLAGS, Parser, make_parser, settings_from
from yolo_eval.cli.results import conclude
from yolo_eval.commands.bench.result import Bench, Workload
from yolo_eval.core.files import BUNDLED_DATA, write_bytes
from yolo_eval.core.settings import Settings
from yolo_eval.core.threads import usable_cores
from yolo_eval.engine.applicability import for_bench
from yolo_eval.report.text import print_lines, printed_first

IMAGE = BUNDLED_DATA / "demo" / "images" / "val" / "val_00.jpg"
_SETTINGS = ("imgsz", "batch_size", "trust_code", "engine", "device", "precision", "project", "name", "exist_ok")


def _parser() -> Parser:
    parser = make_parser(
        "yolo-eval bench",
        __doc__,
        (*_SETTINGS, "one_to_one", *CONVERTED_MODEL_FLAGS),
        batch_size={"default": Workload.batch_size, "help": "the images in each call, unless the model fixes them"},
        engine={"help": "time only this engine (default: all)"},
        device={"help": "time only this device, such as cpu or 0"},
        precision={"help": "fp32 times only that; bf16 also times that, on a CPU that has it"},
        project={"default": "runs/bench"},
    )
    parser.usage = "%(prog)s MODEL [options]"
    add = parser.add_argument
    add("model", nargs="?", metavar="MODEL", help="a .pt file, or a converted model")
    add("--weights", metavar="FILE", help="another way to name the model")
    add("--reference", metavar="FILE", help="measure a converted model's errors against this .pt file, its original")
    add("--image", default=str(IMAGE), metavar="FILE", help="the input image (default: one of the demo's)")
    for flag, default, help in (
        ("--threads", usable_cores(), "run each call on N threads of the CPU"),
        ("--warmup", Workload.warm_up, "make N calls before the timing starts"),
        ("--runs", Workload.runs, "time N calls"),
    ):
        add(flag, type=int, default=default, metavar="N", help=f"{help} (default: {default})")
    parser.add_json_flag()
    return parser


def main(arguments: Sequence[str]) -> int:
    parser = _parser()
    options = parser.parse_args(arguments)
    parser.refuse(
        (bool(options.model) == bool(options.weights), "name one model"),
        (min(options.threads, options.runs) < 1, "--threads and --runs must be at least 1"),
        (options.warmup < 0, "--warmup must be at least 0"),
    )
    settings = settings_from(options, weights=options.model or options.weights)
    workload = Workload(options.image, settings.batch_size, options.threads, options.warmup, options.runs)
    for_bench(settings, (*CONVERTED_MODEL_FLAGS, "trust_code", "one_to_one"))
    from yolo_eval.commands.bench.output import bench_as_json
    from yolo_eval.commands.bench.run import bench

    return conclude(options, lambda: [_publish(bench(settings, workload, options.reference), settings)], bench_as_json)


def _publish(result: Bench, settings: Settings) -> Bench:
    from yolo_eval.commands.bench.output import bench_as_json, bench_lines
    from yolo_eval.report.files.run_folder import OutputOptions, create_run_folder

    with printed_first(lambda: print_lines(list(bench_lines(result)))):
        folder = create_run_folder(settings.part(OutputOptions))
        write_bytes(folder / "bench.json", bench_as_json(result).encode())
    print_lines([f"Results saved to {folder}"])
    return result
