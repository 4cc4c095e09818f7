"""Python entry points as whole programs, ours or the reference's, and the models that the reference builds.

python reference_calls.py ours|reference CALL ARGUMENT ...
"""

import importlib
import operator
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from harness import SHARED


def build(name: str, path: str) -> None:
    """A checkpoint of one of the reference's architectures, with its initial weights."""
    import torch
    import yolov5
    from yolov5.models.yolo import DetectionModel

    torch.manual_seed(0)
    model = DetectionModel(str(next(Path(yolov5.__path__[0]).rglob(f"{name}.yaml"))))
    model.nc, model.names = 80, dict(enumerate(map(str, range(80))))
    torch.save({"model": model.half()}, path)


def study(*flags: str) -> None:
    """This packaging's study trips over the extra item that its own `run` returns."""
    from yolov5 import val

    run, sys.argv[1:] = val.run, flags
    val.run = lambda **options: operator.itemgetter(0, 1, -1)(run(**options))
    val.main()


def run(function: Callable[..., Any], data: str, weights: str) -> None:
    function(data, weights, device="cpu", half=False, project="runs")


def multi_backend(backend: Callable[..., Any], weights: str, batch: str, calls: str) -> None:
    import torch

    model, images = backend(weights), torch.rand(int(batch), 3, 640, 640)
    with torch.no_grad():
        for _ in range(int(calls)):
            model(images)


def loader(make: Callable[..., Any], *arguments: Any, **options: Any) -> None:
    batches = make(*arguments, **options)
    for _ in range(3):
        for _ in batches[0] if isinstance(batches, tuple) else batches:
            pass


def main(side: str, call: str, *arguments: str) -> None:
    def entry(ours: str, reference: str) -> Any:
        module, name = (f"yolo_eval.{ours}" if side == "ours" else f"yolov5.{reference}").rsplit(".", 1)
        return getattr(importlib.import_module(module), name)

    if side == "reference":
        sys.path.insert(0, str(SHARED / "peers"))
        importlib.import_module("reference").prepare()
    if call == "build":
        build(*arguments)
    elif call == "study":
        study(*arguments)
    elif call == "run":
        run(entry("run", "val.run"), *arguments)
    elif call == "DetectMultiBackend":
        multi_backend(entry(call, f"models.common.{call}"), *arguments)
    else:
        padding = {} if side == "ours" else {"pad": 0.5}
        loader(entry("Loader", "utils.dataloaders.create_dataloader"), *arguments, 640, 32, 32, rect=True, **padding)


if __name__ == "__main__":
    main(*sys.argv[1:])
