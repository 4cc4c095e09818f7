"""TPU-MLIR's `.mlir` files on its interpreter, and its `.bmodel` files on the simulator of their chip."""

import importlib.util
import os
import shutil
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from yolo_eval.backends.options import ModelOptions
from yolo_eval.backends.runtimes.file_formats import BMODEL
from yolo_eval.backends.runtimes.isolated.runtime import IsolatedRuntime
from yolo_eval.backends.runtimes.options import require_cpu, require_precision, require_trust
from yolo_eval.backends.runtimes.tpu_mlir_files import Mlir, chip_of
from yolo_eval.core.errors import InputError

PYTHON_VARIABLE = "YOLO_EVAL_TPU_MLIR_PYTHON"
INSTALL = (
    "it needs Python 3.10 on x86-64 Linux. Run `python3.10 -m venv tpu && tpu/bin/pip install --no-deps tpu-mlir "
    f"numpy==1.24.3`, and set {PYTHON_VARIABLE}=tpu/bin/python"
)
RUNNABLE_STATES = ("TOP_F32", "TOP_CALIBRATED", "TOP_QUANTIZED", "TPU_LOWERED")
PRECISIONS = {"F32": "fp32", "F16": "fp16", "BF16": "bf16", "INT8": "fp32"}  # of what is not computed in integers
# The simulator of each chip on which this has been tested. CV186X is a smaller BM1688.
SIMULATORS = {"bm1684x": "bm1684x", "bm1688": "bm1688", "cv186x": "bm1688"}


class TpuMlir(IsolatedRuntime):
    engine = "tpu-mlir"

    def __init__(self, source: Path, settings: ModelOptions, threads: int) -> None:
        require_cpu(settings, self.engine)
        is_compiled = BMODEL.recognises(source)
        mlir = self._open_bmodel(source, settings, threads) if is_compiled else self._open_mlir(source, threads)
        try:
            self._describe(mlir, settings)
        except InputError:
            self.close()
            raise

    def _open_mlir(self, path: Path, threads: int) -> Mlir:
        mlir = Mlir.read(path)
        if (state := mlir.module.get("state")) not in RUNNABLE_STATES:
            raise InputError(f"{path} is in the state {state}, which cannot run; pass the *_tpu.mlir or the .bmodel")
        files: dict[str, Path | bytes] = {
            "model.mlir": mlir.with_weights("weights.npz"),
            "weights.npz": mlir.weight_file,
        }
        self._launch({"file": "model.mlir"}, files, threads)
        return mlir

    def _open_bmodel(self, path: Path, settings: ModelOptions, threads: int) -> Mlir | None:
        """Return the `.mlir` file that it was compiled from, if that lies beside it."""
        require_trust(settings, path, "a .bmodel file")
        self.honoured_settings = ("trust_code",)
        beside = path.with_name(f"{path.stem}_tpu.mlir")
        if (chip := chip_of(path)) not in SIMULATORS:
            chips = ", ".join(SIMULATORS)
            raise InputError(f"{path} is for the chip {chip!r}, and only {chips} are simulated; pass {beside.name}")
        mlir = Mlir.read(beside) if beside.exists() else None
        self._launch({"file": "model.bmodel", "simulator": SIMULATORS[chip]}, {"model.bmodel": path}, threads)
        return mlir

    def _launch(self, arguments: Mapping[str, str], files: Mapping[str, Path | bytes], threads: int) -> None:
        environment = {
            "OMP_NUM_THREADS": str(threads),
            "OPENBLAS_NUM_THREADS": "1",
            # The worker links the chip's simulator into its own folder.
            "LD_LIBRARY_PATH": os.pathsep.join(filter(None, [os.curdir, os.environ.get("LD_LIBRARY_PATH")])),
        }
        python = _python()
        command = [python] if python == sys.executable else [python, "-E"]  # our PYTHONPATH is not for another Python
        try:
            self._start(command, Path(__file__).with_name("worker.py"), arguments, environment, files)
        except ModuleNotFoundError as error:
            raise InputError(f"the {self.engine} engine is not installed in {python} ({error}): {INSTALL}") from None

    def _describe(self, mlir: Mlir | None, settings: ModelOptions) -> None:
        if mlir and mlir.input_shape != self.input.shape:
            raise InputError(
                f"{mlir.path} takes {mlir.input_shape} and the .bmodel {self.input.shape}, so it is another model's. "
                "Move it away, and give the preprocessing with --mean, --scale, --pixel-format and --resize"
            )
        mode = str(mlir.module.get("mode", "F32")) if mlir else "unknown"
        self.quantised = mode == "INT8" or any(spec.scale for spec in (self.input, *self.outputs))
        self.precision = PRECISIONS.get("INT8" if self.quantised else mode, mode.lower())
        require_precision(settings, self.engine, "int8" if self.quantised else self.precision)
        self.metadata = stated = mlir.preprocessing() if mlir else {}
        if settings.resize not in (None, stated.get("resize")) or settings.crop_fraction:
            stated.pop("resize_dims", None)  # the flags describe the whole resizing

    def run_layers(self, batch: NDArray[Any], names: Sequence[str]) -> Sequence[NDArray[Any]]:
        return self.run(batch, tensors=list(names))


def _python() -> str:
    """The interpreter that has TPU-MLIR: the one that the user names, or else ours."""
    if named := os.environ.get(PYTHON_VARIABLE):
        if found := shutil.which(os.path.expanduser(named)):
            return os.path.abspath(found)  # a virtual environment's link must not be resolved
        raise InputError(f"{PYTHON_VARIABLE} is {named}, which is not a program; it must name a Python with tpu-mlir")
    if importlib.util.find_spec("tpu_mlir") is None:
        raise InputError(f"the tpu-mlir engine is not installed: {INSTALL}")
    return sys.executable
