"""How vLLM lays a request out in its pool of blocks, which can take more than the bare cache."""

import math
from collections import defaultdict
from typing import NamedTuple

from shardlab.memory.cache.compressed import request_bytes
from shardlab.memory.cache.sizes import STATE_BLOCKS, KvCache, window_of
from shardlab.models.kv_caches import Cache, Compressed, State
from shardlab.models.shape import Shape
from shardlab.vllm.engine_options import GPU_BLOCK_TOKENS

_NEARLY_EQUAL = 1.5  # below this ratio of layer counts, vLLM pads the smaller count to the larger
_FIRST_VERSION_WITH_WINDOWS = (0, 9)  # before that, a sliding layer kept every token


class Request(NamedTuple):
    """The bytes of one request of the full context, on one GPU."""

    held: float
    every_token: float  # if every layer kept every token, as old logs count it
    # Only for a hybrid: one block of vLLM's pool, and the blocks of the shortest request.
    block: float = 0
    least_blocks: int = 0


NO_CACHE = Request(1, 1)  # for layers that keep nothing; callers divide by it


def _groups(shape: Shape) -> list[tuple[Cache, list[int]]]:
    """vLLM puts layers of one kind into groups of one size. Each block serves one group."""
    of_kind = defaultdict(list)
    for index, layer in enumerate(shape.stack):
        if layer.cache:
            of_kind[layer.cache].append(index)
    fewest = min(map(len, of_kind.values()))
    most = max(map(len, of_kind.values()))
    size = most if most < _NEARLY_EQUAL * fewest else fewest
    groups = []
    for cache, indices in of_kind.items():
        count = math.ceil(len(indices) / size)
        groups += [(cache, indices[start::count]) for start in range(count)]
    return groups


def _with_windows(
    kv: KvCache, caches: list[Cache], context: int, tp: int, in_flight: int
) -> Request:
    """For one layer of each group. A sliding layer keeps its window and the tokens in flight."""
    held = 0
    every_token = 0
    for cache in caches:
        assert not isinstance(cache, State)
        window = window_of(cache)
        tokens = min(context, window + in_flight) if window else context
        held += tokens * kv.token_bytes(cache, tp)
        every_token += context * kv.token_bytes(cache, tp)
    return Request(held, every_token)


def _with_states(
    kv: KvCache, caches: list[Cache], context: int, tp: int, version: tuple[int, ...]
) -> Request:
    """For one layer of each group. vLLM lengthens a block until a recurrent state fits into it."""
    states = [cache for cache in caches if isinstance(cache, State)]
    attention = [cache for cache in caches if not isinstance(cache, State)]
    token = max(kv.token_bytes(cache, tp) for cache in attention)
    state = max(kv.state_bytes(cache, tp) for cache in states)
    step = GPU_BLOCK_TOKENS
    block_tokens = step * math.ceil(state / (step * token))
    blocks = len(attention) * math.ceil(context / block_tokens)
    blocks += len(states) * STATE_BLOCKS
    if version >= (0, 32):  # Mamba also saves a state in the middle of a prefill
        blocks += sum(state.is_mamba for state in states)
    return Request(
        held=blocks * block_tokens * token,
        every_token=len(caches) * context * token,
        block=block_tokens * token,
        least_blocks=len(caches),
    )


def in_vllm(
    kv: KvCache,
    context: int,
    stages: list[range],
    tp: int,
    in_flight: int,
    version: tuple[int, ...],
) -> list[Request]:
    """One request in each pipeline stage."""
    shape = kv.shape
    compressed = [layer.cache for layer in shape.stack if isinstance(layer.cache, Compressed)]
    if compressed:
        held = [request_bytes(compressed, stage, context, in_flight) for stage in stages]
        return [Request(size, size) for size in held]
    has_windows = any(window_of(cache) for cache in shape.caches)
    if not (has_windows or shape.is_hybrid) or version < _FIRST_VERSION_WITH_WINDOWS:
        held = [kv.bytes_held(context, layers, tp, has_windows=False) for layers in stages]
        return [Request(size, size) if size else NO_CACHE for size in held]

    groups = _groups(shape)
    caches = [cache for cache, _ in groups]
    if shape.is_hybrid:
        one = _with_states(kv, caches, context, tp, version)
    else:
        one = _with_windows(kv, caches, context, tp, in_flight)
    requests = []
    for layers in stages:
        # A block has room for the group with the most layers here, whichever group takes it.
        size = max(sum(index in layers for index in indices) for _, indices in groups)
        request = Request(
            size * one.held, size * one.every_token, size * one.block, one.least_blocks
        )
        requests.append(request if size else NO_CACHE)
    return requests
