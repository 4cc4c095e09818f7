"""The settings that decide how saved predictions are read."""

from dataclasses import dataclass


@dataclass(frozen=True)
class PredictionOptions:
    """Made by `settings.part(PredictionOptions)`. Each field means what it does in `Settings`."""

    match_images: str | None
    match_classes: str | None
    category_ids: str | None
    columns: str | None
    box_units: str | None
    single_cls: bool
    count: int
    conf_thres: float
    max_det: int
    at_conf: float | None
