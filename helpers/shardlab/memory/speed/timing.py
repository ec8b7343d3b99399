"""From a layout's work to its time. Lesson 13 derives a simpler form of this.

`python -m shardlab_dev.fit_speed` finds FITTED, and docs/measurements.md gives its accuracy.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

from shardlab.memory.speed.work import Work


class Constants(NamedTuple):
    """A share is the part of the data sheet's figure that vLLM reaches."""

    weight_share: float  # of the memory bandwidth, in reading weights
    cache_share: float  # of the memory bandwidth, in attention over the cache
    arithmetic_share: float
    expert_share: float  # of the arithmetic, in the many small matrices of experts
    link_share: float  # with the work around each message, which TP does not divide
    pipeline_share: float  # of the time that a full pipeline's stages work
    layer_us: float  # for the small kernels of a layer, whatever the batch
    fast_message_us: float  # on NVLink or Infinity Fabric, for each doubling of the GPUs
    slow_message_us: float  # the same on PCIe, and between nodes


FITTED = Constants(
    weight_share=0.88,
    cache_share=0.52,
    arithmetic_share=0.71,
    expert_share=0.16,
    link_share=0.25,
    pipeline_share=0.83,
    layer_us=68,
    fast_message_us=3.3,
    slow_message_us=36,
)


@dataclass(frozen=True)
class Speed:
    """Of one replica."""

    work: Work
    tokens_per_s: float
    prefill_s: float  # of one prompt
    parts_s: dict[str, float]  # of the time between two tokens of a request
    largest_part: str  # of a whole request's time, which includes its own prefill

    @property
    def tpot_s(self) -> float:
        return sum(self.parts_s.values())

    @property
    def total_tokens_per_s(self) -> float:
        """Of all the replicas that get a request."""
        replicas = self.work.fit.replicas
        return min(replicas, self.work.load.at_once or replicas) * self.tokens_per_s


def _message_s(work: Work, tokens: float, constants: Constants) -> float:
    """Sending these tokens, without the delay that every message has."""
    seconds = sum(
        each.in_a_step * each.token_bytes / (each.link_gb_s * 1e9) for each in work.messages
    )
    return tokens * seconds / constants.link_share


def _message_delay_s(work: Work, constants: Constants) -> float:
    microseconds = 0.0
    for each in work.messages:
        delay = constants.fast_message_us if each.is_fast else constants.slow_message_us
        microseconds += each.in_a_step * delay * each.delay_factor * math.log2(each.gpus)
    return microseconds / 1e6


def _arithmetic_s(work: Work, flops: float, expert_flops: float, constants: Constants) -> float:
    at_the_peak = flops / constants.arithmetic_share + expert_flops / constants.expert_share
    return at_the_peak / (work.fit.workload.gpu.tflops * 1e12)


def _decode_s(work: Work, batch: float, constants: Constants) -> dict[str, float]:
    """The parts of one step, which gives each request of the batch a token."""
    weights = work.weights
    bandwidth = work.fit.workload.gpu.bandwidth_gb_s * 1e9
    unused_experts = (1 - weights.chosen_share) ** (batch * work.fit.ranks.replicas)
    weight_bytes = weights.read + weights.expert_bytes * (1 - unused_experts)
    flops = weights.flops + weights.head_flops
    return {
        "reading the weights": weight_bytes / (bandwidth * constants.weight_share),
        "reading the KV cache": batch * work.cache_bytes / (bandwidth * constants.cache_share),
        "arithmetic": batch * _arithmetic_s(work, flops, weights.expert_flops, constants),
        "messages": _message_delay_s(work, constants) + _message_s(work, batch, constants),
        "the layers' fixed cost": work.fit.workload.shape.layers * constants.layer_us / 1e6,
    }


def _prefill_s(work: Work, constants: Constants) -> float:
    """What a prompt adds to the steps that it shares with others, which read the weights anyway."""
    tokens = work.load.input_tokens
    flops = tokens * work.weights.flops + work.attention_flops
    arithmetic = _arithmetic_s(work, flops, tokens * work.weights.expert_flops, constants)
    return arithmetic + _message_s(work, tokens, constants)


def of(work: Work, constants: Constants = FITTED) -> Speed:
    """The steady state, in which a new request starts whenever one ends."""
    batches = min(work.fit.pp, work.requests)  # each stage of a pipeline has a batch of its own
    batch = work.requests / batches
    prefill = _prefill_s(work, constants)
    output_tokens = work.load.output_tokens

    parts = _decode_s(work, batch, constants)
    with_all_prefill = parts | {"prefill": batch * prefill / output_tokens}
    # While a request gets its answer, every other place in its batch gets one new prompt.
    parts["other requests' prefill"] = (batch - 1) * prefill / output_tokens
    request_s = prefill + output_tokens * sum(parts.values())
    if batches > 1:
        waiting = request_s * (1 / constants.pipeline_share - 1)
        parts["waiting for other stages"] = waiting / output_tokens
        request_s += waiting
    largest_part = max(with_all_prefill, key=with_all_prefill.__getitem__)
    return Speed(work, work.requests * output_tokens / request_s, prefill, parts, largest_part)
