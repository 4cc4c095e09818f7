"""The base of every backend that runs on torch. It puts the input on the model's device, in its precision."""

import threading
from typing import Any

import numpy as np
import torch
from numpy.typing import DTypeLike, NDArray

from yolo_eval.backends.kinds import IMAGENET_MEAN, IMAGENET_SCALE
from yolo_eval.backends.protocol import Backend, ModelInfo
from yolo_eval.core.records import Array
from yolo_eval.ops.arrays import to_host

DTYPES = {"fp32": torch.float32, "fp16": torch.float16, "bf16": torch.bfloat16}
WHOLE_BATCH = 1 << 30  # a value of `images_per_call` that never splits a batch
# Before macOS 15, SiLU on MPS gives wrong values for any other memory order (pytorch/pytorch#139006).
CONTIGUOUS_DEVICES = ("mps",)
TORCH_VERSIONS = {"torch": str(torch.__version__)}


class _WithoutTf32:
    """Turns TF32 off. By default cuDNN rounds float32 convolutions to 10 bits, which moves mAP50 by up to 0.004.

    The switch belongs to the process, so the last thread to leave puts it back.
    """

    def __init__(self) -> None:
        cudnn = torch.backends.cudnn
        # torch 2.9 renamed the switch, and refuses to read the old name once a program has used the new one.
        switch: Any = (cudnn.conv, "fp32_precision", "ieee") if hasattr(cudnn, "conv") else (cudnn, "allow_tf32", False)
        self._owner, self._name, self._exact = switch
        self._lock, self._users = threading.Lock(), 0

    def __enter__(self) -> None:
        with self._lock:
            if not self._users:
                self._before = getattr(self._owner, self._name)
                setattr(self._owner, self._name, self._exact)
            self._users += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._users -= 1
            if not self._users:
                setattr(self._owner, self._name, self._before)


without_tf32 = _WithoutTf32()


class TorchBackend(Backend):
    takes_tensors = True

    def __init__(self, info: ModelInfo, imagenet_input: bool) -> None:
        self.info, self._imagenet_input = info, imagenet_input
        self.device = torch.device(info.device)
        self.dtype = DTYPES[info.precision]
        contiguous = self.device.type in CONTIGUOUS_DEVICES
        self.memory_format = torch.contiguous_format if contiguous else torch.channels_last
        self._copy_stream = torch.cuda.Stream(self.device) if self.device.type == "cuda" else None
        self._mean, self._scale = (
            torch.tensor(values, device=self.device).view(3, 1, 1) for values in (IMAGENET_MEAN, IMAGENET_SCALE)
        )

    def allocate(self, shape: tuple[int, ...], dtype: DTypeLike) -> NDArray[Any]:
        if self._copy_stream is None:
            return np.empty(shape, dtype)
        with torch.cuda.device(self.device):  # otherwise pinning would start a context on the first GPU
            return torch.empty(shape, dtype=getattr(torch, np.dtype(dtype).name), pin_memory=True).numpy()

    def upload(self, images: Array) -> Array:
        if self._copy_stream is None:
            return images
        try:
            with torch.cuda.device(self.device), torch.cuda.stream(self._copy_stream):
                uploaded = torch.as_tensor(images).to(self.device, non_blocking=True)
        except torch.cuda.OutOfMemoryError:
            return images  # `prepare` uploads each part when its turn comes
        self._copy_stream.synchronize()  # only this loader thread waits
        return uploaded  # its step holds it until the model has finished, so no other upload gets its memory too soon

    def prepare(self, images: Array) -> torch.Tensor:
        """Return an NCHW tensor. Where the device allows it, the memory stays channels-last, as the pixels are."""
        pixels = torch.as_tensor(images).to(self.device, non_blocking=True).permute(0, 3, 1, 2)
        if self._imagenet_input:
            return ((pixels - self._mean) * self._scale).to(self.dtype).contiguous(memory_format=self.memory_format)
        return pixels.to(self.dtype, memory_format=self.memory_format, copy=True).div_(255)

    def placed(self, module: Any) -> torch.nn.Module:
        """Move `module` to the device and the precision, in a memory order that the device can take."""
        order = {"memory_format": self.memory_format} if self.memory_format == torch.contiguous_format else {}
        return module.to(self.device, self.dtype, **order)

    def for_nms(self, tensor: torch.Tensor) -> Array:
        """Turn a CPU tensor into NumPy, whose small operations cost less. Other tensors stay on their device."""
        return to_host(tensor) if self.device.type == "cpu" else tensor

    def synchronize(self) -> None:
        if self.device.type == "cuda":
            torch.cuda.current_stream(self.device).synchronize()
        elif self.device.type == "mps":
            torch.mps.synchronize()

    def mark(self) -> Any:
        if self.device.type != "cuda":
            return super().mark()
        event = torch.cuda.Event(enable_timing=True)
        event.record(torch.cuda.current_stream(self.device))
        return event

    def seconds_between(self, start: Any, end: Any) -> float:
        if self.device.type != "cuda":
            return super().seconds_between(start, end)
        end.synchronize()
        return start.elapsed_time(end) / 1000
