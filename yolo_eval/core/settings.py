"""Every setting of a run, with its default and its help. The parser and `run()` both read them from here."""

from __future__ import annotations

import dataclasses
import math
import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, TypeVar

from yolo_eval.core.errors import InputError

Kind = Literal["detect", "segment", "classify"]

Group = TypeVar("Group")

DEFAULT_WEIGHTS: dict[Kind, str] = {"detect": "yolov5s.pt", "segment": "yolov5s-seg.pt", "classify": "yolov5s-cls.pt"}
MAX_IMAGE_SIZE = 16384
TRUST_CODE_VARIABLE = "YOLO_EVAL_TRUST_CODE"


class Default:
    """Marks a value that the user did not choose, and that another kind of model may therefore replace."""


class DefaultInt(Default, int):
    """An `int` that the user did not choose."""


class DefaultStr(Default, str):
    """A `str` that the user did not choose."""


class DefaultFloat(Default, float):
    """A `float` that the user did not choose."""


IMPLIED = DefaultInt(True)  # `save_json` where only the name coco.yaml asks for it, which holds for detectors alone
KIND_DEFAULTS: dict[Kind, dict[str, Any]] = {
    "detect": {"save_json": True},
    "segment": {"save_json": False, "project": DefaultStr("runs/val-seg")},
    "classify": {
        "save_json": False,
        "project": DefaultStr("runs/val-cls"),
        "batch_size": DefaultInt(128),
        "imgsz": DefaultInt(224),
    },
}


def _flag(default: Any, help: str, **argparse_options: Any) -> Any:
    """A setting that is also a flag. `argparse_options` are `add_argument`'s, plus `aliases`."""
    return field(default=default, metadata={"help": help, **argparse_options})


def _several(help: str, type: type, metavar: str, default: tuple[Any, ...] = ()) -> Any:
    return _flag(default, help, type=type, nargs="+", metavar=metavar)


