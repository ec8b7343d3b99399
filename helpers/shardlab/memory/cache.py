"""How much cache one request takes on one GPU, as each engine lays it out."""

import math
from collections import defaultdict
from typing import NamedTuple

from shardlab.memory import kernels
from shardlab.memory.compressed import request_bytes
from shardlab.memory.scenario import Scenario
from shardlab.models.kv_caches import Cache, Compressed, KeysAndValues, Latent, State
from shardlab.plumbing.units import DTYPE_BYTES
from shardlab.vllm.engine_options import GPU_BLOCK_TOKENS

_NEARLY_EQUAL = 1.5  # below this ratio of layer counts, vLLM pads the smaller count to the larger
_STATE_BLOCKS = 2  # a request's own state, and the one that prefix caching keeps
_SPARSE_TOKENS = 2048  # that the index picks, in every such model so far
_FIRST_VERSION_WITH_WINDOWS = (0, 9)  # before that, a sliding layer kept every token


class Request(NamedTuple):
    """The bytes of one request of the full context, on one GPU."""

    held: float
    every_token: float  # if every layer kept every token, as old logs count it
    # Only for a hybrid: one block of vLLM's pool, and the blocks of the shortest request.
    block: float = 0
    least_blocks: int = 0


_NO_CACHE = Request(1, 1)  # for layers that keep nothing; callers divide by it


def _window(cache: Cache) -> int | None:
    return cache.window if isinstance(cache, KeysAndValues) else None


def _token_bytes(scenario: Scenario, cache: KeysAndValues | Latent | Compressed, tp: int) -> int:
    if isinstance(cache, Latent) and kernels.packs_latent_cache(scenario):
        return cache.packed_token_bytes
    return cache.token_bytes(scenario.cache_number_bytes, tp)


def _fixed_bytes(cache: Cache) -> int:
    return cache.fixed_bytes if isinstance(cache, Compressed) else 0


def _state_bytes(scenario: Scenario, state: State, tp: int) -> int:
    return state.state_bytes(DTYPE_BYTES[scenario.dtype], tp)  # an FP8 cache does not shorten it


def _layer_by_layer(scenario: Scenario, layers: range, tp: int, has_windows: bool) -> Request:
    total = 0
    for layer in scenario.shape.stack[layers.start : layers.stop]:
        if isinstance(layer.cache, State):
            total += _state_bytes(scenario, layer.cache, tp)
        elif layer.cache:
            window = _window(layer.cache) if has_windows else None
            tokens = min(scenario.context, window or scenario.context)
            total += tokens * _token_bytes(scenario, layer.cache, tp) + _fixed_bytes(layer.cache)
    return Request(total, total) if total else _NO_CACHE


def in_transformers(scenario: Scenario, layers: range) -> float:
    return _layer_by_layer(scenario, layers, tp=1, has_windows=True).held


def bytes_held(scenario: Scenario, tokens: float, tp: int) -> float:
    """What a running request of this length holds in vLLM, in all layers."""
    total = 0.0
    for layer in scenario.shape.stack:
        if isinstance(layer.cache, State):
            total += _STATE_BLOCKS * _state_bytes(scenario, layer.cache, tp)
        elif layer.cache:
            kept = min(tokens, _window(layer.cache) or tokens)
            total += kept * _token_bytes(scenario, layer.cache, tp) + _fixed_bytes(layer.cache)
    return total


def tokens_read(cache: KeysAndValues | Latent | Compressed, tokens: float) -> float:
    """How many of a request's tokens the next one attends to."""
    if isinstance(cache, Compressed):
        entries = tokens / cache.ratio if cache.ratio else 0
        picked = min(entries, cache.picked) if cache.index_dim else entries
        return min(tokens, cache.window) + picked
    if cache.index_dim or (isinstance(cache, Latent) and cache.sparse):
        return min(tokens, _SPARSE_TOKENS)
    return min(tokens, _window(cache) or tokens)


