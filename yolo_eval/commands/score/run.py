"""Saved predictions against the truth: the records that a live run would have made, through the same scoring."""

import dataclasses
from collections.abc import Sequence

from yolo_eval.commands.score.columns import SavedColumns
from yolo_eval.commands.score.formats.reading import read_predictions
from yolo_eval.commands.score.predictions import join_predictions
from yolo_eval.commands.score.records import chosen_imgsz, saved_records, with_previews
from yolo_eval.commands.score.saved_run import following_its_run, refuse_unfinished
from yolo_eval.commands.score.shapes import held_shapes
from yolo_eval.core.console import warn
from yolo_eval.core.errors import InputError
from yolo_eval.core.findings import collecting_findings
from yolo_eval.core.notices import quietly
from yolo_eval.core.result import Provenance, Result, Shape
from yolo_eval.core.settings import Default, DefaultStr, Settings
from yolo_eval.datasets.coco.truth import CocoTruth, coco_truth
from yolo_eval.datasets.dataset import Dataset
from yolo_eval.datasets.files.reading import collector_paused
from yolo_eval.datasets.load import load_annotations, load_dataset
from yolo_eval.datasets.options import DataOptions
from yolo_eval.datasets.source import open_source
from yolo_eval.engine.applicability import refuse_options, with_class_rules
from yolo_eval.engine.diagnosis.conclusion import concluded
from yolo_eval.metrics.detection.coco_inputs import SCORE_DECIMALS, coco_keypoints
from yolo_eval.metrics.detection.cut_curves import check_conf_thres
from yolo_eval.metrics.detection.shapes import BOXES, MASKS, POSES, ROTATED_BOXES
from yolo_eval.report.decisions.requests import with_requests_checked
from yolo_eval.report.files.output_checks import check_planned_outputs, planned_place, refuse_searched_folder
from yolo_eval.report.files.provenance import now, start_hashing
from yolo_eval.report.files.run_folder import LABELS, OutputOptions
from yolo_eval.tasks.coco_scoring import CocoOptions, CocoScorer
from yolo_eval.tasks.dense_scenes import with_caps_for
from yolo_eval.tasks.detection import COCO_OPTIONS
from yolo_eval.tasks.pose import require_as_many_keypoints, with_sigmas
from yolo_eval.tasks.scoring import ObjectScorer, scored_names

_BEYOND_ANY_BOX = 1 << 20  # pixels a side for an image of unknown size; a power of two divides without rounding
_FLOAT32_STEP = 1e-7  # more than lies between two neighbouring scores
# By the values of --iou-type. Rotated boxes take the place of upright ones.
_TASKS = {"bbox": "detect", "segm": "segment", "keypoints": "pose", "rotated": "obb"}
_SHAPES = {"bbox": BOXES, "segm": MASKS, "keypoints": POSES, "rotated": ROTATED_BOXES}
_WORDS = {"segm": "masks", "keypoints": "keypoints", "rotated": "rotated boxes"}


def score_saved(settings: Settings, *, exact_labels: bool = False, as_a_model: bool = False) -> Result:
    """Score the predictions that `settings.weights` names, printing and writing nothing.

    With `exact_labels`, predictions that lie in their run's folder do not take its --imgsz.
    `as_a_model` keeps every score that may have been above --conf-thres before it was rounded for a file.
    """
    with collector_paused(), collecting_findings() as findings:
        check_conf_thres(settings)
        result = _score(settings, exact_labels, as_a_model)
    return concluded(result.after_findings(findings))


