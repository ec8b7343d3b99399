"""Judging what Slurm has given a learner's job.

Only jobs on the practice cluster are judged. A real cluster has its own defaults, and some give
whole nodes or forbid --mem.
"""

import re
from typing import NamedTuple

from shardlab.cluster import slurm
from shardlab.exercises.runners.jobs import NO_GPU, Attempt
from shardlab.exercises.verdicts import NotYet

LEAST_CORES_PER_GPU = 4
LEAST_MEMORY_MIB = 4096


class Allocation(NamedTuple):
    """What a job holds, whichever options it has asked with."""

    gpus: int  # on all its nodes together, as are the cores
    cores: int
    memory_mib: int  # on the node where it has least
    has_default_memory: bool


def _allocation_of(attempt: Attempt) -> Allocation | None:
    """None unless the job has run on the practice cluster."""
    if attempt.site.kind != "practice":
        return None
    job = attempt.job
    shown = slurm.call(["scontrol", "--details", "show", "job", job.id], job.env)
    memories = re.findall(r" CPU_IDs=\S+ Mem=(\d+)", shown)
    if not memories:
        return None
    config = slurm.call(["scontrol", "show", "config"], job.env)
    default_mib = _number(r"DefMemPerCPU += (\d+)", config)
    per_core_mib = 1024 * _number(r"MinMemoryCPU=(\d+)G", shown)
    return Allocation(
        gpus=_number(r"JOB_GRES=gpu:(\d+)", shown),
        cores=_number(r"NumCPUs=(\d+)", shown),
        memory_mib=min(map(int, memories)),
        has_default_memory=per_core_mib == default_mib and "MemPerTres=" not in shown,
    )


def _number(pattern: str, text: str) -> int:
    found = re.search(pattern, text)
    return int(found[1]) if found else 0


def _check_gpus(allocation: Allocation, ranks: int) -> None:
    """Raise unless the job has one GPU for each of vLLM's ranks."""
    if not allocation.gpus:
        raise NotYet(NO_GPU)
    if allocation.gpus < ranks:
        raise NotYet(
            f"vLLM's parallel sizes need {ranks} GPUs, but the job has {allocation.gpus}. "
            "Which of the two numbers does the lab ask for?"
        )
    if allocation.gpus > ranks:
        raise NotYet(
            f"The job has {allocation.gpus} GPUs, but vLLM's parallel sizes use only {ranks}. "
            "An idle GPU costs as much as a busy one. "
            "Which of the two numbers does the lab ask for?"
        )


def _check_cores(allocation: Allocation) -> None:
    if allocation.cores < LEAST_CORES_PER_GPU * allocation.gpus:
        raise NotYet(
            f"The job has {allocation.cores} cores for {allocation.gpus} GPUs, and vLLM needs "
            f"{LEAST_CORES_PER_GPU} to 8 for each GPU. Which #SBATCH line asks for cores?"
        )


def _check_memory(allocation: Allocation) -> None:
    if allocation.has_default_memory:
        raise NotYet(
            "The job has only Slurm's default amount of main memory. On many clusters that is too "
            "little to load a model, and Slurm then kills the job. "
            "Which #SBATCH line asks for more main memory?"
        )
    if allocation.memory_mib < LEAST_MEMORY_MIB:
        raise NotYet(
            f"The job has only {allocation.memory_mib:,} MiB of main memory on a node. A real "
            "cluster kills a job that uses more than it has. "
            f"Which #SBATCH line asks for {LEAST_MEMORY_MIB // 1024}G or more?"
        )


def check(attempt: Attempt, ranks: int) -> None:
    """Raise unless the job has the GPUs, cores and main memory for this many ranks."""
    allocation = _allocation_of(attempt)
    if allocation:
        _check_gpus(allocation, ranks)
        _check_cores(allocation)
        _check_memory(allocation)
