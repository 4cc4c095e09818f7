"""One model on one dataset: open both, deal the batches to the ranks, run the loop, and score on rank 0."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass

import cv2
import numpy as np

from yolo_eval.backends.protocol import Backend, ModelInfo, whole_strides
from yolo_eval.core.console import notice, progress, warn
from yolo_eval.core.errors import InputError
from yolo_eval.core.findings import collecting_findings
from yolo_eval.core.records import Ints
from yolo_eval.core.result import Result
from yolo_eval.core.settings import Default, Settings
from yolo_eval.datasets.batches.plans import BatchPlan
from yolo_eval.datasets.coco.truth import CocoTruth
from yolo_eval.datasets.dataset import Dataset
from yolo_eval.datasets.files.images import read_image
from yolo_eval.engine.diagnosis.conclusion import concluded
from yolo_eval.engine.examine import examine_model
from yolo_eval.engine.loop import run_loop
from yolo_eval.engine.open_model import open_model
from yolo_eval.engine.ranks import Ranks
from yolo_eval.engine.step import Work
from yolo_eval.metrics.detection.cut_curves import warn_of_conf_thres
from yolo_eval.report.files.output_checks import check_planned_outputs
from yolo_eval.report.gates import validate_gates
from yolo_eval.report.plots.mosaics import PREVIEW_BATCHES, PREVIEW_IMAGES
from yolo_eval.tasks.base import Task, task_class
from yolo_eval.tasks.dense_scenes import with_caps_for
from yolo_eval.tasks.scoring import scored_names

DECODED_BYTES = 1 << 29  # of images kept while several sizes take their turn


@dataclass(frozen=True)
class _Job:
    """One size's work, as rank 0 planned it."""

    task: Task
    plans: Sequence[BatchPlan]


def validate(settings: Settings, backend: Backend | None = None) -> Result:
    """Score `settings.weights`, or `backend` if one is given, printing and writing nothing."""
    return validate_sizes(settings, (), Ranks(), backend)[0]


def validate_sizes(
    settings: Settings, sizes: Sequence[int], ranks: Ranks, backend: Backend | None = None
) -> list[Result]:
    """A result for each image size (for `settings.imgsz` if there are none) on rank 0, and no result on the others."""
    with collecting_findings() as findings:
        warn_of_conf_thres(settings)
        results = _in_finite_precision(settings, sizes, ranks, backend)
    of_one_size = {finding for result in results for finding in result.findings}
    return [result.after_findings([each for each in findings if each not in of_one_size]) for result in results]


def _in_finite_precision(
    settings: Settings, sizes: Sequence[int], ranks: Ranks, backend: Backend | None
) -> list[Result]:
    try:
        if backend is not None:
            return _validate(settings, sizes, ranks, backend)
        with closing(_open_everywhere(settings, ranks)) as opened:
            try:
                return _validate(settings, sizes, ranks, opened)
            except FloatingPointError:
                if opened.info.precision not in ("fp16", "bf16"):
                    raise
        warn(f"{opened.info.precision.upper()} overflowed to NaN or infinity: running again in FP32", code="overflow")
        settings = settings.replace(half=False, precision="fp32")
        with closing(_open_everywhere(settings, ranks)) as opened:
            return _validate(settings, sizes, ranks, opened)
    except FloatingPointError as error:
        raise InputError(f"{', '.join(settings.weights)}: {error}, so it has no score; did training diverge?") from None


def _open_everywhere(settings: Settings, ranks: Ranks) -> Backend:
    opened: list[Backend] = []
    ranks.from_all(lambda: opened.append(open_model(settings)))
    return opened[0]