@dataclass(frozen=True)
class Settings:
    """What to validate and how. Lists, single values and paths are accepted where a field holds a tuple or a `str`."""

    # YOLOv5's flags.
    data: str | Mapping[str, Any] = _flag(
        DefaultStr("data/coco128.yaml"), "dataset YAML, archive, or folder of images or classes", metavar="PATH"
    )
    weights: tuple[str, ...] = _several(
        "model; several .pt files form an ensemble", str, "FILE", (DEFAULT_WEIGHTS["detect"],)
    )
    batch_size: int = _flag(DefaultInt(32), "images that share a canvas (classifiers: 128)", type=int, metavar="N")
    imgsz: int = _flag(
        DefaultInt(640), "image size (classifiers: 224)", type=int, metavar="PIXELS", aliases=("--img", "--img-size")
    )
    conf_thres: float = _flag(DefaultFloat(0.001), "lowest confidence kept", type=float, metavar="X")
    iou_thres: float = _flag(DefaultFloat(0.6), "IoU above which NMS suppresses", type=float, metavar="X")
    max_det: int = _flag(DefaultInt(300), "most detections per image; rises in dense scenes", type=int, metavar="N")
    task: str = _flag("val", "a split, or a timing task", choices=("train", "val", "test", "speed", "study"))
    device: str = _flag("", "cpu, 0, cuda:0, 0,1 or mps (default: the first GPU, else the CPU)")
    workers: int = _flag(DefaultInt(8), "most threads that load images", type=int, metavar="N")
    single_cls: bool = _flag(False, "treat all classes as one")
    augment: bool = _flag(False, "test-time augmentation")
    verbose: bool = _flag(False, "a table row for every class")
    save_txt: bool = _flag(False, "write detections to labels/*.txt")
    save_hybrid: bool = _flag(False, "write labels and detections together to labels/*.txt")
    save_conf: bool = _flag(False, "add confidences to the txt files")
    save_json: bool = _flag(False, "write detections as COCO JSON and print all COCO figures")
    project: str = _flag(DefaultStr("runs/val"), "folder that holds the run folders", metavar="DIR")
    name: str = _flag("exp", "name of the run folder")
    exist_ok: bool = _flag(False, "reuse the run folder instead of numbering a new one")
    half: bool = _flag(False, "FP16 on a GPU")
    dnn: bool = _flag(False, "run ONNX files with OpenCV DNN")

    # What is scored.
    annotations: str | None = _flag(None, "COCO JSON with the truth", metavar="FILE")
    label_file: str | None = _flag(None, "a classifier's truth: lines of `name id`, or of `id`", metavar="FILE")
    count: int = _flag(0, "score only the first N images (0: all)", type=int, metavar="N")
    classes: tuple[str, ...] = _several("score only these classes, by name or index", str, "CLASS")
    match_classes: str | None = _flag(None, "how the model's classes map to the data's", choices=("name", "index"))
    strict: bool = _flag(False, "a bad image or label is an error instead of being left out")
    rect: str = _flag("batch", "whose shape decides an image's canvas", choices=("batch", "image", "square"))
    mask_resolution: str | None = _flag(
        None, "where masks are scored (default: input with --save-json, else proto)", choices=("proto", "input")
    )
    coco_engine: str = _flag("hotcoco", "library that runs the COCO protocol", choices=("hotcoco", "pycocotools"))
    coco_max_det: int = _flag(
        DefaultInt(100), "detections per image and class that the COCO figures count; rises too", type=int, metavar="N"
    )
    study_sizes: tuple[int, ...] = _several("image sizes of --task study", int, "PIXELS", tuple(range(256, 1537, 128)))

    # What is reported.
    at_conf: float | None = _flag(None, "confidence of the counts and the confusion matrix", type=float, metavar="X")
    at_iou: float | None = _flag(None, "IoU of the counts and the confusion matrix", type=float, metavar="X")
    eval_ious: tuple[float, ...] = _several("also give mAP at these IoU thresholds", float, "X")
    fail_under: tuple[str, ...] = _flag(
        (),
        "exit with status 1 below a score: map50=0.5, or person:recall=0.8",
        type=str,
        nargs="+",
        action="extend",
        metavar="GATE",
    )
    report: bool = _flag(False, "write report.html")
    plots: bool = _flag(True, "skip the pictures")

    # How the model runs.
    engine: str = _flag("auto", "auto, torch, onnxruntime, openvino, opencv, tensorrt, litert, or a plug-in's name")
    precision: str | None = _flag(None, "arithmetic; bf16 is for CPUs that have it", choices=("fp32", "fp16", "bf16"))
    providers: tuple[str, ...] = _several("ONNX Runtime execution providers, in order", str, "NAME")
    dnn_backend: str = _flag("default", "OpenCV DNN backend: opencv, cuda, vkcom ...", metavar="NAME")
    dnn_target: str = _flag("cpu", "OpenCV DNN target: cpu, opencl, cuda_fp16 ...", metavar="NAME")
    trust_code: str | None = _flag(
        None, "run the code that a model needs, importing a fork from DIR", nargs="?", const="", metavar="DIR"
    )

    # How a converted model is fed and read, where its metadata does not say.
    mean: tuple[str, ...] = _several("input = (pixel - mean) * scale, with pixels in 0-255", str, "X")
    scale: tuple[str, ...] = _several("see --mean; 1/255 may be written so", str, "X")
    pixel_format: str | None = _flag(None, "channel order of the input", choices=("rgb", "bgr", "gray"))
    resize: str | None = _flag(None, "how an image is fitted to the input", choices=("letterbox", "stretch", "crop"))
    anchors: tuple[str, ...] = _several("of raw heads: their .pt file, yolov5, or pixels: 10,13,16,30 ...", str, "W,H")
    output_layout: str | None = _flag(
        None,
        "what the outputs hold",
        choices=("rows", "anchor-free", "corners", "end-to-end", "raw", "raw-sigmoid", "logits", "probabilities"),
    )
    box_units: str | None = _flag(None, "units of decoded boxes", choices=("pixels", "normalised"))
    crop_fraction: float | None = _flag(None, "share of the short side that a crop keeps", type=float, metavar="X")
    interpolation: str | None = _flag(None, "resize filter", choices=("linear", "pil-bilinear", "pil-bicubic"))

    # Not flags.
    root: Path = field(default_factory=Path.cwd)  # where default weights, runs/ and a relative dataset `path` start
    timed: bool = False  # the speed is the point: warm up, and keep no more images in flight than `batch_size`
    alone: bool = False  # only the caller's own thread runs the model, so one call gets all the cores
    keep_logits: bool = False  # a classifier's records hold all its logits, for a loss
    iou_type: tuple[str, ...] = ()  # what `score` scores beside boxes
    sigmas: tuple[float, ...] = ()  # its keypoints' spreads
    match_images: str | None = None  # how `score` reads a JSON's image ids
    category_ids: str | None = None  # how it reads the category ids
    columns: str | None = None  # and the numbers of a box
    credit_cut_curves: bool = False  # a command that cuts the curves by default keeps YOLOv5's AP for any model
    protocol: str = "yolov5"  # the rules of scoring; see metrics/detection/protocols
    overlap: bool = False  # smaller true masks cover larger ones
    mask_downsample_ratio: int = 1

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
        return group(**{each.name: getattr(self, each.name) for each in dataclasses.fields(group)})  # type: ignore[arg-type]

    def with_defaults(self, defaults: Mapping[str, Any]) -> Settings:
        """These settings with a task's or a protocol's own defaults wherever the user chose nothing."""
        return self.replace(
            **{name: each for name, each in defaults.items() if isinstance(getattr(self, name), Default)}
        )

    def for_kind(self, kind: Kind) -> Settings:
        return self.with_defaults(KIND_DEFAULTS[kind])

    @property
    def split(self) -> str:
        return self.task if self.task in ("train", "test") else "val"

    @property
    def saves_predictions(self) -> bool:
        return self.save_txt or self.save_hybrid or self.save_json

    @property
    def rejects_bad_files(self) -> bool:
        """A gate must not pass because the hard images were left out."""
        return self.strict or bool(self.fail_under)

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


def flag_name(setting: str) -> str:
    return "--" + setting.replace("_", "-")


def _normalised(setting: dataclasses.Field[Any], value: Any) -> Any:
    """`value` in the field's own type, for callers who pass paths, lists, NumPy numbers or a `torch.device`."""
    options, flag = setting.metadata, flag_name(setting.name)
    if setting.name == "root":
        return Path(value)
    if value is None and setting.default is not None:
        return setting.default
    if setting.name == "trust_code" and isinstance(value, bool):
        return "" if value else None
    if not options and isinstance(setting.default, tuple):
        return tuple(value)
    if not options or value is None or isinstance(value, Default | Mapping):
        return value
    convert = bool if isinstance(setting.default, bool) else options.get("type", str)
    try:
        if options.get("nargs") == "+":
            several = isinstance(value, Iterable) and not isinstance(value, str)
            return tuple(map(convert, value if several else [value])) or setting.default
        value = convert(value)
    except (TypeError, ValueError):
        raise InputError(f"{flag} must be of type {convert.__name__}, not {value!r}") from None
    if value not in options.get("choices", (value,)):
        raise InputError(f"{flag} must be one of {', '.join(options['choices'])}, not {value!r}")
    return value
