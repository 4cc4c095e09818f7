"""Preprocessing: from RGB canvases to the tensor that a model on a runtime takes."""

from __future__ import annotations

import functools
from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from yolo_eval.backends.kinds import IMAGENET_MEAN, IMAGENET_SCALE, KINDS
from yolo_eval.backends.metadata import Metadata
from yolo_eval.backends.protocol import Fit
from yolo_eval.backends.runtimes.protocol import TensorSpec
from yolo_eval.core.console import warn
from yolo_eval.core.errors import InputError
from yolo_eval.core.records import Floats
from yolo_eval.core.settings import Kind

# A normalisation is taken to be wrong for an integer input if it leaves fewer than this many of the 256 pixel levels
# distinct, or clips more than this share of them.
FEWEST_LEVELS = 32
MOST_CLIPPED = 0.25


@dataclass(frozen=True)
class ImageInput:
    """A model's input tensor, understood as a batch of images. A size is None where the axis is dynamic."""

    spec: TensorSpec
    channels_first: bool
    batch: int | None
    channels: int
    height: int | None
    width: int | None

    @classmethod
    def of(cls, spec: TensorSpec) -> ImageInput:
        shape = spec.shape
        if len(shape) == 4 and shape[1] is None and shape[3] not in (1, 3):  # a dynamic channel axis gets RGB, first
            shape = (shape[0], 3, *shape[2:])
        fitting = [axis for axis in (1, 3) if len(shape) == 4 and shape[axis] in (1, 3)]
        if len(fitting) != 1:
            raise InputError(
                f"the input has shape {describe_shape(shape)}, but a batch of images is (B, C, H, W) or "
                "(B, H, W, C) with 3 channels or 1"
            )
        if np.dtype(spec.dtype).kind not in "fiu":
            raise InputError(f"the input is of type {np.dtype(spec.dtype)}, which cannot hold pixels")
        height, width = shape[2:] if fitting == [1] else shape[1:3]
        return cls(spec, fitting == [1], shape[0], shape[fitting[0]] or 0, height, width)

    def shape(self, images: int, height: int, width: int) -> tuple[int, ...]:
        image = (self.channels, height, width) if self.channels_first else (height, width, self.channels)
        return (self.batch or images, *image)

    def grey(self, height: int, width: int) -> NDArray[Any]:
        """Return a blank canvas whose value is the middle of the input's range, whatever the normalisation."""
        dtype = np.dtype(self.spec.dtype)
        return np.full(self.shape(1, height, width), {"f": 0.5, "i": 0, "u": 128}[dtype.kind], dtype)


