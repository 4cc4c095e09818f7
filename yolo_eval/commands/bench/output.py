"""The table and the JSON of `yolo-eval bench`."""

import dataclasses
import json
from collections.abc import Iterator

from yolo_eval.commands.bench.result import Bench, Figures
from yolo_eval.commands.compare.tables import table_lines
from yolo_eval.report.html.page import SummaryTable

FORMAT_VERSION = 1
_HEADER = ("Engine", "Target", "Precision", "Median ms", "p95 ms", "Images/s", "Peak MB", "Mean error", "Max error")


def bench_as_json(bench: Bench) -> str:
    return json.dumps({"format_version": FORMAT_VERSION, **dataclasses.asdict(bench)}, indent=2)


def bench_lines(bench: Bench) -> Iterator[str]:
    workload, size = bench.workload, bench.size
    shape = next(trial.figures.shape for trial in bench.trials if trial.figures)
    if size:
        flops = "" if size.flops is None else f", {size.flops / 1e9:.3g} GFLOPs per image"
        yield f"{bench.model}: {size.parameters:,} parameters, {size.weight_bytes / 1e6:.1f} MB of weights{flops}"
    else:
        yield f"{bench.model}: for its parameters, FLOPs and errors against torch, pass its .pt file as --reference"
    title = f"{workload.runs} calls at shape {shape} after {workload.warm_up} to warm up, {workload.threads} thread(s)"
    note = f"errors are against {bench.reference}, with boxes normalised to the canvas"
    rows = [[each.engine, each.target, each.precision, *_cells(each.figures)] for each in bench.trials if each.figures]
    yield from table_lines(SummaryTable(title, _HEADER, rows, note))
    for trial in bench.trials:
        if trial.failure:
            yield f"Failed: {trial.engine}, {trial.target}, {trial.precision}: {trial.failure}"
    if bench.not_installed:
        yield f"Not installed: {', '.join(bench.not_installed)}"


def _cells(figures: Figures) -> list[str]:
    cells = [
        *((value, ".2f") for value in (figures.median_ms, figures.p95_ms)),
        (figures.images_per_second, ".1f"),
        (figures.peak_memory_mb, ".0f"),
        *((value, ".1e") for value in (figures.mean_error, figures.max_error)),
    ]
    return ["n/a" if value is None else format(value, spec) for value, spec in cells]
