"""compare.json, compare.md and the comparison's HTML report. docs/compare.md describes them."""

import dataclasses
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from yolo_eval.commands.compare import tables
from yolo_eval.commands.compare.result import Changes, Comparison, Difference, Entry
from yolo_eval.core.files import remove_stale, write_bytes
from yolo_eval.core.inputs import refuse_inputs
from yolo_eval.metrics.bootstrap import Interval
from yolo_eval.report.files.results_json import json_text, plain
from yolo_eval.report.files.run_folder import OutputOptions, create_run_folder
from yolo_eval.report.html.page import ComparisonSummary, save_comparison_report
from yolo_eval.report.text import print_lines, printed_first

FORMAT_VERSION = 1
_COUNTS = ("kept", "lost", "gained", "new_false_alarms", "dropped_false_alarms")


def comparison_as_json(comparison: Comparison) -> str:
    return json_text(
        {
            "format_version": FORMAT_VERSION,
            "kind": comparison.baseline.scores.kind,
            "baseline": comparison.baseline.name,
            "passed": comparison.passed,
            "models": {entry.name: _model(entry) for entry in comparison.entries},
            "differences": {each.entry.name: plain(_difference(comparison, each)) for each in comparison.differences},
        }
    )


def publish_comparison(comparison: Comparison, *, save: bool = True) -> Comparison:
    """Print the tables. With `save`, write the files into a new run folder."""
    settings = comparison.settings
    with printed_first(lambda: tables.print_comparison(comparison)):
        if not save:
            return comparison
        folder = create_run_folder(settings.part(OutputOptions))
        _save(comparison, folder)
    print_lines([f"Results saved to {folder}", *([f"Report: {folder / 'report.html'}"] if settings.report else [])])
    return dataclasses.replace(comparison, save_dir=folder)


def _save(comparison: Comparison, folder: Path) -> None:
    with_report = comparison.settings.report
    written = ["compare.json", "compare.md", *(["report.html"] if with_report else [])]
    refuse_inputs(folder / name for name in written)
    # An earlier comparison's report would contradict this one. A validation's report is not ours to remove.
    if (folder / "compare.json").exists() and not (folder / "results.json").exists():
        remove_stale([folder / "report.html"])
    write_bytes(folder / "compare.json", f"{comparison_as_json(comparison)}\n".encode())
    write_bytes(folder / "compare.md", comparison.markdown().encode())
    if with_report:
        summary = ComparisonSummary(
            {difference.entry.name: difference.metrics for difference in comparison.differences},
            list(tables.findings(comparison)),
            [tables.models_table(comparison), *tables.slice_tables(comparison), *tables.layer_tables(comparison)],
            next(tables.detections_tables(comparison)),
            next(iter(comparison.differences[0].changes.values())).confidence,
        )
        results = {entry.name: entry.result for entry in comparison.entries if entry.result}
        save_comparison_report(folder / "report.html", results, summary)


def _model(entry: Entry) -> dict[str, Any]:
    own = {name: getattr(entry, name) for name in ("path", "source", "canvas", "size_bytes", "latency_ms")}
    return plain(own) | plain(entry.scores.data)


def _difference(comparison: Comparison, difference: Difference) -> dict[str, Any]:
    layers = difference.layers
    return {
        "metrics": _metrics(difference.metrics),
        "slices": [
            {"name": each.name, "images": each.images, "labels": each.labels}
            | {"baseline": each.baseline, "metrics": _metrics(each.metrics)}
            for each in difference.slices
        ],
        "classes": tables.class_changes(comparison, difference),
        "detections": {shape: _changes(changes) for shape, changes in difference.changes.items()},
        "causes": list(map(dataclasses.asdict, difference.causes)),
        "notes": [{"code": note.code, "message": note.message} for note in difference.notes],
        "layers": layers
        and {
            "tolerance": layers.tolerance._asdict(),
            "images": layers.images,
            "first_below": layers.first_below and layers.first_below.tensor,
            "tensors": list(map(dataclasses.asdict, layers.tensors)),
        },
        "gates": list(map(dataclasses.asdict, difference.verdicts)),
    }


def _metrics(changes: Mapping[str, Interval]) -> dict[str, Any]:
    return {name: {"change": change.value, "low": change.low, "high": change.high} for name, change in changes.items()}


def _changes(changes: Changes) -> dict[str, Any]:
    changed = [image for image in changes.images if any(getattr(image, count) for count in _COUNTS[1:])]
    changed.sort(key=lambda image: (-image.lost, -image.new_false_alarms))
    totals = {count: changes.total(count) for count in _COUNTS}
    images = list(map(dataclasses.asdict, changed))
    return {"confidence": changes.confidence, "iou": changes.iou, **totals, "images": images}
