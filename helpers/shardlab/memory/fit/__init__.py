"""Does one layout fit? This is lesson 01's sum, done for each GPU.

room for the cache = memory x share - weights - overhead
requests = room for the cache / the cache of one request

A `Counted` workload has a known model and GPU. A `Stage` is one GPU of a pipeline stage, with its
weights, its overhead and the cache that one request holds there. Its margin is the most by which
our overhead may be too small: a plan that fits only without that margin is "tight".
"""

import math
from dataclasses import dataclass, replace

from shardlab.memory.fit import overhead, runner
from shardlab.memory.fit.stages import Stage, in_transformers, in_vllm
from shardlab.memory.weights.sizes import Ranks
from shardlab.memory.workloads import Counted
from shardlab.plumbing.units import GIB
from shardlab.vllm.engine_options import GPU_BLOCK_TOKENS


def _room_for_cache(workload: Counted, stage: Stage, margin: float = 0) -> float:
    """In bytes. It is negative where memory is lacking."""
    memory = workload.gpu.memory_gib * GIB
    taken = stage.weights + stage.overhead + margin
    fixed = workload.options.kv_cache_memory_bytes
    if fixed is None:
        return memory * workload.share - taken
    # With a cache of a fixed size, vLLM ignores its share, and the whole GPU is the limit.
    spare = memory - overhead.CUDA_CONTEXT - taken - fixed
    return fixed if spare >= 0 else spare


def _requests(workload: Counted, stages: list[Stage]) -> float:
    """Of the full context, at the same time. The stage with room for the fewest decides."""
    return min(_room_for_cache(workload, stage) / stage.request.held for stage in stages)


def _verdict(workload: Counted, stages: list[Stage]) -> str:
    requests = _requests(workload, stages)
    if requests <= 0:
        return "does-not-fit"
    if requests < 1:
        return "cache-too-small"
    for stage in stages:
        if _room_for_cache(workload, stage, stage.margin) < stage.request.held:
            return "tight"
    return "fits"


@dataclass(frozen=True)
class Fit:
    """A workload in one layout. The figures are for one replica, and sizes are in bytes."""

    workload: Counted
    tp: int
    pp: int
    replicas: int
    stages: list[Stage]
    max_num_seqs: int | None  # the most requests in one step, unless that is left to vLLM

    @property
    def verdict(self) -> str:
        return _verdict(self.workload, self.stages)

    @property
    def requests(self) -> float:
        return max(0.0, _requests(self.workload, self.stages))

    @property
    def fullest(self) -> Stage:
        return max(self.stages, key=lambda stage: (stage.weights, stage.overhead))

    @property
    def cache_bytes(self) -> float:
        """On the fullest GPU."""
        return _room_for_cache(self.workload, self.fullest)

    @property
    def budget_bytes(self) -> float:
        """What the engine may use of the fullest GPU."""
        if self.workload.options.kv_cache_memory_bytes:
            return self.fullest.weights + self.fullest.overhead + self.cache_bytes
        return self.workload.budget_bytes

    @property
    def logged_tokens(self) -> int:
        """The cache's size as this version of vLLM would log it."""
        workload = self.workload
        requests = self.requests
        if workload.engine == "vllm" and workload.version < (0, 21):
            # These logs count a sliding or recurrent layer as a full one.
            requests = min(
                _room_for_cache(workload, stage) / stage.request.every_token
                for stage in self.stages
            )
        blocks = requests * workload.context // GPU_BLOCK_TOKENS
        return max(0, int(blocks * GPU_BLOCK_TOKENS))

    def state_blocks(self, with_margin: bool = False) -> int:
        """The blocks in a hybrid's cache. vLLM starts only with one for each of --max-num-seqs."""
        counts = []
        for stage in self.stages:
            if stage.request.block:
                room = _room_for_cache(self.workload, stage, stage.margin if with_margin else 0)
                counts.append(room // stage.request.block)
        return max(0, int(min(counts, default=0)))

    @property
    def gpus(self) -> int:
        return self.tp * self.pp * self.replicas

    @property
    def nodes(self) -> int:
        """Those that the plan's command uses. Only replicas that share experts fill every node."""
        workload = self.workload
        gpus_each = self.tp * self.pp
        if workload.spreads_experts:
            return math.ceil(self.gpus / workload.gpus_per_node)
        if self.nodes_of_a_replica > 1:
            return self.replicas * self.nodes_of_a_replica
        if workload.script_site:
            return nodes_of_one_job(self.replicas, gpus_each, workload.gpus_per_node)
        return math.ceil(self.replicas / (workload.gpus_per_node // gpus_each))

    @property
    def nodes_of_a_replica(self) -> int:
        return math.ceil(self.tp * self.pp / self.workload.gpus_per_node)

    @property
    def spans_nodes(self) -> bool:
        """Whether GPUs that send each other messages are on several nodes."""
        return self.tp * self.pp * self.ranks.replicas > self.workload.gpus_per_node

    @property
    def ranks(self) -> Ranks:
        return self.workload.ranks(self.tp, self.replicas)

    @property
    def expert_parallel(self) -> bool:
        return self.workload.shape.whole_experts

    def again(self, workload: Counted) -> "Fit":
        """Another workload in the same layout."""
        workload = workload.with_expert_parallel(self.expert_parallel)
        return evaluate(workload, self.tp, self.pp, self.replicas)


def _with_request_limit(workload: Counted, tp: int, pp: int, replicas: int) -> Fit:
    """For a hybrid, halve --max-num-seqs until the cache holds so many short requests."""
    limit, _ = runner.batch_limits(workload)
    while True:
        limited = replace(workload, options=replace(workload.options, max_num_seqs=limit))
        stages = in_vllm(limited, workload.ranks(tp, replicas), pp)
        fit = Fit(workload, tp, pp, replicas, stages, limit)
        needed = limit * max(stage.request.least_blocks for stage in stages)
        if limit == 1 or fit.state_blocks(with_margin=True) >= needed:
            return fit
        limit //= 2


def evaluate(workload: Counted, tp: int, pp: int, replicas: int = 1) -> Fit:
    limit = workload.options.max_num_seqs
    if workload.engine != "vllm":
        return Fit(workload, tp, pp, replicas, in_transformers(workload, pp), limit)
    if workload.shape.is_hybrid and not limit:
        return _with_request_limit(workload, tp, pp, replicas)
    stages = in_vllm(workload, workload.ranks(tp, replicas), pp)
    return Fit(workload, tp, pp, replicas, stages, limit)


def nodes_of_one_job(replicas: int, gpus_each: int, node_gpus: int) -> int:
    """The fewest nodes that hold these replicas, with the same number on each."""
    for nodes in range(1, replicas):
        if replicas % nodes == 0 and replicas // nodes * gpus_each <= node_gpus:
            return nodes
    return replicas
