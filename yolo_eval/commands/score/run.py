"""Saved predictions against the truth: the records that a live run would have made, through the same scoring."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence

import numpy as np

from yolo_eval.commands.score.columns import SavedColumns
from yolo_eval.commands.score.options import PredictionOptions
from yolo_eval.commands.score.predictions import join_predictions, read_predictions
from yolo_eval.commands.score.records import saved_records, with_previews
from yolo_eval.commands.score.saved_run import following_its_run, refuse_unfinished
from yolo_eval.core.console import warn
from yolo_eval.core.errors import InputError
from yolo_eval.core.findings import collecting_findings
from yolo_eval.core.records import Floats
from yolo_eval.core.result import Result, Shape
from yolo_eval.core.settings import Default, Settings
from yolo_eval.datasets.coco.truth import CocoTruth, coco_truth
from yolo_eval.datasets.dataset import Dataset
from yolo_eval.datasets.files.reading import collector_paused
from yolo_eval.datasets.load import load_annotations, load_dataset
from yolo_eval.datasets.options import DataOptions
from yolo_eval.engine.applicability import refuse_options
from yolo_eval.engine.diagnosis.conclusion import concluded
from yolo_eval.metrics.detection.coco_ap import PERSON_SIGMAS
from yolo_eval.metrics.detection.cut_curves import check_conf_thres
from yolo_eval.metrics.detection.shapes import BOXES, MASKS
from yolo_eval.report.files.output_checks import check_planned_outputs, planned_place, refuse_searched_folder
from yolo_eval.report.files.run_folder import LABELS
from yolo_eval.report.gates import validate_gates
from yolo_eval.tasks.coco_scoring import CocoScorer
from yolo_eval.tasks.dense_scenes import with_caps_for
from yolo_eval.tasks.scoring import ObjectScorer, scored_names

_BEYOND_ANY_BOX = 1 << 20  # pixels a side for an image of unknown size; a power of two divides without rounding


def score_saved(settings: Settings) -> Result:
    """Score the predictions that `settings.weights` names, printing and writing nothing."""
    with collector_paused(), collecting_findings() as findings:
        check_conf_thres(settings)
        result = _score(settings)
    return concluded(result.after_findings(findings))


def _score(settings: Settings) -> Result:
    refuse_unfinished(settings.weights[0])
    saved = read_predictions(settings.weights[0], settings.iou_type)
    settings = following_its_run(saved, settings)
    dataset, truth, iou_types = _open_truth(saved, settings)
    if "keypoints" not in iou_types:
        refuse_options(settings, ["sigmas"], "predictions that are scored without keypoints")
    settings = with_caps_for(dataset.samples, settings)
    task, shapes = ("segment", (BOXES, MASKS)) if "segm" in iou_types else ("detect", (BOXES,))
    _check_outputs(saved, settings, shapes, dataset)
    validate_gates(settings.fail_under, shapes, scored_names(dataset.names, settings), settings.eval_ious)
    spreads = _keypoint_sigmas(saved, truth, settings.sigmas) if "keypoints" in iou_types else PERSON_SIGMAS

    options = settings.part(PredictionOptions)
    samples, counts, objects, cut = join_predictions(saved, dataset, truth.ids, options, iou_types)
    records = saved_records(samples, counts, objects, _chosen_imgsz(settings))
    if settings.plots and dataset.sources:
        records = with_previews(records, dataset.samples, settings)
    # A txt file's COCO figures are those of the JSON that the same run would have saved.
    keys = [sample.key for sample in samples]
    as_saved = None if saved.form == "txt" else dict(zip(keys, objects.split(counts), strict=True))
    coco = CocoScorer(truth, iou_types, settings, as_saved, spreads)
    dataset = dataclasses.replace(dataset, reader=None)
    del saved  # scoring reuses the memory of the two files
    result = ObjectScorer(task, shapes, settings, coco, cut).result(records, dataset.names)
    return dataclasses.replace(result, skipped=dataset.skipped, relocated=dataset.relocated)


def _chosen_imgsz(settings: Settings) -> int | None:
    return None if isinstance(settings.imgsz, Default) else settings.imgsz


def _check_outputs(saved: SavedColumns, settings: Settings, shapes: Sequence[Shape], dataset: Dataset) -> None:
    check_planned_outputs(settings, shapes, dataset)
    place = planned_place(settings)
    if settings.save_txt:
        refuse_searched_folder(place / LABELS if settings.exist_ok else place, [saved.source], "txt files")
    if settings.plots and saved.form not in ("txt", "json"):  # a folder of mask images
        refuse_searched_folder(place, [saved.source], "pictures")


def _open_truth(saved: SavedColumns, settings: Settings) -> tuple[Dataset, CocoTruth, list[str]]:
    """The truth, and what can be scored against it."""
    asked = settings.iou_type
    held = [name for name, column in (("segm", "masks"), ("keypoints", "keypoints")) if column in saved.objects.columns]
    further = [iou_type for iou_type in ("segm", "keypoints") if iou_type in (asked or held)]
    if len(saved) and (lacking := [iou_type for iou_type in further if iou_type not in held]):
        raise InputError(f"--iou-type {lacking[0]}: {saved.source} holds no {lacking[0].replace('segm', 'masks')}")

    def load(shapes: list[str]) -> tuple[Dataset, CocoTruth, list[str]]:
        masks = "segm" in shapes
        if isinstance(settings.data, Default):
            needs_sizes = saved.form != "json" or saved.objects.masks or settings.save_txt or _chosen_imgsz(settings)
            dataset = load_annotations(
                settings.part(DataOptions), outlines=masks, unknown_side=0 if needs_sizes else _BEYOND_ANY_BOX
            )
        else:
            dataset = load_dataset(settings.part(DataOptions), outlines=masks)
        return (
            dataset,
            coco_truth(dataset, settings.part(DataOptions), masks=masks, keypoints="keypoints" in shapes),
            ["bbox", *shapes],
        )

    try:
        return load(further)
    except InputError as error:
        if asked or not further:
            raise
        boxes_alone = load([])  # which raises again if the shapes were not the cause
        warn(f"only boxes are scored: {error}", code="only-boxes")
        return boxes_alone


def _keypoint_sigmas(saved: SavedColumns, truth: CocoTruth, given: Sequence[float]) -> Floats:
    sigmas = np.array(given) if given else PERSON_SIGMAS
    if not (np.isfinite(sigmas) & (sigmas > 0)).all():
        raise InputError("--sigmas must be positive numbers")
    sides = [saved.objects, *truth.instances.values()]
    counts = {side.keypoints.shape[1] for side in sides if side.keypoints is not None and len(side)}
    if len(counts) > 1:
        raise InputError(f"the predictions and the truth must all have as many keypoints, not {sorted(counts)}")
    if counts - {len(sigmas)}:
        known = f"--sigmas has {len(sigmas)}" if given else f"COCO's sigmas are for a person's {len(sigmas)}"
        raise InputError(f"objects have {counts.pop()} keypoints, and {known}: give --sigmas with one for each")
    return sigmas
