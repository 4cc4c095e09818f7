"""Every setting of a run, with its default and its help. The commands and the Python functions all read them here."""

from __future__ import annotations

import dataclasses
import math
import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, TypeVar

from yolo_eval.core.errors import InputError
from yolo_eval.core.threads import usable_cores

Kind = Literal["detect", "segment", "classify", "pose", "obb"]

Group = TypeVar("Group")

DEFAULT_WEIGHTS: dict[Kind, str] = {"detect": "yolov5s.pt", "segment": "yolov5s-seg.pt", "classify": "yolov5s-cls.pt"}
MAX_IMAGE_SIZE = 16384
LEAST_TILE = 32
TIMING_TASKS = ("speed", "study")  # any other value of --task names a split
TRUST_CODE_VARIABLE = "YOLO_EVAL_TRUST_CODE"


class Default:
    """Marks a value that the user did not choose, and that another kind of model may therefore replace."""


class DefaultInt(Default, int):
    """An `int` that the user did not choose."""


class DefaultStr(Default, str):
    """A `str` that the user did not choose."""


class DefaultFloat(Default, float):
    """A `float` that the user did not choose."""


# A dataset named coco.yaml turns `save_json` on, but only for a detector. Until the model is known, it has this value.
IMPLIED = DefaultInt(True)
KIND_DEFAULTS: dict[Kind, dict[str, Any]] = {
    "detect": {"save_json": True},
    "segment": {"save_json": False, "project": DefaultStr("runs/val-seg")},
    "classify": {
        "save_json": False,
        "project": DefaultStr("runs/val-cls"),
        "batch_size": DefaultInt(128),
        "imgsz": DefaultInt(224),
    },
    "pose": {"save_json": False},
    "obb": {"save_json": False},
}


def _flag(default: Any, help: str, **argparse_options: Any) -> Any:
    """A setting that is also a flag. `argparse_options` are those of `add_argument`, plus `aliases`.

    `help` starts with a verb and says what the flag is for, because the message that refuses the flag quotes it.
    """
    return field(default=default, metadata={"help": help, **argparse_options})


def _number(default: float | None, help: str, **argparse_options: Any) -> Any:
    as_typed = {"type": int, "metavar": "N"} if isinstance(default, int) else {"type": float, "metavar": "X"}
    return _flag(default, help, **as_typed | argparse_options)


def _several(help: str, metavar: str, type: type = str, default: tuple[Any, ...] = (), **argparse_options: Any) -> Any:
    return _flag(default, help, type=type, nargs="+", metavar=metavar, **argparse_options)


def _choice(choices: str, help: str, default: str | None = None) -> Any:
    return _flag(default, help, choices=choices.split())


