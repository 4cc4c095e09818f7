"""How close images are to their references. Each figure is the mean of the images' own, and differentiable."""

import math
from abc import abstractmethod
from typing import Any, ClassVar

import numpy as np

from yolo_eval.core.errors import InputError
from yolo_eval.core.records import Array
from yolo_eval.metrics.array_metric import ArrayMetric
from yolo_eval.metrics.arrays import as_float, as_widest_float, device_of, ratio, sample_sums
from yolo_eval.metrics.checks import check_choice, check_same_shape, known_true
from yolo_eval.metrics.state import Count, Sum
from yolo_eval.ops.arrays import namespace

_MOST_CHANNELS = 4
_OVERSHOOT = 1.5  # of the range, which noise and ringing may reach; pixels from -1 to 1 are beyond it


class _MeanOverImages(ArrayMetric):
    STATE: ClassVar = {"images": Count, "total": Sum}
    _FIGURE: ClassVar[str]

    @abstractmethod
    def _per_image(self, predictions: Array, labels: Array) -> Array:
        """(N,) from two batches of one shape."""

    def _measure(self, predictions: Array, labels: Array) -> dict[str, Array]:
        check_same_shape(predictions, labels)
        if 0 in labels.shape:
            raise InputError(f"images of shape {tuple(labels.shape[1:])} have no pixels")
        images = namespace(labels).asarray(labels.shape[0], device=device_of(predictions))
        return {"images": images, "total": self._per_image(predictions, labels)}

    def _figures(self, totals: dict[str, Any]) -> dict[str, Array]:
        return {self._FIGURE: ratio(totals["total"], totals["images"])}


class MAE(_MeanOverImages):
    """`mae`: the mean absolute error, in the units of the pixels."""

    _FIGURE = "mae"

    def _per_image(self, predictions: Array, labels: Array) -> Array:
        return _image_means(abs(as_float(predictions) - as_float(labels)))


class MSE(_MeanOverImages):
    """`mse`: the mean squared error."""

    _FIGURE = "mse"

    def _per_image(self, predictions: Array, labels: Array) -> Array:
        return _squared_errors(predictions, labels)


class _RelativeToRange(_MeanOverImages):
    def __init__(self, data_range: float | None = None, **options: Any) -> None:
        super().__init__(**options)
        if data_range is not None and not data_range > 0:
            raise InputError(f"data_range must be above 0, not {data_range}")
        self.data_range = data_range

    def _range(self, predictions: Array, labels: Array) -> float:
        if self.data_range is None and not predictions.dtype == labels.dtype == namespace(labels).uint8:
            raise InputError("give data_range (1 for pixels from 0 to 1): it is known only for uint8 images")
        if self.data_range is not None:
            _check_data_range(predictions, labels, self.data_range)
        return float(self.data_range or 255)


class PSNR(_RelativeToRange):
    """`psnr` in decibels; infinite once an image equals its reference. `data_range` is 255 for uint8."""

    _FIGURE = "psnr"

    def _per_image(self, predictions: Array, labels: Array) -> Array:
        # One (H, W) or (H, W, C) image would be scored row by row.
        if labels.ndim < 3 or (labels.ndim == 3 and labels.shape[2] <= _MOST_CHANNELS < labels.shape[1]):
            raise InputError(f"shape {tuple(labels.shape)} is not a batch of images: put an axis of samples in front")
        peak = 20 * math.log10(self._range(predictions, labels))
        with np.errstate(divide="ignore"):
            return peak - 10 * namespace(labels).log10(_squared_errors(predictions, labels))


