"""What vLLM takes from its budget for CUDA graphs.

For each batch size it records a graph in pieces between the attention layers, and a whole graph
for decoding. The driver holds the graphs, and all of them share one pool for their tensors.
"""

from shardlab.gpu_specs import generation
from shardlab.memory.fit import activations, runner
from shardlab.memory.weights.sizes import Ranks
from shardlab.memory.workloads import Counted
from shardlab.models.kv_caches import KeysAndValues, Latent
from shardlab.plumbing.units import MIB

# The driver's memory for one layer at one batch size, as six models took it on an H100.
_LAYER_IN_PIECES = 0.18 * MIB
_LAYER_IN_WHOLE_GRAPH = 0.09 * MIB
_LEAST_ESTIMATE_OF_A_GRAPH = MIB
_SAMPLED_GRAPHS = 2

_ATTENTION_SPLITS = 32
_MOST_REQUESTS_WITH_SPLITS = 992
_WIDEST_FLASH_HEAD = 256
_FLOAT32_BYTES = 4

_FIRST_VERSION_THAT_BUDGETS_GRAPHS = (0, 21)
_FIRST_VERSION_WHOSE_SECOND_RUNNER_DOES = (0, 29)


def _batch_sizes(workload: Counted) -> list[int]:
    requests, tokens = runner.batch_limits(workload)
    if workload.shape.family == "gpt_oss":
        largest = 1024
    else:
        largest = min(2 * requests, 1024 if generation(workload.gpu) == 10 else 512)
    sizes = [1, 2, 4, *range(8, 256, 8), *range(256, largest + 1, 16)]
    return [size for size in sizes if size <= min(largest, tokens)]


def _split_results(workload: Counted, tp: int, requests: int) -> float:
    """In a graph, FlashAttention 3 cuts each context into parts, and keeps each part's result."""
    shape = workload.shape
    if generation(workload.gpu) != 9 or requests > _MOST_REQUESTS_WITH_SPLITS:
        return 0
    widths = [0]
    for cache in shape.caches:
        if isinstance(cache, KeysAndValues) and cache.head_dim <= _WIDEST_FLASH_HEAD:
            widths.append(cache.head_dim)
        elif isinstance(cache, Latent) and not cache.sparse and not workload.cache.is_fp8:
            widths.append(cache.rank)
    return _ATTENTION_SPLITS * requests * shape.heads / tp * max(widths) * _FLOAT32_BYTES


def _is_budgeted(workload: Counted) -> bool:
    if workload.options.enforce_eager:
        return False
    if runner.is_second(workload):
        return workload.version >= _FIRST_VERSION_WHOSE_SECOND_RUNNER_DOES
    return workload.version >= _FIRST_VERSION_THAT_BUDGETS_GRAPHS


def budgeted_bytes(workload: Counted, ranks: Ranks, layers: int) -> float:
    """For a GPU that holds so many layers."""
    if not _is_budgeted(workload):
        return 0
    requests, _ = runner.batch_limits(workload)
    sizes = _batch_sizes(workload)
    decoding = [size for size in sizes if size <= requests]
    token = activations.token_bytes(workload, ranks)
    common = sizes[-1] * token + len(sizes) * layers * _LAYER_IN_PIECES

    is_extrapolated = runner.is_second(workload) and not runner.has_growing_cache(workload)
    if not is_extrapolated or workload.options.kv_cache_memory_bytes:
        splits = max(_split_results(workload, ranks.tp, size) for size in decoding)
        return common + splits + len(decoding) * layers * _LAYER_IN_WHOLE_GRAPH

    # vLLM records only the two largest whole graphs, and subtracts what the second one took.
    # That is negative, as recording frees the tensors of the trial step before it. So those count
    # again, with one or two blocks of split results: this takes two.
    splits = _split_results(workload, ranks.tp, decoding[-1])
    sampled = splits + _SAMPLED_GRAPHS * layers * _LAYER_IN_WHOLE_GRAPH
    trial_step = decoding[-1] * token + 2 * splits
    return common + sampled + trial_step + (len(decoding) - 1) * _LEAST_ESTIMATE_OF_A_GRAPH
