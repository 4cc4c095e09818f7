"""Times whole processes side by side: contenders alternate, so that a noisy minute falls on all of them."""

import argparse
import compileall
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
SHARED = Path(os.environ.get("YOLO_EVAL_SHARED", ROOT.parent / "shared")).resolve()
REFERENCE_PYTHON = ROOT / ".venv-reference" / "bin" / "python"

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # for the peers; the product sets it itself
compileall.compile_dir(ROOT / "yolo_eval", quiet=1)  # as pip has done for the peers

Command = Sequence[object]
OURS: Command = [sys.executable, ROOT / "val.py"]
REFERENCE: Command = [REFERENCE_PYTHON, SHARED / "peers" / "reference.py"]
CALLS = Path(__file__).with_name("reference_calls.py")


@dataclass(frozen=True)
class Cost:
    seconds: float
    peak_mb: float
    output: str
    cpu_seconds: float = 0


def parser_with_rounds(description: str | None, rounds: int = 3) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--rounds", type=int, default=rounds, help="runs of each contender; the median counts")
    return parser


def measure(command: Command, cwd: Path) -> Cost:
    """Run one process to its end."""
    with tempfile.TemporaryFile("w+") as log:
        start = time.perf_counter()
        process = subprocess.Popen([str(part) for part in command], cwd=cwd, stdout=log, stderr=log)
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - start
        log.seek(0)
        output = log.read()
    if status:
        raise SystemExit(f"{command} failed:\n{output[-3000:]}")
    return Cost(seconds, usage.ru_maxrss / 1024, output, usage.ru_utime + usage.ru_stime)


def alternate(commands: Mapping[str, Command], cwd: Path, rounds: int) -> dict[str, Cost]:
    """Each command's median time and peak memory over `rounds`, with its last output."""
    costs: dict[str, list[Cost]] = {name: [] for name in commands}
    for _ in range(rounds):
        for name, command in commands.items():
            costs[name].append(measure(command, cwd))
    return {
        name: Cost(
            statistics.median(cost.seconds for cost in runs),
            statistics.median(cost.peak_mb for cost in runs),
            runs[-1].output,
        )
        for name, runs in costs.items()
    }


def print_ratio(work: str, ours: Cost, peer: Cost, target: float | None = None) -> None:
    ratio = peer.seconds / ours.seconds
    verdict = "" if target is None else f"  target {target:g}x {'met' if ratio >= target else 'MISSED'}"
    print(
        f"{work:<44} ours {ours.seconds:7.2f} s {ours.peak_mb:5.0f} MB   peer {peer.seconds:7.2f} s "
        f"{peer.peak_mb:5.0f} MB   {ratio:5.1f}x faster, {peer.peak_mb / ours.peak_mb:4.1f}x less memory{verdict}",
        flush=True,
    )


def stage(name: str, scratch: Path, copies: int = 1) -> Path:
    """A copy of a shared dataset that the reference may write into; returns its YAML, or a classifier's folder."""
    if (SHARED / "datasets" / name / "val").is_dir():
        for image in (SHARED / "datasets" / name).glob("val/*/*"):
            (folder := scratch / name / "val" / image.parent.name).mkdir(parents=True, exist_ok=True)
            for copy in range(copies):
                shutil.copyfile(image, folder / f"{copy}_{image.name}")
        return scratch / name
    command = [sys.executable, SHARED / "peers" / "stage.py", name, scratch / f"{name}-x{copies}", copies]
    return Path(subprocess.check_output([str(part) for part in command], text=True).strip())


def built(scratch: Path, name: str) -> Path:
    """A checkpoint of one of the reference's architectures, with its initial weights."""
    measure([REFERENCE_PYTHON, CALLS, "reference", "build", name, scratch / f"{name}.pt"], scratch)
    return scratch / f"{name}.pt"
