"""The metadata of a converted model, with the keys in docs/models.md. Values are parsed and never evaluated."""

# ruff: noqa: RUF009 - `_key` makes a field, not a shared default

import ast
import dataclasses
import json
import math
import re
import zipfile
from collections.abc import Callable, Iterator, Mapping, Sequence, Sized
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from yolo_eval.backends.kinds import KINDS
from yolo_eval.backends.options import ModelOptions
from yolo_eval.backends.protocol import LEAST_STRIDE
from yolo_eval.core.class_names import parse_class_names
from yolo_eval.core.console import warn
from yolo_eval.core.errors import InputError
from yolo_eval.core.settings import FLAGS, MAX_IMAGE_SIZE, flag_name

MAX_METADATA_BYTES = 8 << 20  # the class names of ImageNet-21k take a tenth of this
# Width, height in pixels, at strides 8, 16 and 32.
YOLOV5_ANCHORS = (10, 13, 16, 30, 33, 23, 30, 61, 62, 45, 59, 119, 116, 90, 156, 198, 373, 326)
MOST_ZIP_MEMBERS = 16  # the number of members of a zip that are searched for metadata
# The flags of these names say what a run does, whereas the keys say what the model is.
_NOT_OVERRIDDEN = ("task", "precision", "protocol", "imgsz")


def literal(value: Any) -> Any:
    """Parse text that is JSON or a Python literal. Any other value is returned unchanged."""
    if isinstance(value, str) and len(value) <= MAX_METADATA_BYTES:
        for parse in (json.loads, ast.literal_eval):
            with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
                return parse(value)
    return value


def zipped_files(path: Path, endings: tuple[str, ...]) -> Iterator[bytes]:
    """Yield the zip members with one of `endings`. TorchScript is a zip, and a TFLite file may end in one."""
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            for name in [name for name in archive.namelist() if name.endswith(endings)][:MOST_ZIP_MEMBERS]:
                with archive.open(name) as member:
                    yield member.read(MAX_METADATA_BYTES)


def zipped_metadata(path: Path, endings: tuple[str, ...]) -> Mapping[str, Any]:
    """Return the first of `zipped_files` that holds a mapping."""
    parsed = (literal(content.decode(errors="replace")) for content in zipped_files(path, endings))
    return next((stored for stored in parsed if isinstance(stored, Mapping)), {})


def _names(value: Any) -> list[str]:
    with suppress(ValueError):
        if names := parse_class_names(literal(value)):
            return names
    raise ValueError("a list of names, or a mapping from 0, 1, 2 ... to names")


def _numbers(value: Any) -> tuple[float, ...]:
    """Return the numbers in text such as `1,2 3/4` or `[[1, 2], [3]]`, or in a list, in order."""
    with suppress(ValueError, ZeroDivisionError):
        fractions = (word.partition("/") for word in re.findall(r"""[^\s,;()\[\]'"]+""", str(value)))
        numbers = tuple(float(above) / float(below if slash else 1) for above, slash, below in fractions)
        if numbers and all(map(math.isfinite, numbers)):
            return numbers
    raise ValueError("numbers")


def _anchors(value: Any) -> tuple[float, ...]:
    numbers = _numbers(YOLOV5_ANCHORS if value in ("yolov5", ("yolov5",)) else value)
    if len(numbers) % 2 or min(numbers) <= 0:
        raise ValueError("pairs of positive numbers")
    return numbers


def _protocol(value: Any) -> str:
    from yolo_eval.metrics.detection.protocols import PROTOCOLS

    if (name := str(literal(value))) not in PROTOCOLS:
        raise ValueError(f"one of {', '.join(PROTOCOLS)}")
    return name


def _keypoint_shape(value: Any) -> tuple[int, int]:
    points, *values = _numbers(value)
    if points < 1 or points % 1 or values not in ([2], [3]):
        raise ValueError("the number of points, and 2 or 3 values for each")
    return int(points), int(values[0])


def _largest(low: float, high: float, convert: Callable[[float], float] = float) -> Callable[[Any], float]:
    """Make a reader of one number in a range. From a list, such as a model's strides, it takes the largest."""

    def read(value: Any) -> float:
        number = max(_numbers(value))
        if not low <= number <= high:
            raise ValueError(f"between {low} and {high}")
        return convert(number)

    return read


def _size(value: Any) -> tuple[int, ...]:
    sides = _numbers(value)
    if len(sides) != 2 or not all(1 <= side <= MAX_IMAGE_SIZE for side in sides):
        raise ValueError("a height and a width")
    return tuple(map(int, sides))


def _one_of(*choices: str) -> Callable[[Any], str]:
    def read(value: Any) -> str:
        word = str(literal(value)).lower()
        if word not in choices:
            raise ValueError(f"one of {', '.join(choices)}")
        return word

    return read


def _choice_of_flag(setting: str) -> Any:
    return _key(_one_of(*FLAGS[setting].metadata["choices"]))


def _key(read: Callable[[Any], Any]) -> Any:
    return field(default=None, metadata={"read": read})


