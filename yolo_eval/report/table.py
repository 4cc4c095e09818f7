"""What a run prints: YOLOv5's table and speed line, and between them what qualifies the score."""

import math
from collections.abc import Iterator
from typing import Any

from yolo_eval.core.result import Gate, Result
from yolo_eval.metrics.detection.protocols import protocol_named
from yolo_eval.metrics.detection.shapes import iou_suffix
from yolo_eval.report.decisions.tables import slice_lines, threshold_lines
from yolo_eval.report.figures import background_count, point_in_words
from yolo_eval.report.text import print_lines

CLASS_ROWS_BELOW = 50  # with more classes, their rows need --verbose
SKIPPED_SHOWN = 10
_COCO_HEADLINE = {
    "ap": "AP",
    "ap50": "AP50",
    "ap75": "AP75",
    "ap_small": "small",
    "ap_medium": "medium",
    "ap_large": "large",
}


def print_result(result: Result, *, training: bool = False, with_table: bool = True) -> None:
    """Print the table and all that belongs under it. A training loop gets only the essentials."""
    class_count = len(result.names)
    unasked = class_count < CLASS_ROWS_BELOW and not (training or result.settings.as_yolo_val)
    per_class = class_count > 1 and (result.settings.verbose or unasked)
    rows = result.table()[: None if per_class else 2] if with_table else []
    essentials = (skipped_lines, _coco_lines, finding_lines, _gate_lines)
    notes = (
        [line for part in essentials for line in part(result)]
        if training
        else qualifying_lines(result, with_tables=True)
    )
    widths = (22, 11) if result.located else (24, 12)  # YOLOv5's, which people's scripts cut the lines by
    if rows or notes:
        print_lines([*(_row(cells, *widths) for cells in rows), *notes])


def qualifying_lines(result: Result, with_tables: bool = False) -> list[str]:
    """What stands under the table of a standalone run, with or without the tables of slices and thresholds."""
    parts = (
        skipped_lines,
        _coco_lines,
        _protocol_lines,
        _background_lines,
        _operating_point_lines,
        _other_iou_lines,
        *((slice_lines, threshold_lines) if with_tables else ()),
        finding_lines,
        _speed_lines,
        _gate_lines,
    )
    return [line for part in parts for line in part(result)]


def print_saved(result: Result) -> None:
    """YOLOv5's closing lines, for once the files are written."""
    assert result.save_dir is not None
    lines = [f"Results saved to {result.save_dir}"]
    if result.located and (result.settings.save_txt or result.settings.save_hybrid):
        count = sum(len(record.hybrid or record.detections) > 0 for record in result.records)
        lines.append(f"{count} labels saved to {result.save_dir / 'labels'}")
    if result.settings.report:
        lines.append(f"Report: {result.save_dir / 'report.html'}")
        lines.append(f"Likely label mistakes: {result.save_dir / 'suspects.csv'}")
    print_lines(lines)


def _row(cells: list[Any], first_width: int, width: int) -> str:
    name, *values = (f"{cell:.3g}" if isinstance(cell, float) else cell for cell in cells)
    return f"{name:>{first_width}}" + "".join(f"{value:>{width}}" for value in values)


def skipped_lines(result: Result) -> Iterator[str]:
    count = len(result.skipped)
    if count:
        yield f"Left out of the score: {count} of {count + len(result.records)} images (--strict makes this an error)"
        yield from (f"  - {skipped.cause}" for skipped in result.skipped[:SKIPPED_SHOWN])
    if count > SKIPPED_SHOWN:
        yield f"  - and {count - SKIPPED_SHOWN} more, listed in results.json"


def finding_lines(result: Result) -> Iterator[str]:
    return (f"Finding ({finding.code}): {finding.message}" for finding in result.findings if not finding.shown)


