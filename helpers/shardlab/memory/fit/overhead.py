"""What an engine needs on each GPU besides weights and cache.

These are estimates, modelled on vLLM's source and on the logs that docs/measurements.md lists. No
log backs the parts for images and for the index of sparse attention.
"""

from shardlab.gpu_specs import GpuSpec, generation, is_amd
from shardlab.memory.fit import graphs, runner
from shardlab.memory.fit.activations import NUMBER_BYTES, kept_for_experts, peak_in_vllm
from shardlab.memory.fit.runner import batch_limits
from shardlab.memory.weights.sizes import Ranks
from shardlab.memory.workloads import Counted
from shardlab.plumbing.units import GIB

CUDA_CONTEXT = 0.5 * GIB  # before any kernel is loaded
CUDA_CONTEXT_IN_USE = 0.7 * GIB
# torch's allocator puts a layer's cache into blocks that larger activations have freed, and then
# cannot join or give back those blocks. So `generate` needs this multiple of its tensors' peak.
ALLOCATOR_FACTOR = 1.5
# The kernels that get loaded, and the workspaces of cuBLAS and others.
_LIBRARIES = 0.15 * GIB
_LIBRARIES_FROM_HOPPER = 0.3 * GIB
_PENALTY_BYTES_PER_LOGIT = 4 + 1 / 8  # how often the answer has the token, and if the prompt does
_NCCL = 0.3 * GIB
_NCCL_WITH_NVLINK_SWITCH = 1.85 * GIB  # from Hopper on
_INDEX_TOKEN_BYTES = 132
_INDEXED_PER_GATHERED_TOKEN = 8
_LATENT_TOKEN_BYTES = 576 * 2  # the only width that this kernel takes, in 16 bits
_LEAST_COMPRESSION = 4
_UNPACKED_REQUESTS = 4
_LONG_SPARSE_CONTEXT = 256 * 1024
RESERVE = "vLLM's reserve"
# With a growing cache, vLLM leaves the larger of these free: a size, and a share of the peak.
_LEAST_RESERVE = GIB
_LEAST_RESERVE_ON_AMD = 3 * GIB
_RESERVE_SHARE = 0.75


def _image_bytes(workload: Counted, step_tokens: int, tp: int, activations: float) -> float:
    """What images need beyond the language model's `activations`, whose memory they use first.

    vLLM makes room for a step full of images, or for the largest image or video.
    """
    shape = workload.shape
    tower = shape.tower
    if tower is None:
        return 0
    tokens = max(step_tokens, tower.most_tokens, min(tower.video_tokens, workload.context))
    in_mlp = 2 * tower.mlp_width / (tp if tower.is_split else 1)
    in_encoder = tokens * tower.patches_per_token * (in_mlp + 4 * tower.width) * NUMBER_BYTES
    results = tokens * tower.features * shape.hidden_size * NUMBER_BYTES
    return results + max(0, in_encoder - activations)


def _gathered_tokens(workload: Counted) -> int:
    """Sparse attention gathers several whole contexts into one buffer."""
    is_shortened = workload.version >= (0, 32) and workload.context > _LONG_SPARSE_CONTEXT
    return (2 if is_shortened else 5) * workload.context


def reserved_with_weights(workload: Counted) -> float:
    """The buffer that vLLM makes as it builds the model, and so logs as a part of the weights."""
    is_packed_latent = workload.shape.is_latent and workload.cache.is_packed
    # Only Hopper's kernel reads a prompt's FP8 cache through a 16-bit copy.
    if not is_packed_latent or generation(workload.gpu) != 9:
        return 0
    return _gathered_tokens(workload) * _LATENT_TOKEN_BYTES


def _index_bytes(workload: Counted) -> float:
    """What the index of sparse attention needs beyond that buffer, which it uses first."""
    if not workload.shape.is_sparse:
        return 0
    if workload.shape.is_compressed:  # four requests' entries at a time, unpacked to 16 bits
        _, tokens = batch_limits(workload)
        entries = workload.context / _LEAST_COMPRESSION + tokens
        return _UNPACKED_REQUESTS * entries * workload.shape.head_dim * NUMBER_BYTES
    needed = _INDEXED_PER_GATHERED_TOKEN * _gathered_tokens(workload) * _INDEX_TOKEN_BYTES
    return max(0, needed - reserved_with_weights(workload))


def _nccl_bytes(gpu: GpuSpec, ranks: Ranks) -> float:
    if ranks.of_experts == 1:
        return 0
    if runner.is_large(gpu) and gpu.fast_link:
        return _NCCL_WITH_NVLINK_SWITCH
    return _NCCL


def _library_bytes(gpu: GpuSpec) -> float:
    return _LIBRARIES_FROM_HOPPER if generation(gpu) >= 9 else _LIBRARIES


def _penalty_bytes(workload: Counted) -> float:
    """The second runner keeps a table for repetition penalties, with a row for each request."""
    if not runner.is_second(workload):
        return 0
    requests, _ = batch_limits(workload)
    return requests * workload.shape.vocab_size * _PENALTY_BYTES_PER_LOGIT


def _reserve_bytes(workload: Counted, peak: float) -> float:
    """What a growing cache cannot have of its share, as the GPU must not become quite full."""
    if not runner.has_growing_cache(workload):
        return 0
    least = _LEAST_RESERVE_ON_AMD if is_amd(workload.gpu) else _LEAST_RESERVE
    outside_share = workload.gpu.memory_gib * GIB - workload.budget_bytes
    return max(0, CUDA_CONTEXT + max(least, _RESERVE_SHARE * peak) - outside_share)


def vllm_bytes(workload: Counted, ranks: Ranks, layers: range) -> dict[str, float]:
    """Each part of the overhead that vLLM takes from its budget, on a GPU with these layers."""
    shape = workload.shape
    _, tokens = batch_limits(workload)
    is_last = layers.stop == shape.layers
    activations = peak_in_vllm(workload, ranks, layers.start == 0, is_last)
    images = _image_bytes(workload, tokens, ranks.tp, activations)
    return {
        "activations": activations,
        "images": images,
        "attention index": _index_bytes(workload),
        "experts' buffers": kept_for_experts(workload, ranks),
        "sampler's table": _penalty_bytes(workload) if is_last else 0,
        "library workspaces": _library_bytes(workload.gpu),
        "NCCL buffers": _nccl_bytes(workload.gpu, ranks),
        "CUDA graphs": graphs.budgeted_bytes(workload, ranks, len(layers)),
        RESERVE: _reserve_bytes(workload, activations + images),
    }
