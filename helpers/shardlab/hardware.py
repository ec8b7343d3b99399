"""The cores, memory and GPUs that this process may use. A job gets only part of a machine."""

import importlib.metadata
import importlib.util
import json
import math
import os
import shutil
import subprocess
import sys
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

import psutil

from shardlab.plumbing.units import GIB, MIB

__all__ = ["Gpu", "Inventory", "inventory"]

_FIRST_CAPABILITY_WITH_BF16 = 8
_CPU_FLAGS_FOR_BF16 = {"avx512_bf16", "amx_bf16"}
_SLURM_TIMEOUT_S = 5

# This runs in a child process. Asking for a GPU's free memory leaves a context of some hundred MiB
# on that GPU until the process ends.
_ASK_TORCH = """
import json, torch
rows = []
for i in range(torch.cuda.device_count() if torch.cuda.is_available() else 0):
    card = torch.cuda.get_device_properties(i)
    try:
        free = torch.cuda.mem_get_info(i)[0]
    except RuntimeError:  # too full for a context, or held by another process in exclusive mode
        free = 0
    rows.append([card.name, free, card.total_memory, card.major + card.minor / 10])
print(json.dumps(rows))
"""


@dataclass(frozen=True)
class Gpu:
    id: str  # as CUDA_VISIBLE_DEVICES names it
    name: str
    total_gib: float
    free_gib: float
    capability: float  # NVIDIA's generation number: 7.5 is a T4, 8.0 an A100

    @property
    def native_bf16(self) -> bool:
        return self.capability >= _FIRST_CAPABILITY_WITH_BF16

    @property
    def is_mig(self) -> bool:
        return self.id.startswith("MIG-") or "MIG" in self.name


@dataclass(frozen=True)
class Inventory:
    cores: int
    memory_gib: float
    gpus: tuple[Gpu, ...] = ()
    cpu_native_bf16: bool = False
    nvidia_driver: bool = False
    slurm: bool = False
    in_job: bool = False
    vllm_builds: tuple[str, ...] = ("cpu",)  # those installed, of "cpu" and "cuda"


def _read(path: str) -> str:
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


def _limits(environ: Mapping[str, str], root: Path, membership: str) -> tuple[float, float]:
    job_cores = int(environ.get("SLURM_CPUS_ON_NODE") or 0)
    cores = job_cores or math.inf
    for quota, period in _cgroup_values("cpu.max", "cpu", root, membership):
        if quota != "max":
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


def allowance() -> tuple[int, float]:
    """The cores and GiB that this process may use, within the limits of Slurm or a container."""
    most_cores, most_gib = _limits(os.environ, Path("/sys/fs/cgroup"), _read("/proc/self/cgroup"))
    cores = int(min(most_cores, _schedulable_cores()))
    return cores, min(most_gib, psutil.virtual_memory().total / GIB)


def _parse_gpus(answer: str, visible: str | None) -> tuple[Gpu, ...]:
    """`answer` is the output of `_ASK_TORCH`, and `visible` is CUDA_VISIBLE_DEVICES."""
    rows = json.loads(answer.splitlines()[-1])
    if visible:
        ids = [name.strip() for name in visible.split(",")]
    else:
        ids = [str(index) for index in range(len(rows))]
    gpus = []
    for gpu_id, row in zip(ids, rows, strict=False):
        name, free_bytes, total_bytes, capability = row
        gpus.append(Gpu(gpu_id, name, total_bytes / GIB, free_bytes / GIB, capability))
    return tuple(gpus)


def _gpus() -> tuple[Gpu, ...]:
    done = subprocess.run([sys.executable, "-c", _ASK_TORCH], capture_output=True, text=True)
    if done.returncode:
        return ()
    return _parse_gpus(done.stdout, os.environ.get("CUDA_VISIBLE_DEVICES"))


def vllm_folders() -> dict[str, Path]:
    """The folder with the `vllm` command, for each build that is installed: "cpu" or "cuda"."""
    folders = {}
    linked = Path(sys.prefix, "cpu-environment/bin")  # set-up links this into a CUDA environment
    if linked.is_dir():
        folders["cpu"] = linked.resolve()
    if importlib.util.find_spec("vllm"):
        build = "cpu" if "+cpu" in importlib.metadata.version("torch") else "cuda"
        folders[build] = Path(sys.executable).parent
    return folders


def machine() -> Inventory:
    """The inventory without its `slurm` field, because Slurm can be slow to answer."""
    cores, memory_gib = allowance()
    nvidia_driver = shutil.which("nvidia-smi") is not None or Path("/dev/nvidiactl").exists()
    amd_driver = Path("/dev/kfd").exists()
    cpu_flags = _read("/proc/cpuinfo").split()
    return Inventory(
        cores=cores,
        memory_gib=memory_gib,
        gpus=_gpus() if nvidia_driver or amd_driver else (),
        cpu_native_bf16=not _CPU_FLAGS_FOR_BF16.isdisjoint(cpu_flags),
        nvidia_driver=nvidia_driver,
        in_job="SLURM_JOB_ID" in os.environ,
        vllm_builds=tuple(vllm_folders()),
    )


def inventory() -> Inventory:
    """Look at this machine. No GPU memory stays allocated after the call."""
    # The practice cluster installs Slurm's commands too, so a cluster must also answer them.
    slurm = shutil.which("sbatch") is not None and slurm_answers()
    return replace(machine(), slurm=slurm)


def controller_is_up(ping: subprocess.CompletedProcess[str]) -> bool:
    """`ping` is the result of `scontrol ping`. One of several controllers is enough."""
    return ping.returncode == 0 or "is UP" in ping.stdout


def slurm_answers() -> bool:
    command = ["scontrol", "ping"]
    try:
        ping = subprocess.run(command, capture_output=True, text=True, timeout=_SLURM_TIMEOUT_S)
    except (OSError, subprocess.TimeoutExpired):
        return False
    return controller_is_up(ping)
