"""What a run prints: YOLOv5's table and speed line, and between them what qualifies the score."""

import math
from collections.abc import Iterator
from typing import Any

from yolo_eval.core.result import Gate, Result
from yolo_eval.report.figures import background_count, image_count, iou_suffix, overall_figures, scored_shapes
from yolo_eval.report.text import print_lines

CLASS_ROWS_BELOW = 50  # with more classes, their rows need --verbose
SKIPPED_SHOWN = 10
_SCORES = ("precision", "recall", "map50", "map50_95")
_COCO_HEADLINE = {
    "ap": "AP",
    "ap50": "AP50",
    "ap75": "AP75",
    "ap_small": "small",
    "ap_medium": "medium",
    "ap_large": "large",
}


def print_result(result: Result, *, training: bool = False) -> None:
    """Print the table and all that belongs under it. A training loop gets only the essentials."""
    class_count = len(result.names)
    per_class = class_count > 1 and (result.settings.verbose or (not training and class_count < CLASS_ROWS_BELOW))
    table = _classifier_table if result.kind == "classify" else _detector_table
    notes = (
        [*skipped_lines(result), *_coco_lines(result), *finding_lines(result)] if training else qualifying_lines(result)
    )
    print_lines([*table(result, per_class), *notes])


def qualifying_lines(result: Result) -> list[str]:
    """What stands under the table of a standalone run."""
    parts = (
        skipped_lines,
        _coco_lines,
        _background_lines,
        _operating_point_lines,
        _other_iou_lines,
        finding_lines,
        _speed_lines,
    )
    return [*(line for part in parts for line in part(result)), *map(gate_line, result.gates)]


def print_saved(result: Result) -> None:
    """YOLOv5's closing lines, for once the files are written."""
    assert result.save_dir is not None
    lines = [f"Results saved to {result.save_dir}"]
    if result.records and (result.settings.save_txt or result.settings.save_hybrid):
        count = sum(len(record.hybrid or record.detections) > 0 for record in result.records)
        lines.append(f"{count} labels saved to {result.save_dir / 'labels'}")
    if result.settings.report:
        lines.append(f"Report: {result.save_dir / 'report.html'}")
    print_lines(lines)


def _row(name: str, counts: list[Any], scores: list[Any], widths: tuple[int, int]) -> str:
    cells = [*counts, *(f"{score:.3g}" for score in scores)]
    return f"{name:>{widths[0]}}" + "".join(f"{cell:>{widths[1]}}" for cell in cells)


def _detector_table(result: Result, per_class: bool) -> Iterator[str]:
    widths, images, shapes = (22, 11), image_count(result), list(scored_shapes(result))
    if not shapes:
        return
    titles = ["P", "R", "mAP50", "mAP50-95"]
    if result.masks is not None:
        titles = [title for scored in shapes for title in (f"{scored.title}(P", "R", "mAP50", "mAP50-95)")]
    yield _row("Class", ["Images", "Instances", *titles], [], widths)
    first = shapes[0].scores
    overall = [result.metrics[scored.prefix + name] for scored in shapes for name in _SCORES]
    yield _row("all", [images, int(first.labels.sum())], overall, widths)
    if per_class:
        each = [scored.scores for scored in shapes]
        columns = [column for of in each for column in (of.precision, of.recall, of.ap[:, 0], of.ap.mean(axis=1))]
        for index, labels, *scores in zip(first.classes, first.labels, *columns, strict=True):
            yield _row(result.names[index], [images, int(labels)], scores, widths)


def _classifier_table(result: Result, per_class: bool) -> Iterator[str]:
    widths, accuracy = (24, 12), result.accuracy
    assert accuracy is not None
    yield _row("Class", ["Images", "top1_acc", "top5_acc"], [], widths)
    yield _row("all", [int(accuracy.images.sum())], [result.metrics["top1"], result.metrics["top5"]], widths)
    if per_class:
        for index, images, *scores in zip(accuracy.classes, accuracy.images, accuracy.top1, accuracy.top5, strict=True):
            yield _row(result.names[index], [int(images)], scores, widths)


def skipped_lines(result: Result) -> Iterator[str]:
    count = len(result.skipped)
    if count:
        yield f"Left out of the score: {count} of {count + image_count(result)} images (--strict makes this an error)"
        yield from (f"  - {skipped.cause}" for skipped in result.skipped[:SKIPPED_SHOWN])
    if count > SKIPPED_SHOWN:
        yield f"  - and {count - SKIPPED_SHOWN} more, listed in results.json"


def finding_lines(result: Result) -> Iterator[str]:
    return (f"Finding ({finding.code}): {finding.message}" for finding in result.findings if not finding.shown)


def _background_lines(result: Result) -> Iterator[str]:
    if result.records:
        yield f"Background images, which have no labels: {background_count(result)} of {image_count(result)}"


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
    for scored in scored_shapes(result):
        peak = round(scored.scores.confidence, 3)
        line = f"{scored.title} P and R are read at confidence {peak:.3f}, where mean F1 peaks"
        if counts := scored.counts:
            hits, false_alarms, misses = counts.per_class.sum(axis=0)
            point = "there, at" if counts.conf == peak else f"at confidence {counts.conf:g} and"
            line += f"; {point} IoU {counts.iou:g}: TP {hits}, FP {false_alarms}, FN {misses}"
        yield line.lstrip()


def _other_iou_lines(result: Result) -> Iterator[str]:
    for scored in scored_shapes(result):
        if scored.other_ious is not None:
            figures = overall_figures(result)
            suffixes = map(iou_suffix, scored.other_ious.ious)
            cells = ", ".join(f"mAP{suffix} {_figure(figures[f'{scored.prefix}map{suffix}'])}" for suffix in suffixes)
            yield f"{scored.name.capitalize()} at other IoU thresholds: {cells}"


def _speed_lines(result: Result) -> Iterator[str]:
    speed, runtime = result.speed, result.runtime
    if speed is None:
        return
    last_stage = "post-process" if result.kind == "classify" else "NMS"
    yield (
        f"Speed: {speed.preprocess_ms:.1f}ms pre-process, {speed.inference_ms:.1f}ms inference, "
        f"{speed.nms_ms:.1f}ms {last_stage} per image at shape {tuple(map(int, speed.shape))}"
    )
    streams = "1 stream" if speed.streams == 1 else f"{speed.streams} streams"
    yield (
        f"Engine: {runtime['engine']}, {runtime['precision']}, {runtime['device']}, {streams}; "
        f"loading {speed.load_ms:.1f}ms per image; {speed.images_per_second:.1f} images/s end to end"
    )


def gate_line(gate: Gate) -> str:
    metric = gate.metric + gate.point
    if math.isnan(gate.value):
        return f"Gate FAILED: {metric} has no value in this run, and must be at least {gate.minimum:.15g}"
    verdict, relation = ("passed", "at least") if gate.passed else ("FAILED", "below")
    rounded = f"{gate.value:.6g}"
    shown = rounded if (float(rounded) >= gate.minimum) == gate.passed else gate.value  # never "0.9, below 0.9"
    return f"Gate {verdict}: {metric} is {shown}, {relation} {gate.minimum:.15g}"
