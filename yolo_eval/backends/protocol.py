"""The interface between the validation loop and a model, whatever library runs it."""

import math
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from yolo_eval.core.records import Array, LetterboxRules, Pixels
from yolo_eval.core.settings import Kind
from yolo_eval.ops.heads import Prediction
from yolo_eval.ops.nms_host import Greedy

LEAST_STRIDE = 32
Allocate = Callable[[tuple[int, ...], DTypeLike], Any]  # `np.empty`, or a backend's `allocate`
BatchShape = tuple[int, int, int]  # images, height, width
OwnCanvas = Callable[[int, int, int], tuple[int, int]]  # maps an image's height and width, and `imgsz`, to a canvas
ENGINE_SETTINGS = frozenset({"engine", "device", "precision"})  # every engine applies these, or raises an error


@dataclass(frozen=True)
class Fit:
    """How an image is resized to fit the model's input."""

    rule: str = "letterbox"  # or "stretch", or "crop", which keeps the largest centred square
    crop_fraction: float = 1.0  # below 1, the short side is first resized to size / fraction, as in timm
    interpolation: str = "linear"  # OpenCV's; "pil-bilinear" and "pil-bicubic" are Pillow's antialiased filters
    pad_value: int = 114
    pad_type: str = "center"  # TPU-MLIR's word; with "normal", all the padding is right and below
    resize_dims: tuple[int, ...] = ()  # a larger height and width to fit the image to, of which the centre is kept
    letterbox: LetterboxRules = field(default_factory=LetterboxRules)  # the protocol decides these
    own_canvas: OwnCanvas | None = None  # for a model that gives each image a canvas of its own shape


@dataclass(frozen=True)
class ModelInfo:
    """What is known about an opened model."""

    kind: Kind
    class_count: int
    names: Sequence[str] | None  # None if the model stores no class names
    format: str  # pt, or the name of its `Format`
    engine: str
    device: str = "cpu"
    precision: str = "fp32"
    stride: int = LEAST_STRIDE
    input_size: tuple[int, int] | None = None  # height and width, if the file fixes them
    rectangular: bool = False  # it gets rectangular batches, although it is not a checkpoint
    fit: Fit = Fit()
    versions: Mapping[str, str] = field(default_factory=dict)  # of the libraries that run the model
    task: str | None = None  # the task that its metadata names, which may be any word
    selects_detections: bool = False  # it lists finished boxes, so it may have dropped those below some confidence
    uses_opencv: bool = False  # OpenCV runs the model, so it needs its own threads
    greedy_nms: Greedy | None = None  # a faster kernel for NMS on the host, from the library that runs the model
    options: frozenset[str] = frozenset()  # the names of the model-side settings that this opened model honours
    protocol: str = "yolov5"  # the scoring protocol of its family
    keypoint_shape: tuple[int, int] | None = None  # a pose model's number of points, and 2 or 3 values for each
    trained_with: Mapping[str, Any] = field(default_factory=dict)  # its training's `imgsz`, `data` and `single_cls`

    @property
    def is_checkpoint(self) -> bool:
        """Whether this is a .pt file or a live module, whose network is as it was trained and takes any canvas."""
        return self.format == "pt"


@dataclass(frozen=True)
class Streams:
    """How the CPU's cores are divided among calls of the model.

    A stream is one thread that calls the model on its own images, one call after another. `count` streams run side by
    side, and each of their calls computes on `threads` threads. Runs report `count` as `speed.streams`.
    """

    count: int
    threads: int


class Backend(ABC):
    """An opened model. Up to `streams` threads may call it at the same time."""

    info: ModelInfo
    files: Sequence[Path] = ()  # the files that the model was read from
    streams: int = 1
    followers: int = 0  # further threads that finish earlier batches while a device runs the next
    on_callers_thread: bool = False  # it may depend on what the caller has set for its thread, such as `torch.no_grad`
    images_per_call: int = 1  # the most images that one call should get
    calls_in_a_row: int = 1  # that a thread may make before it reads their outputs
    fixed_batch: int | None = None  # the batch size, where the file fixes it
    takes_tensors: bool = False  # `prepare` also takes a torch tensor, on the model's device

    def expect(self, shapes: Sequence[BatchShape]) -> None:  # noqa: B027 - few devices pay much for a new shape
        """Start, in the background, to get ready for calls with these shapes."""

    def allocate(self, shape: tuple[int, ...], dtype: DTypeLike) -> NDArray[Any]:
        """Return memory for a batch of canvases, of the kind that `upload` copies fastest."""
        return np.empty(shape, dtype)

    def upload(self, images: Array) -> Array:
        """Copy `images` to the model's device. Loader threads call this, so that copying overlaps with inference."""
        return images

    @abstractmethod
    def prepare(self, images: Array) -> Any:
        """Turn (B, H, W, 3) RGB pixels in 0-255, as uint8 or float32, into the model's own input."""

    @abstractmethod
    def infer(self, inputs: Any) -> Prediction:
        """Run the model on the result of `prepare`. The output stays valid for `calls_in_a_row` calls."""

    def examine(self, canvases: Iterable[Pixels]) -> None:  # noqa: B027 - only a converted model leaves doubts
        """Run on real images, each (1, H, W, 3), to learn what a blank one could not show about the outputs."""

    def synchronize(self) -> None:  # noqa: B027 - only an asynchronous device has anything to wait for
        """Wait until the device has finished, so that a timer tells the truth."""

    def mark(self) -> Any:
        """The moment at which the work given to the device so far is done. A GPU can note it without waiting."""
        self.synchronize()
        return time.perf_counter()

    def seconds_between(self, start: Any, end: Any) -> float:
        """Wait for the mark `end`, and return the time since the mark `start`."""
        return end - start

    def beside_model(self) -> AbstractContextManager[Any]:
        """A block whose work on the device does not queue behind the model's next call."""
        return nullcontext()

    def close(self) -> None:  # noqa: B027
        """Undo whatever opening changed in the process."""


class Wrapper(Backend):
    """A base for backends that wrap another one, and share its device and its input."""

    def __init__(self, inner: Backend) -> None:
        self.inner = inner
        self.info, self.streams, self.images_per_call = inner.info, inner.streams, inner.images_per_call
        self.followers, self.takes_tensors = inner.followers, inner.takes_tensors
        self.fixed_batch = inner.fixed_batch

    def expect(self, shapes: Sequence[BatchShape]) -> None:
        self.inner.expect(shapes)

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

    def mark(self) -> Any:
        return self.inner.mark()

    def seconds_between(self, start: Any, end: Any) -> float:
        return self.inner.seconds_between(start, end)

    def beside_model(self) -> AbstractContextManager[Any]:
        return self.inner.beside_model()

    def close(self) -> None:
        self.inner.close()


def whole_strides(side: float, stride: int) -> int:
    """Round `side` up to a multiple of `stride`, which is a size that the network can take."""
    return math.ceil(side / stride) * stride
