"""How vLLM lays out compressed attention (DeepSeek-V4), whose layers have up to five caches each.

All of them take blocks of one size from one pool. A block serves one group of layers.
"""

import math
from collections import Counter
from collections.abc import Sequence

from shardlab.models.kv_caches import Compressed

_BLOCK_TOKENS = 256
_WINDOW_BLOCK_TOKENS = 64
_PAGE_ALIGNMENT = 576


def _page(size: float) -> int:
    return _PAGE_ALIGNMENT * math.ceil(size / _PAGE_ALIGNMENT)


def _sliding_blocks(window: int, block_tokens: int, context: int, in_flight: int) -> int:
    return math.ceil(min(window - 1 + in_flight, context) / block_tokens) + 1


def _state_block_tokens(cache: Compressed) -> int:
    return 4 if cache.index_dim else 8


def _group_size(counts: list[int], least: int) -> int:
    """The number of layers in a group that leaves the fewest places empty, or else the largest."""
    sizes = range(max(counts), least - 1, -1)
    return min(sizes, key=lambda size: sum(-count % size for count in counts))


def _block_bytes(caches: Sequence[Compressed], group_size: int) -> int:
    """A block has room for the widest group."""
    summaries = 0
    for cache in caches:
        if cache.ratio:
            entries = _BLOCK_TOKENS / cache.ratio
            summaries += _page(entries * cache.entry_bytes) + _page(entries * cache.index_bytes)
    window = _page(_WINDOW_BLOCK_TOKENS * caches[0].entry_bytes)
    return max(summaries, min(group_size, len(caches)) * window)


def request_bytes(
    caches: Sequence[Compressed], stage: range, context: int, in_flight: int
) -> float:
    """The most that one request takes on a GPU with the layers of `stage`: during its prefill."""
    compressing = Counter(cache for cache in caches if cache.ratio)
    indexed = sum(count for cache, count in compressing.items() if cache.index_dim)
    size = _group_size([len(caches), *compressing.values()], least=max(1, indexed))

    blocks = math.ceil(context / _BLOCK_TOKENS)
    of_window = _sliding_blocks(caches[0].window, _WINDOW_BLOCK_TOKENS, context, in_flight)
    blocks += math.ceil(len(caches) / size) * of_window
    for cache, count in compressing.items():
        block_tokens = _state_block_tokens(cache)
        of_state = _sliding_blocks(cache.state_tokens, block_tokens, context, in_flight)
        blocks += math.ceil(count / size) * of_state
    here = caches[stage.start : stage.stop]
    return blocks * _block_bytes(here, math.ceil(size * len(here) / len(caches)))
