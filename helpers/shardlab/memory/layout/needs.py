"""What a Slurm job must ask for besides GPUs: time, main memory and CPUs.

These are cautious estimates, which no measurement backs.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass

from shardlab.memory.fit import Fit
from shardlab.memory.weights.sizes import table_bytes
from shardlab.memory.workloads import Counted
from shardlab.plumbing.units import DTYPE_BYTES, GIB

_SCRIPT_READY_TIMEOUT_S = 1800  # the default in serve.sbatch
_READ_GIB_PER_MINUTE = 15  # 0.25 GiB a second, from a busy shared file system
_START_MINUTES = 5  # imports, compiling and CUDA graphs
_TIMEOUT_MARGIN = 2
_LEAST_SERVING_MINUTES = 30
_TIME_STEP_MINUTES = 30
_PROCESS_GIB = 8
_CPUS_PER_PROCESS = 2  # vLLM asks for a core each, and Slurm often counts a core's two threads


@dataclass(frozen=True)
class JobNeeds:
    load_minutes: int  # from the job's start until the server answers
    ready_timeout_s: int
    time_minutes: int  # a time limit that leaves time to serve after the slowest load
    memory_gib: int  # main memory, on each node
    cpus: int  # on each node

    @property
    def longer_ready_timeout_s(self) -> int | None:
        """The job script's READY_TIMEOUT_S, if its default is too short."""
        return self.ready_timeout_s if self.ready_timeout_s > _SCRIPT_READY_TIMEOUT_S else None

    def shortfalls(self, minutes: float, memory_gib: float, cpus: int) -> Iterator[str]:
        """A note for each limit of a job that is too small. A memory of 0 is left to the site."""
        is_large = self.longer_ready_timeout_s is not None
        if minutes < self.load_minutes + (_LEAST_SERVING_MINUTES if is_large else 0):
            yield (
                f"Loading may take {self.load_minutes} minutes, and the time limit is "
                f"{minutes:g}. Ask for --time {clock(self.time_minutes)}."
            )
        if 0 < memory_gib < self.memory_gib:
            yield (
                f"Loading may take {self.memory_gib} GiB of main memory on each node, and the job "
                f"has {memory_gib:g}. Raise memory_gb_per_gpu in the site file."
            )
        if cpus < self.cpus / _CPUS_PER_PROCESS:
            yield (
                f"vLLM runs {self.cpus // _CPUS_PER_PROCESS} busy processes on a node, and is slow "
                f"with {cpus} CPUs. Raise cpus_per_gpu in the site file."
            )


def clock(minutes: int) -> str:
    """A time limit as Slurm reads it."""
    return f"{minutes // 60:02}:{minutes % 60:02}:00"


def _stored_gib(workload: Counted) -> float:
    """The size of the files. Quantizing while loading does not make them smaller."""
    if workload.shape.quantization:
        return workload.weights.total / GIB
    return workload.shape.parameters * DTYPE_BYTES[workload.shape.dtype] / GIB


def job_needs(workload: Counted, gpus_each: int, replicas: int, nodes: int) -> JobNeeds:
    """For `replicas` engines of `gpus_each` GPUs, spread evenly over `nodes`."""
    load_minutes = _START_MINUTES + math.ceil(_stored_gib(workload) / _READ_GIB_PER_MINUTE)
    timeout_minutes = max(_SCRIPT_READY_TIMEOUT_S // 60, _TIMEOUT_MARGIN * load_minutes)
    time_steps = math.ceil((timeout_minutes + _LEAST_SERVING_MINUTES) / _TIME_STEP_MINUTES)

    workers = math.ceil(gpus_each * replicas / nodes)
    others = 2 * math.ceil(replicas / nodes)  # each replica has an API server and a scheduler
    # A worker holds one tensor at a time, and a copy of it. The embedding table is the largest.
    table_gib = table_bytes(workload.shape, DTYPE_BYTES[workload.shape.dtype]) / GIB
    return JobNeeds(
        load_minutes=load_minutes,
        ready_timeout_s=60 * timeout_minutes,
        time_minutes=time_steps * _TIME_STEP_MINUTES,
        memory_gib=math.ceil(workers * (_PROCESS_GIB + 2 * table_gib) + others * _PROCESS_GIB / 2),
        cpus=_CPUS_PER_PROCESS * (workers + others),
    )


def needs_of(fit: Fit) -> JobNeeds:
    """For one job with all the replicas."""
    return job_needs(fit.workload, fit.tp * fit.pp, fit.replicas, fit.nodes)