def bytes_read(scenario: Scenario, tokens: float, tp: int) -> float:
    """What a decode step reads for a request of this length, in all layers."""
    total = 0.0
    for layer in scenario.shape.stack:
        cache = layer.cache
        if isinstance(cache, State):
            total += _state_bytes(scenario, cache, tp)
        elif isinstance(cache, Compressed):
            total += tokens_read(cache, tokens) * cache.entry_bytes
            total += tokens / max(1, cache.ratio) * cache.index_bytes
        elif cache:
            read = tokens_read(cache, tokens)
            total += read * _token_bytes(scenario, cache, tp)
            # An index is read for the other tokens too. That of latent attention is in FP8.
            total += (tokens - read) * cache.index_dim * (1 if isinstance(cache, Latent) else 2)
    return total


def _groups(scenario: Scenario) -> list[tuple[Cache, list[int]]]:
    """vLLM puts layers of one kind into groups of one size. Each block serves one group."""
    of_kind = defaultdict(list)
    for index, layer in enumerate(scenario.shape.stack):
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


def _with_windows(scenario: Scenario, caches: list[Cache], tp: int, in_flight: int) -> Request:
    """For one layer of each group. A sliding layer keeps its window and the tokens in flight."""
    held = 0
    every_token = 0
    for cache in caches:
        assert not isinstance(cache, State)
        window = _window(cache)
        tokens = min(scenario.context, window + in_flight) if window else scenario.context
        held += tokens * _token_bytes(scenario, cache, tp)
        every_token += scenario.context * _token_bytes(scenario, cache, tp)
    return Request(held, every_token)


def _with_states(scenario: Scenario, caches: list[Cache], tp: int) -> Request:
    """For one layer of each group. vLLM lengthens a block until a recurrent state fits into it."""
    states = [cache for cache in caches if isinstance(cache, State)]
    attention = [cache for cache in caches if not isinstance(cache, State)]
    token = max(_token_bytes(scenario, cache, tp) for cache in attention)
    state = max(_state_bytes(scenario, cache, tp) for cache in states)
    step = GPU_BLOCK_TOKENS
    block_tokens = step * math.ceil(state / (step * token))
    blocks = len(attention) * math.ceil(scenario.context / block_tokens)
    blocks += len(states) * _STATE_BLOCKS
    if scenario.version >= (0, 32):  # Mamba also saves a state in the middle of a prefill
        blocks += sum(state.is_mamba for state in states)
    return Request(
        held=blocks * block_tokens * token,
        every_token=len(caches) * scenario.context * token,
        block=block_tokens * token,
        least_blocks=len(caches),
    )


def in_vllm(scenario: Scenario, stages: list[range], tp: int, in_flight: int) -> list[Request]:
    """One request in each pipeline stage."""
    shape = scenario.shape
    compressed = [layer.cache for layer in shape.stack if isinstance(layer.cache, Compressed)]
    if compressed:
        context = scenario.context
        held = [request_bytes(compressed, stage, context, in_flight) for stage in stages]
        return [Request(size, size) for size in held]
    has_windows = any(_window(cache) for cache in shape.caches)
    if not (has_windows or shape.is_hybrid) or scenario.version < _FIRST_VERSION_WITH_WINDOWS:
        return [_layer_by_layer(scenario, layers, tp, has_windows=False) for layers in stages]

    groups = _groups(scenario)
    caches = [cache for cache, _ in groups]
    if shape.is_hybrid:
        one = _with_states(scenario, caches, tp)
    else:
        one = _with_windows(scenario, caches, tp, in_flight)
    requests = []
    for layers in stages:
        # A block has room for the group with the most layers here, whichever group takes it.
        size = max(sum(index in layers for index in indices) for _, indices in groups)
        request = Request(
            size * one.held, size * one.every_token, size * one.block, one.least_blocks
        )
        requests.append(request if size else _NO_CACHE)
    return requests
