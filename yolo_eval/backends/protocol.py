"""What the loop needs of a model, whatever runs it."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from yolo_eval.core.records import Array, Pixels
from yolo_eval.core.settings import Kind
from yolo_eval.ops.heads import Prediction

LEAST_STRIDE = 32
ENGINE_SETTINGS = frozenset({"engine", "device", "precision"})  # every engine applies these, or raises an error


@dataclass(frozen=True)
class Fit:
    """How an image is brought to the size of the input."""

    rule: str = "letterbox"  # or "stretch", or "crop" (the largest centred square)
    crop_fraction: float = 1.0  # below 1: resize the short side to size / fraction first, as timm and torchvision do
    interpolation: str = "linear"  # OpenCV's; "pil-bilinear" and "pil-bicubic" are Pillow's antialiased filters
    pad_value: int = 114
    round_side: Callable[[float], int] = (
        math.ceil
    )  # how a letterboxed side becomes whole pixels, which a protocol decides


@dataclass(frozen=True)
class ModelInfo:
    """What a model says of itself."""

    kind: Kind
    class_count: int
    names: Sequence[str] | None  # None without metadata
    format: str  # pt, jit, onnx, xml, engine, tflite, or a plug-in's
    engine: str
    device: str = "cpu"
    precision: str = "fp32"
    stride: int = LEAST_STRIDE
    input_size: tuple[int, int] | None = None  # height, width where the file fixes them
    fit: Fit = Fit()
    versions: Mapping[str, str] = field(default_factory=dict)  # of the libraries that run it
    task: str | None = None  # the task that its metadata names, which may be any word
    selects_detections: bool = False  # it lists finished boxes, so it may have dropped those below some confidence
    options: frozenset[str] = frozenset()  # the names of the model-side settings that this opened model honours


@dataclass(frozen=True)
class Streams:
    """How the cores are split: `count` calls run side by side, each on `threads` threads."""

    count: int
    threads: int


class Backend(ABC):
    """A loaded model. Up to `streams` threads call it at once."""

    info: ModelInfo
    streams: int = 1
    images_per_call: int = 1  # the most that one call should get; it may get fewer
    fixed_batch: int | None = None  # the batch size, where the file fixes it

    def allocate(self, shape: tuple[int, ...], dtype: DTypeLike) -> NDArray[Any]:
        """Memory for a batch of canvases, of the kind that `upload` reads fastest."""
        return np.empty(shape, dtype)

    def upload(self, images: Array) -> Array:
        """`images` on the model's device. Loader threads call this, so that copying overlaps with compute."""
        return images

    @abstractmethod
    def prepare(self, images: Array) -> Any:
        """(B, H, W, 3) RGB pixels in 0-255, uint8 or float32, to the model's own input."""

    @abstractmethod
    def infer(self, inputs: Any) -> Prediction:
        """Run what `prepare` made. The output stays valid until this thread's next call."""

    def examine(self, canvases: Iterable[Pixels]) -> None:  # noqa: B027 - only a converted model leaves doubts
        """Settle what only real objects show about the outputs, from as few (1, H, W, 3) `canvases` as it takes."""

    def synchronize(self) -> None:  # noqa: B027 - only an asynchronous device has anything to wait for
        """Wait until the device has finished, so that a timer tells the truth."""

    def close(self) -> None:  # noqa: B027
        """Undo whatever opening changed in the process."""


class Wrapper(Backend):
    """A backend that runs on another's device and takes its input."""

    def __init__(self, inner: Backend) -> None:
        self.inner = inner
        self.info, self.streams, self.images_per_call = inner.info, inner.streams, inner.images_per_call

    def allocate(self, shape: tuple[int, ...], dtype: DTypeLike) -> NDArray[Any]:
        return self.inner.allocate(shape, dtype)

    def upload(self, images: Array) -> Array:
        return self.inner.upload(images)

    def prepare(self, images: Array) -> Any:
        return self.inner.prepare(images)

    def examine(self, canvases: Iterable[Pixels]) -> None:
        self.inner.examine(canvases)

    def synchronize(self) -> None:
        self.inner.synchronize()

    def close(self) -> None:
        self.inner.close()


def whole_strides(side: float, stride: int) -> int:
    """`side` rounded up to a size that a network of this stride can take."""
    return math.ceil(side / stride) * stride
