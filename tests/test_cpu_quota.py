"""Container quotas, from files laid out as Linux lays them out."""

import math

import pytest

from yolo_eval.core import threads
from yolo_eval.core.cgroups import cpu_quota, memory_limit

V1, V2 = "cgroup cgroup rw,cpu,cpuacct", "cgroup2 cgroup2 rw,nsdelegate"


def v1(folder, quota):
    return {f"{folder}/cpu.cfs_quota_us": quota, f"{folder}/cpu.cfs_period_us": 100000}


CASES = {
    "docker, v1": ("5:cpuset:/x\n4:cpu,cpuacct:/docker/1f\n0::/", "/docker/1f", V1, v1(".", 200000), 2),
    "below docker, v1": ("4:cpu,cpuacct:/docker/1f/job", "/docker/1f", V1, v1(".", 400000) | v1("job", 150000), 1.5),
    "host, v1": ("4:cpu,cpuacct:/a/b", "/", V1, v1(".", -1) | v1("a", 300000) | v1("a/b", -1), 3),
    "no quota, v1": ("4:cpu,cpuacct:/", "/", V1, v1(".", -1), math.inf),
    "another controller": ("4:cpu:/\n3:cpuset:/", "/", "cgroup cgroup rw,cpuset", v1(".", 100000), math.inf),
    "docker, v2": ("0::/", "/", V2, {"cpu.max": "50000 100000"}, 0.5),
    "nested, v2": ("0::/a/b:c", "/", V2, {"a/cpu.max": "200000 100000", "a/b:c/cpu.max": "max 100000"}, 2),
    "a neighbour's, v2": ("0::/a", "/", V2, {"a/cpu.max": "max 100000", "b/cpu.max": "1000 100000"}, math.inf),
}


def laid_out(tmp_path, membership, top, filesystem, files):
    mounts = f"21 1 8:1 / / rw - ext4 /dev/sda1 rw\n37 21 0:33 {top} {tmp_path}/groups rw shared:9 - {filesystem}"
    for file, content in {"../cgroup": membership, "../mountinfo": mounts, **files}.items():
        (tmp_path / "groups" / file).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "groups" / file).write_text(f"{content}\n")
    return tmp_path


@pytest.mark.parametrize("name", CASES)
def test_the_least_quota_above_the_process_counts(tmp_path, name):
    *layout, cores = CASES[name]
    assert cpu_quota(laid_out(tmp_path, *layout)) == cores


@pytest.mark.parametrize(
    "layout",
    [
        ("0::/a/b", "/", V2, {"a/memory.max": 4096, "a/b/memory.max": "max", "c/memory.max": 1}),
        ("3:memory:/a\n4:cpu:/c", "/", "cgroup cgroup rw,memory", {"a/memory.limit_in_bytes": 4096}),
    ],
)
def test_the_least_memory_limit_above_the_process_counts(tmp_path, layout):
    assert memory_limit(laid_out(tmp_path, *layout)) == 4096


def test_a_system_without_control_groups_has_no_quota(tmp_path):
    assert cpu_quota(tmp_path) == math.inf


def test_a_part_of_a_core_is_one_core(monkeypatch):
    monkeypatch.setattr(threads, "cpu_quota", lambda: 0.5)
    assert threads.usable_cores() == 1
