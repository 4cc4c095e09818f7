"""YOLOv5's `DetectMultiBackend`: any model that we can validate, as a function of a torch tensor."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

from yolo_eval.backends.kinds import IMAGENET_MEAN, IMAGENET_SCALE, KINDS
from yolo_eval.backends.protocol import Backend
from yolo_eval.core.settings import Settings
from yolo_eval.datasets.load import load_dataset
from yolo_eval.datasets.options import DataOptions
from yolo_eval.engine.applicability import for_tensors
from yolo_eval.engine.open_model import open_model
from yolo_eval.ops.arrays import to_host
from yolo_eval.ops.heads import join_rows

# YOLOv5's object has an attribute of each name, which says whether the model is in that format.
FORMAT_FLAGS = "pt jit onnx xml engine coreml saved_model pb tflite edgetpu tfjs paddle triton".split()  # noqa: SIM905


class DetectMultiBackend(torch.nn.Module):
    """`options` are further settings, such as `engine="torch"`. Batch norm is always folded, whatever `fuse` says."""

    def __init__(
        self,
        weights: str | Path | Sequence[str | Path] = Settings.weights[0],
        device: torch.device | str = "cpu",
        dnn: bool = False,
        data: str | Path | None = None,
        fp16: bool = False,
        fuse: bool = True,
        **options: Any,
    ) -> None:
        super().__init__()
        given: dict[str, Any] = {"weights": weights, "device": device, "dnn": dnn, "data": data, "half": fp16}
        # The caller wants every row, so there is no confidence threshold. It is the only caller, so it gets all cores.
        self._settings = Settings(**given, conf_thres=0, alone=True, **options)
        self._backends: dict[bool, Backend] = {}
        info = self._backend(augment=False).info
        for_tensors(self._settings, info)
        names = info.names or (data and load_dataset(self._settings.part(DataOptions)).names)
        self.names = dict(enumerate(names or (f"class{index}" for index in range(info.class_count))))
        self.stride = info.stride
        self.device = torch.device(info.device if info.device.startswith(("cuda", "mps")) else "cpu")
        self.fp16 = info.precision == "fp16"
        for name in FORMAT_FLAGS:
            setattr(self, name, info.format == name)
        self.dnn = info.uses_opencv and not self.pt

    def _backend(self, augment: bool) -> Backend:
        if augment not in self._backends:
            self._backends[augment] = open_model(self._settings.replace(augment=augment))
        return self._backends[augment]

    def forward(self, im: torch.Tensor, augment: bool = False, visualize: bool = False) -> Any:
        """(B, 3, H, W) in 0-1 to decoded (B, N, 5 + classes) rows; `[rows, prototypes]` for a segmenter.

        A classifier takes its input normalised with ImageNet's statistics, as in YOLOv5, and gives logits.
        """
        backend = self._backend(augment)
        pixels: Any = im.detach().permute(0, 2, 3, 1).float()
        if not backend.takes_tensors:
            pixels = to_host(pixels)  # after arithmetic in torch, its idle threads would spin on the runtime's cores
        if KINDS[backend.info.kind].imagenet_input:
            constant: Any = pixels.new_tensor if backend.takes_tensors else np.float32
            pixels = pixels / constant(IMAGENET_SCALE) + constant(IMAGENET_MEAN)
        else:
            pixels = pixels * 255
        size = backend.images_per_call
        parts = [self._outputs(backend, pixels[start : start + size]) for start in range(0, len(pixels), size)]
        outputs = parts[0] if len(parts) == 1 else [torch.cat(column) for column in zip(*parts, strict=True)]
        return outputs[0] if len(outputs) == 1 else outputs

    def _outputs(self, backend: Backend, pixels: Any) -> list[torch.Tensor]:
        def own(array: Any) -> torch.Tensor:
            return torch.as_tensor(array).to(self.device, copy=True)  # the backend may reuse that memory

        prediction = backend.infer(backend.prepare(pixels))
        if prediction.logits is not None:
            return [own(prediction.logits)]
        images, rows = (torch.as_tensor(each, device=self.device) for each in join_rows(prediction.heads, -math.inf))
        rows = rows[None] if len(pixels) == 1 else rows[images.argsort(stable=True)].unflatten(0, (len(pixels), -1))
        return [rows] if prediction.prototypes is None else [rows, own(prediction.prototypes)]

    def warmup(self, imgsz: Sequence[int] = (1, 3, 640, 640)) -> None:
        """Make a GPU's slow first call now."""
        if self.device.type != "cpu":
            self(torch.zeros(*imgsz, device=self.device))
