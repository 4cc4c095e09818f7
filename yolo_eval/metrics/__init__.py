"""Metrics for vision models, on any framework's arrays and any number of ranks. See docs/metrics.md."""

from importlib import import_module
from typing import Any

# A module is imported when one of its names is first used, which keeps start-up short.
_MODULES = {
    "classification.accuracy": ("Accuracy",),
    "array_metric": ("ArrayMetric",),
    "classification.average_precision": ("AveragePrecision",),
    "base": ("Metric",),
    "classification.counts": ("ClassConfusion", "MultiLabelPrecisionRecallF1", "PrecisionRecallF1"),
    "detection.coco_ap": ("CocoAP",),
    "detection.counts": ("DetectionConfusion", "DetectionCounts"),
    "distributed": ("Communicator", "MpiCommunicator", "SingleProcess", "TorchCommunicator"),
    "image_quality": ("MAE", "MSE", "PSNR", "SSIM"),
    "detection.inputs": ("claim_images",),
    "points": ("NME", "PCK", "EndPointError", "KeypointAUC", "PCKh"),
    "detection.proposal_recall": ("ProposalRecall",),
    "semantic": ("MeanIoU",),
    "state": ("Count", "Sum", "Values"),
    "detection.voc_ap": ("RotatedAP", "VocAP"),
    "detection.yolo_ap": ("YOLO_IOUS", "YoloAP", "ap_per_class"),
}
_HOMES = {name: module for module, names in _MODULES.items() for name in names}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