@dataclass(frozen=True)
class Settings:
    """What to validate and how. A field that holds a tuple also accepts a list or one value, and a `str` a path."""

    # The flags of YOLOv5's val.py. As there, one that does not apply to a run is ignored.
    data: str | Mapping[str, Any] = _flag(
        DefaultStr("data/coco128.yaml"), "a dataset YAML, an archive, or a folder of images or classes", metavar="PATH"
    )
    weights: tuple[str, ...] = _several(
        "the model; several .pt files form an ensemble", "FILE", default=(DEFAULT_WEIGHTS["detect"],)
    )
    batch_size: int = _number(DefaultInt(32), "put this many images in a batch; classifiers use 128")
    imgsz: int = _number(
        DefaultInt(640), "the image size; classifiers use 224", metavar="PIXELS", aliases=("--img", "--img-size")
    )
    conf_thres: float = _number(DefaultFloat(0.001), "keep the detections above this confidence")
    iou_thres: float = _number(DefaultFloat(0.6), "let NMS suppress boxes that overlap by more than this IoU")
    max_det: int = _number(DefaultInt(300), "keep at most N detections per image; the default rises in dense scenes")
    task: str = _flag("val", "the split to score (train, val, test or another), or speed or study to time the model")
    device: str = _flag("", "cpu, 0, cuda:0, 0,1 or mps (default: the first GPU, else the CPU)")
    workers: int = _number(DefaultInt(8), "load images on at most N cores")
    single_cls: bool = _flag(False, "treat all classes as one")
    augment: bool = _flag(False, "use test-time augmentation")
    verbose: bool = _flag(False, "print a table row for every class")
    save_txt: bool = _flag(False, "write the detections to labels/*.txt")
    save_hybrid: bool = _flag(False, "write the labels and the detections together to labels/*.txt")
    save_conf: bool = _flag(False, "add confidences to the txt files")
    save_json: bool = _flag(False, "write the detections as COCO JSON, and print all COCO figures")
    project: str = _flag(DefaultStr("runs/val"), "choose the folder that holds the run folders", metavar="DIR")
    name: str = _flag("exp", "name the run folder")
    exist_ok: bool = _flag(False, "reuse the run folder instead of numbering a new one")
    half: bool = _flag(False, "use FP16 on a GPU")
    dnn: bool = _flag(False, "run ONNX files with OpenCV DNN")

    # Our own flags start here. One that does not apply to a run is refused: see engine/applicability.py.
    # What is scored.
    annotations: str | None = _flag(
        None, "read the true objects from this COCO, VOC, CVAT, LabelMe or Darknet file or folder", metavar="PATH"
    )
    label_file: str | None = _flag(None, "read a classifier's labels from lines of `name id` or `id`", metavar="FILE")
    protocol: str = _flag(
        DefaultStr("yolov5"),
        "score by the rules of yolov5, yolov5-7.0, ultralytics, ultralytics-8.3 or tpu-mlir (default: the model's own)",
        metavar="NAME",
    )
    count: int = _number(0, "score only the first N images of --data (default: all)")
    classes: tuple[str, ...] = _several("score only these classes of --data, given by name or index", "CLASS")
    match_classes: str | None = _choice("name index", "say how the predicted classes map to those of the dataset")
    class_map: tuple[str, ...] | Mapping[str, Any] = _several(
        "rename, merge or drop classes, as in sofa=couch car,truck=vehicle dog=, or by a YAML", "RULE", action="extend"
    )
    count_difficult: bool = _flag(False, "score the objects that are marked difficult like any other")
    strict: bool = _flag(False, "stop at a bad image or label in --data instead of leaving it out")
    rect: str = _choice(
        "batch image square", "pad a .pt model's images to fit their batch, each alone, or a square", "batch"
    )
    tile: int = _number(
        0,
        "run a larger image in overlapping tiles of this size as well as whole, and merge the boxes",
        metavar="PIXELS",
    )
    mask_resolution: str | None = _choice(
        "proto input", "choose the size at which a segmenter's masks are scored (default: proto; --save-json: input)"
    )
    agnostic_nms: bool = _flag(False, "let NMS suppress boxes of other classes too")
    sigmas: tuple[float, ...] = _several(
        "give each keypoint's spread (default: the YAML's, or COCO's for 17 points)", "X", float
    )
    coco_engine: str = _choice("hotcoco pycocotools", "choose the library that computes the COCO figures", "hotcoco")
    coco_max_det: int = _number(
        DefaultInt(100), "count N detections per image and class in the COCO figures; the default rises in dense scenes"
    )
    study_sizes: tuple[int, ...] = _several(
        "list the image sizes for the command's --task study", "PIXELS", int, tuple(range(256, 1537, 128))
    )

    # What is reported.
    at_conf: float | None = _number(None, "count true and false detections above this confidence")
    at_iou: float | None = _number(None, "count true and false detections at this IoU")
    thresholds: tuple[str, ...] | Mapping[str, float] = _several(
        "give each class its own --at-conf: the thresholds.csv of --want, or rules like person=0.4",
        "RULE",
        action="extend",
    )
    want: tuple[str, ...] = _several(
        "find the confidence that gives precision=0.9, recall=0.8 or false_alarms_per_image=0.1",
        "GOAL",
        action="extend",
    )
    slice_by: tuple[str, ...] = _several(
        "score groups of images too: by folder, a regular expression on the path, or FILE.csv:COLUMN",
        "HOW",
        action="extend",
    )
    eval_ious: tuple[float, ...] = _several("also report mAP at these IoU thresholds", "X", float)
    fail_under: tuple[str, ...] = _several(
        "fail the run, with status 1, below a score such as map50=0.5 or person:recall=0.8", "GATE", action="extend"
    )
    fail_over: tuple[str, ...] = _several(
        "fail the run, with status 1, above a limit such as false_alarms_per_image=0.5", "GATE", action="extend"
    )
    save_objects: bool = _flag(False, "write every detection and label, with its match and error, to objects.csv")
    report: bool = _flag(False, "write report.html and suspects.csv into the run folder")
    plots: bool = _flag(True, "skip the pictures")  # the flag is --no-plots

    # How the model runs.
    engine: str = _flag("auto", "run a file on another library, such as torch, onnxruntime, openvino or opencv")
    precision: str | None = _choice("fp32 fp16 bf16", "choose the arithmetic; fp16 needs a GPU, bf16 a CPU with it")
    providers: tuple[str, ...] = _several("list ONNX Runtime's execution providers, in order of preference", "NAME")
    dnn_backend: str = _flag("default", "choose the backend of --engine opencv, such as cuda or vkcom", metavar="NAME")
    dnn_target: str = _flag("cpu", "choose the target of --engine opencv, such as opencl or cuda_fp16", metavar="NAME")
    trust_code: str | None = _flag(
        None, "run the code that a model file needs, importing a fork from DIR", nargs="?", const="", metavar="DIR"
    )
    one_to_one: bool = _flag(False, "use the head of a YOLOv10 or YOLO26 checkpoint that needs no NMS")

    # How a converted model is fed and read, where its metadata does not say.
    mean: tuple[str, ...] = _several("feed a converted model (pixel - mean) * scale, with pixels in 0-255", "X")
    scale: tuple[str, ...] = _several("scale a converted model's input, as in --mean; 1/255 is a valid number", "X")
    pixel_format: str | None = _choice("rgb bgr gray", "give the channel order of a converted model's input")
    resize: str | None = _choice("letterbox stretch crop", "choose how images are fitted to a converted model's input")
    anchors: tuple[str, ...] = _several(
        "decode a converted model's raw heads with these anchors: a .pt file, yolov5, or pixels like 10,13,16,30", "W,H"
    )
    output_layout: str | None = _choice(
        "rows anchor-free corners end-to-end raw raw-sigmoid yolox detr detr-sigmoid logits probabilities",
        "say what a converted model's outputs hold",
    )
    box_units: str | None = _choice("pixels normalised", "give the units of a converted model's boxes")
    box_format: str | None = _choice("xyxy yxyx cxcywh xywh", "give the order of a converted model's box coordinates")
    crop_fraction: float | None = _number(None, "keep this share of the short side in a converted classifier's crop")
    interpolation: str | None = _choice("linear pil-bilinear pil-bicubic", "choose a converted model's resize filter")

    # Flags of `score` alone, which say how to read saved predictions.
    iou_type: tuple[str, ...] = _several(
        "choose which saved predictions to score, besides boxes (default: all that the truth has too)",
        "{bbox,segm,keypoints,rotated}",
        choices=("bbox", "segm", "keypoints", "rotated"),
    )
    match_images: str | None = _choice("id name", "match saved predictions to images by id, or by file name or stem")
    category_ids: str | None = _choice(
        "annotations index from-1 coco", "say how saved predictions number their classes; index counts from 0"
    )
    columns: str | None = _flag(None, "name the numbers of a saved box, as in class,conf,cx,cy,w,h", metavar="NAMES")

    # Arguments of YOLOv5's segment.val.run(), which has no flags for them.
    overlap: bool = False  # Smaller true masks cover larger ones.
    mask_downsample_ratio: int = DefaultInt(1)  # True masks are drawn this many times smaller than the canvas.

    # The program sets the rest itself.
    root: Path = field(default_factory=Path.cwd)  # Default weights, runs/ and a dataset's relative `path` start here.
    switched_off: tuple[str, ...] = ()  # Switches that the user set to False, which no default may turn on.
    as_yolo_val: bool = False  # The settings were typed as for `yolo val`, whose `classes` filters only the labels.
    stated_task: str | None = None  # The task that the user says the model has, as in `task=pose`.
    timed: bool = False  # The run measures speed, so it warms up and has at most `batch_size` images in flight.
    alone: bool = False  # Only the caller's thread runs the model, so each call gets all the cores.
    keep_logits: bool = False  # A classifier's records keep all its logits, so that a loss can be computed.
    credit_cut_curves: bool = False  # Use YOLOv5's AP even for a model that drops its unconfident detections.
    drop_unused: bool = False  # An option that does not apply is dropped instead of refused, as when replaying a run.

    def __post_init__(self) -> None:
        for setting in dataclasses.fields(self):
            object.__setattr__(self, setting.name, _normalised(setting, getattr(self, setting.name)))
        for name in ("conf_thres", "iou_thres", "at_conf", "at_iou", "eval_ious"):
            self._require(name, 0, 1)
        self._require("crop_fraction", 0.1, 1)
        for name in ("imgsz", "study_sizes"):
            self._require(name, 1, MAX_IMAGE_SIZE)
        for name in ("batch_size", "max_det", "coco_max_det", "mask_downsample_ratio"):
            self._require(name, 1)
        if self.tile and self.save_hybrid:
            raise InputError("--save-hybrid puts the labels through one NMS of the whole image, which --tile has not")
        if self.tile:
            self._require("tile", LEAST_TILE, MAX_IMAGE_SIZE)
        for name in ("workers", "count"):
            self._require(name, 0)

    def _require(self, name: str, low: float, high: float = math.inf) -> None:
        given = getattr(self, name)
        for value in given if isinstance(given, tuple) else (given,):
            if value is not None and not low <= value <= high:
                allowed = f"at least {low}" if high == math.inf else f"between {low} and {high}"
                raise InputError(f"{flag_name(name)} must be {allowed}, not {value}")

    def replace(self, **changes: Any) -> Settings:
        return dataclasses.replace(self, **changes)

    def part(self, group: type[Group]) -> Group:
        """The settings that one part of the program needs, as the small dataclass `group` that names them."""
        names = [each.name for each in dataclasses.fields(group)]  # type: ignore[arg-type]
        return group(**{name: getattr(self, name) for name in names})

    def with_defaults(self, defaults: Mapping[str, Any]) -> Settings:
        """These settings with a task's or a protocol's own defaults wherever the user chose nothing."""
        unchosen = [name for name in defaults if isinstance(getattr(self, name), Default)]
        return self.replace(**{name: defaults[name] for name in unchosen})

    def switched_on(self, switches: Iterable[str]) -> Settings:
        """These settings with `switches` on by default. False is every switch's own default, so it shows no choice."""
        return self.replace(**{name: True for name in switches if name not in self.switched_off})

    def for_kind(self, kind: Kind) -> Settings:
        return self.with_defaults(KIND_DEFAULTS[kind])

    @property
    def split(self) -> str:
        return "val" if self.task in TIMING_TASKS else self.task

    @property
    def saves_predictions(self) -> bool:
        return self.save_txt or self.save_hybrid or self.save_json

    @property
    def worker_cores(self) -> int:
        """YOLOv5's default of 8 workers would starve a fast GPU, so only a number that was given is a limit."""
        return usable_cores() if isinstance(self.workers, Default) else min(self.workers, usable_cores())

    @property
    def rejects_bad_files(self) -> bool:
        """A gate must not pass because the hard images were left out."""
        return self.strict or bool(self.fail_under or self.fail_over)

    @property
    def trusted_code(self) -> Path | None:
        """The folder to import a fork from (the root unless one is named), or None when no code is trusted."""
        source, folder = "--trust-code", self.trust_code
        if folder is None:
            source, folder = TRUST_CODE_VARIABLE, os.environ.get(TRUST_CODE_VARIABLE, "")
            if folder.lower() in ("", "0", "false", "no", "off"):
                return None
            folder = "" if folder.lower() in ("1", "true", "yes", "on") else folder
        if folder and not os.path.isdir(os.path.expanduser(folder)):
            raise InputError(f"{source} must name the folder of the code that trained the model, and {folder} is none")
        return Path(folder).expanduser() if folder else self.root

    @property
    def project_dir(self) -> Path:
        return self.root / self.project if isinstance(self.project, Default) else Path(self.project).expanduser()


