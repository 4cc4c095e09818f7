"""The parent's side: a runtime that hands each call to its own child process."""

import os
import subprocess
import tempfile
import weakref
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from types import MappingProxyType
from typing import Any

from numpy.typing import NDArray

from yolo_eval.backends.runtimes.isolated import child
from yolo_eval.backends.runtimes.options import only_input
from yolo_eval.backends.runtimes.protocol import CpuRuntime, TensorSpec
from yolo_eval.core.errors import InputError, RunError

LAST_WORDS_BYTES = 400
# What a worker's exception becomes. It defines `Refusal` for messages that are meant for the user.
_ERRORS = {
    "Refusal": InputError,
    "ImportError": ImportError,
    "ModuleNotFoundError": ModuleNotFoundError,
    "MemoryError": MemoryError,
}


class IsolatedRuntime(CpuRuntime):
    """Each stream opens its own runtime, so each stream has its own child process."""

    opens_concurrently = True

    def _start(
        self,
        python: Sequence[str],
        worker: Path,
        arguments: Mapping[str, Any],
        environment: Mapping[str, str],
        files: Mapping[str, Path | bytes] = MappingProxyType({}),
    ) -> None:
        """Open the model in a child. It works in a folder of its own, which holds `files` as links or content."""
        with ExitStack() as resources:
            folder = resources.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True))
            for name, content in files.items():
                path = Path(folder, name)
                path.write_bytes(content) if isinstance(content, bytes) else path.symlink_to(content.absolute())
            self._log = resources.enter_context(tempfile.TemporaryFile())
            self._process = subprocess.Popen(
                [*python, os.path.abspath(child.__file__), os.path.abspath(worker)],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=self._log,
                cwd=folder,
                env={**os.environ, **environment, "TMPDIR": folder},
            )
            resources.callback(_stop, self._process)
            self._stop = weakref.finalize(self, resources.pop_all().close)
        try:
            description, _ = self._exchange(arguments)
            self.input = _spec(only_input(description["inputs"]))
        except BaseException:
            self.close()
            raise
        self.outputs = [_spec(output) for output in description["outputs"]]
        self.versions, self.layer_names = description["versions"], description.get("layers", ())

    def run(self, batch: NDArray[Any], **options: Any) -> Sequence[NDArray[Any]]:
        """`options` are passed on to the worker's `run`."""
        try:
            return self._exchange(options, [batch])[1]
        except ChildProcessError as error:
            raise RunError(f"{self.engine} stopped while it ran the model: {error}") from None

    def _exchange(
        self, message: Mapping[str, Any], arrays: Sequence[NDArray[Any]] = ()
    ) -> tuple[dict[str, Any], list[NDArray[Any]]]:
        if not self._stop.alive:
            raise ChildProcessError("an earlier call was interrupted, or the model was closed")
        assert self._process.stdin
        try:
            child.send(self._process.stdin, message, arrays)
            answer, outputs = child.receive(self._process.stdout)
        except (EOFError, OSError):
            status = self._process.wait()
            raise ChildProcessError(f"its process ended with status {status}: {self._last_words()}") from None
        except BaseException:
            self.close()  # or the next call would get this one's answer
            raise
        if "error" in answer:
            raise _ERRORS.get(answer["kind"], RuntimeError)(answer["error"])
        return answer, outputs

    def _last_words(self) -> str:
        """Return the end of what the child printed, as one line."""
        self._log.seek(max(self._log.seek(0, os.SEEK_END) - LAST_WORDS_BYTES, 0))
        return " ".join(self._log.read().decode(errors="replace").split()) or "it printed nothing"

    def close(self) -> None:
        self._stop()


def _stop(process: "subprocess.Popen[bytes]") -> None:
    process.kill()
    with suppress(OSError), process:  # leaving closes the pipes, and waits
        pass
    # OpenMP registers each process here, and only a normal exit, which would take longer, removes the entry.
    for entry in Path("/dev/shm").glob(f"__KMP_REGISTERED_LIB_{process.pid}_*"):
        with suppress(OSError):
            entry.unlink()


def _spec(tensor: Mapping[str, Any]) -> TensorSpec:
    shape = tuple(size if size > 0 else None for size in tensor["shape"])
    return TensorSpec(tensor["name"], shape, tensor["dtype"], tensor.get("scale", 0.0), tensor.get("zero_point", 0))