@dataclass(frozen=True)
class Metadata:
    """Every metadata key that is understood. A value is None if neither the model nor a flag gives it."""

    task: str | None = _key(str)
    names: list[str] | None = _key(_names)
    kpt_shape: tuple[int, int] | None = _key(_keypoint_shape)
    protocol: str | None = _key(_protocol)
    imgsz: int | None = _key(_largest(1, MAX_IMAGE_SIZE, int))  # the default size of a dynamic input
    longest_side: int | None = _key(_largest(1, MAX_IMAGE_SIZE, int))  # with this, `imgsz` is the short side
    stride: int | None = _key(_largest(1, 1024, int))
    output_layout: str | None = _choice_of_flag("output_layout")
    end2end: bool | None = _key(lambda value: str(value).lower() == "true")  # Ultralytics' word for "needs no NMS"
    box_format: str | None = _choice_of_flag("box_format")
    box_units: str | None = _choice_of_flag("box_units")
    anchors: tuple[float, ...] | None = _key(_anchors)  # w, h, w, h ... in pixels, by rising stride
    mean: tuple[float, ...] | None = _key(_numbers)
    scale: tuple[float, ...] | None = _key(_numbers)
    pixel_format: str | None = _choice_of_flag("pixel_format")
    resize: str | None = _choice_of_flag("resize")
    crop_fraction: float | None = _key(_largest(0.1, 1))
    interpolation: str | None = _choice_of_flag("interpolation")
    pad_value: int | None = _key(_largest(0, 255, int))
    pad_type: str | None = _key(_one_of("center", "normal"))
    resize_dims: tuple[int, ...] | None = _key(_size)
    precision: str | None = _key(str)  # a label for the results

    @property
    def largest_stride(self) -> int:
        return max(LEAST_STRIDE, self.stride or 0)

    @property
    def is_classifier(self) -> bool:
        return self.task == "classify"

    @property
    def is_ultralytics(self) -> bool:
        return str(self.protocol).startswith("ultralytics")

    def as_text(self) -> dict[str, str]:
        """Return the keys as an exporter stores them. Names are written as a Python dict, which YOLOv5 reads too."""
        values = {**vars(self), "names": self.names and ascii(dict(enumerate(self.names)))}
        return {key: v if isinstance(v, str) else json.dumps(v) for key, v in values.items() if v is not None}


def parse_metadata(stored: Mapping[str, Any], settings: ModelOptions | None = None) -> Metadata:
    """Read the known keys of `stored`. A flag in `settings` overrides the key of the same name."""
    stored = _translated(stored)
    values: dict[str, Any] = {}
    for key in dataclasses.fields(Metadata):
        name, read = key.name, key.metadata["read"]
        given = getattr(settings, name, None) if name not in _NOT_OVERRIDDEN else None
        if given not in (None, ()):
            flag = flag_name(name)
            values[name] = _read(read, given, flag)
            with suppress(KeyError, ValueError):
                if read(stored[name]) != values[name]:
                    warn(f"{flag} overrides the model's own {name}, {stored[name]}", code="metadata-overridden")
        elif stored.get(name) is not None:
            values[name] = _read(read, stored[name], f"the model's metadata `{name}`")
    return Metadata(**values)


def declares_classifier(metadata: Metadata, output_shapes: Sequence[Sized]) -> bool:
    """Whether a file shows before its first run that it is a classifier, which has another default size."""
    return metadata.is_classifier or [len(shape) for shape in output_shapes] == [2]


def _read(read: Callable[[Any], Any], value: Any, source: str) -> Any:
    try:
        return read(value)
    except ValueError as expected:
        typed = " ".join(map(str, value)) if isinstance(value, tuple) else str(value)
        raise InputError(f"{source} must be {expected}, not {typed[:80]!r}") from None


def exported_with(stored: Mapping[str, Any], switch: str) -> bool:
    """Whether Ultralytics' exporter was given `switch=True`."""
    options = literal(stored.get("args"))
    return isinstance(options, Mapping) and str(options.get(switch)).lower() == "true"


def _translated(stored: Mapping[str, Any]) -> dict[str, Any]:
    """Add our own keys for what Ultralytics' metadata only implies."""
    implied: dict[str, Any] = {}
    task = str(stored.get("task")).lower()
    if stored.get("author") == "Ultralytics":
        if task not in (*KINDS, "none") or stored.get("head") == "RTDETRDecoder":
            what = "RT-DETR" if task in KINDS else task[:20]
            raise InputError(f"Ultralytics' {what} models are not supported; `yolo-eval score` takes saved predictions")
        implied["protocol"] = "ultralytics"
        if task != "classify":  # Ultralytics validates a dynamic export at its default size, not at the export's
            stored = {**stored, "imgsz": None}
        if task == "classify":
            implied.update(mean=0, scale=1 / 255, interpolation="pil-bilinear")
        elif exported_with(stored, "nms") or str(stored.get("end2end")).lower() == "true":
            implied.update(output_layout="end-to-end", box_format="cxcywh" if task == "obb" else "xyxy")
            stored = {**stored, "end2end": "true"}
    if task == "none" and stored.get("kpt_shape") is not None:
        task = "pose"
    return {**implied, **stored, "task": None if task == "none" else task}