FLAGS = {setting.name: setting for setting in dataclasses.fields(Settings) if setting.metadata}
YOLOV5_FLAGS = list(FLAGS)[: list(FLAGS).index("dnn") + 1]
SCORE_FLAGS = list(FLAGS)[list(FLAGS).index("iou_type") :]
VALIDATION_FLAGS = [name for name in FLAGS if name not in SCORE_FLAGS]


def flag_name(setting: str) -> str:
    return "--" + setting.replace("_", "-")


def _normalised(setting: dataclasses.Field[Any], value: Any) -> Any:
    """`value` in the field's own type, for callers who pass paths, lists, NumPy numbers or a `torch.device`."""
    options, flag = setting.metadata, flag_name(setting.name)
    if setting.name == "root":
        return Path(value)
    if setting.name == "switched_off":
        return tuple(value)
    if value is None and setting.default is not None:
        return setting.default
    if setting.name == "trust_code" and isinstance(value, bool):
        return "" if value else None
    if isinstance(value, Mapping) and options.get("metavar") in ("GOAL", "GATE"):
        value = [f"{figure}={number}" for figure, number in value.items()]
    if not options or value is None or isinstance(value, Default | Mapping):
        return value
    convert = bool if isinstance(setting.default, bool) else options.get("type", str)
    holds_several = isinstance(setting.default, tuple)
    given = list(value) if holds_several and isinstance(value, Iterable) and not isinstance(value, str) else [value]
    for each in given:
        if options.get("metavar") in ("GOAL", "GATE", "RULE", "HOW") and not isinstance(each, str | os.PathLike):
            raise InputError(f"{flag} takes text, and not a {type(each).__name__}. Use it to {options['help']}")
    try:
        values = tuple(map(convert, given))
    except (TypeError, ValueError):
        raise InputError(f"{flag} must be of type {convert.__name__}, not {value!r}") from None
    for each in values:
        if each not in options.get("choices", values):
            raise InputError(f"{flag} must be one of {', '.join(options['choices'])}, not {each!r}")
    return (values or setting.default) if holds_several else values[0]
