"""Weights + overhead + cache, for each GPU of one layout."""

import bisect
import math
from dataclasses import dataclass, replace

from shardlab.memory import cache, mxfp4, overhead, runner
from shardlab.memory.activations import row_in_transformers
from shardlab.memory.placement import by_device_map, by_vllm
from shardlab.memory.result import Plan
from shardlab.memory.scenario import Scenario
from shardlab.memory.weights import Ranks
from shardlab.plumbing.units import GIB
from shardlab.vllm.engine_options import GPU_BLOCK_TOKENS

CONTEXT_STEP = 256
# A plan that fits survives the known error: the larger of a size, and a share of the overhead.
LEAST_MARGIN = 0.7 * GIB
MARGIN_SHARE = 0.25
_FIRST_VERSION_THAT_COUNTS_ALL_BATCHES = (0, 26)


@dataclass(frozen=True)
class _Stage:
    """One GPU of a pipeline stage, in bytes."""

    weights: float
    overheads: dict[str, float]
    request: cache.Request  # what one more request takes

    @property
    def overhead(self) -> float:
        return sum(self.overheads.values())

    @property
    def margin(self) -> float:
        estimated = self.overhead - self.overheads.get(overhead.RESERVE, 0)
        return max(LEAST_MARGIN, MARGIN_SHARE * estimated)


def _transformers_stages(scenario: Scenario, gpus: int) -> list[_Stage]:
    shape = scenario.shape
    placement = by_device_map(
        shape, scenario.weights, scenario.weight_format, gpus, scenario.budget_bytes
    )
    activations = row_in_transformers(shape, scenario.context)
    overheads = {"CUDA context": overhead.CUDA_CONTEXT_IN_USE}
    stages = []
    for layers, weights in placement:
        row = overhead.ALLOCATOR_FACTOR * (cache.in_transformers(scenario, layers) + activations)
        stages.append(_Stage(weights, overheads, cache.Request(row, row)))
    return stages


def _vllm_stages(scenario: Scenario, ranks: Ranks, pp: int) -> list[_Stage]:
    shape = scenario.shape
    placement = by_vllm(shape, scenario.weights, ranks, pp, mxfp4.padding(scenario))
    _, in_flight = runner.batch_limits(scenario)
    if scenario.version >= _FIRST_VERSION_THAT_COUNTS_ALL_BATCHES:
        in_flight *= max(2, pp)  # one batch runs while the next is prepared
    requests = cache.in_vllm(scenario, [layers for layers, _ in placement], ranks.tp, in_flight)
    reserved = overhead.reserved_with_weights(scenario)
    stages = []
    for (layers, weights), request in zip(placement, requests, strict=True):
        overheads = overhead.vllm_bytes(scenario, ranks, layers)
        stages.append(_Stage(weights + reserved, overheads, request))
    return stages


def _cache_bytes(scenario: Scenario, stage: _Stage, with_margin: bool = False) -> float:
    """What the stage has for its cache. It is negative where memory is lacking."""
    taken = stage.weights + stage.overhead + (stage.margin if with_margin else 0)
    fixed = scenario.options.kv_cache_memory_bytes
    if fixed is None:
        return scenario.budget_bytes - taken
    # With a cache of a fixed size, vLLM ignores its share, and the whole GPU is the limit.
    spare = scenario.gpu.memory_gib * GIB - overhead.CUDA_CONTEXT - taken - fixed
    return fixed if spare >= 0 else spare


def _verdict(scenario: Scenario, stages: list[_Stage], requests: float) -> str:
    if requests <= 0:
        return "does-not-fit"
    if requests < 1:
        return "cache-too-small"
    for stage in stages:
        if _cache_bytes(scenario, stage, with_margin=True) < stage.request.held:
            return "tight"
    return "fits"


def _logged_tokens(scenario: Scenario, stages: list[_Stage], requests: float) -> int:
    """The cache's size as this version of vLLM would log it."""
    if scenario.engine == "vllm" and scenario.version < (0, 21):
        # These logs count a sliding or recurrent layer as a full one.
        requests = min(
            _cache_bytes(scenario, stage) / stage.request.every_token for stage in stages
        )
    blocks = requests * scenario.context // GPU_BLOCK_TOKENS
    return max(0, int(blocks * GPU_BLOCK_TOKENS))


