"""Ultralytics' family, from YOLOv5u and YOLOv8 on, whose heads have a branch for each part of a row."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from yolo_eval.core.class_names import MAX_CLASSES
from yolo_eval.core.records import Floats
from yolo_eval.core.settings import Kind
from yolo_eval.network.families.builder import Builder
from yolo_eval.network.families.family import Family, Outputs
from yolo_eval.network.families.layers import convolution
from yolo_eval.network.families.ultralytics_blocks import BLOCKS, JUNCTIONS, prototypes
from yolo_eval.network.graph import AnchorFree, Conventions
from yolo_eval.network.modules import Module
from yolo_eval.ops.anchor_free import Angle, Keypoints

MAX_KEYPOINTS = 10_000
MAX_TRAINING_SIDE = 2**16
MAX_PATH_LENGTH = 4096
_ONE_TO_ONE = "one2one_"
_CACHES = ("stride", "anchors", "strides", "shape")
_FOR_TRAINING = ("flow_model", "cv4_sigma", f"{_ONE_TO_ONE}cv4_sigma")


class _Head(NamedTuple):
    kind: Kind
    extras: tuple[str, ...] = ()  # the parts of its third branch
    meaning: Callable[[Module], Keypoints | Angle | None] = lambda head: None
    has_prototypes: bool = False


def _keypoint_shape(head: Module) -> tuple[int, int]:
    points, values = head.integers("kpt_shape", 2, most=MAX_KEYPOINTS)
    if values not in (2, 3):
        head.refuse("whose keypoints have neither 2 nor 3 values")
    return points, values


_HEADS = {
    **dict.fromkeys(("Detect", "v10Detect"), _Head("detect")),
    **dict.fromkeys(("Segment", "Segment26"), _Head("segment", ("cv4",), has_prototypes=True)),
    "Pose": _Head("pose", ("cv4",), lambda head: Keypoints(_keypoint_shape(head), gain=2, origin=0)),
    "Pose26": _Head("pose", ("cv4", "cv4_kpts"), lambda head: Keypoints(_keypoint_shape(head), gain=1, origin=0.5)),
    "OBB": _Head("obb", ("cv4",), lambda head: Angle(is_logit=True)),
    "OBB26": _Head("obb", ("cv4",), lambda head: Angle(is_logit=False)),
}


def _run_head(builder: Builder, head: Module, sources: Sequence[str], one_to_one: bool) -> Outputs:
    kind, extra_parts, meaning_of, has_prototypes = _HEADS[head.block]
    has_one_to_one = f"{_ONE_TO_ONE}cv2" in head
    one_to_one = has_one_to_one and (one_to_one or "cv2" not in head)  # fusing may have removed the others
    used, unused = (_ONE_TO_ONE, "") if one_to_one else ("", _ONE_TO_ONE)
    branches = [("cv3",), ("cv2",), *([extra_parts] if extra_parts else [])]
    keys = [key for branch in branches for key in branch]
    head.disregard(*_CACHES, *_FOR_TRAINING, *(unused + key for key in keys))
    strides, parts = head.strides(), {key: list(head[used + key]) for key in keys}
    if {len(strides), *map(len, parts.values())} != {len(sources)}:
        head.refuse("without a stride and its branches for each input")

    tensors = [
        builder.run(source, *(parts[key][level] for key in branch))
        for level, source in enumerate(sources)
        for branch in branches
    ]
    masks = [prototypes(builder, head["proto"], sources)] if has_prototypes else []
    coefficients = sum(builder.shape(name)[0] for name in masks)
    class_count, bins, meaning = head.integer("nc", MAX_CLASSES), _bins(head), meaning_of(head)
    extras = meaning.columns if meaning else coefficients
    widths = [class_count, 4 if bins is None else 4 * len(bins), extras][: len(branches)]
    for name, width in zip(tensors, widths * len(sources), strict=True):
        if (found := builder.shape(name)[0]) != width:
            head.refuse(f"whose layer {name} gives {found} channels where {width} belong")
    augments = head.block == "Detect" and not one_to_one
    decoding = AnchorFree(tuple(strides), bins, extras, meaning, one_to_one, has_one_to_one, augments)
    return Outputs(kind, tensors + masks, class_count, coefficients=coefficients, anchor_free=decoding)


def _bins(head: Module) -> Floats | None:
    """Read the distances that DFL averages. They are 0, 1, 2 and so on, unless a training forgot to freeze them."""
    dfl = head["dfl"]
    if dfl.block == "nn.Identity":
        return None
    if dfl.block != "DFL" or dfl["conv"].block != "nn.Conv2d":
        dfl.refuse()
    conv = convolution(dfl["conv"])
    if not conv.is_pointwise or len(conv.weight) != 1 or conv.bias is not None:
        dfl.refuse("that is not a weighted sum")
    return conv.weight.ravel()


def _trained_with(saved: Any) -> dict[str, Any]:
    """The training's settings that become a validation's defaults. One that is absent or malformed is left out."""
    stored = saved.get("train_args") if isinstance(saved, dict) else None
    if not isinstance(stored, dict):
        return {}
    sides: Any = stored["imgsz"] if isinstance(stored.get("imgsz"), list | tuple) else [stored.get("imgsz")]
    found: dict[str, Any] = {}
    if sides and all(type(side) is int and 0 < side <= MAX_TRAINING_SIDE for side in sides):
        found["imgsz"] = max(sides)
    if isinstance(data := stored.get("data"), str) and 0 < len(data) <= MAX_PATH_LENGTH and data.isprintable():
        found["data"] = data
    if isinstance(stored.get("single_cls"), bool):
        found["single_cls"] = stored["single_cls"]
    return found


ULTRALYTICS = Family(
    conventions=Conventions(
        "ultralytics", remembers_size=True, imagenet_input=False, interpolation="pil-bilinear", gives_probabilities=True
    ),
    roots=[
        f"{task}Model" for task in ("Detection", "YOLOv10Detection", "Segmentation", "Pose", "OBB", "Classification")
    ],
    heads=_HEADS,
    blocks=BLOCKS,
    run_head=_run_head,
    has_forks=False,
    advice="Pass its ONNX export if its outputs are the usual ones, or give `yolo-eval score` its saved predictions.",
    junctions=JUNCTIONS,
    trained_with=_trained_with,
)
