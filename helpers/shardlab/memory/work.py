"""What a layout must read, multiply and send for a load. These are counts; speed.py times them.

Each figure is for one GPU of a tensor-parallel group, added up over the pipeline's stages.
"""

from dataclasses import dataclass
from typing import NamedTuple

from shardlab import gpu_specs
from shardlab.gpu_specs import GpuSpec
from shardlab.memory import runner
from shardlab.memory.cache import bytes_held, bytes_read, tokens_read
from shardlab.memory.load import Load
from shardlab.memory.result import Plan
from shardlab.memory.scenario import Scenario
from shardlab.memory.weights import Pass
from shardlab.models.kv_caches import Compressed, KeysAndValues, Latent
from shardlab.plumbing.units import DTYPE_BYTES, GIB


class Messages(NamedTuple):
    """The exchanges of one kind."""

    in_a_step: int
    gpus: int  # that take part in each
    token_bytes: float  # that a GPU sends in each, for one of its replica's tokens
    link_gb_s: float
    is_fast: bool  # NVLink or Infinity Fabric
    delay_factor: float = 1


@dataclass(frozen=True)
class Work:
    load: Load
    gpu: GpuSpec
    layers: int
    stages: int
    weights: Pass
    replicas_at_experts: int  # those whose tokens reach this GPU's experts
    cache_bytes: float  # read for one request, halfway through its answer
    attention_flops: float  # for one prompt
    messages: tuple[Messages, ...]
    requests: float  # in flight in one replica
    held_back_by: str | None  # why that is fewer than were sent

    @property
    def is_well_known(self) -> bool:
        """A dense model, on GPUs with a fast link, that takes at once all the requests it gets."""
        return not self.weights.expert_flops and self.gpu.fast_link and self.held_back_by is None


def _attention_flops(scenario: Scenario, tokens: int, tp: int) -> float:
    """Each head multiplies a token with the keys, then the values, of the tokens before it."""
    shape = scenario.shape
    total = 0.0
    for layer in shape.stack:
        if isinstance(layer.cache, KeysAndValues | Compressed):
            head_dim = layer.cache.head_dim
        elif isinstance(layer.cache, Latent):
            head_dim = shape.head_dim
        else:
            continue
        total += 4 * shape.heads * head_dim * tokens * tokens_read(layer.cache, tokens / 2)
    return total / tp


def _messages(scenario: Scenario, plan: Plan) -> tuple[Messages, ...]:
    shape = scenario.shape
    vector = shape.hidden_size * DTYPE_BYTES[scenario.dtype]

    def exchange(count: int, gpus: int, token_bytes: float, spanned: int) -> Messages:
        if spanned > scenario.gpus_per_node:
            network = scenario.network
            link = network.usable_gbit / 8
            return Messages(count, gpus, token_bytes, link, False, network.delay_factor)
        link = gpu_specs.link_gb_s(scenario.gpu)
        return Messages(count, gpus, token_bytes, link, scenario.gpu.fast_link)

    def all_reduce(count: int, gpus: int, vectors: int) -> Messages:
        return exchange(count, gpus, 2 * (gpus - 1) / gpus * vectors * vector, spanned=gpus)

    ranks = scenario.ranks(plan.tp, plan.replicas)
    with_experts = sum(
        any(tensor.expert == "routed" for tensor in layer.tensors) for layer in shape.stack
    )
    return (
        all_reduce(2 * shape.layers - with_experts, plan.tp, vectors=1),
        # Sending every replica's tokens to the experts and back moves as much as an all-reduce.
        all_reduce(with_experts, ranks.of_experts, vectors=ranks.replicas),
        # A stage hands over the layer's result and the residual.
        exchange(plan.pp - 1, 2, 2 * vector, spanned=plan.tp * plan.pp),
    )


def _in_flight(scenario: Scenario, plan: Plan, load: Load) -> tuple[float, str | None]:
    """How many requests one replica works on, and what stops it from taking more."""
    default_requests, step_tokens = runner.batch_limits(scenario)
    cache = plan.cache_gib_per_gpu * GIB * plan.pp
    request = bytes_held(scenario, load.tokens_halfway, plan.tp)
    limits: dict[str | None, float] = {
        "the size of the KV cache": cache / request,
        "--max-num-seqs": plan.max_num_seqs or default_requests,
        # A step has a token for each request, and their part of the next prompts.
        "--max-num-batched-tokens": plan.pp * step_tokens * load.output_tokens / load.tokens,
    }
    if load.at_once:
        limits = {None: load.at_once / plan.replicas, **limits}
    lowest = min(limits, key=limits.__getitem__)
    if load.at_once and load.at_once <= plan.replicas:
        return 1, None  # each request has a replica to itself
    return max(1, limits[lowest]), lowest  # a replica works on at least one whole request


def of(scenario: Scenario, plan: Plan, load: Load) -> Work:
    ranks = scenario.ranks(plan.tp, plan.replicas)
    requests, held_back_by = _in_flight(scenario, plan, load)
    return Work(
        load=load,
        gpu=scenario.gpu,
        layers=scenario.shape.layers,
        stages=plan.pp,
        weights=scenario.weights.one_pass(ranks, gpu_specs.formats_at_double_speed(scenario.gpu)),
        replicas_at_experts=ranks.replicas,
        cache_bytes=bytes_read(scenario, load.tokens_halfway, plan.tp),
        attention_flops=_attention_flops(scenario, load.input_tokens, plan.tp),
        messages=_messages(scenario, plan),
        requests=requests,
        held_back_by=held_back_by,
    )
