"""What a cluster adds to a plan: its network, its limits and its billing."""

import math
from dataclasses import dataclass

ASSUMED_GBIT = 400  # for a node, with RDMA, as on most GPU clusters
# No run backs the next three. They are our judgement, and such a plan is marked as extrapolated.
_LEAST_FAST_GBIT = 100
_MOST_GBIT_OVER_TCP = 40  # the kernel's copying limits NCCL, however fast the link is
_DELAY_OVER_TCP = 3  # times that of a message with RDMA


@dataclass(frozen=True)
class Network:
    """Between nodes. A `gbit` of 0 means that the site does not say."""

    gbit: float = 0
    rdma: bool = True

    @property
    def usable_gbit(self) -> float:
        gbit = self.gbit or ASSUMED_GBIT
        return gbit if self.rdma else min(gbit, _MOST_GBIT_OVER_TCP)

    @property
    def delay_factor(self) -> float:
        return 1 if self.rdma else _DELAY_OVER_TCP

    @property
    def suits_every_layer(self) -> bool:
        """Whether TP or experts may span nodes. Those send messages in each layer."""
        return self.usable_gbit >= _LEAST_FAST_GBIT

    def __str__(self) -> str:
        speed = f"{self.gbit:g} Gbit/s" if self.gbit else "a network"
        return f"{speed} {'with' if self.rdma else 'without'} RDMA"


@dataclass(frozen=True, kw_only=True)
class SiteValues:
    network: Network
    practice: bool
    lacks_account: bool
    gpus_per_node: int
    cpus_per_gpu: int
    memory_gib_per_gpu: int
    minutes: float  # a job's usual time limit
    most_minutes: float  # this and the next are infinite where the site names no limit
    most_gpus: float
    least_charged_gpus: int  # a whole node's, where the site charges for those
    unit: str
    rate: float  # in `unit`, for one GPU and one hour
    # The rest is for a plan that ends with a `shardlab script` line. Other plans have None here.
    script_options: tuple[str, ...] | None = None  # --site, and what replaces the site's values
    script_flags: tuple[str, ...] = ()  # the user's, for vLLM. The script adds the site's own.
    notes: tuple[str, ...] = ()

    @property
    def longest_job_minutes(self) -> float:
        return self.most_minutes if math.isfinite(self.most_minutes) else self.minutes
