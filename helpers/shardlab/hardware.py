"""The cores, memory and GPUs that this process may use.

A job gets only part of a machine, so `os.cpu_count()` and `nvidia-smi` can both show too much.
"""

import importlib.metadata
import importlib.util
import json
import os
import shutil
import subprocess
import sys
from dataclasses import dataclass, replace
from pathlib import Path

from shardlab.plumbing import allowance
from shardlab.plumbing.slurm_ping import slurm_answers
from shardlab.plumbing.units import GIB

__all__ = ["Gpu", "Inventory", "inventory"]

_FIRST_CAPABILITY_WITH_BF16 = 8
_CPU_FLAGS_FOR_BF16 = {"avx512_bf16", "amx_bf16"}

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
    """One GPU of this machine.

    Attributes:
        id: Its name in CUDA_VISIBLE_DEVICES.
        name: The maker's name, such as "NVIDIA A100-SXM4-80GB".
        total_gib: Its memory.
        free_gib: The part that no process was using.
        capability: NVIDIA's number for its generation: 7.5 is a T4, and 8.0 an A100.
    """

    id: str
    name: str
    total_gib: float
    free_gib: float
    capability: float

    @property
    def native_bf16(self) -> bool:
        """Whether it computes in bfloat16 at full speed."""
        return self.capability >= _FIRST_CAPABILITY_WITH_BF16

    @property
    def is_mig(self) -> bool:
        """Whether it is a MIG slice: a fixed part of a larger GPU."""
        return self.id.startswith("MIG-") or "MIG" in self.name


@dataclass(frozen=True)
class Inventory:
    """What this process may use.

    Attributes:
        cores: The CPU cores, within the limit of its job or container.
        memory_gib: The main memory, within that limit.
        gpus: The GPUs that torch sees.
        cpu_native_bf16: Whether the processor has bfloat16 arithmetic of its own.
        nvidia_driver: Whether NVIDIA's driver is installed, even if this job has no GPU.
        slurm: Whether a Slurm controller answers.
        in_job: Whether this process is part of a Slurm job.
        vllm_builds: The builds of vLLM that are installed, of "cpu" and "cuda".
    """

    cores: int
    memory_gib: float
    gpus: tuple[Gpu, ...] = ()
    cpu_native_bf16: bool = False
    nvidia_driver: bool = False
    slurm: bool = False
    in_job: bool = False
    vllm_builds: tuple[str, ...] = ("cpu",)


def inventory() -> Inventory:
    """Look at this machine. No GPU memory stays allocated after the call."""
    # The practice cluster installs Slurm's commands too, so a cluster must also answer them.
    slurm = shutil.which("sbatch") is not None and slurm_answers()
    return replace(machine(), slurm=slurm)


def machine() -> Inventory:
    """The inventory without its `slurm` field, because Slurm can be slow to answer."""
    cores, memory_gib = allowance.cores_and_gib()
    nvidia_driver = shutil.which("nvidia-smi") is not None or Path("/dev/nvidiactl").exists()
    amd_driver = Path("/dev/kfd").exists()
    cpu_flags = allowance.system_file("/proc/cpuinfo").split()
    return Inventory(
        cores=cores,
        memory_gib=memory_gib,
        gpus=_gpus() if nvidia_driver or amd_driver else (),
        cpu_native_bf16=not _CPU_FLAGS_FOR_BF16.isdisjoint(cpu_flags),
        nvidia_driver=nvidia_driver,
        in_job="SLURM_JOB_ID" in os.environ,
        vllm_builds=tuple(vllm_folders()),
    )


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
