"""What a cluster adds to a plan's speed and cost: its network, its billing and its limits."""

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


@dataclass(frozen=True)
class Terms:
    network: Network
    most_gpus: float
    most_minutes: float  # of one job
    least_charged_gpus: int  # a whole node's, where the site charges for those
    unit: str
    rate: float  # in `unit`, for one GPU and one hour

    def charged_gpus(self, gpus: int) -> int:
        return self.least_charged_gpus * math.ceil(gpus / self.least_charged_gpus)