def _state_blocks(scenario: Scenario, stages: list[_Stage], with_margin: bool = False) -> int:
    """The blocks in a hybrid's cache. vLLM starts only with one for each of --max-num-seqs."""
    counts = []
    for stage in stages:
        if stage.request.block:
            counts.append(_cache_bytes(scenario, stage, with_margin) // stage.request.block)
    return max(0, int(min(counts, default=0)))


def _with_request_limit(scenario: Scenario, ranks: Ranks, pp: int) -> Scenario:
    """For a hybrid, halve --max-num-seqs until the cache holds so many short requests."""
    if not scenario.shape.is_hybrid or scenario.options.max_num_seqs:
        return scenario
    limit, _ = runner.batch_limits(scenario)
    while True:
        limited = replace(scenario, options=replace(scenario.options, max_num_seqs=limit))
        stages = _vllm_stages(limited, ranks, pp)
        needed = limit * max(stage.request.least_blocks for stage in stages)
        if limit == 1 or _state_blocks(limited, stages, with_margin=True) >= needed:
            return limited
        limit //= 2


def state_blocks(scenario: Scenario, plan: Plan) -> int:
    ranks = scenario.ranks(plan.tp, plan.replicas)
    return _state_blocks(scenario, _vllm_stages(scenario, ranks, plan.pp))


def evaluate(scenario: Scenario, tp: int, pp: int, replicas: int = 1) -> Plan:
    """The figures of a layout, without advice."""
    if scenario.engine == "vllm":
        ranks = scenario.ranks(tp, replicas)
        scenario = _with_request_limit(scenario, ranks, pp)
        stages = _vllm_stages(scenario, ranks, pp)
    else:
        stages = _transformers_stages(scenario, pp)
    requests = min(_cache_bytes(scenario, stage) / stage.request.held for stage in stages)
    fullest = max(stages, key=lambda stage: (stage.weights, stage.overhead))
    cache = _cache_bytes(scenario, fullest)
    budget = scenario.budget_bytes
    if scenario.options.kv_cache_memory_bytes:
        budget = fullest.weights + fullest.overhead + cache

    shape = scenario.shape
    weight_format = scenario.weight_format
    # Stages take turns, so only tensor parallelism adds bandwidth.
    one_pass = scenario.weights.one_pass(Ranks(tp))
    read_per_token = one_pass.read + one_pass.chosen_share * one_pass.expert_bytes
    return Plan(
        model=shape.name,
        gpu=scenario.gpu.name,
        engine=scenario.engine,
        precision=weight_format.name if weight_format else scenario.dtype,
        verdict=_verdict(scenario, stages, requests),
        tp=tp,
        pp=pp,
        replicas=replicas,
        nodes=math.ceil(tp * pp * replicas / scenario.gpus_per_node),
        max_model_len=scenario.context,
        gpu_memory_gib=scenario.gpu.memory_gib,
        budget_gib_per_gpu=budget / GIB,
        weights_gib=scenario.weights.total / GIB,
        weights_gib_per_gpu=fullest.weights / GIB,
        overhead_gib_per_gpu=fullest.overhead / GIB,
        overhead_parts_gib={name: size / GIB for name, size in fullest.overheads.items() if size},
        cache_gib_per_gpu=cache / GIB,
        request_gib_per_gpu=fullest.request.held / GIB,
        kv_tokens=_logged_tokens(scenario, stages, requests),
        requests=max(0.0, requests),
        ceiling_tokens_per_s=scenario.gpu.bandwidth_gb_s * 1e9 / read_per_token,
        parameters=shape.parameters,
        active_parameters=shape.active_parameters,
        expert_parallel=shape.whole_experts,
        max_num_seqs=scenario.options.max_num_seqs,
    )


def longest_context(scenario: Scenario, plan: Plan, allow_tight: bool = False) -> int:
    """The plan's own context if that fits, else the longest shorter one that does, else 0."""
    accepted = ("fits", "tight") if allow_tight else ("fits",)
    if plan.verdict in accepted:
        return plan.max_model_len

    def too_long(context: int) -> bool:
        shorter = replace(scenario, context=context)
        return evaluate(shorter, plan.tp, plan.pp, plan.replicas).verdict not in accepted

    limit = min(scenario.context, scenario.shape.max_context + 1)
    contexts = range(CONTEXT_STEP, limit, CONTEXT_STEP)
    fitting = bisect.bisect(contexts, False, key=too_long)
    return contexts[fitting - 1] if fitting else 0
