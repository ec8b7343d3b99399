"""The terms of the sum on one GPU of each pipeline stage: weights, overhead and one request."""

from dataclasses import dataclass

from shardlab.memory.cache import blocks
from shardlab.memory.fit import activations, overhead, runner
from shardlab.memory.weights import mxfp4, placement
from shardlab.memory.weights.sizes import Ranks
from shardlab.memory.workloads import Counted
from shardlab.plumbing.units import GIB

# A plan that fits survives the known error: the larger of a size, and a share of the overhead.
LEAST_MARGIN = 0.7 * GIB
MARGIN_SHARE = 0.25
_FIRST_VERSION_THAT_COUNTS_ALL_BATCHES = (0, 26)


@dataclass(frozen=True)
class Stage:
    """One GPU of a pipeline stage, in bytes."""

    weights: float
    overheads: dict[str, float]
    request: blocks.Request  # what one more request takes

    @property
    def overhead(self) -> float:
        return sum(self.overheads.values())

    @property
    def margin(self) -> float:
        estimated = self.overhead - self.overheads.get(overhead.RESERVE, 0)
        return max(LEAST_MARGIN, MARGIN_SHARE * estimated)


def in_transformers(workload: Counted, gpus: int) -> list[Stage]:
    working = activations.row_in_transformers(workload.shape, workload.context)
    overheads = {"CUDA context": overhead.CUDA_CONTEXT_IN_USE}
    stages = []
    for layers, weights in placement.by_device_map(workload.weights, gpus, workload.budget_bytes):
        cache = workload.cache.bytes_held(workload.context, layers) or blocks.NO_CACHE.held
        row = overhead.ALLOCATOR_FACTOR * (cache + working)
        stages.append(Stage(weights, overheads, blocks.Request(row, row)))
    return stages


def in_vllm(workload: Counted, ranks: Ranks, pp: int) -> list[Stage]:
    padding = mxfp4.padding(workload.weights, workload.gpu, workload.version)
    placed = placement.by_vllm(workload.weights, ranks, pp, padding)
    _, in_flight = runner.batch_limits(workload)
    if workload.version >= _FIRST_VERSION_THAT_COUNTS_ALL_BATCHES:
        in_flight *= max(2, pp)  # one batch runs while the next is prepared
    layers_of_each = [layers for layers, _ in placed]
    requests = blocks.in_vllm(
        workload.cache, workload.context, layers_of_each, ranks.tp, in_flight, workload.version
    )
    reserved = overhead.reserved_with_weights(workload)
    stages = []
    for (layers, weights), request in zip(placed, requests, strict=True):
        overheads = overhead.vllm_bytes(workload, ranks, layers)
        stages.append(Stage(weights + reserved, overheads, request))
    return stages