def _score(settings: Settings, exact_labels: bool, as_a_model: bool) -> Result:
    refuse_unfinished(settings.weights[0])
    saved = read_predictions(settings.weights[0], settings.iou_type, lambda: _stated_keypoints(settings))
    settings = with_class_rules(following_its_run(saved, settings, exact_labels))
    if "rotated" in held_shapes(saved, settings.iou_type):  # YOLOv5 has no rules for them
        settings = settings.with_defaults({"protocol": DefaultStr("ultralytics")})
    dataset, truth, iou_types = _open_truth(saved, settings)
    truth_hash = start_hashing([truth.ids.annotations] if truth.ids.annotations else [])
    task, shapes = _TASKS[iou_types[-1]], list({_SHAPES[each].name: _SHAPES[each] for each in iou_types}.values())
    coco_types = [shape.iou_type for shape in shapes if shape.iou_type]
    if not coco_types:
        refuse_options(settings, COCO_OPTIONS, "rotated boxes, which have no COCO figures")
    if "keypoints" in iou_types:
        settings = with_sigmas(settings, dataset, assume=False)
        if saved.objects.keypoints is not None:
            require_as_many_keypoints(saved.objects.keypoints.shape[1], len(settings.sigmas))
    else:
        refuse_options(settings, ["sigmas"], "predictions that are scored without keypoints")
    settings = with_caps_for(dataset.samples, settings, coco=bool(coco_types))
    names = scored_names(dataset.names, settings)
    settings = with_requests_checked(settings, shapes, names, dataset.samples, dataset.class_targets)
    _check_outputs(saved, settings, shapes, dataset)
    reading = settings.replace(conf_thres=_below_rounding(settings.conf_thres)) if as_a_model else settings
    samples, counts, objects, cut = join_predictions(saved, dataset, truth.ids, reading, iou_types)
    records = saved_records(samples, counts, objects, settings)
    if settings.plots and dataset.sources:
        records = with_previews(records, dataset.samples, settings)
    # A txt file's COCO figures are those of the JSON that the same run would have saved.
    keys = [sample.key for sample in samples]
    as_saved = None if saved.form == "txt" else dict(zip(keys, objects.split(counts), strict=True))
    coco = CocoScorer(truth, coco_types, settings.part(CocoOptions), as_saved)
    dataset = dataclasses.replace(dataset, reader=None)
    del saved  # scoring reuses the memory of the two files
    result = ObjectScorer(task, shapes, settings, coco, cut).result(records, dataset.names)
    origin = Provenance(now(), coco_truth_sha256=truth_hash.result())
    return dataclasses.replace(result, skipped=dataset.skipped, relocated=dataset.relocated, provenance=origin)


def _below_rounding(conf_thres: float) -> float:
    return max(min(conf_thres, round(conf_thres, SCORE_DECIMALS)) - _FLOAT32_STEP, 0)


def _stated_keypoints(settings: Settings) -> tuple[int, int] | None:
    if isinstance(settings.data, Default):
        return None
    with quietly():  # loading the dataset gives the same notices again
        return open_source(settings.part(DataOptions)).config.keypoint_shape


def _check_outputs(saved: SavedColumns, settings: Settings, shapes: Sequence[Shape], dataset: Dataset) -> None:
    check_planned_outputs(options := settings.part(OutputOptions), shapes, dataset)
    place = planned_place(options)
    if settings.save_txt:
        refuse_searched_folder(place / LABELS if settings.exist_ok else place, [saved.source], "txt files")
    if settings.plots and saved.form == "masks":
        refuse_searched_folder(place, [saved.source], "pictures")


def _open_truth(saved: SavedColumns, settings: Settings) -> tuple[Dataset, CocoTruth, list[str]]:
    """The truth, and what can be scored against it."""
    asked = settings.iou_type
    held = held_shapes(saved, asked)
    further = [iou_type for iou_type in ("segm", "keypoints", "rotated") if iou_type in (asked or held)]
    if len(saved) and (lacking := [iou_type for iou_type in further if iou_type not in held]):
        raise InputError(f"--iou-type {lacking[0]}: {saved.source} holds no {_WORDS[lacking[0]]}")

    def load(shapes: list[str]) -> tuple[Dataset, CocoTruth, list[str]]:
        options, outlines = settings.part(DataOptions), bool({"segm", "rotated"} & set(shapes))
        predicted = coco_keypoints(saved.objects[:0])
        keypoints = None if "keypoints" not in shapes else (17, 3) if predicted is None else (predicted.shape[1], 3)
        if isinstance(settings.data, Default):
            needs_sizes = saved.form != "json" or saved.objects.masks or settings.save_txt or chosen_imgsz(settings)
            unknown_side = 0 if needs_sizes else _BEYOND_ANY_BOX
            dataset = load_annotations(options, outlines=outlines, keypoints=bool(keypoints), unknown_side=unknown_side)
        else:
            dataset = load_dataset(options, outlines=outlines, keypoints=keypoints)
        truth = coco_truth(dataset, masks="segm" in shapes, keypoints=bool(keypoints))
        return dataset, truth, ["bbox", *shapes]

    try:
        return load(further)
    except InputError as error:
        if asked or not further:
            raise
        boxes_alone = load([])  # which raises again if the shapes were not the cause
        warn(f"only boxes are scored: {error}", code="only-boxes")
        return boxes_alone
