"""One model on one dataset: open both, deal the batches to the ranks, run the loop, and score on rank 0."""

from __future__ import annotations

import dataclasses
import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass

import cv2
import numpy as np

from yolo_eval.backends.protocol import Backend, ModelInfo, whole_strides
from yolo_eval.core.console import notice, progress
from yolo_eval.core.errors import InputError
from yolo_eval.core.findings import Finding, collecting_findings, record_finding
from yolo_eval.core.heap import release_free_memory
from yolo_eval.core.records import Sample
from yolo_eval.core.result import Prepared, Provenance, Result
from yolo_eval.core.settings import Default, Settings
from yolo_eval.datasets.batches.plans import BatchPlan
from yolo_eval.datasets.coco.truth import CocoTruth
from yolo_eval.datasets.dataset import Dataset
from yolo_eval.datasets.files.images import read_image
from yolo_eval.engine.applicability import for_validation
from yolo_eval.engine.consumers import Collector, Consumer
from yolo_eval.engine.diagnosis.conclusion import concluded
from yolo_eval.engine.early_files import EarlyFiles
from yolo_eval.engine.examine import examine_model, examined_samples
from yolo_eval.engine.loop import run_loop
from yolo_eval.engine.open_model import open_model
from yolo_eval.engine.planned_batches import without_opencv_threads
from yolo_eval.engine.processes import run_on_all_cores
from yolo_eval.engine.ranks import Ranks
from yolo_eval.engine.step import Stepper
from yolo_eval.engine.tiles import batches_of
from yolo_eval.metrics.detection.cut_curves import check_conf_thres
from yolo_eval.metrics.detection.protocols import protocol_named
from yolo_eval.report.decisions.requests import with_requests_checked
from yolo_eval.report.files.output_checks import check_planned_outputs
from yolo_eval.report.files.provenance import now, start_hashing
from yolo_eval.report.files.run_folder import OutputOptions
from yolo_eval.tasks.base import Scorer, Task
from yolo_eval.tasks.registry import task_for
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
    settings: Settings, sizes: Sequence[int], ranks: Ranks, backend: Backend | None = None, will_save: bool = False
) -> list[Result]:
    """A result for each image size (for `settings.imgsz` if there are none) on rank 0, and no result on the others."""
    with collecting_findings() as findings, ExitStack() as stack:
        opened_with = None if backend or settings.timed else settings
        if backend is None:
            opened: list[Backend] = []
            ranks.from_all(lambda: opened.append(stack.enter_context(closing(open_model(settings)))))
            backend = opened[0]
        try:
            results = _validate(settings, sizes, ranks, backend, opened_with, stack, will_save)
        except FloatingPointError as error:
            model = ", ".join(settings.weights)
            raise InputError(f"{model}: {error}, so it has no score; did training diverge?") from None
    of_one_size = {finding for result in results for finding in result.findings}
    return [result.after_findings([each for each in findings if each not in of_one_size]) for result in results]


def _validate(
    settings: Settings,
    sizes: Sequence[int],
    ranks: Ranks,
    backend: Backend,
    opened_with: Settings | None,
    stack: ExitStack,
    will_save: bool,
) -> list[Result]:
    """With `opened_with`, other processes may open the model too."""
    info, task_class, hashing = backend.info, task_for(backend.info), start_hashing(backend.files)
    settings = task_class.with_defaults(for_validation(settings, [info]), info)
    if info.fit.rule == "stretch":  # results.json must say so, or `score` would place the labels as a letterbox does
        settings = settings.replace(resize="stretch")
    if task_class.shapes[0].located:
        check_conf_thres(settings, protocol_named(settings.protocol).usual_conf_thres(task_class.name))
    if settings.stated_task not in (None, task_class.name):
        raise InputError(f"task={settings.stated_task}: {settings.weights[0]} is a model for {task_class.name}")
    if info.task not in (None, task_class.name):
        notice(
            f"The model's metadata names the task {info.task!r}, which is unknown: it is scored as {task_class.name}"
        )
    if sizes and "study_sizes" not in task_class.options:
        raise InputError("--task study plots mAP, which this model does not have; time it with --task speed")
    if len(sizes) > 1 and info.input_size:
        raise InputError(f"{settings.weights[0]} takes only {info.input_size} pixels; time it with --task speed")
    opened: list[tuple[Dataset, CocoTruth | None]] = []  # this stays on rank 0

    def plan() -> list[_Job]:
        dataset, class_map, truth = task_class.open_dataset(settings, info)
        settled = task_class.for_dataset(settings, dataset)
        names = scored_names(dataset.names, settings)
        settled = with_requests_checked(settled, task_class.shapes, names, dataset.samples, dataset.class_targets)
        check_planned_outputs(settled.part(OutputOptions), task_class.shapes, dataset)
        each = [settled.replace(imgsz=_fitted_size(size, info)) for size in sizes or [settings.imgsz]]
        tasks = [task_class(sized, info, class_map) for sized in each]
        opened.append((dataset, truth))
        return [_Job(task, task.plan(dataset)) for task in tasks]

    jobs = ranks.from_leader(plan)
    samples = [sample for batch in jobs[0].plans for sample in batch.samples]
    examined, imgsz = examined_samples(samples), jobs[0].task.settings.imgsz
    ranks.from_all(lambda: examine_model(backend, examined, imgsz))
    weights_hash = hashing.result()

    @functools.cache
    def open_in_fp32() -> Backend:
        exact = _open_examined(settings.replace(half=False, precision="fp32"), examined, imgsz, weights_hash)
        return stack.enter_context(closing(exact))

    steppers = [Stepper(backend, job.task, open_in_fp32) for job in jobs]
    open_again = functools.partial(_open_examined, opened_with, examined, imgsz, weights_hash) if opened_with else None
    if not ranks.leads:
        ranks.from_all(lambda: _run_share(jobs, steppers, ranks, [], open_again))
        return []
    dataset, truth = opened[0]
    truth_hash = start_hashing([truth.ids.annotations] if truth and truth.ids.annotations else [])
    scorers = [job.task.scorer(truth) for job in jobs]
    consumers: list[Consumer] = []
    early = None
    in_order = len(jobs) == ranks.communicator.size == 1  # the records arrive in the order of the plan
    if in_order and will_save:
        names = scored_names(dataset.names, settings)
        early = EarlyFiles(jobs[0].task.settings.part(OutputOptions), samples, names, truth.ids if truth else None)
        consumers.append(lambda step: early.add(step.batch.number, scorers[0].add(step.records)))
    elif in_order:
        consumers.append(lambda step: scorers[0].add(step.records))
    shares, findings, checksums = zip(
        *ranks.from_all(lambda: _run_share(jobs, steppers, ranks, consumers, open_again)), strict=True
    )
    for finding in itertools.chain(*findings):
        record_finding(finding)
    release_free_memory()
    each = zip(jobs, scorers, *shares, strict=True)
    results = [_score(job, scorer, parts, dataset, backend) for job, scorer, *parts in each]
    of_all_ranks = {path: checksum for part in checksums for path, checksum in part.items()}
    origin = Provenance(now(), weights_hash, truth_hash.result(), of_all_ranks)
    prepared = early.finish(results[0].records) if early else Prepared()
    return [dataclasses.replace(result, provenance=origin, prepared=prepared) for result in results]


