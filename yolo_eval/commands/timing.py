"""What every rank of a run does: validate once, or `--task speed` or `--task study`."""

from pathlib import Path

from yolo_eval.core.console import notice
from yolo_eval.core.result import Result
from yolo_eval.core.settings import Settings
from yolo_eval.engine.publish import publish, run_once
from yolo_eval.engine.ranks import Ranks
from yolo_eval.engine.validation import validate_sizes
from yolo_eval.report.files.run_folder import OutputOptions, create_run_folder
from yolo_eval.report.files.study import save_study
from yolo_eval.yolov5.tuples import as_tuple


def run_speed(settings: Settings, ranks: Ranks) -> list[Result]:
    """Each weights file at the thresholds of a deployment."""
    timed = settings.replace(timed=True, conf_thres=0.25, iou_thres=0.45, save_json=False, plots=False, half=True)
    timed = timed.replace(credit_cut_curves=True, switched_off=[*settings.switched_off, "save_json"])
    return [result for weights in settings.weights for result in run_once(timed.replace(weights=weights), ranks)]


def run_study(settings: Settings, ranks: Ranks) -> list[Result]:
    """Each weights file at each of `study_sizes`. A file gets one run folder, with a folder inside for each size."""
    published = []
    rows: dict[str, list[list[float]]] = {}
    for weights in settings.weights:
        timed = settings.replace(weights=weights, timed=True, plots=False)
        results = validate_sizes(timed, settings.study_sizes, ranks)
        if not ranks.leads:
            continue
        folder = create_run_folder(results[0].settings.part(OutputOptions))
        for result in results:
            notice(f"\n{weights} at --imgsz {result.settings.imgsz}")
            published.append(publish(result, folder / str(result.settings.imgsz)))
        sizes = [result.settings.imgsz for result in results]
        stem = Path(weights).stem
        if stem in rows:  # two trainings' best.pt
            stem += f"-{len(rows) + 1}"
        rows[stem] = [_row(result) for result in results]
    if ranks.leads:
        save_study(rows, sizes, Path(str(settings.data)).stem, Path.cwd())
    return published


def _row(result: Result) -> list[float]:
    scores, _, times = as_tuple(result)
    return [*scores, *times]
