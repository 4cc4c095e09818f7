"""The base of metrics whose formula runs in the caller's framework, on the caller's device."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import numpy as np

from yolo_eval.core.errors import InputError
from yolo_eval.core.records import Array
from yolo_eval.metrics.arrays import as_numpy, device_of, is_array, is_tensor
from yolo_eval.metrics.base import Metric
from yolo_eval.metrics.checks import common_length
from yolo_eval.ops.arrays import namespace


class ArrayMetric(Metric):
    """Inputs are arrays whose first axis runs over samples, or lists of one array per sample, which may differ in size.

    All are brought to the framework and device of the predictions.
    """

    # Counts come out the same in any framework, so `add` may read a CPU tensor in place through NumPy, whose calls
    # cost a third as much and whose argmax is ten times as fast.
    _COUNTS_ONLY: ClassVar[bool] = False

    def _read(self, batch: dict[str, Any], adding: bool = False) -> tuple[dict[str, Any], int]:
        lengths, through_numpy, all_numpy = {}, adding and self._COUNTS_ONLY, True
        for name, values in batch.items():
            if through_numpy and is_tensor(values) and values.is_cpu:
                values = as_numpy(values)
            values = batch[name] = _as_batch(values, name)
            lengths[name] = len(values) if isinstance(values, list) else values.shape[0]
            all_numpy = all_numpy and isinstance(values, np.ndarray)
        if not all_numpy:
            leader = batch["predictions"][0] if isinstance(batch["predictions"], list) else batch["predictions"]
            batch = {name: _like(leader, values) for name, values in batch.items()}
        return batch, common_length(lengths)

    def _measure_parts(self, batch: dict[str, Any]) -> list[Mapping[str, Any]]:
        for values in batch.values():
            if isinstance(values, list):
                return [self._measure_part(_one_sample(batch, index)) for index in range(len(values))]
        return [self._measure_part(batch)]

    def _measure_part(self, part: dict[str, Any]) -> Mapping[str, Any]:
        """The contribution of inputs that are one array each."""
        return self._measure(**part)


def _as_batch(values: Any, name: str) -> Array | list[Array]:
    """One array if the samples are of one shape, else a list of them."""
    if not is_array(values):
        if isinstance(values, Sequence) and values and all(map(is_array, values)):
            alike = len({sample.shape for sample in values}) == 1
            return namespace(values[0]).stack(list(values)) if alike else list(values)
        try:
            values = as_numpy(values)
        except ValueError as error:
            raise InputError(f"{name} are not an array; give samples of unequal size as a list of arrays") from error
    if values.ndim == 0 or (isinstance(values, np.ndarray) and values.dtype.kind in "OUS"):
        raise InputError(f"{name} must be an array of numbers whose first axis runs over samples")
    # NumPy computes in half precision very slowly.
    return values.astype(np.float32) if isinstance(values, np.ndarray) and values.dtype == np.float16 else values


def _like(leader: Array, array: Array | list[Array]) -> Array:
    if isinstance(array, list):
        return [_like(leader, sample) for sample in array]
    xp, device = namespace(leader), device_of(leader)
    if namespace(array) is xp and (device is None or device_of(array) in (device, None)):
        return array
    # A copy, because torch takes neither read-only memory nor negative strides.
    return xp.asarray(as_numpy(array).copy(), device=device)


def _one_sample(batch: dict[str, Any], index: int) -> dict[str, Array]:
    return {
        name: values[index][None, ...] if isinstance(values, list) else values[index : index + 1, ...]
        for name, values in batch.items()
    }