def _protocol_lines(result: Result) -> Iterator[str]:
    protocol = protocol_named(result.settings.protocol)
    yield f"Protocol: {protocol.name}, as in {protocol.title}"
    if result.settings.tile:
        yield f"Tiles: any image larger than {result.settings.tile} pixels is run in tiles of that size, and whole"


def _background_lines(result: Result) -> Iterator[str]:
    if result.located:
        yield f"Background images, which have no labels: {background_count(result)} of {len(result.records)}"


def _figure(value: float | None) -> str:
    return "n/a" if value is None or math.isnan(value) else f"{value:.3f}"


def _coco_lines(result: Result) -> Iterator[str]:
    annotations = result.coco_ids.annotations if result.coco_ids else None
    truth = annotations.name if annotations else "the labels"
    for iou_type, scores in result.coco.items():
        shown = [name for name in _COCO_HEADLINE if name in scores.figures]  # keypoints have no "small"
        figures = ", ".join(f"{_COCO_HEADLINE[name]} {_figure(scores.figures[name])}" for name in shown)
        yield f"COCO {iou_type} against {truth}: {figures}"
        if result.settings.save_json:
            yield from scores.summary.replace("-1.000", "n/a").strip("\n").splitlines()


def _operating_point_lines(result: Result) -> Iterator[str]:
    for scored in result.shapes.values():
        if not (counts := scored.counts):
            continue
        hits, false_alarms, misses = counts.per_class.sum(axis=0)
        point, totals = f"at {point_in_words(counts)}", f"TP {hits}, FP {false_alarms}, FN {misses}"
        if not scored.curves:
            yield f"Counted {point}: {totals}"
            continue
        peak = round(scored.curves.confidence, 3)
        if counts.conf == peak and counts.class_conf is None:
            point = f"there, at IoU {counts.iou:g}"
        reading = f"{result.title_of(scored)} P and R are read at confidence {peak:.3f}, where mean F1 peaks"
        yield f"{reading.lstrip()}; {point}: {totals}"


def _other_iou_lines(result: Result) -> Iterator[str]:
    for name, scores in result.other_ious.items():
        figures = result.shapes[name].figures()
        cells = ", ".join(f"mAP{iou} {_figure(figures[f'map{iou}'])}" for iou in map(iou_suffix, scores.ious))
        yield f"{name.capitalize()} at other IoU thresholds: {cells}"


def _speed_lines(result: Result) -> Iterator[str]:
    speed, runtime = result.speed, result.runtime
    if speed is None:
        return
    last_stage = "NMS" if result.located else "post-process"
    yield (
        f"Speed: {speed.preprocess_ms:.1f}ms pre-process, {speed.inference_ms:.1f}ms inference, "
        f"{speed.nms_ms:.1f}ms {last_stage} per image at shape {tuple(map(int, speed.shape))}"
    )
    streams = "1 stream" if speed.streams == 1 else f"{speed.streams} streams"
    yield (
        f"Engine: {runtime['engine']}, {runtime['precision']}, {runtime['device']}, {streams}; "
        f"loading {speed.load_ms:.1f}ms per image; {speed.images_per_second:.1f} images/s end to end"
    )


def _gate_lines(result: Result) -> Iterator[str]:
    return map(gate_line, result.gates)


def gate_line(gate: Gate) -> str:
    metric = gate.metric + gate.point
    limit, within, beyond = (
        (gate.maximum, "at most", "above") if gate.minimum is None else (gate.minimum, "at least", "below")
    )
    if math.isnan(gate.value):
        return f"Gate FAILED: {metric} has no value in this run, and must be {within} {limit:.15g}"
    verdict, relation = ("passed", within) if gate.passed else ("FAILED", beyond)
    rounded = f"{gate.value:.6g}"
    shown = rounded if gate.allows(float(rounded)) == gate.passed else gate.value  # never "0.9, below 0.9"
    return f"Gate {verdict}: {metric} is {shown}, {relation} {limit:.15g}"