def _validate(settings: Settings, sizes: Sequence[int], ranks: Ranks, backend: Backend) -> list[Result]:
    info = backend.info
    settings = settings.for_kind(info.kind)
    if sizes and info.kind == "classify":
        raise InputError("--task study plots mAP, which a classifier does not have; time it with --task speed")
    if len(sizes) > 1 and info.input_size:
        raise InputError(f"{settings.weights[0]} takes only {info.input_size} pixels; time it with --task speed")
    opened: list[tuple[Dataset, Ints, CocoTruth | None]] = []

    def plan() -> list[_Job]:
        opened.append(task_class(info.kind).open_dataset(settings, info))
        dataset, class_map, _ = opened[0]
        check_planned_outputs(settings, info.kind, dataset)
        validate_gates(settings.fail_under, info.kind, scored_names(dataset.names, settings), settings.eval_ious)
        capped = with_caps_for(dataset.samples, settings)
        each = [capped.replace(imgsz=_fitted_size(size, info)) for size in sizes or [settings.imgsz]]
        tasks = [task_class(info.kind)(sized, info, class_map) for sized in each]
        return [_Job(task, task.plan(dataset)) for task in tasks]

    jobs = ranks.from_leader(plan)
    samples = [sample for batch in jobs[0].plans for sample in batch.samples]
    ranks.from_all(lambda: examine_model(backend, samples, jobs[0].task.settings.imgsz))
    shares = ranks.from_all(lambda: _run_share(jobs, backend, ranks))
    if not ranks.leads:
        return []
    dataset, _, truth = opened[0]
    return [_score(job, works, dataset, truth, backend) for job, *works in zip(jobs, *shares, strict=True)]


def _fitted_size(size: int, info: ModelInfo) -> int:
    fitted = max(info.input_size) if info.input_size else whole_strides(size, info.stride)
    if fitted != size and not isinstance(size, Default):
        reason = f"takes only {info.input_size}" if info.input_size else f"needs a multiple of {info.stride}"
        notice(f"--imgsz {size}: the model {reason}, so {fitted} is used", code="imgsz-changed")
    return fitted


def _run_share(jobs: Sequence[_Job], backend: Backend, ranks: Ranks) -> list[Work]:
    """This rank's batches of each job."""
    shares = [ranks.share(job.plans) for job in jobs]
    works = [Work() for _ in jobs]
    with progress(sum(len(plan.samples) for share in shares for plan in share), "Validating") as bar:
        for paths in _groups(shares):
            read = functools.cache(read_image) if len(jobs) > 1 else read_image
            for job, share, work in zip(jobs, shares, works, strict=True):
                plans = [
                    dataclasses.replace(plan, samples=[sample for sample in plan.samples if sample.path in paths])
                    for plan in share
                ]
                work.add(run_loop(backend, job.task, plans, _previews(job), bar.update, read))
    return works


def _groups(shares: Sequence[Sequence[BatchPlan]]) -> Iterator[set[str]]:
    """Images that are decoded once and then run at every size: whole batches, up to a limit on memory."""
    seen: set[str] = set()
    group: set[str] = set()
    size = 0
    for plan in (plan for share in shares for plan in share):
        fresh = [sample for sample in plan.samples if sample.path not in seen]
        seen.update(sample.path for sample in fresh)
        group.update(sample.path for sample in fresh)
        size += sum(3 * sample.height * sample.width for sample in fresh)
        if len(shares) > 1 and size >= DECODED_BYTES:
            yield group
            group, size = set(), 0
    if group:
        yield group


def _previews(job: _Job) -> dict[str, int]:
    shown = job.plans[:PREVIEW_BATCHES] if job.task.settings.plots else ()
    return {sample.key: plan.number for plan in shown for sample in plan.samples[:PREVIEW_IMAGES]}


def _score(job: _Job, works: Sequence[Work], dataset: Dataset, truth: CocoTruth | None, backend: Backend) -> Result:
    settings, info, work = job.task.settings, backend.info, Work.total(works)
    if work.skipped and (settings.rejects_bad_files or not work.records):
        raise InputError(f"{len(work.skipped)} image(s) cannot be scored; the first is {work.skipped[0].cause}")
    # Ties in confidence fall by position, so every number of ranks must end with the order that one would have.
    by_key = {record.sample.key: record for record in work.records}
    records = [by_key[sample.key] for plan in job.plans for sample in plan.samples if sample.key in by_key]
    work.seconds["wall"] = max(each.seconds["wall"] for each in works)
    shape = (int(settings.batch_size), 3, *(info.input_size or (int(settings.imgsz),) * 2))
    runtime = {"engine": info.engine, "device": info.device, "precision": info.precision}
    with collecting_findings() as findings:
        result = job.task.score(records, dataset.names, truth)
    result = dataclasses.replace(
        result.after_findings(findings),
        skipped=[*dataset.skipped, *work.skipped],
        speed=work.speed(shape, backend.streams),
        runtime={**runtime, "numpy": np.__version__, "opencv": cv2.__version__, **info.versions},
        relocated=dataset.relocated,
    )
    return concluded(result, backend)