class Feeder:
    """Applies the channel order, `(pixel - mean) * scale`, quantisation and the order of the axes."""

    def __init__(self, image_input: ImageInput, metadata: Metadata, kind: Kind, tflite: bool = False) -> None:
        self._input = image_input
        self._dtype: np.dtype[Any] = np.dtype(image_input.spec.dtype)
        self._pixel_format = metadata.pixel_format or ("gray" if image_input.channels == 1 else "rgb")
        if (self._pixel_format == "gray") != (image_input.channels == 1):
            raise InputError(f"--pixel-format {self._pixel_format} does not fit {image_input.channels} input channels")
        mean, scale = self._normalisation(metadata, kind)
        self._mean = self._per_channel(mean, "--mean").astype(np.float32)
        # Dividing by 255 and multiplying by its inverse round differently, and YOLOv5 divides.
        self._deviation = (1 / self._per_channel(scale, "--scale")).astype(np.float32)
        # YOLOv5 truncates, and does not round, when it feeds a uint8 TFLite file, and Ultralytics an int8 one too. That
        # moves about half of the levels by one and changes the score.
        if KINDS[kind].imagenet_input:
            self._truncates = tflite and metadata.is_ultralytics
        else:
            self._truncates = tflite and not metadata.scale and (self._dtype == np.uint8 or metadata.is_ultralytics)
        # An 8-bit image has only 256 levels, so the arithmetic is done once for each and kept in a lookup table.
        levels = np.arange(256, dtype=np.float32)[:, None]
        self._table = np.ascontiguousarray(self._convert(levels).T)
        self._only_divides = self._dtype == np.float32 and not (self._mean.any() or image_input.spec.scale)
        if self._dtype.kind != "f":
            self._require_fit(self._unrounded(levels))

    def __call__(self, images: NDArray[Any]) -> NDArray[Any]:
        """Turn (B, H, W, 3) RGB in 0-255 into the input. A fixed batch size is filled up with blank images."""
        count, height, width = images.shape[:3]
        batch = np.empty(self._input.shape(count, height, width), self._dtype)
        batch[count:] = 0
        for image, out in zip(images, batch, strict=False):
            pixels = cv2.cvtColor(image, cv2.COLOR_RGB2GRAY)[..., None] if self._pixel_format == "gray" else image
            if self._pixel_format == "bgr":
                pixels = cv2.cvtColor(pixels, cv2.COLOR_RGB2BGR)
            if pixels.dtype == np.uint8 and self._only_divides and self._input.channels_first:
                # This gives the same values as the table, in half the time.
                for plane, deviation, target in zip(cv2.split(pixels), self._deviation.tolist(), out, strict=True):
                    cv2.divide(plane, deviation, dst=target, dtype=cv2.CV_32F)
            elif pixels.dtype == np.uint8 and self._dtype.itemsize <= 4:
                self._look_up(pixels, out)
            else:
                out[:] = self._convert(pixels).transpose((2, 0, 1) if self._input.channels_first else (0, 1, 2))
        return batch

    def _look_up(self, pixels: NDArray[Any], out: NDArray[Any]) -> None:
        bits = np.dtype(f"i{self._dtype.itemsize}")  # a type that OpenCV has in every release
        table, out = self._table.view(bits), out.view(bits)
        if self._input.channels_first:
            for plane, levels, target in zip(cv2.split(pixels), table, out, strict=True):
                cv2.LUT(plane, levels, dst=target)
        else:
            cv2.LUT(pixels, np.ascontiguousarray(table.T[None]), dst=out)

    def _unrounded(self, pixels: NDArray[Any]) -> Floats:
        spec = self._input.spec
        real = np.subtract(pixels, self._mean, dtype=np.float32)
        real /= self._deviation
        return real / spec.scale + spec.zero_point if spec.scale else real

    def _convert(self, pixels: NDArray[Any]) -> NDArray[Any]:
        values = self._unrounded(pixels)
        if self._dtype.kind != "f":
            limits = np.iinfo(self._dtype)
            values = (values if self._truncates else np.rint(values)).clip(limits.min, limits.max)
        return values.astype(self._dtype, copy=False)

    def _normalisation(self, metadata: Metadata, kind: Kind) -> tuple[tuple[float, ...], tuple[float, ...]]:
        if 0 < (mean := max(metadata.mean or [0])) < 1:
            message = f"the mean is subtracted from pixels in 0-255, so {mean:g} has almost no effect"
            warn(message, code="mean-too-small")
        if metadata.scale:
            if not all(metadata.scale):
                raise InputError("--scale must not be 0")
            return metadata.mean or (0,), metadata.scale
        if metadata.mean:
            raise InputError("a mean needs --scale too: the input is (pixel - mean) * scale, with pixels in 0-255")
        if self._dtype.kind != "f" and not self._input.spec.scale:
            return (0,), (1,)  # a model that takes plain integers normalises them itself
        if not KINDS[kind].imagenet_input:
            return (0,), (1 / 255,)
        if self._pixel_format == "gray":
            raise InputError("a classifier of grey images needs --mean and --scale")
        order = -1 if self._pixel_format == "bgr" else 1
        return IMAGENET_MEAN[::order], IMAGENET_SCALE[::order]

    def _per_channel(self, values: tuple[float, ...], flag: str) -> Floats:
        if len(values) not in (1, self._input.channels):
            raise InputError(f"{flag} takes one number, or one for each of {self._input.channels} channels")
        return np.broadcast_to(np.array(values, np.float64), self._input.channels)

    def _require_fit(self, unrounded: Floats) -> None:
        clipped = np.abs(unrounded.T - self._table) > 1.5
        if clipped.mean() > MOST_CLIPPED or min(len(set(levels.tolist())) for levels in self._table) < FEWEST_LEVELS:
            spec, limits = self._input.spec, np.iinfo(self._dtype)
            low, high = ((limit - spec.zero_point) * (spec.scale or 1) for limit in (limits.min, limits.max))
            raise InputError(
                f"the {self._dtype} input holds {low:.3g} to {high:.3g}, which the normalised pixels do not fit: "
                "pass the --mean and --scale that it was calibrated with"
            )


def fit_of(metadata: Metadata, kind: Kind, dynamic: bool = False) -> Fit:
    """Return the resizing that the metadata or the flags ask for, or else YOLOv5's for this kind of model."""
    rule = metadata.resize or KINDS[kind].resize_rules[0]
    if rule not in KINDS[kind].resize_rules:
        raise InputError("--resize crop would cut labelled objects off; a detector takes letterbox or stretch")
    if metadata.resize_dims and "crop" not in KINDS[kind].resize_rules:
        raise InputError("it crops the image after resizing it to resize_dims, which would cut labelled objects off")
    keys = ("crop_fraction", "interpolation", "pad_value", "pad_type", "resize_dims")
    said = {key: getattr(metadata, key) for key in keys}
    if dynamic and rule == "stretch" and metadata.longest_side:
        said["own_canvas"] = functools.partial(_with_short_side, longest=metadata.longest_side)
    return Fit(rule, **{key: value for key, value in said.items() if value is not None})


def _with_short_side(height: int, width: int, imgsz: int, longest: int) -> tuple[int, int]:
    """DETR's size for an image: the short side is `imgsz`, unless the long one would then exceed `longest`."""
    short, long = sorted((height, width))
    new_short = min(imgsz, longest * short / long)
    sides = max(round(new_short), 1), int(new_short * long / short)
    return sides if height <= width else sides[::-1]


def describe_shape(shape: tuple[int | None, ...]) -> str:
    return f"({', '.join('?' if size is None else str(size) for size in shape)})"
