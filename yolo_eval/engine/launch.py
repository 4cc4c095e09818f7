"""Starts the processes (ranks) of a run, one for each device in `--device 0,1`, or joins those of torchrun."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

from yolo_eval.backends.devices import gpu_count, parse_devices
from yolo_eval.backends.runtimes.registry import is_installed
from yolo_eval.core.errors import INSTALL_TORCH, InputError
from yolo_eval.core.notices import is_quiet, quietly
from yolo_eval.core.result import Result
from yolo_eval.core.settings import Settings
from yolo_eval.engine.children import CHILD_COMMAND, child_input
from yolo_eval.engine.ranks import LostRankError, Ranks

Job = Callable[[Settings, Ranks], list[Result]]


def launch(job: Job, settings: Settings, *, join_torchrun: bool = False) -> list[Result]:
    """Run `job` on every rank and return this rank's results.

    Only the command line joins torchrun's ranks: a training script may call `run()` on one of them alone.
    """
    devices = parse_devices(settings.device)
    if join_torchrun and int(os.environ.get("WORLD_SIZE", 1)) > 1 and "MASTER_ADDR" in os.environ:
        if devices == [""]:
            devices = [f"cuda:{index}" for index in range(gpu_count())] or ["cpu"]
        return _as_rank(job, settings.replace(device=devices[int(os.environ.get("LOCAL_RANK", 0)) % len(devices)]))
    if len(devices) == 1 or _has_process_group():
        return job(settings.replace(device=devices[0]), Ranks())
    return _run_with_children(job, [settings.replace(device=device) for device in devices])


def _has_process_group() -> bool:
    """Whether the caller is already a rank of a distributed job, whose other ranks use the other devices."""
    distributed = sys.modules.get("torch.distributed")
    return distributed is not None and distributed.is_available() and distributed.is_initialized()


def _as_rank(job: Job, settings: Settings, meeting: Path | None = None, rank: int = -1, size: int = -1) -> list[Result]:
    """Run `job` as one rank. The ranks find each other through the file `meeting`, or else torchrun's variables."""
    import torch.distributed

    from yolo_eval.metrics.distributed import TorchCommunicator

    # torch does not decode the escapes of a file:// address, so a space in one would have it wait for ever.
    store = torch.distributed.FileStore(_system_bytes(meeting), size) if meeting else None
    # Only records cross between ranks, and they are on the host; gloo also notices at once when a peer dies.
    torch.distributed.init_process_group("gloo", store=store, rank=rank, world_size=size)
    try:
        with quietly(torch.distributed.get_rank() > 0):
            return job(settings, Ranks(TorchCommunicator()))
    finally:
        # Gloo's threads need the interpreter lock to free the last tensors. Older releases of torch hold it while they
        # wait for those threads, and would hang. A barrier does not prevent that.
        time.sleep(0.1)
        torch.distributed.destroy_process_group()


def _system_bytes(path: Path) -> Any:
    """`path` as the bytes that C's `open` takes, which on Windows are in the system's code page."""
    return str(path).encode("mbcs") if sys.platform == "win32" else os.fsencode(path)


def _run_with_children(job: Job, per_rank: list[Settings]) -> list[Result]:
    """Run as rank 0, and start a child process for each other rank."""
    if not is_installed("torch"):
        raise InputError(f"several devices need torch, which is not installed: {INSTALL_TORCH}")
    with ExitStack() as stack:
        meeting = Path(stack.enter_context(tempfile.TemporaryDirectory())) / "ranks"
        stack.callback(_set_variable, "LOCAL_WORLD_SIZE", os.environ.get("LOCAL_WORLD_SIZE"))
        _set_variable("LOCAL_WORLD_SIZE", str(len(per_rank)))  # the ranks share this machine's cores
        workers, stderr = [], subprocess.DEVNULL if is_quiet() else None
        for rank, settings in enumerate(per_rank[1:], 1):
            worker = subprocess.Popen(CHILD_COMMAND, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=stderr)
            stack.enter_context(worker)
            stack.callback(worker.kill)
            assert worker.stdin is not None
            with suppress(BrokenPipeError), worker.stdin as pipe:  # a dead child is noticed below
                pipe.write(child_input(_run_child, job, settings, meeting, rank, len(per_rank)))
            workers.append(worker)
        # The rendezvous would wait for half an hour on a rank that never started.
        if not all(worker.stdout and worker.stdout.readline() for worker in workers):
            raise LostRankError("another rank of this run died while starting")
        return _as_rank(job, per_rank[0], meeting, 0, len(per_rank))


def _set_variable(name: str, value: str | None) -> None:
    if value is None:
        os.environ.pop(name, None)
    else:
        os.environ[name] = value


def _run_child(job: Job, settings: Settings, meeting: Path, rank: int, size: int) -> None:
    """Run one of the other ranks. It leaves error messages to rank 0, which gets the same errors."""
    import torch.distributed  # noqa: F401 - the slow part of starting, and the likeliest to fail

    print("ready", flush=True)
    try:
        _as_rank(job, settings, meeting, rank, size)
    except (InputError, LostRankError, KeyboardInterrupt):
        sys.exit(2)
