"""The last step of every run: its findings, slices, thresholds and gates."""

from __future__ import annotations

import dataclasses

from yolo_eval.backends.protocol import Backend
from yolo_eval.core.findings import Finding
from yolo_eval.core.result import Result
from yolo_eval.report import symptoms
from yolo_eval.report.decisions.slices import score_slices
from yolo_eval.report.decisions.thresholds import find_thresholds, unmet_goal
from yolo_eval.report.gates import check_gates
from yolo_eval.report.table import skipped_lines


def concluded(result: Result, backend: Backend | None = None, *, training: bool = False) -> Result:
    """`result` with its findings and gates. With the `backend` that made it, a symptom is traced to its cause."""
    causes = [*symptoms.scores_above_one(result), *symptoms.empty_boxes(result), *symptoms.permuted_classes(result)]
    if not training:  # the first epochs of a sound training show these
        if all(finding.code != "no-confidences" for finding in result.findings):
            causes += symptoms.collapsed_scores(result)
        causes += symptoms.uncovered_images(result)
        near_zero = list(symptoms.near_zero_score(result))
        if backend and (causes or near_zero or symptoms.lacks_low_scores(result, backend.info)):
            from yolo_eval.engine.diagnosis.faults import find_faults

            faults = find_faults(backend, result, experiments=bool(near_zero))
            causes = [*faults, *(cause for cause in causes if cause.code not in {fault.code for fault in faults})]
        causes = causes or near_zero
    findings = [Finding("skipped-images", line, shown=True) for line in list(skipped_lines(result))[:1]]
    findings += [
        *(each for each in result.findings if not (training and each.code == "limited-lists")),
        *(Finding(cause.code, f"{cause.evidence} {cause.remedy}") for cause in causes),
    ]
    result = dataclasses.replace(result, slices=score_slices(result), thresholds=find_thresholds(result))
    return dataclasses.replace(result, findings=[*findings, *unmet_goal(result)], gates=check_gates(result))
