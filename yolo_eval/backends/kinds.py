"""What depends on a model's kind: whether its outputs are rows of boxes, rows with mask prototypes, or class scores."""

from dataclasses import dataclass

from yolo_eval.core.settings import Kind

# YOLOv5's classifiers take (pixel - mean) * scale, with ImageNet's statistics.
IMAGENET_MEAN = (0.485 * 255, 0.456 * 255, 0.406 * 255)
IMAGENET_SCALE = (1 / (0.229 * 255), 1 / (0.224 * 255), 1 / (0.225 * 255))


@dataclass(frozen=True)
class Traits:
    """YOLOv5's conventions for one kind of model."""

    has_boxes: bool = True  # otherwise its outputs are class scores for the whole image
    has_prototypes: bool = False  # a feature map follows its rows, from which their masks are made
    resize_rules: tuple[str, ...] = ("letterbox", "stretch")  # those that are allowed; the first is the default
    imagenet_input: bool = False  # its input is normalised with ImageNet's statistics, and not just divided by 255
    mergeable: bool = False  # rows from several passes or models can go into one NMS, for --augment and ensembles
    cpu_pixels_per_call: int = 0  # small images are grouped up to this size, because one would not pay for its call


KINDS: dict[Kind, Traits] = {
    "detect": Traits(mergeable=True),
    "segment": Traits(has_prototypes=True),
    "pose": Traits(),
    "obb": Traits(),
    "classify": Traits(
        has_boxes=False,
        resize_rules=("crop", "letterbox", "stretch"),
        imagenet_input=True,
        cpu_pixels_per_call=250_000,
    ),
}