def _open_examined(settings: Settings, samples: Sequence[Sample], imgsz: int, weights_hash: str | None) -> Backend:
    """The run's model once more. A training may have replaced its file since, and one score must not mix the two."""
    backend = open_model(settings)
    if weights_hash and start_hashing(backend.files).result() != weights_hash:
        backend.close()
        raise InputError(f"{', '.join(settings.weights)} changed during the run: validate a copy of it")
    examine_model(backend, samples, imgsz)
    return backend


def _fitted_size(size: int, info: ModelInfo) -> int:
    fitted = max(info.input_size) if info.input_size else whole_strides(size, info.stride)
    if fitted != size and not isinstance(size, Default):
        reason = f"takes only {info.input_size}" if info.input_size else f"needs a multiple of {info.stride}"
        notice(f"--imgsz {size}: the model {reason}, so {fitted} is used", code="imgsz-changed")
    return fitted


def _run_share(
    jobs: Sequence[_Job],
    steppers: Sequence[Stepper],
    ranks: Ranks,
    consumers: Sequence[Consumer],
    open_again: Callable[[], Backend] | None,
) -> tuple[list[Collector], list[Finding], dict[str, int]]:
    """This rank's batches of each job, what it found on the way, and the checksums of its images."""
    checksums: dict[str, int] = {}
    shares, backend = [ranks.share(job.plans) for job in jobs], steppers[0].backend
    image_count = sum(len(plan.samples) for share in shares for plan in share)
    with progress(image_count, "Validating") as bar, without_opencv_threads(backend), collecting_findings() as findings:
        consumers = [*consumers, lambda step: bar.update(len(step.records) + len(step.batch.skipped))]
        if len(jobs) == 1:
            return [run_on_all_cores(steppers[0], shares[0], consumers, checksums, open_again)], findings, checksums
        collectors = [Collector() for _ in jobs]
        for paths in _groups(shares):
            read = functools.cache(functools.partial(read_image, checksums=checksums))
            for stepper, share, collector in zip(steppers, shares, collectors, strict=True):
                plans = [
                    dataclasses.replace(plan, samples=[sample for sample in plan.samples if sample.path in paths])
                    for plan in share
                ]
                collector.add(run_loop(stepper, batches_of(backend, stepper.task, plans, read), consumers))
    return collectors, findings, checksums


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
        if size >= DECODED_BYTES:
            yield group
            group, size = set(), 0
    if group:
        yield group


def _score(job: _Job, scorer: Scorer, parts: Sequence[Collector], dataset: Dataset, backend: Backend) -> Result:
    settings, info, whole = job.task.settings, backend.info, Collector()
    for part in parts:
        whole.add(part)
    if whole.skipped and (settings.rejects_bad_files or not whole.records):
        raise InputError(f"{len(whole.skipped)} image(s) cannot be scored; the first is {whole.skipped[0].cause}")
    # Ties in confidence fall by position, so every number of ranks must end with the order that one would have.
    by_key = {record.sample.key: record for record in whole.records}
    records = [by_key[sample.key] for plan in job.plans for sample in plan.samples if sample.key in by_key]
    whole.seconds["wall"] = max(each.seconds["wall"] for each in parts)
    largest = max(plan.canvas for plan in job.plans) if info.fit.own_canvas else None
    shape = (int(settings.batch_size), 3, *(info.input_size or largest or (int(settings.imgsz),) * 2))
    runtime = {"engine": info.engine, "device": info.device, "precision": info.precision}
    with collecting_findings() as findings:
        result = scorer.result(records, dataset.names)
    result = dataclasses.replace(
        result.after_findings(findings),
        skipped=[*dataset.skipped, *whole.skipped],
        speed=whole.speed(shape, backend.streams),
        runtime={**runtime, "numpy": np.__version__, "opencv": cv2.__version__, **info.versions},
        relocated=dataset.relocated,
    )
    return concluded(result, backend)
