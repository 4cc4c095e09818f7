"""The base of metrics whose formula runs in the caller's framework, on the caller's device."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from yolo_eval.core.errors import InputError
from yolo_eval.core.records import Array
from yolo_eval.metrics.arrays import as_numpy, device_of, is_array, namespace
from yolo_eval.metrics.base import Metric


class ArrayMetric(Metric):
    """Inputs are arrays whose first axis runs over samples, or lists of one array per sample, which may differ in size.

    All are brought to the framework and device of the predictions.
    """

    def _convert(self, inputs: dict[str, Any]) -> dict[str, Any]:
        arrays = {name: _as_batch(values, name) for name, values in inputs.items()}
        leader = arrays["predictions"]
        leader = leader[0] if isinstance(leader, list) else leader
        return {
            name: [_like(leader, sample) for sample in values] if isinstance(values, list) else _like(leader, values)
            for name, values in arrays.items()
        }

    def _length(self, values: Any) -> int:
        return len(values) if isinstance(values, list) else values.shape[0]

    def _measure_parts(self, predictions: Any, labels: Any, extras: dict[str, Any]) -> list[Mapping[str, Any]]:
        if not any(isinstance(values, list) for values in (predictions, labels, *extras.values())):
            return [self._measure(predictions, labels, **extras)]
        return [
            self._measure(
                _one(predictions, index),
                _one(labels, index),
                **{name: _one(values, index) for name, values in extras.items()},
            )
            for index in range(self._length(labels))
        ]


def _as_batch(values: Any, name: str) -> Array | list[Array]:
    """One array if the samples are of one shape, else a list of them."""
    if isinstance(values, list | tuple) and values and all(map(is_array, values)):
        return namespace(values[0]).stack(list(values)) if len({each.shape for each in values}) == 1 else list(values)
    if not is_array(values):
        try:
            values = as_numpy(values)
        except ValueError as error:
            raise InputError(f"{name} are not an array; give samples of unequal size as a list of arrays") from error
    if values.ndim == 0 or (isinstance(values, np.ndarray) and values.dtype.kind in "OUS"):
        raise InputError(f"{name} must be an array of numbers whose first axis runs over samples")
    return values


def _like(leader: Array, array: Array) -> Array:
    xp, device = namespace(leader), device_of(leader)
    if namespace(array) is xp and (device is None or device_of(array) in (device, None)):
        return array
    # A copy, because torch takes neither read-only memory nor negative strides.
    return xp.asarray(as_numpy(array).copy(), device=device)


def _one(values: Array | list[Array], index: int) -> Array:
    """A batch of one sample."""
    return values[index][None, ...] if isinstance(values, list) else values[index : index + 1, ...]
