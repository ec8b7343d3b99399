"""What a layout must read, multiply and send for a load. These are counts; timing.py times them.

Each figure is for one GPU of a tensor-parallel group, added up over the pipeline's stages.
"""

from dataclasses import dataclass
from typing import NamedTuple

from shardlab import gpu_specs
from shardlab.memory.cache.sizes import STATE_BLOCKS, tokens_read
from shardlab.memory.fit import Fit, runner
from shardlab.memory.inputs.load import Load
from shardlab.memory.weights.sizes import Pass
from shardlab.memory.workloads import Counted
from shardlab.models.kv_caches import Compressed, KeysAndValues, Latent
from shardlab.plumbing.units import DTYPE_BYTES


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
    fit: Fit
    load: Load
    weights: Pass
    cache_bytes: float  # read for one request, halfway through its answer
    attention_flops: float  # for one prompt
    messages: tuple[Messages, ...]
    requests: float  # in flight in one replica
    held_back_by: str | None  # why that is fewer than were sent

    @property
    def is_well_known(self) -> bool:
        """A dense model, on GPUs with a fast link, that takes at once all the requests it gets."""
        gpu = self.fit.workload.gpu
        return not self.weights.expert_flops and gpu.fast_link and self.held_back_by is None


def _attention_flops(workload: Counted, tokens: int, tp: int) -> float:
    """Each head multiplies a token with the keys, then the values, of the tokens before it."""
    shape = workload.shape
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


def _messages(fit: Fit) -> tuple[Messages, ...]:
    workload = fit.workload
    shape = workload.shape
    vector = shape.hidden_size * DTYPE_BYTES[workload.weights.dtype]

    def exchange(count: int, gpus: int, token_bytes: float, spanned: int) -> Messages:
        if spanned > workload.gpus_per_node:
            network = workload.network
            link = network.usable_gbit / 8
            return Messages(count, gpus, token_bytes, link, False, network.delay_factor)
        link = gpu_specs.link_gb_s(workload.gpu)
        return Messages(count, gpus, token_bytes, link, workload.gpu.fast_link)

    def all_reduce(count: int, gpus: int, vectors: int) -> Messages:
        return exchange(count, gpus, 2 * (gpus - 1) / gpus * vectors * vector, spanned=gpus)

    ranks = fit.ranks
    with_experts = sum(
        any(tensor.expert == "routed" for tensor in layer.tensors) for layer in shape.stack
    )
    return (
        all_reduce(2 * shape.layers - with_experts, fit.tp, vectors=1),
        # Sending every replica's tokens to the experts and back moves as much as an all-reduce.
        all_reduce(with_experts, ranks.of_experts, vectors=ranks.replicas),
        # A stage hands over the layer's result and the residual.
        exchange(fit.pp - 1, 2, 2 * vector, spanned=fit.tp * fit.pp),
    )


def _in_flight(fit: Fit, load: Load) -> tuple[float, str | None]:
    """How many requests one replica works on, and what stops it from taking more."""
    workload = fit.workload
    default_requests, step_tokens = runner.batch_limits(workload)
    cache = fit.cache_bytes * fit.pp
    layers = range(workload.shape.layers)
    request = workload.cache.bytes_held(load.tokens_halfway, layers, fit.tp, states=STATE_BLOCKS)
    limits: dict[str | None, float] = {
        "the size of the KV cache": cache / request,
        "--max-num-seqs": fit.max_num_seqs or default_requests,
        # A step has a token for each request, and their part of the next prompts.
        "--max-num-batched-tokens": fit.pp * step_tokens * load.output_tokens / load.tokens,
    }
    if load.at_once:
        limits = {None: load.at_once / fit.replicas, **limits}
    lowest = min(limits, key=limits.__getitem__)
    if load.at_once and load.at_once <= fit.replicas:
        return 1, None  # each request has a replica to itself
    return max(1, limits[lowest]), lowest  # a replica works on at least one whole request


def of(fit: Fit, load: Load) -> Work:
    workload = fit.workload
    requests, held_back_by = _in_flight(fit, load)
    at_double_speed = gpu_specs.formats_at_double_speed(workload.gpu)
    return Work(
        fit=fit,
        load=load,
        weights=workload.weights.one_pass(fit.ranks, at_double_speed),
        cache_bytes=workload.cache.bytes_read(load.tokens_halfway, fit.tp),
        attention_flops=_attention_flops(workload, load.input_tokens, fit.tp),
        messages=_messages(fit),
        requests=requests,
        held_back_by=held_back_by,
    )
