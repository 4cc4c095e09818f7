"""Images with more objects than the usual caps on detections allow for."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from yolo_eval.core.console import notice, warn
from yolo_eval.core.records import ImageRecord, Sample
from yolo_eval.core.settings import Default, Settings, flag_name
from yolo_eval.metrics.detection.coco_ap import DETECTIONS_PER_LABEL

DENSE_ABOVE = 100  # labels in one image
_ROUND_LIMIT = 50


def with_caps_for(samples: Sequence[Sample], settings: Settings) -> Settings:
    """`settings`, with each cap that the user did not give raised to suit the densest image."""
    most = max(len(sample.labels) for sample in samples)
    usual = {name: cap for name in ("max_det", "coco_max_det") if isinstance(cap := getattr(settings, name), Default)}
    if most <= DENSE_ABOVE or not usual:
        return settings
    raised = DETECTIONS_PER_LABEL * most
    flags, restoring = (
        " and ".join(map(flag_name, usual)),
        " ".join(f"{flag_name(n)} {cap}" for n, cap in usual.items()),
    )
    notice(
        f"An image has {most} labels: raised {flags} to {raised}. `{restoring}` keeps the usual.", code="dense-scenes"
    )
    return settings.replace(**dict.fromkeys(usual, raised))


def warn_of_cap(records: Sequence[ImageRecord], max_det: int) -> None:
    """Where a cap costs recall all the same: one that the user gave, or one inside the model or the saved file."""
    found, labelled = np.array([(len(record.detections), len(record.labels)) for record in records]).T
    cap = int(found.max())
    full = found == cap
    is_cap = cap == max_det or (cap > 0 and (cap % _ROUND_LIMIT == 0 or (full.all() and len(full) > 2)))
    most = int(labelled[full].max())
    if is_cap and (most > cap or (most > DENSE_ABOVE and DETECTIONS_PER_LABEL * most > cap)):
        cure = "raise --max-det" if cap == max_det else "raise the limit in the model, or in the run that saved them,"
        seen = f"an image has {most} labels but only {cap} detections, which caps recall"
        warn(f"{seen}: {cure} to {DETECTIONS_PER_LABEL * most}", code="capped-detections")