class SSIM(_RelativeToRange):
    """`ssim` of (N, H, W), (N, C, H, W) or (N, H, W, C) images. `channel_axis` is needed only above 4 channels.

    `window` is "uniform" (7 wide with the sample covariance, scikit-image's default) or "gaussian" (Wang et al.:
    11 wide, sigma 1.5).
    """

    _FIGURE = "ssim"

    def __init__(
        self,
        data_range: float | None = None,
        *,
        window: str = "uniform",
        channel_axis: int | None = None,
        **options: Any,
    ) -> None:
        super().__init__(data_range, **options)
        if channel_axis not in (None, 1, 3, -1):
            raise InputError(f"channel_axis must be 1 or -1, not {channel_axis}")
        self.channel_axis = channel_axis
        uniform = check_choice("window", window, ("uniform", "gaussian")) == "uniform"
        weights = np.ones(7) if uniform else np.exp(-0.5 * (np.arange(-5, 6) / 1.5) ** 2)
        self._weights: list[float] = (weights / weights.sum()).tolist()
        self._covariance_factor = 49 / 48 if uniform else 1.0

    def _per_image(self, predictions: Array, labels: Array) -> Array:
        data_range = self._range(predictions, labels)
        # A variance is a small difference of large terms, which in float32 moves the result in its sixth digit.
        x, y = (self._planes(as_widest_float(images)) for images in (predictions, labels))
        mean_x, mean_y = self._local_means(x), self._local_means(y)
        product, squares = mean_x * mean_y, mean_x * mean_x + mean_y * mean_y
        covariance = self._covariance_factor * (self._local_means(x * y) - product)
        variances = self._covariance_factor * (self._local_means(x * x + y * y) - squares)
        c1, c2 = (0.01 * data_range) ** 2, (0.03 * data_range) ** 2
        return _image_means((2 * product + c1) * (2 * covariance + c2) / ((squares + c1) * (variances + c2)))

    def _planes(self, images: Array) -> Array:
        """The images with height and width last."""
        shape, side = tuple(images.shape), len(self._weights)
        if len(shape) == 4:
            if self.channel_axis is None and min(shape[1], shape[3]) > _MOST_CHANNELS:
                raise InputError(f"give channel_axis: images of shape {shape} could have their channels first or last")
            if self.channel_axis != 1 and (self.channel_axis or shape[3] <= _MOST_CHANNELS):
                images = namespace(images).permute_dims(images, (0, 3, 1, 2))
        if len(shape) not in (3, 4) or min(images.shape[-2:]) < side:
            raise InputError(f"SSIM needs a batch of images of at least {side} x {side} pixels, not shape {shape}")
        return images

    def _local_means(self, planes: Array) -> Array:
        """The weighted mean of each window that lies wholly inside the image."""
        height, width = (length - len(self._weights) + 1 for length in planes.shape[-2:])
        rows: Array = sum(weight * planes[..., top : top + height, :] for top, weight in enumerate(self._weights))
        return sum(weight * rows[..., left : left + width] for left, weight in enumerate(self._weights))


def _check_data_range(predictions: Array, labels: Array, data_range: float) -> None:
    """A range that is not the pixels' own shifts PSNR by a constant and moves SSIM, and both still look plausible."""
    xp, labels = namespace(labels), as_float(labels)
    lowest, highest = xp.min(labels), xp.max(labels)
    if known_true(highest - lowest > _OVERSHOOT * data_range):
        predictions = as_float(predictions)
        if known_true(xp.max(predictions) - xp.min(predictions) > _OVERSHOOT * data_range):
            raise InputError(
                f"the pixels span far more than data_range={data_range:g}: "
                "it is the highest possible value less the lowest"
            )
    elif (
        data_range >= 255
        and known_true((lowest >= -1) & (highest <= 1))
        and known_true(xp.any(xp.floor(labels) != labels))
    ):
        raise InputError(f"labels hold only fractions up to 1, which does not fit data_range={data_range:g}")


def _squared_errors(predictions: Array, labels: Array) -> Array:
    errors = as_float(predictions) - as_float(labels)
    return _image_means(errors * errors)


def _image_means(values: Array) -> Array:
    return sample_sums(values) / math.prod(values.shape[1:])
