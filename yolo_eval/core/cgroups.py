"""The CPU quota and the memory limit that Linux's control groups, version 1 or 2, set for this process."""

import math
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath

_QUOTA_FILES = {"cgroup": ("cpu.cfs_quota_us", "cpu.cfs_period_us"), "cgroup2": ("cpu.max",)}
_LIMIT_FILES = {"cgroup": "memory.limit_in_bytes", "cgroup2": "memory.max"}


def cpu_quota(process: Path = Path("/proc/self")) -> float:
    """In cores: the least quota of the process's group and the groups above it. Infinite where there is none."""
    least = math.inf
    for folder, filesystem in _groups(process, "cpu"):
        with suppress(OSError, ValueError):  # a group without the CPU controller, or a quota of "max"
            quota, period = map(int, " ".join((folder / name).read_text() for name in _QUOTA_FILES[filesystem]).split())
            if quota > 0:  # version 1 has -1 for no quota
                least = min(least, quota / period)
    return least


def memory_limit(process: Path = Path("/proc/self")) -> float:
    """In bytes: the least limit of the process's group and the groups above it. Infinite where there is none."""
    least = math.inf
    for folder, filesystem in _groups(process, "memory"):
        with suppress(OSError, ValueError):  # a group without the memory controller, or a limit of "max"
            least = min(least, int((folder / _LIMIT_FILES[filesystem]).read_text()))
    return least


def _groups(process: Path, controller: str) -> Iterator[tuple[Path, str]]:
    """The folder of each group that may limit the process, with the type of its file system."""
    try:
        memberships, mounts = ((process / name).read_text(errors="replace") for name in ("cgroup", "mountinfo"))
    except OSError:  # not Linux
        return
    groups = {}
    for _, controllers, path in (line.split(":", 2) for line in memberships.splitlines()):
        if not controllers or controller in controllers.split(","):
            groups["cgroup" if controllers else "cgroup2"] = PurePosixPath(path)
    for line in mounts.splitlines():
        mount, _, about = line.partition(" - ")
        filesystem, options = about.partition(" ")[0], about.rpartition(" ")[2].split(",")
        if filesystem in groups and (filesystem == "cgroup2" or controller in options):
            # A container mounts its own group as the top, while the membership may give the host's path to it.
            top, mount_point = mount.split(" ")[3:5]
            group = groups[filesystem]
            below = group.relative_to(top) if group.is_relative_to(top) else PurePosixPath()
            yield from ((Path(mount_point, each), filesystem) for each in (below, *below.parents))
