"""The cores and main memory that Slurm or a container allows this process."""

import math
import os
from collections.abc import Iterator, Mapping
from pathlib import Path

import psutil

from shardlab.plumbing.units import GIB, MIB


def system_file(path: str) -> str:
    """The text of a system file, which is empty on a system that has no such file."""
    return Path(path).read_text() if Path(path).exists() else ""


def _cgroup_values(
    name: str, v1_controller: str, root: Path, membership: str
) -> Iterator[list[str]]:
    """The words of the file `name`, in our control group and in each group above it.

    Slurm sets its limits on a group above ours. `membership` is the text of /proc/self/cgroup.
    """
    for line in membership.splitlines():
        _, controllers, group = line.split(":", 2)
        if controllers and v1_controller not in controllers.split(","):
            continue
        own_folder = Path(group.lstrip("/"))
        for folder in (own_folder, *own_folder.parents):
            path = root / controllers / folder / name
            if path.is_file():
                yield path.read_text().split()


def _cpu_quotas(root: Path, membership: str) -> Iterator[list[str]]:
    """Each quota with its period. Version 2 has both in one file, and version 1 in two files."""
    yield from _cgroup_values("cpu.max", "cpu", root, membership)
    quotas = _cgroup_values("cpu.cfs_quota_us", "cpu", root, membership)
    periods = _cgroup_values("cpu.cfs_period_us", "cpu", root, membership)
    for (quota,), (period,) in zip(quotas, periods, strict=False):
        yield [quota, period]


def limits(environ: Mapping[str, str], root: Path, membership: str) -> tuple[float, float]:
    """The most cores and GiB, by Slurm's variables and the control groups under `root`."""
    job_cores = int(environ.get("SLURM_CPUS_ON_NODE") or 0)
    cores = job_cores or math.inf
    for quota, period in _cpu_quotas(root, membership):
        if quota not in ("max", "-1"):
            cores = min(cores, math.ceil(int(quota) / int(period)))

    job_mib = int(environ.get("SLURM_MEM_PER_NODE") or 0)
    if not job_mib:
        job_mib = job_cores * int(environ.get("SLURM_MEM_PER_CPU") or 0)
    memory_bytes = job_mib * MIB or math.inf
    for name in ("memory.max", "memory.limit_in_bytes"):
        for (size,) in _cgroup_values(name, "memory", root, membership):
            if size != "max":
                memory_bytes = min(memory_bytes, int(size))
    return cores, memory_bytes / GIB


def _schedulable_cores() -> int:
    if hasattr(os, "sched_getaffinity"):  # macOS does not have it
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def cores_and_gib() -> tuple[int, float]:
    """The cores and GiB that this process may use, within the limits of Slurm or a container."""
    most_cores, most_gib = limits(
        os.environ, Path("/sys/fs/cgroup"), system_file("/proc/self/cgroup")
    )
    cores = int(min(most_cores, _schedulable_cores()))
    return cores, min(most_gib, psutil.virtual_memory().total / GIB)
