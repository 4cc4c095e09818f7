"""What the folder around saved predictions says of the run that wrote them."""

import os
from pathlib import Path

from yolo_eval.commands.score.columns import SavedColumns
from yolo_eval.core.console import notice, warn
from yolo_eval.core.errors import InputError
from yolo_eval.core.inputs import protect, protecting_inputs
from yolo_eval.core.settings import Default, Settings, flag_name
from yolo_eval.datasets.files.json_file import read_json
from yolo_eval.datasets.files.locate import native
from yolo_eval.datasets.files.reading import some
from yolo_eval.report.files.run_folder import LABELS, UNFINISHED, is_unfinished

_FOLLOWED = ("classes", "count", "single_cls", "class_map", "count_difficult")


def refuse_unfinished(given: str) -> None:
    """Refuse an unfinished run, whose missing files would be scored as images without detections."""
    for path in (Path(os.path.abspath(native(given))), Path(os.path.realpath(native(given)))):
        folders = [path, path / LABELS]
        if path.name == LABELS or path.name.endswith("_predictions.json"):
            folders.append(path.parent)
        for folder in filter(is_unfinished, folders):
            raise InputError(
                f"{folder / UNFINISHED}: the run that wrote there did not finish, so its predictions may be incomplete "
                "or an earlier run's; run it again"
            )


def following_its_run(saved: SavedColumns, settings: Settings, exact_labels: bool) -> Settings:
    """Predictions that are still in their run's folder take its --imgsz, protocol and subset, to give its table."""
    file = saved.source.absolute().parent / "results.json"
    try:
        with protecting_inputs(False):  # a file that turns out to say nothing may be replaced
            results = read_json(file)
        run, is_live = results["settings"], bool(results["speed"])
        saved_txt, saved_json = run["save_txt"] or run["save_hybrid"], run["save_json"]
        subset = {name: run[name] for name in _FOLLOWED if run.get(name)}
        is_its_own = saved.source.name in (LABELS, f"{Path(run['weights'][0]).stem}_predictions.json")
        letterboxed = run["resize"] in (None, "letterbox") and not run.get("tile")  # tiles leave the labels in place
    except (InputError, AttributeError, LookupError, TypeError):  # there is no such file, or it is another tool's
        return settings
    if saved.source.name == LABELS and not saved_txt:
        leftover = f"{saved.source} is left from an earlier run: the run that {file} describes saved no txt files"
        if not os.path.samefile(native(settings.weights[0]), saved.source):
            raise InputError(f"{leftover}. To score them all the same, give --predictions {saved.source}")
        warn(leftover, code="earlier-run")
        return settings
    if saved.source.name.endswith("_predictions.json") and is_live and not saved_json:
        warn(
            f"{saved.source} is left from an earlier run: the run that {file} describes saved no JSON",
            code="earlier-run",
        )
        return settings
    if run["save_hybrid"] and saved.form == "txt":
        warn(
            "these files were written by --save-hybrid and hold the labels too, which inflates every score",
            code="hybrid-predictions",
        )
    if is_live:
        protect([file])
        if subset := {name: value for name, value in subset.items() if is_its_own and not getattr(settings, name)}:
            settings = settings.replace(**subset)
            flags = some(map(flag_name, subset))
            notice(f"The run that saved these predictions had {flags}, which applies here too", code="subset-of-run")
    if is_its_own:
        settings = settings.with_defaults({"protocol": str(run.get("protocol", "yolov5"))})
        if saved.objects.keypoints is not None and not settings.sigmas:
            settings = settings.replace(sigmas=run.get("sigmas"))
    if isinstance(settings.imgsz, Default) and is_live and letterboxed and not exact_labels:
        settings = settings.replace(imgsz=run["imgsz"])
        notice(f"Placing the labels as the run that saved these predictions did: --imgsz {settings.imgsz}")
    return settings
